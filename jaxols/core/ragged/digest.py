"""Triangular factors that can be merged. This is the route for any input."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxols.core.careful import solve_centred
from jaxols.core.centred import Centred, as_mean, centred_factor, column_norms
from jaxols.core.constant import with_constant
from jaxols.core.factor import triangulate
from jaxols.core.floats import Pair, norm, reciprocal_power_of_two, two_sum
from jaxols.core.loops import largest
from jaxols.core.problem import Problem
from jaxols.core.ragged.tally import Entries, Tally, add_up, entries
from jaxols.core.ragged.task import Clock, Task
from jaxols.core.solution import Solution, cast, one_outcome
from jaxols.core.status import TODO
from jaxols.core.survey import survey


class Digest(NamedTuple):
    """All that a fit needs of any number of rows. Regressions are the last axis."""

    tally: Tally
    root_weight: Array
    mean: Pair
    """(k + 1,), of [X y]."""
    spread: Array
    """(k + 1, k + 1): by column, the factor of their covariance. Like them, it cannot overflow."""
    clock: Clock | None = None

    @staticmethod
    def of(rows: Entries) -> "Digest":
        """Each row alone."""
        high, low = rows.values
        mean = high, jnp.zeros_like(high) if low is None else low
        spread = jnp.zeros((len(high), *high.shape), high.dtype)
        return Digest(rows.tally, jnp.sqrt(rows.weight), mean, spread, rows.clock)

    @staticmethod
    def of_batch(problem: Problem) -> "Digest":
        """Each regression of an ordinary problem, which has one outcome."""
        problem, items = (
            problem.with_options(intercept=True, method="qr"),
            jnp.arange(problem.items),
        )
        tally: Tally = jax.tree.map(lambda part: part.sum(-1), entries(problem).tally)
        centred = centred_factor(problem, items, survey(problem, items))
        spread = centred.columns / (centred.unit * centred.root_weight)[:, None]
        parts = centred.root_weight, two_sum(*centred.means), spread
        # The tally remembers the rows that were not finite.
        return Digest(tally, *jax.tree.map(lambda a: jnp.where(jnp.isfinite(a), a, 0), parts))

    def merge(self, other: "Digest") -> "Digest":
        tally, clock, decays = add_up((self.tally, self.clock), (other.tally, other.clock))
        roots = jnp.stack([self.root_weight, other.root_weight])
        roots = roots * jnp.exp(jnp.stack(decays) / 2) if decays else roots
        root_weight = jnp.hypot(*roots)
        first, second = jnp.where(root_weight > 0, roots / root_weight, 0)

        half_gap = sum(b / 2 - a / 2 for a, b in zip(self.mean, other.mean, strict=True))
        # From the heavier side, so that an empty one changes nothing.
        high, low = (
            jnp.where(first >= second, a, b) for a, b in zip(self.mean, other.mean, strict=True)
        )
        share = jnp.where(first >= second, second * second, -first * first)
        high, error = two_sum(high, 2 * share * half_gap)

        between = (2 * first * second * half_gap)[:, None]
        rows = jnp.concatenate([first * self.spread, second * other.spread, between], 1)
        scale = reciprocal_power_of_two(largest(jnp.abs(rows), 1))[:, None]
        factor = triangulate(jnp.moveaxis(rows * scale, -1, 0), len(rows) - 1)
        spread = jnp.moveaxis(factor, 0, -1) / scale
        return Digest(tally, root_weight, two_sum(high, low + error), spread, clock)

    def solve(self, task: Task, problem: Problem, ridge: Array) -> Solution:
        k, (_, root_weight, (mean, _), columns, _) = task.k, self
        found = self.tally.survey(task, jnp.square(root_weight), mean, ridge.astype(problem.dtype))
        size = jnp.maximum(jnp.abs(mean), largest(jnp.abs(columns), 1))
        scale = reciprocal_power_of_two(size.at[:k].max(jnp.sqrt(found.ridge) / root_weight))
        means = as_mean(*self.mean)
        if not task.options.intercept:
            columns, means = (
                jnp.concatenate([columns, mean[:, None]], 1),
                (jnp.zeros_like(mean),) * 2,
            )
        columns *= scale[:, None]
        finite = jnp.ones(mean.shape, bool)
        centred = Centred(
            columns, scale / root_weight, means, root_weight, column_norms(columns), finite, 0.0
        )
        solution = solve_centred(problem, found, centred)
        if problem.spec.seeks_constant:
            variation = (norm(self.spread, 1) * root_weight).T
            solution = with_constant(
                solution, variation[:, :k] == 0, found.anchor, variation[:, k:]
            )
        design, outcome = cast(solution, task.dtype)
        return Solution(design, one_outcome(outcome._replace(flags=outcome.flags & ~TODO)))
