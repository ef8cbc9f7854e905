"""One step of iterative refinement: a second pass over the rows, for their residuals.

In working precision it cures a near-perfect fit, whose RSS the cross-products lose to cancellation.
In twice that precision it also removes the error that QR leaves on an ill-conditioned design.
"""

import jax.numpy as jnp
from jax import Array

from jaxols.boundary.wide import Wide
from jaxols.core.floats import Pair, pair_sum, two_product, two_sum
from jaxols.core.loops import materialise, sums, total
from jaxols.core.problem import Problem
from jaxols.core.rows import Cut, Tile, read_ridge, sweep
from jaxols.core.solution import Solution, conclude, items_last, mean_pair, slopes_of, whitener


def refine(problem: Problem, items: Array, solution: Solution, *, doubled: bool) -> Solution:
    spec, (design, outcome) = problem.spec, solution
    slopes = slopes_of(solution, design.slack[:, None] == 0)
    x_shift, x_rest = _split(design.centre, design.slack)
    y_shift, y_rest = _split(outcome.level, outcome.residual_norm)
    offset = y_rest - (x_rest[:, None] * slopes).sum(-1)

    def step(tile: Tile, *arguments: Array) -> tuple[Pair, list[Array]]:
        x_shift, y_shift, offset = (a[:, None, None] for a in arguments[1:])
        products = _doubled_products if doubled else _products
        residual, gradient = products(tile, arguments[0], x_shift, y_shift, offset)
        y = tile.y.minus(y_shift)
        terms = [residual, jnp.square(residual), y, jnp.square(y)]
        return gradient, [total(tile.weigh(term)[:, 0], 1) for term in terms]

    cut = Cut.of(spec.n, 1024)
    gradients, parts = sweep(
        problem, items, cut, spec.k + 2 * problem.block, step, slopes, x_shift, y_shift, offset
    )
    residual_sum, rss, y_sum, y_squares = sums(parts, 1)
    gradient = sum(pair_sum(gradients, (1,))) - residual_sum[..., None] * x_rest[:, None]

    ridge = read_ridge(problem, items)[:, None, None]
    inverse = whitener(design)[:, None]
    whitened = total((gradient - ridge * slopes)[..., None] * inverse, 2)
    change = total(inverse * whitened[:, :, None], 3)
    slopes += change
    rss -= (change * (gradient + ridge * slopes)).sum(-1)
    level, total_norm = None, outcome.total_norm
    if outcome.level is not None:
        weight = jnp.square(design.root_weight)[:, None]
        level = mean_pair(y_shift, y_rest + residual_sum / weight)
        rss -= jnp.square(residual_sum) / weight
        total_norm = jnp.sqrt(jnp.maximum(y_squares - jnp.square(y_sum) / weight, 0))
    outcome = outcome._replace(
        coef=slopes,
        residual_norm=jnp.sqrt(jnp.maximum(rss, 0)),
        total_norm=total_norm,
        level=level,
    )
    return conclude(spec, items_last(Solution(design, outcome)))


def _split(mean: Pair | None, like: Array) -> Pair:
    """The nearest float to a mean and the rest of it, or zeros without an intercept."""
    return (jnp.zeros_like(like),) * 2 if mean is None else two_sum(*mean)


def _products(
    tile: Tile, slopes: Array, x_shift: Array, y_shift: Array, offset: Array
) -> tuple[Array, Pair]:
    """The residuals r, and X'Wr as (segments, outcomes, k)."""
    x = tile.keep(tile.x.minus(x_shift))[:, 0]
    y = tile.y.minus(y_shift) - offset
    if slopes.shape[1] == 1:
        residual = materialise(y - total(x * slopes, 2)[:, None, :, None])
        gradient = total(x * tile.weigh(residual)[:, 0], 1)[:, None]
    else:
        residual = y - jnp.einsum("srk,smk->srm", x, slopes, precision="highest")[:, None]
        gradient = jnp.einsum("srm,srk->smk", tile.weigh(residual)[:, 0], x, precision="highest")
    return residual, (gradient, jnp.zeros_like(gradient))


def _doubled_products(
    tile: Tile, slopes: Array, x_shift: Array, y_shift: Array, offset: Array
) -> tuple[Array, Pair]:
    """`_products`, with each sum carried in two floats."""

    def shifted(values: Wide, shift: Array) -> Pair:
        high, low = two_sum(values.high, -shift)
        return tile.keep(high), tile.keep(low if values.low is None else low + values.low)

    def times(x: Pair, factor: Array) -> Pair:
        high, low = two_product(x[0][..., None, :], factor)
        return high, low + x[1][..., None, :] * factor

    x, y = shifted(tile.x, x_shift), shifted(tile.y, y_shift)
    fitted = pair_sum(times(x, slopes[:, None, None]), (4,))
    high, low = two_sum(y[0], -fitted[0])
    residual = materialise(high + (low + y[1] - fitted[1] - offset))
    return residual, pair_sum(times(x, tile.weigh(residual)[..., None]), (1, 2))
