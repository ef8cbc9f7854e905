"""The cross-products of [1 X y] on the tensor cores, a warp for each segment of a regression.

A Gram matrix has the same matrix on both sides, so each lane loads its one value of every 4 x 8
tile straight into the place where the instruction wants it. Nothing is staged or transposed.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxols.boundary.strided import View
from jaxols.boundary.wide import fetch
from jaxols.core.gpu.warp import WARP, Stores, launch, multiply_add, repeat, shuffle
from jaxols.core.loops import ceil_div, take
from jaxols.core.problem import Problem
from jaxols.core.rows import Cut, read

# The registers that the sums leave for values on their way from memory.
_LOADING_BYTES = 144


def warp_products(problem: Problem, items: Array, shift: Array | None) -> tuple[Array, int]:
    """The lower triangles, (items, products), and the length of their longest sum."""
    spec, intercept = problem.spec, int(problem.options.intercept)
    columns, size = spec.p + 1, (spec.p + 1) * (spec.p + 2) // 2
    tiles = ceil_div(columns, 8)
    steps = _LOADING_BYTES // (tiles * spec.dtype.itemsize)
    # A float64 result can afford only short sums.
    longest = 256 if spec.dtype == problem.dtype else 1024
    length = min(WARP, 4 << (steps.bit_length() - 1))
    cut = Cut.of(spec.n, length, longest // length, multiple=4)
    # The instruction takes two tiles by one, so an odd one out has its neighbour done again.
    pairs = [(i, j) for j in range(tiles) for i in range(tiles - 2, j - 2, -2)]

    def thread(warp: Array, lane: Array) -> Stores:
        slot, segment = lax.div(warp, cut.segments), lax.rem(warp, cut.segments)
        rows = _Rows(problem, take(items, slot[None]), lane, cut, shift, slot)

        def add_piece(piece: Array, sums: list[Array]) -> list[Array]:
            for values in rows.read(segment * cut.rows + piece * cut.length):
                padded = jnp.concatenate([values[:1], values])
                sums = [
                    multiply_add(padded[i + 1 : i + 3], values[j], so_far)
                    for (i, j), so_far in zip(pairs, sums, strict=True)
                ]
            return sums

        sums = repeat(cut.pieces, add_piece, [jnp.zeros((2, 2), problem.dtype)] * len(pairs))
        first = 8 * jnp.array(pairs)[:, :, None, None]
        row = first[:, 0] + 8 * jnp.arange(2)[:, None] + (lane >> 2)
        column = first[:, 1] + 2 * (lane & 3) + jnp.arange(2)
        wanted = (column <= row) & (row < columns)
        # The ones were the last column, so that X starts a tile.
        if intercept:
            row, column = (jnp.where(a == spec.p, 0, a + 1) for a in (row, column))
            row, column = jnp.maximum(row, column), jnp.minimum(row, column)
        place = warp * size + (row * (row + 1) >> 1) + column
        return [(jnp.where(wanted, place, -1), jnp.stack(sums))]

    warps = len(items) * cut.segments
    (parts,) = launch(thread, warps, [warps * size])
    return parts.reshape(len(items), cut.segments, size).sum(1), cut.rows


class _Rows:
    """What lane 4 g + t reads of [X y 1]: row t of every four, and column g of every eight."""

    def __init__(
        self, problem: Problem, item: Array, lane: Array, cut: Cut, shift: Array | None, slot: Array
    ) -> None:
        spec = problem.spec
        self.problem, self.item, self.lane, self.length = problem, item, lane, cut.length
        self.exact = cut.segments * cut.rows == spec.n
        self.column = 8 * jnp.arange(ceil_div(spec.p + 1, 8)) + (lane >> 2)
        place = slot * (spec.k + 1) + jnp.minimum(self.column, spec.k)
        self.shift = 0.0 if shift is None else take(shift.ravel(), place)

    def read(self, first: Array) -> Array:
        """The weighted values from row `first` on: (fours of rows, eights of columns)."""
        problem, n = self.problem, self.problem.spec.n
        # As in `rows.read`, a piece that would pass the last row is moved back.
        start = first if self.exact else jnp.minimum(first, n - self.length)
        within = jnp.arange(0, self.length, 4) + (self.lane & 3)
        values = self._load(start + within) - self.shift
        if problem.options.intercept:
            values = jnp.where(self.column > problem.spec.k, 1, values)
        if problem.selective:
            root = self._root_weight(start)
            roots = jnp.stack([shuffle(root, lane) for lane in within])[:, None]
            values = jnp.where(roots != 0, values * roots, 0)
        return values if self.exact else jnp.where((start + within >= first)[:, None], values, 0)

    def _load(self, rows: Array) -> Array:
        problem, k, views = self.problem, self.problem.spec.k, self.problem.spec.views
        y_start = problem.locate_outcomes(self.item, views.y)[0] + rows * views.y.strides[-1]
        y = fetch(problem.buffers.y, y_start, View((), ())).astype(problem.dtype).high[:, None]
        x_start = problem.locate(self.item, views.X) + rows * views.X.strides[-2]
        across = jnp.minimum(self.column, k - 1) * views.X.strides[-1]
        x = fetch(problem.buffers.X, x_start[:, None] + across, View((), ())).astype(problem.dtype)
        return jnp.where(self.column < k, x.high, y)

    def _root_weight(self, start: Array) -> Array:
        """Each lane works out one row of the piece."""
        row = start + jnp.minimum(self.lane, self.length - 1)
        tile = read(self.problem, self.item, row.reshape(1, 1), 1)
        ones = jnp.ones(tile.row.shape, self.problem.dtype)
        return tile.keep(ones if tile.weight is None else jnp.sqrt(tile.weight)).reshape(())
