"""How nearly the columns depend on each other."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxols.core.derivatives.products import finite, matmul, root_or_zero
from jaxols.core.floats import reciprocal_power_of_two
from jaxols.core.loops import total
from jaxols.core.solution import Solution, whitener
from jaxols.core.status import FAILED, Note, has
from jaxols.core.whitened import gram
from jaxols.statistics.directions import dropped, polar, root


class Columns(NamedTuple):
    """The weighted means of X less `Design.centre`, and the norms and correlations about them."""

    mean: Array
    size: Array
    correlation: Array


def describe_columns(x: Array, weight: Array | None) -> Columns:
    """`x` is (..., k, rows)."""
    # About one of its own values, a constant column is exactly zero.
    first = x[..., :1].sum(-1, keepdims=True)
    if weight is None or not weight.size:
        weight, summed = jnp.ones(x.shape[-1], x.dtype), jnp.asarray(x.shape[-1], x.dtype)
    else:
        first = jnp.take_along_axis(x, jnp.argmax(weight > 0, -1)[..., None, None], -1)
        summed = weight.sum(-1, keepdims=True)
    summed = jnp.where(summed > 0, summed, 1)
    share = weight / summed
    mean = total((x - first) * share[..., None, :], -1)
    x = (x - first) - mean[..., None]
    scale = reciprocal_power_of_two(lax.stop_gradient(total(jnp.abs(x) * share[..., None, :], -1)))
    products = gram(x * scale[..., None], root_or_zero(share))
    squares = jnp.diagonal(products, axis1=-2, axis2=-1)
    spread = jnp.sqrt(jnp.where(squares > 0, squares, 1))
    size = jnp.where(squares > 0, spread / scale * jnp.sqrt(summed), 0)
    return Columns(first[..., 0] + mean, size, products / spread[..., None] / spread[..., None, :])


def correlation(solution: Solution, columns: Columns) -> Array:
    known = (columns.size > 0) & ~has(solution.outcome.flags, FAILED)[..., None]
    values = jnp.where(
        jnp.eye(known.shape[-1], dtype=bool), 1, jnp.clip(columns.correlation, -1, 1)
    )
    return jnp.where(known[..., None] & known[..., None, :], values, jnp.nan)


def vif(solution: Solution, columns: Columns) -> Array:
    design, flags = solution.design, solution.outcome.flags[..., None]
    uncentred, _ = polar(jnp.stack([columns.size, _mean_part(solution, columns)], -1))
    size = jnp.where(has(flags, Note.CENTRED), columns.size, uncentred)
    factors = jnp.square(size * polar(finite(whitener(design)))[0])
    factors = jnp.where(design.slack > 0, jnp.inf, factors)
    return jnp.where((size > 0) & ~has(flags, FAILED | Note.PENALISED), factors, jnp.nan)


def condition_number(solution: Solution, columns: Columns) -> Array:
    """The norm of the design times that of its inverse. Neither loses digits to being squared."""
    design, flags = solution.design, solution.outcome.flags
    mean, size, correlations = _mean_part(solution, columns), columns.size, columns.correlation
    if design.centre is not None:
        before = [(0, 0)] * (size.ndim - 1)
        mean = jnp.concatenate([finite(design.root_weight)[..., None], mean], -1)
        size, correlations = (
            jnp.pad(size, [*before, (1, 0)]),
            jnp.pad(correlations, [*before, (1, 0), (1, 0)]),
        )
    if not size.shape[-1]:
        return jnp.full(flags.shape, jnp.nan, size.dtype)
    scale = _scale(jnp.concatenate([mean, size], -1))[..., None]
    mean, size = mean * scale, size * scale
    products = (
        size[..., None] * correlations * size[..., None, :] + mean[..., None] * mean[..., None, :]
    )
    inverse = finite(root(design))
    inverse_scale = _scale(jnp.abs(inverse).max(-1, initial=0))
    inverse *= inverse_scale[..., None, None]
    largest = _largest_eigenvalues(jnp.stack([products, matmul(inverse, inverse.mT)]))
    ratio = jnp.sqrt(jnp.where(largest > 0, largest, 1).prod(0)) / scale[..., 0] / inverse_scale
    ratio = jnp.where(dropped(design).any(-1), jnp.inf, ratio)
    return jnp.where(has(flags, FAILED | Note.PENALISED), jnp.nan, ratio)


def _mean_part(solution: Solution, columns: Columns) -> Array:
    """What each column's mean adds to its norm."""
    design = solution.design
    mean = (
        columns.mean
        if design.centre is None
        else columns.mean + design.centre[0] + design.centre[1]
    )
    return finite(mean) * finite(design.root_weight)[..., None]


def _scale(values: Array) -> Array:
    return reciprocal_power_of_two(jnp.abs(lax.stop_gradient(values)).max(-1))


def _largest_eigenvalues(matrices: Array) -> Array:
    flat = matrices.reshape(-1, *matrices.shape[-2:])
    # One at a time on CPU, for the reason given at `Problem.each_matrix`.
    values = lax.platform_dependent(
        flat,
        cpu=lambda flat: lax.map(jnp.linalg.eigvalsh, flat),
        default=jax.vmap(jnp.linalg.eigvalsh),
    )
    return values[:, -1].reshape(matrices.shape[:-2])
