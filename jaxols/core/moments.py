"""The cross-products of [1 X y], in one pass over the rows. This is where the time goes."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxols.core.lanes import RUN, lane_products, places
from jaxols.core.loops import CHAIN, LANES, materialise, sums, take, total
from jaxols.core.problem import Problem
from jaxols.core.rows import Cut, Frame, Tile, sweep


class Moments(NamedTuple):
    """Weighted cross-products. Items are the last axis. Two outcomes are never multiplied."""

    cross: Array
    """Each column of [1 X y] times each of [1 X]: (p + outcomes, p, items)."""
    squares: Array
    """Each outcome times itself: (outcomes, items)."""
    error: float | Array
    """A generous estimate of their rounding error, relative to the norms of the two columns."""

    @staticmethod
    def of_triangle(p: int, packed: Array, error: float | Array) -> "Moments":
        """From the lower triangle of one outcome's products, row by row: (products, items)."""
        return Moments(take(packed, triangle_places(p + 1)[:, :p]), packed[-1:], error)


def triangle_places(size: int) -> np.ndarray:
    """Where each element of a symmetric matrix lies in its lower triangle."""
    left, right = np.tril_indices(size)
    place = np.zeros((size, size), np.int32)
    place[left, right] = place[right, left] = np.arange(len(left))
    return place


def moments(problem: Problem, items: Array, frame: Frame) -> Moments:
    spec = problem.spec
    kernel = problem.plan.kernel(
        problem.items, spec.n, spec.p + problem.block, problem.block, problem.selective
    )
    return _KERNELS[kernel](problem, items, frame)


def rounding_error(problem: Problem, chain: Any) -> Any:
    """`Moments.error` for sums of `chain` terms."""
    # Equal terms all round the same way, so the error grows with the chain and not with its root.
    return problem.eps * (2 + chain / 16)


def product_error(problem: Problem, terms: int) -> float:
    """The same for a matrix product. Libraries add up a few hundred terms at a time."""
    return rounding_error(problem, min(terms, 256))


def _fused(problem: Problem, items: Array, frame: Frame) -> Moments:
    """One scalar accumulator for each product. Copies nothing, but costs a cycle per two."""
    cut, columns = Cut.of(problem.spec.n, 128), problem.spec.p + 1
    per_row = 1 + columns * (columns + 1) / 2 / cut.length
    parts = sweep(problem, items, cut, per_row, partial(_each_product, problem), frame)
    error = rounding_error(problem, cut.length)
    return Moments.of_triangle(problem.spec.p, total(jnp.stack(parts), 2), error)


def _each_product(problem: Problem, tile: Tile, frame: Frame) -> list[Array]:
    blocks = tile.columns(frame, problem.options.intercept)
    columns = [block[:, 0, :, j] for block in blocks for j in range(block.shape[-1])]
    pairs = zip(*np.tril_indices(len(columns)), strict=True)
    return sums([lax.mul(columns[i], columns[j]) for i, j in pairs], 1)


def _lanes(problem: Problem, items: Array, frame: Frame) -> Moments:
    """Transpose runs of rows in cache, and multiply them as vectors."""
    p = problem.spec.p

    def products(tile: Tile, frame: Frame) -> Array:
        return lane_products(
            [b.swapaxes(2, 3) for b in tile.columns(frame, problem.options.intercept)]
        )

    cut = Cut.of(problem.spec.n, RUN, CHAIN, LANES)
    place = places(p + 1)
    per_row = p + 2 + (place.max() + 1) * LANES / cut.length
    packed = total(sweep(problem, items, cut, per_row, products, frame), 1).T
    error = rounding_error(problem, 2 * CHAIN)
    return Moments(take(packed, place[:, :p]), packed[place[p, p]][None], error)


def _matmul(problem: Problem, items: Array, frame: Frame) -> Moments:
    """The device's matrix product: best for many columns, and for many outcomes."""
    spec = problem.spec

    def products(tile: Tile, frame: Frame) -> tuple[Array, Array]:
        *design, y = (block[:, 0] for block in tile.columns(frame, problem.options.intercept))
        x = jnp.concatenate(design, -1)
        # The CPU's fast product needs these layouts; with any other XLA falls back on a slow one.
        left = materialise(x.mT)
        cross = [materialise(jnp.matmul(left, right, precision="highest")).mT for right in (x, y)]
        return jnp.concatenate(cross, 1), total(jnp.square(y), 1)

    cut = Cut.of(spec.n, max(1024, 32 * spec.p))
    cross, squares = sweep(problem, items, cut, spec.p + 2 * problem.block, products, frame)
    error = product_error(problem, cut.length)
    return Moments(jnp.moveaxis(total(cross, 1), 0, -1), total(squares, 1).T, error)


_KERNELS = {"fused": _fused, "lanes": _lanes, "matmul": _matmul}
