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
from jaxols.core.loops import total
from jaxols.core.solution import Design, Solution, slopes_of, unpack


class Rows(NamedTuple):
    X: Wide
    y: Wide | None
    index: Array | None


def predict(solution: Solution, many: bool, rows: Rows) -> Array:
    """The predictions, or the residuals if there is a `y`, in `y`'s layout."""
    answer = _by_outcome(solution, many, rows)
    return answer.mT if many else answer[..., 0, :]


def sse(solution: Solution, many: bool, rows: Rows) -> Array:
    squares = jnp.square(_by_outcome(solution, many, rows))
    if rows.index is None:
        summed = total(squares, -1)
    else:
        fits = solution.outcome.flags.shape[-1 - many]
        summed = jnp.vectorize(
            lambda values, codes: jax.ops.segment_sum(values.T, codes, fits),
            signature="(m,n),(n)->(g,m)",
        )(squares, rows.index)
    return summed if many else summed[..., 0]


def _by_outcome(solution: Solution, many: bool, rows: Rows) -> Array:
    lay_out = _layout(solution, many, rows.index)
    design, outcome = jax.tree.map(lay_out, solution)
    X = jax.tree.map(lambda part: part[..., None, :, :], rows.X)

    def centred() -> Array:
        return X.minus(jnp.zeros(())) if design.centre is None else _less(X, design.centre)

    slopes = slopes_of(Solution(design, outcome), design.slack == 0)
    if rows.index is None and outcome.flags.size > design.nobs.size:
        explained = jnp.einsum("...rk,...rk->...r", centred(), slopes, precision="highest")
    else:
        explained = total(centred() * slopes, -1)

    known = ~jnp.isnan(outcome.residual_norm)
    shape = jnp.broadcast_shapes(X.high.shape[:-1], design.nobs.shape)
    known &= lax.cond(
        (solution.design.slack > 0).any(),
        lambda: _is_determined(jax.tree.map(lay_out, solution.design), X.high, centred()),
        lambda: jnp.ones(shape, bool),
    )
    if rows.index is not None:
        fits = solution.outcome.flags.shape[-1 - many]
        known &= ((rows.index >= 0) & (rows.index < fits))[..., None, :]

    level = outcome.level or (jnp.zeros(()),) * 2
    if rows.y is None:
        answer = level[0] + (level[1] + explained)
    else:
        y = jax.tree.map(lambda part: part.mT if many else part[..., None, :], rows.y)
        answer = _less(y, level) - explained
    return jnp.where(known, answer, jnp.nan).astype(X.high.dtype)


def _less(values: Wide, mean: tuple[Array, ...]) -> Array:
    return values.minus(mean[0]) - mean[1]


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


def _is_determined(design: Design, raw: Array, centred: Array) -> Array:
    """Whether each row obeys the dependences among the columns, as closely as the data did."""
    design = jax.tree.map(
        lambda leaf: leaf[(None,) * max(centred.ndim - design.slack.ndim, 0)], design
    )
    matrix, dropped = unpack(design), design.slack > 0
    source = jnp.argsort(dropped, -1, stable=True)[..., : matrix.shape[-2]]

    def through(values: Array, matrix: Array) -> Array:
        values = jnp.broadcast_to(values, jnp.broadcast_shapes(values.shape, dropped.shape))
        kept = jnp.take_along_axis(values, source, -1, mode="promise_in_bounds")
        return jnp.einsum("...rs,...rsk->...rk", kept, matrix, precision="highest")

    # In a kept column this is the whitened row, and in a dropped one the value that it must have.
    implied = through(centred, matrix)
    leverage = jnp.square(jnp.where(dropped, 0, implied)).sum(-1) + design.root_weight**-2
    size = jnp.abs(raw) + through(jnp.abs(raw), jnp.abs(matrix))
    allowed = design.slack * jnp.sqrt(leverage)[..., None] + np.finfo(matrix.dtype).eps * size
    return (~dropped | (jnp.abs(centred - implied) <= 4 * allowed)).all(-1)
