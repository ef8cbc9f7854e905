"""Whether the weighted residuals are uncorrelated, equal in variance, and normal."""

import jax.numpy as jnp
from jax import Array, lax

from jaxols.core.derivatives.products import inner, root_or_zero, where_finite
from jaxols.core.loops import materialise, total
from jaxols.core.solution import Solution
from jaxols.core.status import Note, has
from jaxols.core.whitened import gram
from jaxols.statistics.distributions import log_chi2_tail
from jaxols.statistics.hypotheses import Significance
from jaxols.statistics.influence import Kept, has_residuals, shares
from jaxols.statistics.sandwich import negligible
from jaxols.statistics.semidefinite import solve_semidefinite


def durbin_watson(solution: Solution, rows: Kept) -> Array:
    values, used = shares(rows), rows.whitened.used
    steps = jnp.diff(values)
    if rows.whitened.weight is not None:
        latest = lax.cummax(jnp.where(used, jnp.arange(used.shape[-1]), -1), used.ndim - 1)
        latest = jnp.broadcast_to(latest, values.shape)[..., :-1]
        steps = values[..., 1:] - jnp.take_along_axis(values, jnp.maximum(latest, 0), -1)
        steps = jnp.where(used[..., 1:] & (latest >= 0), steps, 0)
    squares = inner(_counts(rows), values * values)
    return where_finite(jnp.divide, inner(steps, steps), _if_any(solution, squares))


def jarque_bera(solution: Solution, rows: Kept) -> Significance:
    n, share = _proportions(rows)
    values = shares(rows) * jnp.sqrt(n)[..., None]
    values -= inner(share, values)[..., None]

    def statistic(second: Array, third: Array, fourth: Array) -> Array:
        return n / 6 * (third**2 / second**3 + (fourth / second**2 - 3) ** 2 / 4)

    second, third, fourth = (inner(share, values**power) for power in (2, 3, 4))
    value = where_finite(statistic, _if_any(solution, second), third, fourth)
    return _tested(value, jnp.full(value.shape, 2, solution.design.nobs.dtype), 2)


def breusch_pagan(solution: Solution, rows: Kept) -> Significance:
    """n R² of the squared residuals on the columns and a constant, without the weights."""
    n, share = _proportions(rows)
    q, floor = rows.whitened.q, negligible(share.dtype)
    squares = jnp.square(shares(rows)) * n[..., None]
    squares = materialise(squares - inner(share, squares)[..., None])
    products = gram(q, root_or_zero(share))
    size = lax.stop_gradient(jnp.sqrt(jnp.diagonal(products, axis1=-2, axis2=-1)))
    size = jnp.where(size > 0, size, 1)
    mean, cross = (total(q * part[..., None, :], -1) / size for part in (share, share * squares))
    products = (
        products / size[..., None] / size[..., None, :] - mean[..., None] * mean[..., None, :]
    )
    slopes, null = solve_semidefinite(products, cross, floor)
    df = (null == 0).all(-1).sum(-1, dtype=solution.design.nobs.dtype)
    spread = inner(share, squares * squares)
    defined = (df > 0) & (spread > floor**2) & ~has(solution.outcome.flags, Note.DUAL)
    spread = _if_any(solution, jnp.where(defined, spread, jnp.nan))
    return _tested(where_finite(jnp.divide, n * inner(slopes, cross), spread), df, q.shape[-2])


def _counts(rows: Kept) -> Array:
    used, counts = rows.whitened.used, rows.whitened.counts
    return jnp.where(used, 1 if counts is None else counts, 0).astype(rows.leverage.dtype)


def _proportions(rows: Kept) -> tuple[Array, Array]:
    n = jnp.maximum(_counts(rows).sum(-1), 1)
    return n, _counts(rows) / n[..., None]


def _if_any(solution: Solution, values: Array) -> Array:
    return jnp.where(has_residuals(solution), values, jnp.nan)


def _tested(statistic: Array, df: Array, most: int) -> Significance:
    tail = log_chi2_tail(statistic, jnp.maximum(df, 1).astype(statistic.dtype), most)
    return Significance(statistic, df, where_finite(jnp.exp, tail))
