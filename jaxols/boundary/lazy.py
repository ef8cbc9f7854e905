"""Stand-ins for NumPy arrays that would be costly to build. Only the rows asked for are copied."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxols.boundary.strided import View, aligned_empty


class ByColumn(NamedTuple):
    """An array that is stored with its last axis first."""

    stored: Any

    @property
    def view(self) -> View:
        return View.of(self.stored.shape).arrange((*range(1, self.stored.ndim), 0))


@dataclass(frozen=True, eq=False)
class Columns:
    """A matrix of which each column is an array of its own."""

    columns: Sequence[np.ndarray]
    length: int
    dtype: np.dtype = np.dtype(np.float64)  # noqa: RUF009

    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        return self.length, len(self.columns)

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        shape = np.broadcast_to(0, self.length)[rows].shape
        matrix = np.empty((len(self.columns), *shape), self.dtype)
        for j, column in enumerate(self.columns):
            matrix[j] = column[rows]
        return np.moveaxis(matrix, 0, -1)


@dataclass(frozen=True, eq=False)
class EndToEnd:
    """The rows of a `batch` of arrays, one array after the other. Batch axes may be broadcast."""

    array: np.ndarray | Columns
    batch: tuple[int, ...]
    """With the number of rows last."""
    rest: int
    """How many axes follow the rows."""

    def __len__(self) -> int:
        return math.prod(self.batch)

    def take(self, rows: np.ndarray) -> Any:
        own = self.array.shape[: self.array.ndim - self.rest]
        if len(own) == 1:
            return rows_of(self.array, rows % own[0])
        assert isinstance(self.array, np.ndarray)
        place = np.unravel_index(rows, self.batch)[-len(own) :]
        return self.array[tuple(at if n > 1 else 0 * at for at, n in zip(place, own, strict=True))]


def rows_of(array: np.ndarray | Columns | EndToEnd, rows: np.ndarray) -> Any:
    """`array[rows]`, where possible in memory that JAX can use as it is."""
    if isinstance(array, EndToEnd):
        return array.take(rows)
    if isinstance(array, Columns):
        (stored,) = aligned_empty([((len(array.columns), *rows.shape), array.dtype)])
        for column, part in zip(array.columns, stored, strict=True):
            _take(column, rows, part)
        return ByColumn(stored)
    (result,) = aligned_empty([(rows.shape + array.shape[1:], array.dtype)])
    _take(array, rows, result)
    return result


def _take(array: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    # `take` is the faster, but it would first copy the whole of a strided array.
    if array.flags.c_contiguous and array.flags.aligned:
        array.take(rows, 0, out, mode="clip")
    else:
        out[...] = array[rows]
