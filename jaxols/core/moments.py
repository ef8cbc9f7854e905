"""The cross-products of [1 X y], in one pass over the rows. This is where the time goes."""

from typing import NamedTuple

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
    error: float
    """A generous estimate of their rounding error, relative to the norms of the two columns."""


def moments(problem: Problem, items: Array, frame: Frame) -> Moments:
    spec = problem.spec
    kernel = problem.plan.kernel(
        problem.items, spec.n, spec.p + problem.block, problem.block, problem.selective
    )
    cross, squares, chain = _KERNELS[kernel](problem, items, frame)
    return Moments(cross, squares, rounding_error(problem, chain))


def rounding_error(problem: Problem, chain: int) -> float:
    """`Moments.error` for sums of `chain` terms, by a loop or by the device's matrix product."""
    # Matrix libraries add up blocks of a few hundred terms at a time. Equal terms all round the
    # same way, so the error grows with the chain and not with its root.
    return problem.eps * (2 + min(chain, 256) / 16)


def _fused(problem: Problem, items: Array, frame: Frame) -> tuple[Array, Array, int]:
    """One scalar accumulator for each product. Copies nothing, but costs a cycle per two."""
    p = problem.spec.p
    left, right = np.tril_indices(p + 1)

    def products(tile: Tile, frame: Frame) -> list[Array]:
        blocks = tile.columns(frame, problem.options.intercept)
        columns = [block[:, 0, :, j] for block in blocks for j in range(block.shape[-1])]
        return sums([lax.mul(columns[i], columns[j]) for i, j in zip(left, right, strict=True)], 1)

    cut = Cut.of(problem.spec.n, 128)
    parts = sweep(problem, items, cut, 1 + len(left) / cut.length, products, frame)
    packed = total(jnp.stack(parts), 2)
    place = np.zeros((p + 1, p + 1), np.int32)
    place[left, right] = place[right, left] = np.arange(len(left))
    return take(packed, place[:, :p]), packed[-1:], cut.length


def _lanes(problem: Problem, items: Array, frame: Frame) -> tuple[Array, Array, int]:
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
    return take(packed, place[:, :p]), packed[place[p, p]][None], 2 * CHAIN


def _matmul(problem: Problem, items: Array, frame: Frame) -> tuple[Array, Array, int]:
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
    return jnp.moveaxis(total(cross, 1), 0, -1), total(squares, 1).T, cut.length


_KERNELS = {"fused": _fused, "lanes": _lanes, "matmul": _matmul}
