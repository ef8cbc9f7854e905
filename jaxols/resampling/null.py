"""What the tests of one coefficient share: the fit under their hypothesis, and the p-value."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxols.boundary.options import check_count
from jaxols.core.derivatives.extra import all_rows
from jaxols.core.derivatives.point import Point
from jaxols.core.loops import materialise
from jaxols.core.whitened import Whitened, combine
from jaxols.statistics.directions import polar, root


class Null(NamedTuple):
    rows: Whitened
    """Of the unrestricted fit."""
    direction: Array
    """The unit vector of the coefficient, in whitened coordinates."""
    column: Array
    """What the other columns leave of the tested one, with norm one. Zero in unused rows."""
    residual: Array
    """Of the restricted fit, likewise."""
    excess: Array
    """How far the coefficient is from the hypothesis, in the units of y."""
    norm: Array
    """The root of the restricted RSS."""


def check_term(term: Any, p: int) -> int:
    if not -p <= (place := check_count("term", term, -(2**63))) < p:
        raise ValueError(f"term is a position in coef, which has {p} entries; got {place}")
    return place % p


def restrict(point: Point, term: Array, value: Array | float) -> Null:
    rows, (design, outcome) = all_rows(point, materialise(point.data.X.mT)), point.solution
    rows = rows._replace(q=materialise(rows.q))
    size, direction = polar(jnp.take(root(design), term, -2))
    excess = ((jnp.take(outcome.coef, term, -1) - value) / size).astype(size.dtype)
    norm = jnp.hypot(excess, outcome.residual_norm)
    column = materialise(rows.weigh(combine(direction[..., None], rows.q)[..., 0, :]))
    shares = [(part / norm)[..., None] for part in (outcome.residual_norm, excess)]
    residual = rows.weigh(rows.residual) * shares[0] + column * shares[1]
    return Null(rows, direction, column, jnp.where(jnp.isnan(residual), 0, residual), excess, norm)


def pvalue(xp: Any, reached: Any, cases: Any, exact: Any, statistic: Any) -> Any:
    """From the cases that `reached` the statistic. Among random ones, the data is one more."""
    own = 1 - exact
    share = xp.asarray((reached + own) / (cases + own)).astype(statistic.dtype)
    return xp.where(xp.isnan(statistic), xp.nan, share)


def loop_count(xp: Any, cases: Any, draws: int) -> int:
    """The draws to work through. An enumeration ends early if its size can be seen."""
    return draws if xp is jnp else int(cases.max())
