"""Tests and intervals for single coefficients."""

import jax.numpy as jnp
from jax import Array

from jaxols.core.derivatives.products import where_finite
from jaxols.core.solution import Solution
from jaxols.statistics.covariance import stderr
from jaxols.statistics.distributions import log_t_tail, t_quantile
from jaxols.statistics.scalars import df_test


def tvalues(solution: Solution) -> Array:
    return where_finite(jnp.divide, solution.outcome.coef, stderr(solution))


def log_pvalues(solution: Solution) -> Array:
    return log_t_tail(tvalues(solution), _df(solution)[..., None])


def pvalues(solution: Solution) -> Array:
    return where_finite(jnp.exp, log_pvalues(solution))


def conf_int(solution: Solution, alpha: Array) -> Array:
    critical = critical_t(solution, alpha)[..., None]
    return plus_minus(solution.outcome.coef, stderr(solution), critical)


def critical_t(solution: Solution, alpha: Array) -> Array:
    alpha = jnp.where((alpha > 0) & (alpha <= 1), alpha, jnp.nan)
    return t_quantile(alpha.astype(solution.outcome.coef.dtype), _df(solution))


def plus_minus(centre: Array, error: Array, critical: Array) -> Array:
    margin = where_finite(jnp.multiply, critical, error)
    return centre[..., None] + margin[..., None] * (2 * jnp.arange(2, dtype=margin.dtype) - 1)


def _df(solution: Solution) -> Array:
    """With a stand-in where there are none, since the standard error is NaN there."""
    return jnp.maximum(df_test(jnp, solution), 1).astype(solution.outcome.coef.dtype)
