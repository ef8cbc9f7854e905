"""Robust covariances: sigma² S M S', where S S' inverts X'WX and each kind supplies the middle M.

M is in the coordinates of `Whitened`, where the classical covariance has the identity for it.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxols.core.problem import Spec
from jaxols.core.solution import Solution
from jaxols.core.status import FAILED, Status, has
from jaxols.core.whitened import Whitened
from jaxols.statistics import scalars


class Robust(NamedTuple):
    """What a robust fit has in `Outcome.extra`."""

    middle: Array
    blind: Array | None = None
    """The sum of v v', over the unit directions v whose variance this kind cannot estimate."""
    clusters: Array | None = None
    """How many have a used row. Negative if a used row has no label."""


class Middle(Protocol):
    def cost(self, spec: Spec) -> tuple[int, int]:
        """As in `SecondPass`."""

    def add_up(self, spec: Spec, rows: Whitened) -> Any:
        """Sums over some of the rows."""

    def finish(self, spec: Spec, sums: Any, nobs: Array, df_resid: Array) -> Robust:
        """With the middle as the scores of `Whitened` give it: as a share of RSS."""


@dataclass(frozen=True)
class Sandwich:
    """The `SecondPass` of a robust fit."""

    kind: Middle

    def cost(self, spec: Spec) -> tuple[int, int]:
        return self.kind.cost(spec)

    def add_up(self, spec: Spec, rows: Whitened) -> Any:
        return self.kind.add_up(spec, rows)

    def finish(self, spec: Spec, sums: Any, solution: Solution) -> Robust:
        nobs, df = (
            jnp.maximum(count(jnp, solution), 1).astype(solution.outcome.coef.dtype)
            for count in (scalars.nobs, scalars.df_resid)
        )
        middle, blind, clusters = self.kind.finish(spec, sums, nobs, df)
        middle = middle * df[..., None, None]
        return Robust(
            middle,
            None if blind is None else jnp.broadcast_to(blind, middle.shape),
            None if clusters is None else jnp.broadcast_to(clusters, df.shape),
        )


def negligible(dtype: np.dtype) -> float:
    """What counts as zero beside one, in whitened coordinates that were rounded to `dtype`."""
    return float(np.finfo(dtype).eps) ** (2 / 3)


def fail_unlabelled(solution: Solution) -> Solution:
    """A used row without a cluster fails its regression, as any other missing value does."""
    if isinstance(solution.outcome.coef, np.ndarray):
        return _fail_unlabelled(np, solution)
    return jax.jit(_fail_unlabelled, static_argnums=0)(jnp, solution)


def _fail_unlabelled(xp: Any, solution: Solution) -> Solution:
    outcome = solution.outcome
    failing = (outcome.extra.clusters < 0) & ~has(outcome.flags, FAILED)
    outcome = outcome._replace(
        coef=xp.where(failing[..., None], xp.nan, outcome.coef),
        residual_norm=xp.where(failing, xp.nan, outcome.residual_norm),
        flags=xp.where(failing, int(Status.NON_FINITE), outcome.flags),
    )
    return solution._replace(outcome=outcome)
