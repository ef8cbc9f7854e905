"""Applying fits to rows.

Arrays here are laid out as (batch..., outcomes, rows, ...), with length one where they are shared.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxols.boundary.wide import Wide
from jaxols.core.derivatives.products import finite, inner, moving_where, where_finite
from jaxols.core.loops import anywhere
from jaxols.core.solution import Design, Solution, by_slot, from_slack, slopes_of, unpack, whitener
from jaxols.statistics.covariance import standard_error
from jaxols.statistics.inference import critical_t, plus_minus
from jaxols.statistics.scalars import guarded, sigma


class Rows(NamedTuple):
    X: Wide
    y: Wide | None
    codes: Array | None
    weights: Array | None = None
    alpha: Array | None = None


def predict(solution: Solution, many: bool, rows: Rows) -> Array:
    """The predictions, or the residuals if there is a `y`, in `y`'s layout."""
    answer = _by_outcome(solution, many, rows)
    return answer.mT if many else answer[..., 0, :]


def interval(solution: Solution, many: bool, rows: Rows) -> Array:
    """Bounds on the mean, or with `weights` on a new observation, in a last axis."""
    assert rows.alpha is not None
    centre = _by_outcome(solution, many, rows)
    lay_out = _layout(solution, many, rows.codes)
    laid_out = jax.tree.map(lay_out, solution)
    design = laid_out.design
    x = finite(_centred(design, jax.tree.map(lambda part: part[..., None, :, :], rows.X)))
    q = jnp.einsum("...k,...ks->...s", x, lay_out(whitener(solution.design)), precision="highest")
    if design.centre is not None:
        first = jnp.broadcast_to(1 / design.root_weight, q.shape[:-1])
        q = jnp.concatenate([first[..., None], q], -1)
    error = standard_error(laid_out, q)
    if rows.weights is not None:
        weights = jnp.where(rows.weights >= 0, rows.weights, jnp.nan)[..., None, :]
        error = where_finite(
            lambda error, sigma, weights: jnp.hypot(error, sigma * lax.rsqrt(weights)),
            error,
            guarded(sigma, laid_out),
            weights,
        )
    bounds = plus_minus(centre, error, lay_out(critical_t(solution, rows.alpha)))
    return bounds.swapaxes(-2, -3) if many else bounds[..., 0, :, :]


def sse(solution: Solution, many: bool, rows: Rows) -> Array:
    residual = _by_outcome(solution, many, rows)
    if rows.codes is None:
        summed = inner(residual, residual)
    else:
        fits = solution.outcome.flags.shape[-1 - many]
        summed = jnp.vectorize(
            lambda values, codes: jax.ops.segment_sum(values.T, codes, fits),
            signature="(m,n),(n)->(g,m)",
        )(jnp.square(residual), rows.codes)
    return summed if many else summed[..., 0]


def _by_outcome(solution: Solution, many: bool, rows: Rows) -> Array:
    lay_out = _layout(solution, many, rows.codes)
    design, outcome = jax.tree.map(lay_out, solution)
    X = jax.tree.map(lambda part: part[..., None, :, :], rows.X)

    explained = inner(_centred(design, X), slopes_of(Solution(design, outcome), design.slack == 0))

    known = ~jnp.isnan(outcome.residual_norm)
    shape = jnp.broadcast_shapes(X.high.shape[:-1], design.nobs.shape)
    known &= lax.cond(
        anywhere(solution.design.slack > 0),
        lambda design, X: _is_determined(jax.tree.map(lay_out, design), X),
        lambda *_: jnp.ones(shape, bool),
        *lax.stop_gradient((solution.design, X)),
    )
    if rows.codes is not None:
        fits = solution.outcome.flags.shape[-1 - many]
        known &= ((rows.codes >= 0) & (rows.codes < fits))[..., None, :]

    level = outcome.level or (jnp.zeros(()),) * 2
    if rows.y is None:
        answer = level[0] + (level[1] + explained)
    else:
        y = jax.tree.map(lambda part: part.mT if many else part[..., None, :], rows.y)
        answer = y.less(*level) - explained
    answer = moving_where(jnp.isfinite(answer), answer)
    return jnp.where(known, answer, jnp.nan).astype(X.high.dtype)


def _centred(design: Design, X: Wide) -> Array:
    return X.high if design.centre is None else X.less(*design.centre)


def _layout(solution: Solution, many: bool, index: Array | None) -> Callable[[Array], Array]:
    """The function that gives a leaf its axes of outcomes and rows."""
    ndim = solution.outcome.flags.ndim - many

    def lay_out(leaf: Array) -> Array:
        leaf = leaf if many else jnp.expand_dims(leaf, ndim)
        if index is None:
            return jnp.expand_dims(leaf, ndim + 1)
        extra = max(index.ndim - ndim, 0)
        leaf, axis = leaf.reshape((1,) * extra + leaf.shape), ndim + extra - 1
        shape = (1,) * (axis + 1 - index.ndim) + index.shape + (1,) * (leaf.ndim - axis - 1)
        return jnp.take_along_axis(leaf, index.reshape(shape), axis, mode="clip").swapaxes(
            axis, axis + 1
        )

    return lay_out


def _is_determined(design: Design, X: Wide) -> Array:
    """Whether each row obeys the dependences among the columns, as closely as the data did."""
    raw, centred = X.high, _centred(design, X)
    design = jax.tree.map(lambda leaf: leaf[(None,) * (centred.ndim - design.slack.ndim)], design)
    matrix, dropped = unpack(design), design.slack > 0

    def through(values: Array, matrix: Array) -> Array:
        kept = by_slot(~dropped, matrix.shape[-2], values)
        return jnp.einsum("...rs,...rsk->...rk", kept, matrix, precision="highest")

    # In a kept column this is the whitened row, and in a dropped one the value that it must have.
    implied = through(centred, matrix)
    leverage = jnp.square(jnp.where(dropped, 0, implied)).sum(-1) + design.root_weight**-2
    size = jnp.abs(raw) + through(jnp.abs(raw), jnp.abs(matrix))
    allowed = from_slack(design.slack) * jnp.sqrt(leverage)[..., None]
    allowed += np.finfo(matrix.dtype).eps * size
    return (~dropped | (jnp.abs(centred - implied) <= 4 * allowed)).all(-1)
