"""The classical covariance of the coefficients."""

import jax.numpy as jnp
from jax import Array

from jaxols.core.derivatives.products import finite, matmul
from jaxols.core.floats import norm
from jaxols.core.solution import Design, Solution, whitener
from jaxols.statistics.scalars import guarded, sigma


def stderr(solution: Solution) -> Array:
    errors, defined = _errors(solution, *_root(solution.design))
    return jnp.where(defined, errors, jnp.nan)


def cov(solution: Solution) -> Array:
    root, dropped = _root(solution.design)
    # Correlations first: they are shared by a design's outcomes, and cannot overflow.
    unit = root / norm(root, -1)[..., None]
    errors, defined = _errors(solution, root, dropped)
    products = errors[..., None] * errors[..., None, :] * matmul(unit, unit.mT)
    return jnp.where(defined[..., None] & defined[..., None, :], products, jnp.nan)


def _errors(solution: Solution, root: Array, dropped: Array) -> tuple[Array, Array]:
    """The standard errors, with stand-ins that keep gradients finite where they are undefined."""
    scale = guarded(sigma, solution)[..., None]
    return finite(scale) * norm(root, -1), ~(dropped | jnp.isnan(scale))


def _root(design: Design) -> tuple[Array, Array]:
    """A matrix S with S S' the inverse of X'WX, the intercept included; and what was dropped."""
    root, dropped = whitener(design), design.slack > 0
    if design.centre is not None:
        first = -((design.centre[0] + design.centre[1])[..., None] * root).sum(-2)
        first = jnp.concatenate([1 / design.root_weight[..., None], first], -1)
        before = [(0, 0)] * (dropped.ndim - 1)
        root = jnp.concatenate([first[..., None, :], jnp.pad(root, [*before, (0, 0), (1, 0)])], -2)
        dropped = jnp.pad(dropped, [*before, (1, 0)])
    # A row of zeros has no standard error, and its norm would have no derivative.
    return jnp.where((root == 0).all(-1, keepdims=True), 1, root), dropped
