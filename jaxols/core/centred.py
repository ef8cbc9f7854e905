"""A factor of each item in safe coordinates, with the intercept taken out."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxols.core.factor import factor_by_cholesky, factor_by_qr, rows_as_factor
from jaxols.core.floats import Pair
from jaxols.core.loops import total
from jaxols.core.problem import Problem
from jaxols.core.solution import mean_pair
from jaxols.core.survey import Survey, safe_frame


class Centred(NamedTuple):
    """Items are the last axis, and the columns of [X y] the first."""

    columns: Array
    """(k + outcomes, rows): rows that stand in for the weighted, centred data, times `unit`."""
    unit: Array
    means: Pair
    """Zero without an intercept."""
    root_weight: Array
    shifted_norms: Array
    """The norms of the columns as they were factorised, before the exact centring."""
    finite: Array
    error: float
    """The relative error of the columns, if it is more than rounding."""


def centred_factor(problem: Problem, items: Array, found: Survey) -> Centred:
    frame, finite = safe_frame(problem, items, found)
    error = 0.0
    if problem.spec.wide:
        factor = rows_as_factor(problem, items, frame)
    elif problem.options.method == "cholesky":
        factor, error = factor_by_cholesky(problem, items, frame)
    else:
        factor = factor_by_qr(problem, items, frame)
    columns = jnp.moveaxis(factor, 0, -1)
    norms = column_norms(columns)[problem.options.intercept :]

    assert frame.scale is not None
    assert frame.weight_scale is not None
    scale = frame.scale.T
    means, root_weight = (jnp.zeros_like(scale),) * 2, jnp.sqrt(found.weight)
    if frame.shift is not None:
        # The first row of the factor holds what the shift left of each mean.
        ones = columns[0, 0]
        means = as_mean(frame.shift.T / scale, columns[1:, 0] / ones / scale)
        columns, root_weight = columns[1:, 1:], ones / frame.weight_scale
    return Centred(columns, scale * frame.weight_scale, means, root_weight, norms, finite.T, error)


def as_mean(shift: Array, rest: Array) -> Pair:
    """`mean_pair`, except where the digits that it splits off would be flushed to zero."""
    info, (high, low) = jnp.finfo(shift.dtype), mean_pair(shift, rest)
    minute = jnp.abs(shift + rest) < info.tiny / info.eps
    return jnp.where(minute, shift + rest, high), jnp.where(minute, 0, low)


def column_norms(columns: Array) -> Array:
    return jnp.sqrt(total(jnp.square(columns), 1))
