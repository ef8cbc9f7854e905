"""The statistics that are one number for each regression.

Each takes the array module, NumPy or `jax.numpy`: they are too cheap to be worth a transfer.
"""

import math
from collections.abc import Callable
from types import ModuleType

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxols.core.derivatives.products import moving_where
from jaxols.core.solution import Solution
from jaxols.core.status import FAILED, PUBLIC, Note, has


def guarded(statistic: Callable[[ModuleType, Solution], Array], solution: Solution) -> Array:
    """`statistic` in JAX. Where it is undefined it adds nothing to a gradient, not even NaN."""
    defined = jnp.isfinite(statistic(jnp, lax.stop_gradient(solution)))
    outcome = solution.outcome._replace(
        residual_norm=moving_where(defined, solution.outcome.residual_norm),
        total_norm=moving_where(defined, solution.outcome.total_norm),
    )
    return statistic(jnp, solution._replace(outcome=outcome))


def status(xp: ModuleType, solution: Solution) -> Array:
    return solution.outcome.flags & PUBLIC


def ok(xp: ModuleType, solution: Solution) -> Array:
    return status(xp, solution) == 0


def nobs(xp: ModuleType, solution: Solution) -> Array:
    return solution.design.nobs + xp.zeros_like(solution.outcome.flags, solution.design.nobs.dtype)


def rank(xp: ModuleType, solution: Solution) -> Array:
    design, outcome = solution
    dropped = (design.slack > 0).sum(-1, dtype=design.nobs.dtype)
    return xp.where(has(outcome.flags, FAILED), 0, outcome.coef.shape[-1] - dropped)


def df_resid(xp: ModuleType, solution: Solution) -> Array:
    return xp.maximum(solution.design.nobs - rank(xp, solution), 0)


def rss(xp: ModuleType, solution: Solution) -> Array:
    return _rss_over(xp, solution, 1)


def sigma2_mle(xp: ModuleType, solution: Solution) -> Array:
    return _rss_over(xp, solution, solution.design.nobs.astype(solution.outcome.coef.dtype))


def sigma(xp: ModuleType, solution: Solution) -> Array:
    return solution.outcome.residual_norm / xp.sqrt(usable_df(xp, solution))


def sigma2(xp: ModuleType, solution: Solution) -> Array:
    return _rss_over(xp, solution, usable_df(xp, solution))


def r2(xp: ModuleType, solution: Solution) -> Array:
    return 1 - _unexplained(xp, solution)


def adj_r2(xp: ModuleType, solution: Solution) -> Array:
    centred = has(solution.outcome.flags, Note.CENTRED).astype(solution.design.nobs.dtype)
    df = usable_df(xp, solution)
    return 1 - _unexplained(xp, solution) * (solution.design.nobs - centred).astype(df.dtype) / df


def loglik(xp: ModuleType, solution: Solution) -> Array:
    design, outcome = solution
    n = design.nobs.astype(outcome.residual_norm.dtype)
    normal = -n * (xp.log(outcome.residual_norm / xp.sqrt(n)) + (1 + math.log(math.tau)) / 2)
    return normal if design.log_weight is None else normal + design.log_weight / 2


def aic(xp: ModuleType, solution: Solution) -> Array:
    return 2 * _parameters(xp, solution) - 2 * loglik(xp, solution)


def bic(xp: ModuleType, solution: Solution) -> Array:
    n = solution.design.nobs.astype(solution.outcome.residual_norm.dtype)
    return xp.log(n) * _parameters(xp, solution) - 2 * loglik(xp, solution)


def df_model(xp: ModuleType, solution: Solution) -> Array:
    centred = has(solution.outcome.flags, Note.CENTRED).astype(solution.design.nobs.dtype)
    return xp.maximum(rank(xp, solution) - centred, 0)


def df_test(xp: ModuleType, solution: Solution) -> Array:
    """The degrees of freedom of t, and of the denominator of F."""
    robust = solution.outcome.extra
    if robust is None or robust.clusters is None:
        return df_resid(xp, solution)
    return xp.maximum(robust.clusters - 1, 0).astype(solution.design.nobs.dtype)


def _parameters(xp: ModuleType, solution: Solution) -> Array:
    """Sigma is one of them, as in R."""
    count = (rank(xp, solution) + 1).astype(solution.outcome.residual_norm.dtype)
    return xp.where(has(solution.outcome.flags, Note.PENALISED), xp.nan, count)


def _rss_over(xp: ModuleType, solution: Solution, divisor: Array | int) -> Array:
    norm = solution.outcome.residual_norm
    return _root_of_rss(xp, norm) * (norm / divisor)


def _root_of_rss(xp: ModuleType, norm: Array) -> Array:
    """What turns `Outcome.residual_norm` into RSS, derivatives at zero included."""
    return norm if xp is np else xp.where(norm == 0, 1, norm)


def _unexplained(xp: ModuleType, solution: Solution) -> Array:
    outcome = solution.outcome
    total = xp.where(outcome.total_norm > 0, outcome.total_norm, xp.nan)
    share = (outcome.residual_norm / total) * _root_of_rss(xp, outcome.residual_norm) / total
    # Only a penalty on the user's own constant column can fit worse than the mean does.
    return xp.where((share > 1) & ~has(outcome.flags, Note.PENALISED), 1, share)


def usable_df(xp: ModuleType, solution: Solution) -> Array:
    """The residual degrees of freedom as a float; NaN if there are none, or under a penalty."""
    df = df_resid(xp, solution).astype(solution.outcome.residual_norm.dtype)
    return xp.where((df > 0) & ~has(solution.outcome.flags, Note.PENALISED), df, xp.nan)
