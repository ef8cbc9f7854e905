"""What the tests of one coefficient share: the fit under their hypothesis, and the p-value."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxols.boundary.options import check_count
from jaxols.core.derivatives.point import Point
from jaxols.core.derivatives.products import along, finite, inner
from jaxols.core.loops import materialise
from jaxols.statistics.directions import polar, root


class Null(NamedTuple):
    direction: Array
    """The unit vector of the coefficient, in whitened coordinates."""
    slopes: Array
    """Those of `column` on X."""
    column: Array
    """What the other columns leave of the tested one, with norm one. Zero in unused rows."""
    residual: Array
    """Of the restricted fit, likewise."""
    excess: Array
    """How far the coefficient is from the hypothesis, in the units of y."""
    rounding: Array
    """That of the outcome, as a share of the residuals. Near one, they are nothing else."""

    def defined(self, statistic: Array) -> Array:
        return jnp.where(self.rounding < 0.25, statistic, jnp.nan)


def check_term(term: Any, p: int) -> int:
    if not -p <= (place := check_count("term", term, -(2**63))) < p:
        raise ValueError(f"term is a position in coef, which has {p} entries; got {place}")
    return place % p


def restrict(point: Point, term: Array, value: Array | float) -> Null:
    (design, outcome), data = point.solution, point.data
    matrix = root(design)
    size, direction = polar(jnp.take(matrix, term, -2))
    excess = ((jnp.take(outcome.coef, term, -1) - value) / size).astype(size.dtype)
    slopes = inner(matrix, direction[..., None, :])[..., int(design.centre is not None) :]
    column = along(data.X, slopes)
    if design.centre is not None:
        column += (direction[..., 0] / design.root_weight)[..., None]
    column = materialise(data.weigh(column))
    norm = jnp.hypot(excess, outcome.residual_norm)
    residual = (data.weigh(point.residuals(data)) + column * excess[..., None]) / norm[..., None]
    whole = outcome.total_norm
    if outcome.level is not None:
        whole += jnp.abs(outcome.level[0]) * design.root_weight / 8
    rounding = 4 * jnp.finfo(norm.dtype).eps * whole / norm
    return Null(direction, slopes, column, materialise(finite(residual)), excess, rounding)


def pvalue(xp: Any, reached: Any, cases: Any, exact: Any, statistic: Any) -> Any:
    """From the cases that `reached` the statistic. Among random ones, the data is one more."""
    own = 1 - exact
    share = xp.asarray((reached + own) / (cases + own)).astype(statistic.dtype)
    return xp.where(xp.isnan(statistic), xp.nan, share)


def loop_count(xp: Any, cases: Any, draws: int) -> int:
    """The draws to work through. An enumeration ends early if its size can be seen."""
    return draws if xp is jnp else int(cases.max())
