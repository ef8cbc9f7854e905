"""The classical covariance of the coefficients."""

import jax.numpy as jnp
from jax import Array

from jaxols.core.floats import norm
from jaxols.core.solution import Design, Solution, whitener
from jaxols.statistics.scalars import sigma


def stderr(solution: Solution) -> Array:
    root, dropped = _root(solution.design)
    return jnp.where(dropped, jnp.nan, sigma(jnp, solution)[..., None] * norm(root, -1))


def cov(solution: Solution) -> Array:
    root, dropped = _root(solution.design)
    # Correlations first: they are shared by a design's outcomes, and cannot overflow.
    unit = root / jnp.where(dropped, 1, norm(root, -1))[..., None]
    correlation = jnp.matmul(unit, unit.mT, precision="highest")
    errors = stderr(solution)
    return errors[..., None] * errors[..., None, :] * correlation


def _root(design: Design) -> tuple[Array, Array]:
    """A matrix S with S S' the inverse of X'WX, the intercept included; and what was dropped."""
    root, dropped = whitener(design), design.slack > 0
    if design.centre is None:
        return root, dropped
    first = -((design.centre[0] + design.centre[1])[..., None] * root).sum(-2)
    first = jnp.concatenate([1 / design.root_weight[..., None], first], -1)
    before = [(0, 0)] * (dropped.ndim - 1)
    root = jnp.concatenate([first[..., None, :], jnp.pad(root, [*before, (0, 0), (1, 0)])], -2)
    return root, jnp.pad(dropped, [*before, (1, 0)])
