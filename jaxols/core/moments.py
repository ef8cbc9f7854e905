"""The cross-products of [1 X y], in one pass over the rows. This is where the time goes."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxols.core.loops import CHAIN, LANES, ceil_div, materialise, sums, take, together, total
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
    """Transpose runs of rows in cache, so that a vector holds one column of `LANES` rows.

    Columns are multiplied two by two, which halves the loads, and only below the diagonal.
    """
    p = problem.spec.p
    couples = ceil_div(p + 1, 2)
    left, right = np.tril_indices(couples)

    def products(tile: Tile, frame: Frame) -> Array:
        segments, pieces, length = tile.row.shape
        blocks = [b.swapaxes(2, 3) for b in tile.columns(frame, problem.options.intercept)]
        blocks += blocks[-1:] * (2 * couples - p - 1)
        starts = np.cumsum([0] + [block.shape[2] for block in blocks])
        halves = [
            jnp.concatenate(
                [b[:, :, (a - s) % 2 :: 2] for b, s in zip(blocks, starts, strict=False)], 2
            )
            for a in (0, 1)
        ]
        runs = [half.reshape(-1, length // LANES, LANES) for half in together(halves)]
        # Indexing the leading axis alone keeps XLA from choosing another layout for the gather.
        base = couples * np.arange(segments * pieces, dtype=np.int32)[:, None]
        u, v = ([take(run, (base + side).ravel()) for run in runs] for side in (left, right))
        parts = sums([a * b for a in u for b in v], 1)
        parts = sums([part.reshape(segments, pieces, -1) for part in parts], 1)
        parts = sums([part.reshape(segments, -1, LANES) for part in parts], 2)
        return jnp.concatenate(parts, 1)

    cut = Cut.of(problem.spec.n, CHAIN * LANES, CHAIN, LANES)
    per_row = 2 * couples + 4 * len(left) * LANES / cut.length
    packed = total(sweep(problem, items, cut, per_row, products, frame), 1).T
    place = np.zeros((2 * couples, 2 * couples), np.int32)
    for number, (a, b) in enumerate(np.ndindex(2, 2)):
        i, j = 2 * left + a, 2 * right + b
        place[i, j] = place[j, i] = number * len(left) + np.arange(len(left))
    return take(packed, place[: p + 1, :p]), packed[place[p, p]][None], 2 * CHAIN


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
