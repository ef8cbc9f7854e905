"""Cholesky's factorisation of many small matrices at once, with the inverse of the factor.

Matrices have the items as their last axis, so that each operation is a vector one.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxols.core.loops import largest, materialise, pick
from jaxols.core.problem import Problem

# Past this many columns the library factorises faster than the loop over all items.
_LARGE = 96


class Eliminated(NamedTuple):
    pivots: Array
    """(k,): the squared diagonal of the factor."""
    combination: Array
    """(k + outcomes, k): row j leaves of column j what the earlier ones cannot explain."""
    explained: Array
    """(outcomes,): the sum of squares that all k columns explain."""

    @property
    def solution(self) -> Array:
        return -self.combination[len(self.pivots) :]

    @property
    def inverse(self) -> Array:
        """The inverse of the upper triangular factor."""
        unit_lower = self.combination[: len(self.pivots)]
        return (unit_lower * lax.rsqrt(self.pivots)[:, None]).swapaxes(0, 1)

    def growth(self, cancelled: Array) -> Array:
        """How far errors in the table are magnified, given the squares that cancel in each row."""
        ratios = cancelled[: len(self.pivots)] / self.pivots
        return largest(jnp.where(self.pivots > 0, ratios, jnp.inf), 0)


def eliminate(problem: Problem, table: Array, ridge: Array) -> Eliminated:
    """`table` is (k + outcomes, k): a symmetric matrix over its right-hand sides."""
    height, k, _ = table.shape
    on_diagonal = jnp.eye(height, k, dtype=bool)[..., None]
    table = jnp.where(on_diagonal, table + ridge, table)
    if k <= _LARGE:
        table, explained = _in_place(table)
    else:
        table, explained = problem.each_matrix(_by_library, jnp.moveaxis(table, -1, 0))
        table, explained = jnp.moveaxis(table, 0, -1), explained.T
    return _unpacked(table, explained)


def eliminate_singular(table: Array, floor: Array) -> Eliminated:
    """`eliminate`, passing over each pivot that is not above `floor`.

    The combination of a row that was passed over is a null vector.
    """
    return _unpacked(*_in_place(table, floor))


def _unpacked(table: Array, explained: Array) -> Eliminated:
    height, k, _ = table.shape
    below = jnp.tri(height, k, -1, dtype=bool)[..., None]
    combination = jnp.where(below, table, jnp.eye(height, k, dtype=table.dtype)[..., None])
    return Eliminated(diagonal(table), combination, explained)


def allowed_growth(problem: Problem, error: float | Array) -> float | Array:
    """The most that a table with this relative error may magnify it."""
    return (1e-4 if problem.options.method == "cholesky" else problem.tolerance) / error


def diagonal(table: Array) -> Array:
    k = table.shape[1]
    return table[:k].reshape(k * k, table.shape[2])[:: k + 1]


def _in_place(table: Array, floor: Array | None = None) -> tuple[Array, Array]:
    """Cholesky's factorisation without square roots, inverting the factor in place.

    Afterwards the diagonal holds the pivots, and row i left of it the negated coefficients of
    column i on the earlier ones. Also returns the sum of squares explained in each outcome.
    """
    height, k, width = table.shape
    row, column = jnp.arange(height)[:, None, None], jnp.arange(k)[:, None]

    def step(j: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        table, explained = state
        # Read from copies, so that the table is updated in place.
        pivot_row, under = (materialise(pick(table, j, axis)) for axis in (0, 1))
        pivot = pick(under, j, 0)
        multiple = under * (
            1 / (pivot if floor is None else jnp.where(pivot > floor, pivot, jnp.inf))
        )
        reduced = jnp.where(column == j, -multiple[:, None], table - multiple[:, None] * pivot_row)
        return jnp.where(row > j, reduced, table), explained + (multiple * under)[k:]

    state = table, jnp.zeros((height - k, width), table.dtype)
    return lax.fori_loop(0, k, step, state) if k else state


def _by_library(table: Array) -> tuple[Array, Array]:
    """`_in_place` for one matrix, by the device's library, which pays once it is large."""
    k = table.shape[1]
    lower = lax.linalg.cholesky(table[:k], symmetrize_input=False)
    rotated = lax.linalg.triangular_solve(lower, table[k:], lower=True, transpose_a=True)
    rows = jnp.concatenate([jnp.tril(lower, -1), rotated])
    table = -lax.linalg.triangular_solve(lower, rows, lower=True)
    table = jnp.where(jnp.eye(len(table), k, dtype=bool), jnp.square(jnp.diagonal(lower)), table)
    return table, jnp.square(rotated).sum(-1)
