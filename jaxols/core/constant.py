"""Recognising the user's own column of ones, which makes R² centred as an intercept does."""

import jax.numpy as jnp
from jax import Array, lax

from jaxols.core.floats import reciprocal_power_of_two
from jaxols.core.loops import materialise, total
from jaxols.core.problem import Problem
from jaxols.core.rows import Cut, Tile, sweep
from jaxols.core.solution import Solution
from jaxols.core.status import FAILED, Note, Todo, bit, has
from jaxols.core.survey import Survey, survey


def may_be_constant(problem: Problem, found: Survey, root_mean_square: Array) -> Array:
    """Flag the items with a column whose size is that of one of its values. Costs no pass."""
    if not problem.spec.seeks_constant:
        return jnp.int32(0)
    value = jnp.abs(materialise(found.anchor.T[: problem.spec.k]))
    close = jnp.abs(root_mean_square - value) < problem.eps**0.5 * value
    return bit(Todo.FIND_CONSTANT, close.any(0))


def find_constant(problem: Problem, items: Array, solution: Solution) -> Solution:
    """Compare every row with one of them, and centre the outcome's sum of squares if need be."""
    k, (design, outcome) = problem.spec.k, solution
    found = survey(problem, items)
    x_first, y_first = found.anchor[:, :k], found.anchor[:, k:]
    scale = reciprocal_power_of_two(outcome.total_norm / design.root_weight[:, None])

    def step(tile: Tile, *arguments: Array) -> list[Array]:
        x_first, y_first, scale = (a[:, None, None] for a in arguments)
        y = tile.y.times(scale).minus(y_first * scale)
        terms = tile.keep(jnp.abs(tile.x.minus(x_first))), tile.weigh(y), tile.weigh(y * y)
        return [total(term[:, 0], 1) for term in terms]

    cut = Cut.of(problem.spec.n, 1024)
    parts = sweep(problem, items, cut, problem.block, step, x_first, y_first, scale)
    spread, y_sum, y_squares = (total(part, 1) for part in parts)
    variation = y_squares - y_sum * (y_sum / found.weight[:, None])
    # Only an outcome that is exactly constant may come out as zero.
    variation = jnp.maximum(variation, problem.eps * y_squares)
    return with_constant(solution, spread == 0, found.anchor, jnp.sqrt(variation) / scale)


def with_constant(solution: Solution, flat: Array, row: Array, variation: Array) -> Solution:
    """Given which columns are `flat`, a `row` of [X y], and the norm of y about its mean."""
    (design, outcome), (x, y) = solution, jnp.split(row, [flat.shape[1]], 1)
    constant = flat & (x != 0)
    centred = constant.any(1, keepdims=True)

    # A constant outcome is a multiple of the constant column, and nothing else.
    carrier = constant & (design.slack == 0)
    exact = carrier.any(1, keepdims=True) & (variation == 0)
    exact &= ~has(outcome.flags, FAILED | Note.PENALISED)
    multiple = jnp.where(carrier[:, None], y[..., None] / x[:, None], 0 * outcome.coef)
    outcome = outcome._replace(
        coef=jnp.where(exact[..., None], multiple, outcome.coef),
        residual_norm=jnp.where(exact, 0, outcome.residual_norm),
        total_norm=jnp.where(centred, variation, outcome.total_norm),
        flags=outcome.flags | bit(Note.CENTRED, centred),
        constant=jnp.zeros_like(outcome.flags) + lax.argmax(constant, 1, jnp.int32)[:, None],
    )
    return Solution(design, outcome)
