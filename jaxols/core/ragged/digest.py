"""Triangular factors that can be merged. This is the route for any input."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxols.core.careful import solve_centred
from jaxols.core.centred import Centred, as_mean, centred_factor, column_norms
from jaxols.core.constant import with_constant
from jaxols.core.derivatives.products import finite
from jaxols.core.elimination import diagonal, eliminate
from jaxols.core.factor import triangulate
from jaxols.core.floats import Pair, is_moderate, norm, reciprocal_power_of_two, two_sum
from jaxols.core.loops import largest, total
from jaxols.core.moments import Moments
from jaxols.core.problem import Problem
from jaxols.core.ragged.tally import Entries, Tally, add_up, entries
from jaxols.core.ragged.task import Clock, Task
from jaxols.core.solution import Solution, cast, one_outcome
from jaxols.core.survey import survey


class Digest(NamedTuple):
    """All that a fit needs of any number of rows. Regressions are the last axis."""

    tally: Tally
    root_weight: Array
    mean: Pair
    """(k + outcomes,), of [X y]."""
    spread: Array
    """(k + outcomes, k + 1): by column, the factor of their covariance. It cannot overflow."""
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
        tally = entries(problem.with_options(intercept=True)).tally
        whole = Digest.of_items(problem, jnp.arange(problem.items))
        return whole._replace(tally=jax.tree.map(lambda part: part.sum(-1), tally))

    @staticmethod
    def of_items(problem: Problem, items: Array) -> "Digest":
        """By QR. The tally has a row of `broken` for each outcome."""
        exact = problem.with_options(intercept=True, method="qr").in_one_block()
        found, k = survey(exact, items), problem.spec.k
        centred = centred_factor(exact, items, found)
        spread = centred.columns / (centred.unit * centred.root_weight)[:, None]
        broken = ~(centred.finite[:k].all(0) & centred.finite[k:]) & (found.nobs > 0)
        tally = Tally.of(found)._replace(broken=broken.astype(problem.dtype))
        parts = centred.root_weight, two_sum(*centred.means), spread
        return Digest(tally, *jax.tree.map(finite, parts))

    @staticmethod
    def of_moments(
        problem: Problem, tally: Tally, anchor: Array, summed: Moments
    ) -> tuple["Digest", Array]:
        """As `of_items`, by Cholesky's factorisation, and where that is in doubt.

        Elsewhere no direction's sum of squares has a large relative error, and then none has in any
        merge either.
        """
        (cross, squares, error), k = summed, problem.spec.k
        sizes = jnp.concatenate([diagonal(cross)[1:], squares])
        weight, sums = cross[0, 0], cross[1:, 0]
        rest = sums / weight
        # A column that is constant in these rows has a spread of exactly zero.
        flat = (sizes == 0) & (sums == 0) & ((anchor == 0) | is_moderate(anchor * anchor))
        cross, squares = cross[1:, 1:] - rest[:, None] * sums[:k], squares - rest[k:] * sums[k:]
        eliminated = eliminate(problem, cross, flat[:k].astype(cross.dtype))
        cancelled = total(jnp.square(eliminated.combination) * sizes[:k], 1)
        rss, allowed = squares - eliminated.explained, problem.tolerance / error / 4
        sound = (eliminated.growth(cancelled) < allowed) & is_moderate(weight)
        fine = flat | is_moderate(sizes)
        fine = fine.at[k:].min(flat[k:] | (cancelled[k:] + sizes[k:] < allowed * rss))
        broken = jnp.isnan(sizes[:k]).any(0) | jnp.isnan(sizes[k:]) | (tally.broken > 0)
        doubt = (~(sound & fine[:k].all(0) & fine[k:]) | (problem.options.method == "qr")) & ~broken
        invalid = jnp.zeros_like(weight) if tally.invalid is None else tally.invalid

        rotated = jnp.einsum("jli,lsi->jsi", cross, eliminated.inverse, precision="highest")
        last = jnp.pad(jnp.sqrt(jnp.maximum(rss, 0)), ((k, 0), (0, 0)))[:, None]
        spread = jnp.concatenate([rotated * np.tri(len(sizes), k, dtype=bool)[..., None], last], 1)
        parts = jnp.sqrt(weight), two_sum(anchor, rest), spread * lax.rsqrt(weight)
        tally = Tally(tally.nobs, broken.astype(weight.dtype), invalid, None, tally.log_weight)
        doubt = doubt.any(0) & (tally.nobs > 0) & (invalid == 0)
        return Digest(tally, *jax.tree.map(finite, parts)), doubt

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
        factor = triangulate(jnp.moveaxis(rows * scale, -1, 0), self.spread.shape[1] - 1)
        spread = jnp.moveaxis(factor, 0, -1) / scale
        return Digest(tally, root_weight, two_sum(high, low + error), spread, clock)

    def solve(self, task: Task, problem: Problem, ridge: Array) -> Solution:
        design, outcome = self.solve_outcomes(task, problem, ridge).finished()
        return Solution(design, one_outcome(outcome))

    def solve_outcomes(self, task: Task, problem: Problem, ridge: Array) -> Solution:
        """With the work that would need the rows still flagged."""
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
        usable = jnp.ones(mean.shape, bool)
        centred = Centred(
            columns, scale / root_weight, means, root_weight, column_norms(columns), usable, 0.0
        )
        solution = solve_centred(problem, found, centred)
        if problem.spec.seeks_constant:
            variation = (norm(self.spread, 1) * root_weight).T
            solution = with_constant(
                solution, variation[:, :k] == 0, found.anchor, variation[:, k:]
            )
        return cast(solution, task.dtype)
