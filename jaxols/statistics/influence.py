"""What leaving out each row would do, in closed form (Belsley, Kuh and Welsch, 1980)."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxols.core.derivatives.products import finite, inner, matmul, root_or_zero, where_finite
from jaxols.core.loops import materialise, total
from jaxols.core.solution import Solution
from jaxols.core.status import FAILED, Note, has
from jaxols.core.whitened import Whitened, combine
from jaxols.statistics import scalars
from jaxols.statistics.directions import dropped, polar, root
from jaxols.statistics.sandwich import is_fitted_alone


class Kept(NamedTuple):
    """What `diagnose` keeps of the rows, which are the last axis."""

    whitened: Whitened
    leverage: Array
    worst: Array
    """True for the row whose loss would take the most from RSS."""
    rest: Array
    """The share of RSS that is left without it. Subtraction loses that beside a gross outlier."""

    def without_columns(self) -> "Kept":
        """For a measure that does not read `q`, which is most of the size."""
        return self._replace(whitened=self.whitened._replace(q=None))  # type: ignore[arg-type]


def keep(rows: Whitened) -> Kept:
    leverage, precision = materialise(rows.leverage()), rows.precision
    deleted = jnp.where(
        is_fitted_alone(leverage, leverage.dtype), 0, rows.residual / _room(leverage)
    )
    loss = lax.stop_gradient(precision * deleted * rows.residual)
    first = jnp.argmax(loss, -1, keepdims=True) if loss.size else jnp.zeros_like(loss, int)
    worst = jnp.arange(loss.shape[-1]) == first
    change = total(rows.q * jnp.where(worst, precision * deleted, 0)[..., None, :], -1)
    without = rows.residual + combine(change[..., None], rows.q)[..., 0, :]
    weight = rows.weigh(jnp.ones_like(leverage)) - jnp.where(worst, precision, 0)
    return Kept(rows, leverage, worst, inner(weight * without, without))


def weighted_residuals(solution: Solution, rows: Kept) -> Array:
    scaled = finite(solution.outcome.residual_norm)[..., None] * shares(rows)
    return jnp.where(_used(solution, rows), scaled, jnp.nan)


def shares(rows: Kept) -> Array:
    """The weighted residuals over the root of RSS, and zero in the rows that are not used."""
    return rows.whitened.residual * root_or_zero(rows.whitened.precision)


def has_residuals(solution: Solution) -> Array:
    """Residuals that are only rounding have no pattern to show."""
    design, outcome = solution
    size = outcome.total_norm
    if outcome.level is not None:
        size = size + jnp.abs(outcome.level[0]) * design.root_weight / 8
    return outcome.residual_norm > 4 * jnp.finfo(size.dtype).eps * size


def leverage(solution: Solution, rows: Kept) -> Array:
    unknown = has(solution.outcome.flags, FAILED | Note.DUAL)[..., None]
    return jnp.where(unknown, jnp.nan, jnp.minimum(rows.leverage, 1))


def standardized(solution: Solution, rows: Kept) -> Array:
    df, room = scalars.usable_df(jnp, solution)[..., None], _room(rows.leverage)
    defined = _used(solution, rows) & has_residuals(solution)[..., None] & (df > 0)
    defined &= ~is_fitted_alone(rows.leverage, df.dtype)
    return jnp.where(defined, shares(rows) * jnp.sqrt(jnp.where(df > 0, df, 1) / room), jnp.nan)


def studentized(solution: Solution, rows: Kept) -> Array:
    def without_the_row(value: Array, df: Array, rest: Array) -> Array:
        left = jnp.where(rows.worst, df * rest, jnp.maximum(df - value * value, 0))
        return value * jnp.sqrt((df - 1) / jnp.where(df > 1, left, jnp.nan))

    df = scalars.usable_df(jnp, solution)[..., None]
    return where_finite(without_the_row, standardized(solution, rows), df, rows.rest[..., None])


def cooks_distance(solution: Solution, rows: Kept) -> Array:
    rank = scalars.rank(jnp, solution).astype(rows.leverage.dtype)[..., None]
    odds = rows.leverage / _room(rows.leverage)
    return where_finite(lambda r, odds: r * r * odds / rank, standardized(solution, rows), odds)


def dffits(solution: Solution, rows: Kept) -> Array:
    odds = rows.leverage / _room(rows.leverage)
    return where_finite(jnp.multiply, studentized(solution, rows), root_or_zero(odds))


def dfbetas(solution: Solution, rows: Kept) -> Array:
    _, unit = polar(finite(root(solution.design)))
    pull = root_or_zero(rows.whitened.precision) / jnp.sqrt(_room(rows.leverage))
    moves = matmul(rows.whitened.q.mT, unit.mT) * pull[..., None]
    moves = where_finite(jnp.multiply, studentized(solution, rows)[..., None], moves)
    return jnp.where(dropped(solution.design)[..., None, :], jnp.nan, moves)


def _used(solution: Solution, rows: Kept) -> Array:
    return rows.whitened.used & ~has(solution.outcome.flags, FAILED)[..., None]


def _room(leverage: Array) -> Array:
    """1 - h, kept from zero."""
    return jnp.where(is_fitted_alone(leverage, leverage.dtype), 1, 1 - leverage)
