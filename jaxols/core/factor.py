"""The `Factor`: a triangle that stands in for any number of rows."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxols.core.loops import CHAIN, LANES, ceil_div, materialise, total
from jaxols.core.moments import moments
from jaxols.core.problem import Problem
from jaxols.core.rows import Cut, Frame, Tile, read, sweep

# From this many columns on, LAPACK's QR is faster than a loop over them.
_LIBRARY_FROM = 12

Factor = Array
"""(items, p + outcomes, rows): a few rows, stored by column, that give the same fit as [1 X y].

The first p rows are R and Q'y. One more holds the norm of each outcome's residual. Stacked factors
of one `Frame` are again such rows, which is all that merging needs.
"""


def factor_by_qr(problem: Problem, items: Array, frame: Frame) -> Factor:
    """Orthogonalise segments of rows, then merge them in a tree, so errors do not grow with n."""
    spec = problem.spec
    width = spec.p + problem.block

    def segment(tile: Tile, frame: Frame) -> Factor:
        columns = _by_column(problem, tile, frame)
        if problem.plan.cpu and problem.block == 1 and spec.p >= _LIBRARY_FROM:
            return problem.each_matrix(_by_library, columns)
        return triangulate(columns, spec.p)

    rows = max(32 * (spec.p + 1), min(4096, problem.plan.tile_bytes // (64 * width)))
    length = 2 * CHAIN * LANES
    cut = Cut.of(spec.n, length, ceil_div(rows, length), min(spec.n, 2 * LANES))
    return merge(sweep(problem, items, cut, 3 * width, segment, frame), spec.p, rows)


def factor_by_cholesky(problem: Problem, items: Array, frame: Frame) -> tuple[Factor, Any]:
    """The factor of the cross-products, and the relative error in its columns.

    The diagonal is raised by its own rounding error, so that dependent columns factorise too.
    """
    p = problem.spec.p
    cross, squares, error = moments(problem, items, frame)
    jitter = 2 * error + p * problem.eps

    def factorise(cross: Array, squares: Array) -> tuple[Array, Array]:
        diagonal = jnp.diagonal(cross[:p])
        raised = cross[:p] + jnp.diag(jnp.where(diagonal > 0, jitter * diagonal, 1))
        lower = lax.linalg.cholesky(raised, symmetrize_input=False)
        rotated = lax.linalg.triangular_solve(lower, cross[p:], lower=True, transpose_a=True)
        residual = jnp.sqrt(jnp.maximum(squares - jnp.square(rotated).sum(-1), 0))
        return jnp.concatenate([jnp.where(diagonal[:, None] > 0, lower, 0), rotated]), residual

    parts = problem.each_matrix(factorise, jnp.moveaxis(cross, -1, 0), squares.T)
    return _with_residuals(*parts), jitter**0.5


def rows_as_factor(problem: Problem, items: Array, frame: Frame) -> Factor:
    """The rows themselves, when they are fewer than a triangle's. Only the ones are eliminated."""
    tile = read(problem, items, jnp.zeros_like(items)[:, None], problem.spec.n)
    return jnp.concatenate(
        orthogonalise(_by_column(problem, tile, frame), int(problem.options.intercept)), -1
    )


def merge(factors: Array, p: int, most_rows: int) -> Factor:
    """One factor for each item from (items, parts, ...) factors, at most `most_rows` at a time."""
    items, parts, width, height = factors.shape
    if parts == 1:
        return factors[:, 0]
    fan = min(parts, max(2, most_rows // height))
    steps = ceil_div(parts - 1, fan - 1)
    waiting = steps * (fan - 1) + 1

    # Each merged factor joins the end of a queue, which makes a balanced tree of a single loop.
    def step(number: Array, queue: Array) -> Array:
        group = lax.dynamic_slice_in_dim(queue, number * fan, fan, 1)
        merged = triangulate(group.swapaxes(1, 2).reshape(items, width, fan * height), p)
        return lax.dynamic_update_index_in_dim(queue, merged, waiting + number, 1)

    queue = jnp.pad(factors, ((0, 0), (0, waiting + steps - parts), (0, 0), (0, 0)))
    return lax.fori_loop(0, steps, step, queue)[:, -1]


def triangulate(columns: Array, p: int) -> Factor:
    triangle, remainder = orthogonalise(columns, p)
    return _with_residuals(triangle, jnp.sqrt(total(jnp.square(remainder[:, p:]), -1)))


def orthogonalise(columns: Array, steps: int) -> tuple[Array, Array]:
    """Project each of the first `steps` columns out of those after it: R by column, and the rest.

    Modified Gram-Schmidt is Householder QR of the columns under a block of zeros (Björck and
    Paige, 1992), so R and Q'y are as accurate, and it needs no row swaps or reflectors.
    """
    items, width, _ = columns.shape
    info = np.finfo(columns.dtype)
    number = jnp.arange(width)

    def step(j: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        triangle, columns = state
        pivot = materialise(
            lax.dynamic_index_in_dim(columns, j, 1, allow_negative_indices=False), False
        )
        products = materialise(total(pivot * columns, -1))
        square = lax.dynamic_index_in_dim(products, j, 1, allow_negative_indices=False)
        # A square that has partly underflowed would make the projection oblique.
        active = (number >= j) & (square > info.tiny / info.eps)
        multiple = jnp.where(active, products / square, 0)
        row = multiple * jnp.sqrt(square)
        triangle = lax.dynamic_update_index_in_dim(
            triangle, row, j, 0, allow_negative_indices=False
        )
        return triangle, columns - multiple[..., None] * pivot

    state = jnp.zeros((steps, items, width), columns.dtype), materialise(columns)
    triangle, remainder = lax.fori_loop(0, steps, step, state) if steps else state
    return jnp.moveaxis(triangle, 0, -1), remainder


def _by_library(columns: Array) -> Factor:
    """`triangulate` of one design and outcome, by Householder's reflections."""
    triangle = jnp.linalg.qr(columns.T, mode="r")
    triangle *= jnp.where(jnp.diagonal(triangle) < 0, -1, 1)[:, None]
    return jnp.pad(triangle, ((0, len(columns) - len(triangle)), (0, 0))).T


def _by_column(problem: Problem, tile: Tile, frame: Frame) -> Array:
    blocks = tile.columns(frame, problem.options.intercept)
    rows = tile.row.shape[1] * tile.row.shape[2]
    return jnp.concatenate([b.reshape(len(b), rows, b.shape[-1]).swapaxes(1, 2) for b in blocks], 1)


def _with_residuals(triangle: Array, residual_norm: Array) -> Factor:
    last_row = jnp.pad(residual_norm, ((0, 0), (triangle.shape[-1], 0)))
    return jnp.concatenate([triangle, last_row[..., None]], -1)
