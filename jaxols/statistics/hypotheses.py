"""F tests: of the whole model, of linear restrictions, and of one model against another."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxols.core.derivatives.orthonormal import orthonormalise
from jaxols.core.derivatives.products import contract, finite, matmul, times, where_finite
from jaxols.core.minimum_norm import row_space
from jaxols.core.solution import Solution, by_slot, slopes_of, triangle
from jaxols.core.status import Note, has
from jaxols.statistics import scalars
from jaxols.statistics.covariance import error_scale
from jaxols.statistics.directions import dropped, form, polar, root
from jaxols.statistics.distributions import log_f_tail
from jaxols.statistics.sandwich import negligible, rounding
from jaxols.statistics.semidefinite import solve_semidefinite


class Significance(NamedTuple):
    """The result of a test, with the batch axes of what was tested."""

    statistic: Any
    """F, or chi-squared."""
    df: Any
    """The degrees of freedom: a pair for an F test."""
    pvalue: Any
    """The chance of a larger statistic, if the hypothesis holds."""


def fvalue(solution: Solution) -> Array:
    design, outcome = solution
    inverse, kept = finite(triangle(design)), design.slack == 0
    slots = inverse.shape[-1]
    effects = _back_substitute(inverse, by_slot(kept, slots, finite(slopes_of(solution, kept))))
    tested = jnp.eye(slots, dtype=inverse.dtype) * (inverse != 0)
    if outcome.constant is not None and slots:
        chosen = jnp.arange(kept.shape[-1]) == outcome.constant[..., None]
        chosen &= has(outcome.flags, Note.CENTRED)[..., None]
        column = times(lax.stop_gradient(finite(row_space(design))), chosen.astype(inverse.dtype))
        _, constant = polar(_back_substitute(inverse, column))
        effects -= constant * contract(constant, effects)[..., None]
        tested -= constant[..., None] * constant[..., None, :]
    if design.centre is not None:
        tested = jnp.pad(tested, [(0, 0)] * (tested.ndim - 1) + [(1, 0)])

    # The effects lose digits to collinearity, and TSS - RSS to cancellation when R² is small.
    explained, unit = polar(effects)
    r2 = scalars.guarded(scalars.r2, solution)
    clear = r2 > 1 / 64
    explained = jnp.where(
        clear, finite(outcome.total_norm) * jnp.sqrt(jnp.where(clear, r2, 1)), explained
    )
    return _f(solution, explained, unit, tested, scalars.df_model(jnp, solution))


def f_pvalue(solution: Solution) -> Array:
    df = scalars.df_model(jnp, solution), scalars.df_test(jnp, solution)
    return _tested(fvalue(solution), df, solution.outcome.coef.shape[-1]).pvalue


def wald(solution: Solution, R: Array, q: Array) -> Significance:
    coef = solution.outcome.coef
    R, q, r = R.astype(coef.dtype), q.astype(coef.dtype), R.shape[-2]
    active = (R != 0).any(-1)
    size, rows = polar(matmul(R, finite(root(solution.design))))
    width = rows.shape[-1]
    identity = jnp.broadcast_to(jnp.eye(r, dtype=coef.dtype), (*rows.shape[:-1], r))
    both = orthonormalise(jnp.concatenate([rows, identity], -1), width)
    basis, inverse = both[..., :width], both[..., width:]

    excess = times(R, finite(coef)) - q
    distance, unit = polar(times(inverse, finite(excess) / jnp.where(size > 0, size, 1)))
    growth = jnp.abs(jnp.diagonal(inverse, axis1=-2, axis2=-1))
    independent = (basis != 0).any(-1) & (growth < 1 / (64 * np.finfo(coef.dtype).eps))
    testable = (jnp.where(active, independent, q == 0) & jnp.isfinite(excess)).all(-1)
    testable &= ~((R != 0).any(-2) & dropped(solution.design)).any(-1)

    df = active.sum(-1, dtype=solution.design.nobs.dtype), scalars.df_test(jnp, solution)
    return _tested(jnp.where(testable, _f(solution, distance, unit, basis, df[0]), jnp.nan), df, r)


def anova(smaller: Solution, larger: Solution) -> Significance:
    df = scalars.df_resid(jnp, larger)
    gained = jnp.maximum(scalars.df_resid(jnp, smaller) - df, 0).astype(df.dtype)
    before, after = smaller.outcome.residual_norm, larger.outcome.residual_norm
    comparable = (smaller.design.nobs == larger.design.nobs) & (gained > 0)
    comparable &= ~has(smaller.outcome.flags | larger.outcome.flags, Note.DISCOUNTED)
    comparable &= ~has(smaller.outcome.flags, Note.PENALISED)
    # Rounding can make a larger model seem to fit worse. Beyond that, they are not nested.
    comparable &= before >= after * (1 - max(negligible(a.dtype) for a in (before, after)))

    def ratio(before: Array, after: Array, sigma: Array) -> Array:
        gain = jnp.maximum(before - after, 0) / sigma * ((before + after) / sigma)
        return jnp.where(comparable, gain / gained.astype(gain.dtype), jnp.nan)

    statistic = where_finite(ratio, before, after, scalars.guarded(scalars.sigma, larger))
    return _tested(statistic, (gained, df), larger.outcome.coef.shape[-1])


def _f(solution: Solution, distance: Array, unit: Array, basis: Array, df: Array) -> Array:
    """F for an estimate that lies `distance * unit` from its null value, along the rows of `basis`.

    Those are in whitened coordinates, and `basis basis'` is a projection.
    """
    robust, inflation, defined = solution.outcome.extra, jnp.ones_like(distance), df > 0
    if robust is not None:
        middle, floor = finite(robust.middle), rounding(distance.dtype)
        variance = matmul(matmul(basis, middle), basis.mT)
        # In units of each row's own rounding error, one floor serves all.
        size = (
            form(jnp.abs(middle)[..., None, :, :], jnp.abs(basis))
            + finite(robust.noise)[..., None] / floor
        )
        size = lax.stop_gradient(jnp.sqrt(jnp.where(size > 0, size, 1)))
        # The directions that are not tested get a variance, so that only a fault is singular.
        idle = jnp.eye(basis.shape[-2], dtype=basis.dtype) - matmul(basis, basis.mT)
        scaled = variance / size[..., None] / size[..., None, :] + idle
        solved, null = solve_semidefinite(scaled, unit / size, floor)
        inflation = contract(solved, unit / size)
        defined &= (null == 0).all((-2, -1))
        if robust.clusters is not None:
            defined &= df < robust.clusters.astype(df.dtype)
        if robust.blind is not None:
            defined &= (matmul(basis, robust.blind) * basis).sum((-2, -1)) <= negligible(
                basis.dtype
            )

    def ratio(distance: Array, sigma: Array, inflation: Array) -> Array:
        statistic = jnp.square(distance / sigma) * inflation / df.astype(sigma.dtype)
        return jnp.where(defined, statistic, jnp.nan)

    return where_finite(ratio, distance, error_scale(solution), inflation)


def _tested(statistic: Array, df: tuple[Array, Array], most: int) -> Significance:
    first, second = (jnp.broadcast_to(part, statistic.shape) for part in df)
    tail = log_f_tail(
        statistic, first.astype(statistic.dtype), second.astype(statistic.dtype), most
    )
    return Significance(statistic, (first, second), where_finite(jnp.exp, tail))


def _back_substitute(upper: Array, vector: Array) -> Array:
    """The solution of a triangular system. An unknown whose row is zero is zero."""

    def step(known: Array, j: Array) -> tuple[Array, None]:
        row, pivot = upper[..., j, :], upper[..., j, j]
        value = (vector[..., j] - (row * known).sum(-1)) / jnp.where(pivot == 0, jnp.inf, pivot)
        return lax.dynamic_update_index_in_dim(known, value, j, -1), None

    start = jnp.zeros_like(vector + upper[..., :1, :].sum(-2))
    size = vector.shape[-1]
    return lax.scan(step, start, jnp.arange(size), reverse=True)[0] if size else start
