"""Robust covariances: sigma² S M S', where S S' inverts X'WX and each kind supplies the middle M.

M is in the coordinates of `Whitened`, where the classical covariance has the identity for it.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxols.boundary.programs import compiled
from jaxols.core.derivatives.products import finite
from jaxols.core.problem import Spec
from jaxols.core.solution import Solution
from jaxols.core.status import FAILED, Status, has
from jaxols.core.whitened import Whitened
from jaxols.statistics import scalars
from jaxols.statistics.directions import form, polar, root


class Estimate(NamedTuple):
    """What a kind supplies. Its middle is as the scores of `Whitened` give it: a share of RSS."""

    middle: Array
    blind: Array | None = None
    """The sum of v v', over the unit directions v whose variance this kind cannot estimate."""
    clusters: Array | None = None
    """How many have a used row. Negative if a used row has no label."""


class Robust(NamedTuple):
    """What a robust fit has in `Outcome.extra`: an `Estimate` as a multiple of sigma², and more."""

    middle: Array
    blind: Array | None
    clusters: Array | None
    noise: Array
    """The variance that the rounding of the residuals could give, where the true one is zero."""
    ratios: Array | None = None
    """`variance_ratio` of each coefficient, from before the middle was rounded to float32."""


class Middle(Protocol):
    def cost(self, spec: Spec) -> tuple[int, int]:
        """As in `SecondPass`."""

    def add_up(self, spec: Spec, rows: Whitened) -> Any:
        """Sums over some of the rows."""

    def finish(self, spec: Spec, sums: Any, nobs: Array, df_resid: Array) -> Estimate:
        """From the sums over all rows."""


@dataclass(frozen=True)
class Sandwich:
    """The `SecondPass` of a robust fit."""

    kind: Middle

    def cost(self, spec: Spec) -> tuple[int, int]:
        return self.kind.cost(spec)

    def at_most(self, codes: int) -> "Sandwich":
        kind: Any = self.kind
        if not hasattr(kind, "sizes"):
            return self
        return Sandwich(replace(kind, sizes=tuple(min(size, codes) for size in kind.sizes)))

    def add_up(self, spec: Spec, rows: Whitened) -> Any:
        return self.kind.add_up(spec, rows)

    def finish(self, spec: Spec, sums: Any, solution: Solution) -> Robust:
        nobs, df = (
            jnp.maximum(count(jnp, solution), 1).astype(solution.outcome.coef.dtype)
            for count in (scalars.nobs, scalars.df_resid)
        )
        middle, blind, clusters = self.kind.finish(spec, sums, nobs, df)
        middle = middle * df[..., None, None]
        blind = None if blind is None else jnp.broadcast_to(blind, middle.shape)
        clusters = None if clusters is None else jnp.broadcast_to(clusters, df.shape)

        # An error in the coefficients shifts a cluster's residuals together, so it adds up.
        design, outcome = solution
        error = max(float(np.finfo(spec.dtype).eps), 1e-13) * outcome.total_norm
        noise = jnp.square(error / outcome.residual_norm) * (1 if clusters is None else df)
        robust = Robust(middle, blind, clusters, lax.stop_gradient(jnp.fmin(noise, 1e-6)))
        _, unit = polar(root(design))
        for_each_row = jax.tree.map(lambda leaf: jnp.expand_dims(leaf, df.ndim), robust)
        return robust._replace(ratios=variance_ratio(for_each_row, unit, spec.dtype))


def variance_ratio(robust: Robust, unit: Array, dtype: np.dtype) -> Array:
    """The robust variance along a direction over the classical one; zero where it is not known."""
    middle = finite(robust.middle)
    ratio = form(middle, unit)
    known = (
        jnp.abs(ratio)
        > rounding(middle.dtype) * form(jnp.abs(middle), jnp.abs(unit)) + robust.noise
    )
    if robust.blind is not None:
        known &= form(robust.blind, unit) <= negligible(dtype)
    return jnp.where(known, ratio, 0)


def rounding(dtype: np.dtype) -> float:
    """A sum that is less than this share of its terms has no digits to speak of."""
    return 32 * float(np.finfo(dtype).eps)


def is_fitted_alone(leverage: Array, dtype: np.dtype) -> Array:
    """Whether a leverage is one, as far as a factor in `dtype` can tell."""
    return 1 - leverage <= (1e-12 if dtype == np.float64 else 1e-6)


def negligible(dtype: np.dtype) -> float:
    """What counts as zero beside one, in whitened coordinates that were rounded to `dtype`."""
    return float(np.finfo(dtype).eps) ** (2 / 3)


def fail_unlabelled(solution: Solution) -> Solution:
    """A used row without a cluster fails its regression, as any other missing value does."""
    if isinstance(solution.outcome.coef, np.ndarray):
        return _fail_unlabelled(np, solution)
    return _fail_on_device(jnp, solution)


def _fail_unlabelled(xp: Any, solution: Solution) -> Solution:
    outcome = solution.outcome
    failing = (outcome.extra.clusters < 0) & ~has(outcome.flags, FAILED)
    outcome = outcome._replace(
        coef=xp.where(failing[..., None], xp.nan, outcome.coef),
        residual_norm=xp.where(failing, xp.nan, outcome.residual_norm),
        flags=xp.where(failing, int(Status.NON_FINITE), outcome.flags),
    )
    return solution._replace(outcome=outcome)


_fail_on_device = compiled(static=1, regions=10)(_fail_unlabelled)
