"""Combinations of the coefficients as directions in whitened coordinates."""

import operator
from functools import reduce

import jax.numpy as jnp
from jax import Array, lax

from jaxols.core.derivatives.products import inner
from jaxols.core.floats import reciprocal_power_of_two
from jaxols.core.loops import largest
from jaxols.core.solution import Design, whitener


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


def form(matrix: Array, vector: Array) -> Array:
    """v' M v."""
    p = vector.shape[-1]
    if not 0 < p <= 10:
        return inner(jnp.einsum("...a,...ab->...b", vector, matrix, precision="highest"), vector)
    return inner(
        reduce(operator.add, (matrix[..., a, :] * vector[..., a, None] for a in range(p))), vector
    )
