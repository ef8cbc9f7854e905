"""Stand-ins for NumPy arrays that would be costly to build. Only the rows asked for are copied."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import as_strided

type Lazy = np.ndarray | Columns | EndToEnd


def rows_of(array: Lazy, rows: np.ndarray) -> np.ndarray:
    # `take` is the faster, but it would first copy the whole of a strided array.
    if isinstance(array, np.ndarray) and array.flags.c_contiguous:
        return array.take(rows, 0, mode="clip")
    return array[rows]


def runs_of(array: Lazy, starts: np.ndarray, length: int) -> np.ndarray:
    """`length` rows from each of the `starts` on."""
    if isinstance(array, Columns):
        return array.side_by_side(lambda column: runs_of(column, starts, length))
    if isinstance(array, EndToEnd):
        return array[starts[:, None] + np.arange(length)]
    shape = len(array) - length + 1, length, *array.shape[1:]
    return as_strided(array, shape, (array.strides[0], *array.strides))[starts]


@dataclass(frozen=True, eq=False)
class Columns:
    """A float64 matrix of which each column is an array of its own."""

    columns: Sequence[np.ndarray]
    length: int

    dtype = np.dtype(np.float64)
    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        return self.length, len(self.columns)

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.side_by_side(lambda column: rows_of(column, rows))

    def side_by_side(self, part: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """That part of each column, on a last axis."""
        if not self.columns:
            return part(np.broadcast_to(0.0, self.length))[..., None][..., :0]
        return np.moveaxis(np.array([part(column) for column in self.columns], np.float64), 0, -1)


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

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        own = self.array.shape[: self.array.ndim - self.rest]
        if math.prod(own[:-1]) == 1:
            return rows_of(
                self.array[(0,) * (len(own) - 1)] if own[:-1] else self.array, rows % own[-1]
            )
        place = np.unravel_index(rows, self.batch)[-len(own) :]
        return self.array[tuple(at if n > 1 else 0 * at for at, n in zip(place, own, strict=True))]
