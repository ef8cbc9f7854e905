"""The covariance of the coefficients, and the standard error of any combination of them."""

import operator
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxols.core.derivatives.products import finite, inner, matmul
from jaxols.core.floats import reciprocal_power_of_two
from jaxols.core.loops import largest
from jaxols.core.solution import Design, Solution, whitener
from jaxols.statistics.sandwich import negligible
from jaxols.statistics.scalars import df_test, guarded, sigma


def stderr(solution: Solution) -> Array:
    ndim = solution.outcome.flags.ndim
    for_each_row = jax.tree.map(lambda leaf: jnp.expand_dims(leaf, ndim), solution)
    errors = standard_error(for_each_row, root(solution.design))
    return jnp.where(dropped(solution.design), jnp.nan, errors)


def cov(solution: Solution) -> Array:
    # Correlations first: they cannot overflow, and a design's outcomes may share them.
    size, unit = polar(root(solution.design))
    scale, robust = error_scale(solution)[..., None], solution.outcome.extra
    defined = ~(dropped(solution.design) | jnp.isnan(scale))
    if robust is not None and robust.blind is not None:
        defined &= _form(robust.blind[..., None, :, :], unit) <= negligible(unit.dtype)
    middle = matmul(unit if robust is None else matmul(unit, finite(robust.middle)), unit.mT)
    errors = finite(scale) * size
    products = errors[..., None] * errors[..., None, :] * ((middle + middle.mT) / 2)
    return jnp.where(defined[..., None] & defined[..., None, :], products, jnp.nan)


def standard_error(solution: Solution, direction: Array) -> Array:
    """Of the estimate that has this direction in whitened coordinates.

    Stand-ins keep gradients finite where it is undefined.
    """
    size, unit = polar(direction)
    scale, robust = error_scale(solution), solution.outcome.extra
    errors, defined = finite(scale) * size, ~jnp.isnan(scale)
    if robust is not None:
        middle = finite(robust.middle)
        variance = _form(middle, unit)
        # Only a two-way variance can be negative by more than rounding.
        size = largest(largest(jnp.abs(lax.stop_gradient(middle)), -1), -1) * unit.shape[-1]
        defined &= variance >= -64 * np.finfo(unit.dtype).eps * size
        if robust.blind is not None:
            defined &= _form(robust.blind, unit) <= negligible(unit.dtype)
        errors *= jnp.where(variance > 0, jnp.sqrt(jnp.where(variance > 0, variance, 1)), 0)
    return jnp.where(defined, errors, jnp.nan)


def error_scale(solution: Solution) -> Array:
    """Sigma, where tests have degrees of freedom."""
    return jnp.where(df_test(jnp, solution) > 0, guarded(sigma, solution), jnp.nan)


def root(design: Design) -> Array:
    """A matrix S with S S' the inverse of X'WX, the intercept included, and zeros where dropped."""
    matrix = whitener(design)
    if design.centre is None:
        return matrix
    first = -inner(matrix.mT, (design.centre[0] + design.centre[1])[..., None, :])
    first = jnp.concatenate([1 / design.root_weight[..., None], first], -1)
    rest = jnp.pad(matrix, [(0, 0)] * (matrix.ndim - 1) + [(1, 0)])
    return jnp.concatenate([first[..., None, :], rest], -2)


def dropped(design: Design) -> Array:
    """For each coefficient."""
    before = [(0, 0)] * (design.slack.ndim - 1)
    return jnp.pad(design.slack > 0, [*before, (int(design.centre is not None), 0)])


def polar(vectors: Array) -> tuple[Array, Array]:
    """The norms along the last axis, and the unit vectors. At zero both stay zero."""
    scale = reciprocal_power_of_two(largest(jnp.abs(lax.stop_gradient(vectors)), -1))
    vectors *= scale[..., None]
    square = inner(vectors, vectors)
    size = jnp.sqrt(jnp.where(square == 0, 1, square))
    return jnp.where(square == 0, 0, size / scale), vectors / size[..., None]


def _form(matrix: Array, vector: Array) -> Array:
    p = vector.shape[-1]
    if not 0 < p <= 10:
        return inner(jnp.einsum("...a,...ab->...b", vector, matrix, precision="highest"), vector)
    return inner(
        reduce(operator.add, (matrix[..., a, :] * vector[..., a, None] for a in range(p))), vector
    )
