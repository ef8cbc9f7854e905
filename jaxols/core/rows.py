"""Reading a problem's rows, a cache-sized tile at a time."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxols.boundary.strided import Buffer, View
from jaxols.boundary.wide import Wide, fetch
from jaxols.core.loops import ceil_div, in_chunks, take
from jaxols.core.problem import Problem


class Frame(NamedTuple):
    """Coordinates for the columns of [X y]: `value * scale - shift`. Each is (items, columns)."""

    shift: Array | None = None
    scale: Array | None = None
    weight_scale: Array | None = None
    """A factor on the square root of every weight, (items,)."""


class Tile(NamedTuple):
    """Rows of several segments. The leading axes are (segments, pieces, rows)."""

    x: Wide
    y: Wide
    row: Array
    """The number of each row in its regression."""
    used: Array | None
    """`None` if every row is used."""
    weight: Array | None
    """Precision times count: zero in rows that are not used, and NaN where either is invalid."""
    counts: Array | None

    def keep(self, values: Array, fill: float = 0.0) -> Array:
        """`values` (with or without a column axis) in the used rows, `fill` in the others."""
        if self.used is None:
            return values
        used = self.used if values.ndim == self.used.ndim else self.used[..., None]
        return jnp.where(used, values, fill)

    def weigh(self, values: Array) -> Array:
        return self.keep(values if self.weight is None else values * self.weight[..., None])

    def columns(self, frame: Frame, ones: bool) -> list[Array]:
        """The blocks [1] X y in `frame`, times the root of the weights, and zero where unused."""
        k = self.x.high.shape[-1]
        blocks = [jnp.ones((*self.row.shape, 1), self.x.high.dtype)] if ones else []
        for values, part in ((self.x, slice(k)), (self.y, slice(k, None))):
            if frame.scale is not None:
                values = values.times(frame.scale[:, None, None, part])
            shift = 0.0 if frame.shift is None else frame.shift[:, None, None, part]
            blocks.append(values.minus(jnp.asarray(shift)))
        if self.weight is not None:
            root = jnp.sqrt(self.weight)
            if frame.weight_scale is not None:
                root *= frame.weight_scale[:, None, None]
            blocks = [block * root[..., None] for block in blocks]
        return [self.keep(block) for block in blocks]


class Cut(NamedTuple):
    """A division of each regression into `segments`, each of `pieces` runs of `length` rows."""

    segments: int
    pieces: int
    length: int

    @staticmethod
    def of(n: int, length: int, pieces: int = 1, multiple: int = 1) -> "Cut":
        """The even cut with at most that `length` and `pieces`. Needs `n >= multiple`."""
        longest = min(length, n) // multiple * multiple
        needed = ceil_div(n, longest)
        segments = ceil_div(needed, pieces)
        pieces = ceil_div(needed, segments)
        return Cut(segments, pieces, multiple * ceil_div(n, segments * pieces * multiple))

    @property
    def rows(self) -> int:
        return self.pieces * self.length


def sweep[T](
    problem: Problem,
    items: Array,
    cut: Cut,
    values_per_row: float,
    function: Callable[..., T],
    *per_item: object,
) -> T:
    """Apply `function(tile, *per_item)` to all rows. Results are (items, segments, ...).

    `function` keeps the leading axis of its arguments, and needs `values_per_row` working values.
    """

    def step(segment: Array) -> T:
        owner = segment // cut.segments
        piece = (segment % cut.segments)[:, None] * cut.pieces + jnp.arange(cut.pieces)
        whole = cut.segments == 1 and len(segment) == len(items)
        own = jax.tree.map(lambda a: a if whole else take(a, owner), (items, *per_item))
        exact = cut.segments * cut.rows == problem.spec.n
        return function(read(problem, own[0], piece * cut.length, cut.length, exact), *own[1:])

    segment_bytes = cut.rows * values_per_row * problem.dtype.itemsize
    most = int(problem.plan.tile_bytes // segment_bytes)
    results = in_chunks(step, len(items) * cut.segments, max(most, problem.plan.threads))
    return jax.tree.map(lambda a: a.reshape(len(items), cut.segments, *a.shape[1:]), results)


def read(problem: Problem, items: Array, first: Array, length: int, exact: bool = True) -> Tile:
    """The `length` rows from each of `first` (items, pieces) on.

    Unless the runs are `exact`, one that would pass the last row is moved back, and the rows that
    it gains are left unused.
    """
    spec, buffers, views = problem.spec, problem.buffers, problem.spec.views
    start = first if exact else jnp.minimum(first, spec.n - length)
    row = start[..., None] + jnp.arange(length)
    conditions = [] if exact else [row >= first[..., None]]

    def by_row(buffer: Buffer | None, view: View | None) -> Array | None:
        if buffer is None or view is None:
            return None
        stride = view.strides[-1]
        position = problem.locate(items, view)[:, None] + start * stride
        return fetch(buffer, position, View((length,), (stride,))).astype(problem.dtype).high

    x_strides = views.X.strides[-2:]
    x_start = problem.locate(items, views.X)[:, None] + start * x_strides[0]
    x = fetch(buffers.X, x_start, View((length, spec.k), x_strides)).astype(problem.dtype)
    y = _read_outcomes(problem, items, start, length).astype(problem.dtype)

    precision, count, *masks = map(by_row, buffers.by_row, views.by_row)
    factors = [factor for factor in (precision, count) if factor is not None]
    conditions += [part != 0 for part in (*factors, *masks) if part is not None]
    if problem.options.drop_missing:
        conditions += [~jnp.isnan(part.high).any(-1) for part in (x, y)]
        conditions += [~jnp.isnan(factor) for factor in factors]

    used = None
    for condition in conditions:
        used = condition if used is None else used & condition
    tile = Tile(x, y, row, used, None, count)
    return tile._replace(weight=tile.keep(_weight(precision, count))) if factors else tile


def _read_outcomes(problem: Problem, items: Array, start: Array, length: int) -> Wide:
    view, buffer = problem.spec.views.y, problem.buffers.y
    stride = view.strides[-1]
    starts = problem.locate_outcomes(items, view)[:, None] + (start * stride)[..., None]
    steps = [s for n, s in zip(problem.spec.outcome_shape, view.strides, strict=False) if n > 1]
    if len(steps) == 1:
        return fetch(buffer, starts[..., 0], View((length, problem.block), (stride, *steps)))
    return jax.tree.map(lambda part: part.mT, fetch(buffer, starts, View((length,), (stride,))))


def read_codes(problem: Problem, items: Array, tile: Tile) -> Array | None:
    """`Operands.codes` for the rows of a tile of one piece: (items, any, rows)."""
    view, buffer = problem.spec.views.codes, problem.buffers.codes
    if view is None or buffer is None:
        return None
    start = problem.locate(items, view) + tile.row[:, 0, 0] * view.strides[-2]
    block = View((view.shape[-1], tile.row.shape[-1]), view.strides[:-3:-1])
    return fetch(buffer, start, block).high


def read_ridge(problem: Problem, items: Array) -> Array:
    position = problem.locate(items, problem.spec.views.ridge)
    return fetch(problem.buffers.ridge, position, View((), ())).high.astype(problem.dtype)


def _weight(precision: Array | None, count: Array | None) -> Array:
    weight = jnp.asarray(1.0)
    if precision is not None:
        weight = jnp.where((precision > 0) & (precision < jnp.inf), precision, jnp.nan)
    if count is not None:
        whole = (count > 0) & (count < jnp.inf) & (count == jnp.floor(count))
        weight = jnp.where(whole, weight * count, jnp.nan)
    return weight
