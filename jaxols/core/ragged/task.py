"""What the regressions of a table have in common, and which rows each of them takes."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxols.boundary.labels import sorted_bounds
from jaxols.boundary.lazy import ByColumn
from jaxols.boundary.options import Options
from jaxols.boundary.strided import Buffer, View
from jaxols.core.problem import Operands, Spec

type Table = Operands[Buffer]
"""Buffers whose `data` has its own shape, rows before columns. They hold no `ridge`."""


class Task(NamedTuple):
    options: Options
    dtype: np.dtype
    count_dtype: np.dtype
    k: int
    min_rows: int = 1
    """A regression with fewer usable rows is `EMPTY`."""
    across: tuple[str, ...] = ()
    """As in `Spec`."""

    @property
    def p(self) -> int:
        return self.k + self.options.intercept

    def pose(self, table: Table, ridge: Array | None = None) -> tuple[Spec, Operands[Buffer]]:
        """Some rows as an ordinary problem. Axes before the rows are its batch."""
        batch = table.y.data.shape[:-1]
        buffers = table._replace(ridge=Buffer(jnp.zeros(batch) if ridge is None else ridge))
        views: Any = Operands._make(part and _view(part.data) for part in buffers)
        if isinstance(table.X.data, ByColumn):
            buffers = buffers._replace(X=Buffer(table.X.data.stored))
        return Spec(views, self.options, self.dtype, self.count_dtype), buffers


def _view(data: Any) -> View:
    return data.view if isinstance(data, ByColumn) else View.of(data.shape)


class Clock(NamedTuple):
    """For exponential weights: a row counts `exp(rate * (now - time))` times."""

    time: Any
    """Integers, so that differences are exact."""
    rate: Any

    def decay(self, now: Array) -> Array:
        """The logarithm of the weight."""
        return self.rate * (now - self.time).astype(self.rate.dtype)


class Spans(NamedTuple):
    """Each regression takes `length` rows from `start` on, in this `order` or the table's own."""

    start: Any
    length: Any
    order: Any = None
    clock: Clock | None = None


class Groups(NamedTuple):
    codes: Any
    """The regression of each row. -1 means none."""

    def spans(self, xp: Any, total: int) -> Spans:
        if xp is not np:
            codes = jnp.where((self.codes >= 0) & (self.codes < total), self.codes, total)
            ordered, order = lax.sort_key_val(codes, jnp.arange(len(codes), dtype=codes.dtype))
            bounds = jnp.searchsorted(ordered, jnp.arange(total + 1), method="scan_unrolled")
            return Spans(bounds[:-1], jnp.diff(bounds), order)
        starts, rows = sorted_bounds(self.codes, total)
        return Spans(starts[:-1], np.diff(starts), rows)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Windows:
    """A regression for each row, on the `length` rows that end there.

    The table is cut into blocks, so that each window is the start of its own row's block, after the
    end of the block before it if need be.
    """

    length: Any
    block: Any
    """Equal for the rows of a block, and not negative."""
    clock: Clock | None
    longest: int = field(metadata={"static": True})
    slides: bool = field(metadata={"static": True})
    """Whether any window reaches into the block before its own."""

    def spans(self, xp: Any, total: int) -> Spans:
        return Spans(xp.arange(1, total + 1) - self.length, self.length, None, self.clock)


type Layout = Groups | Windows


def rounded_up(size: int, least: int = 64) -> int:
    """One of four sizes for each doubling, so that similar tables share their programs."""
    step = 1 << max(size.bit_length() - 3, 0)
    return max(size + -size % step, least)
