"""The equations of the slopes, and the change in the slopes that restores their balance."""

import jax.numpy as jnp
from jax import Array, lax

from jaxols.core.derivatives.data import Data
from jaxols.core.derivatives.dual import dual_fit
from jaxols.core.derivatives.orthonormal import project
from jaxols.core.derivatives.point import Fitted, Point
from jaxols.core.derivatives.products import across, along, times
from jaxols.core.derivatives.row_space import row_basis
from jaxols.core.floats import reciprocal_power_of_two
from jaxols.core.loops import largest


def imbalance(point: Point, data: Data, residual: Array) -> dict[str, Array]:
    """The terms whose tangents `restore` needs."""
    terms = {}
    if point.dual_inverse is not None:
        fit = dual_fit(data, point.dual_inverse, point.spec.options.intercept)
        terms["dual"], terms["dual rss"] = fit
        if point.whitener.shape[-1] == 0:
            return terms
    scale, T = 1 / units(point), point.whitener
    gradient = across(data.X * scale[..., None, :], data.weigh(residual))
    terms["gradient"] = gradient - data.ridge[..., None] * (point.slopes * scale)
    if not point.spec.options.statistics:
        # A solution of least norm is X'a, so it turns with the rows even where the fit stays put.
        slopes = jnp.where(_is_deficient(point)[..., None], point.slopes, 0)
        a = point.data.weigh(along(point.data.X, along(T, along(T.mT, slopes))))
        terms["turn"] = across(data.X, a)
    return terms


def restore(point: Fitted, tangents: dict[str, Array]) -> Array:
    """The tangent of the slopes."""
    if "gradient" not in tangents:
        return tangents["dual"]
    unit = units(point)
    T = point.whitener * unit[..., None]

    def divide(gradient: Array) -> Array:
        return times(T, times(T.mT, gradient)) / unit

    if point.spec.options.statistics:
        change = divide(tangents["gradient"])
    else:
        assert isinstance(point, Point)
        deficient, turn = _is_deficient(point), tangents["turn"]
        basis = row_basis(point, deficient)

        def within_rows(vector: Array) -> Array:
            return jnp.where(deficient[..., None], project(basis, vector), vector)

        change = within_rows(divide(within_rows(tangents["gradient"])) - turn) + turn
    return (
        jnp.where(point.dual[..., None], tangents["dual"], change) if "dual" in tangents else change
    )


def _is_deficient(point: Fitted) -> Array:
    return (point.solution.design.slack > 0).any(-1) & ~point.dual


def units(point: Fitted) -> Array:
    """Column sizes to work in, so that no intermediate value has the size of a square."""
    unit = reciprocal_power_of_two(largest(jnp.abs(lax.stop_gradient(point.whitener)), -1))
    # A norm is least only in the user's units.
    return (
        unit
        if point.spec.options.statistics
        else jnp.where(_is_deficient(point)[..., None], 1, unit)
    )
