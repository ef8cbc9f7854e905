"""The covariance of the coefficients, and the standard error of any combination of them."""

import jax.numpy as jnp
from jax import Array

from jaxols.core.derivatives.products import finite, matmul
from jaxols.core.solution import Solution
from jaxols.core.status import Note, has
from jaxols.statistics.directions import dropped, polar, root
from jaxols.statistics.sandwich import variance_ratio
from jaxols.statistics.scalars import df_test, guarded, sigma


def stderr(solution: Solution) -> Array:
    size, _ = polar(root(solution.design))
    robust = solution.outcome.extra
    errors = _error(error_scale(solution)[..., None], size, robust and robust.ratios)
    return jnp.where(dropped(solution.design), jnp.nan, errors)


def cov(solution: Solution) -> Array:
    # Correlations first: they cannot overflow, and a design's outcomes may share them.
    size, unit = polar(root(solution.design))
    scale, robust = error_scale(solution)[..., None], solution.outcome.extra
    defined = ~(dropped(solution.design) | jnp.isnan(scale))
    middle = matmul(unit if robust is None else matmul(unit, finite(robust.middle)), unit.mT)
    if robust is not None:
        defined &= (robust.ratios != 0) | (scale == 0)
        diagonal = jnp.eye(unit.shape[-2], dtype=bool)
        middle = jnp.where(diagonal, finite(robust.ratios)[..., None], middle)
    errors = finite(scale) * size
    products = errors[..., None] * errors[..., None, :] * ((middle + middle.mT) / 2)
    return jnp.where(defined[..., None] & defined[..., None, :], products, jnp.nan)


def standard_error(solution: Solution, direction: Array) -> Array:
    """Of the estimate that has this direction in whitened coordinates."""
    size, unit = polar(direction)
    robust = solution.outcome.extra
    ratio = robust and jnp.where(size == 0, 1, variance_ratio(robust, unit, unit.dtype))
    return _error(error_scale(solution), size, ratio)


def error_scale(solution: Solution) -> Array:
    """Sigma, where tests hold and have degrees of freedom."""
    defined = df_test(jnp, solution) > 0
    if solution.outcome.extra is None:
        defined &= ~has(solution.outcome.flags, Note.DISCOUNTED)
    return jnp.where(defined, guarded(sigma, solution), jnp.nan)


def _error(scale: Array, size: Array, ratio: Array | None) -> Array:
    """Stand-ins keep gradients finite where it is undefined."""
    errors, defined = finite(scale) * size, ~jnp.isnan(scale)
    if ratio is not None:
        errors *= jnp.sqrt(jnp.where(ratio > 0, ratio, 1))
        defined &= (ratio > 0) | (scale == 0)
    return jnp.where(defined, errors, jnp.nan)
