"""Cross-products that can be merged. This is the fast route, and what is differentiated."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxols.core.elimination import diagonal
from jaxols.core.loops import largest, materialise
from jaxols.core.moments import Moments, moments, rounding_error
from jaxols.core.normal import solve_moments
from jaxols.core.problem import Problem
from jaxols.core.ragged.tally import Entries, Tally, add_up
from jaxols.core.ragged.task import Clock, Task
from jaxols.core.rows import Frame
from jaxols.core.solution import Solution, one_outcome
from jaxols.core.status import FAILED, Todo, has
from jaxols.core.survey import survey

# No value passes through more additions than this on its way through a running merge.
_CHAIN = 64


class Terms(NamedTuple):
    """Single rows, as [1 X y] less an anchor: (k + 2, ...)."""

    tally: Tally
    columns: Array
    weight: Array
    clock: Clock | None

    @staticmethod
    def of(rows: Entries, anchor: Array) -> "Terms":
        columns = materialise(_after(1, rows.values.minus(anchor)))
        return Terms(rows.tally, columns, rows.weight, rows.clock)


class Totals(NamedTuple):
    """Sums over `Terms` that have one anchor. Regressions are the last axis."""

    tally: Tally
    products: Array
    """(k + 2, k + 2)"""
    clock: Clock | None = None

    @staticmethod
    def of(row: Terms) -> "Totals":
        return Totals(row.tally, (row.weight * row.columns)[:, None] * row.columns, row.clock)

    def merge(self, other: "Totals") -> "Totals":
        tally, clock, decays = add_up((self.tally, self.clock), (other.tally, other.clock))
        a, b = self.products, other.products
        return Totals(
            tally, a * jnp.exp(decays[0]) + b * jnp.exp(decays[1]) if decays else a + b, clock
        )


class Pooled(NamedTuple):
    """`Totals` with an anchor of their own."""

    totals: Totals
    anchor: Array
    """(k + 1,). It has no derivative."""
    largest: Array | None = None
    """(k + 2,): the diagonal about earlier anchors, whose rounding is still in the products."""

    @staticmethod
    def of(row: Entries) -> "Pooled":
        anchor = lax.stop_gradient(row.values.high)
        return Pooled(Totals.of(Terms.of(row, anchor)), anchor)

    @staticmethod
    def of_batch(problem: Problem) -> "Pooled":
        """Each regression of an ordinary problem, which has one outcome."""
        centres, problem = problem.options.intercept, problem.with_options(intercept=True)
        items = jnp.arange(problem.items)
        found = survey(problem, items)
        anchor = jnp.where((found.nobs > 0)[:, None] & centres, found.anchor, 0)
        cross, last, error = moments(problem, items, Frame(anchor if centres else None))
        products = jnp.concatenate([cross, jnp.concatenate([cross[-1], last])[:, None]], 1)

        # An infinite square may be overflow, which the other route can cure. NaN cannot be.
        sizes, tally = diagonal(products), Tally.of(found)
        broken = jnp.isnan(sizes).any(0).astype(problem.dtype)
        rows = jnp.minimum(tally.nobs, problem.spec.n)
        tally = tally._replace(rows=rows, broken=broken, counts=tally.nobs)
        return Pooled(
            Totals(tally, products), anchor.T, sizes * (error / rounding_error(problem, _CHAIN))
        )

    def merge(self, other: "Pooled") -> "Pooled":
        """Both move between their anchors, so that no offset or outlier costs digits later."""
        _, _, decays = add_up(*((a.totals.tally, a.totals.clock) for a in (self, other)))
        first, second = (part.totals.products[0, 0] for part in (self, other))
        if decays:
            first, second = first * jnp.exp(decays[0]), second * jnp.exp(decays[1])
        share = jnp.where(first + second > 0, jnp.minimum(first, second) / (first + second), 0)
        step = share * (other.anchor - self.anchor)
        anchor = jnp.where(first >= second, self.anchor + step, other.anchor - step)
        a, b = (part.about(lax.stop_gradient(anchor)) for part in (self, other))
        largest = None if a.largest is None or b.largest is None else a.largest + b.largest
        return Pooled(a.totals.merge(b.totals), a.anchor, largest)

    def about(self, anchor: Array) -> "Pooled":
        products, shift = self.totals.products, materialise(_after(0, self.anchor - anchor), False)
        sums = materialise(products[0] + products[0, 0] * shift, False)
        moved = products + shift[:, None] * sums + products[0][:, None] * shift
        largest = None if self.largest is None else jnp.maximum(self.largest, diagonal(products))
        return Pooled(self.totals._replace(products=moved), anchor, largest)

    def moments(self, problem: Problem, skipped: int = 0) -> Moments:
        """Without the column of ones, if that is `skipped`."""
        products, error = self.totals.products, rounding_error(problem, _CHAIN)
        if self.largest is not None:
            error *= jnp.fmax(largest(self.largest / diagonal(products), 0), 1)
        return Moments(products[skipped:, skipped:-1], products[-1:, -1], error)

    def solve(self, task: Task, problem: Problem, ridge: Array) -> Solution:
        """Without an intercept the anchor must be zero."""
        (tally, products, _), anchor = self.totals, self.anchor
        weight, skipped = products[0, 0], int(not task.options.intercept)
        if skipped:
            # The mean stands for a row in the search for a constant column.
            anchor = products[0, 1:] / weight
        found = tally.survey(task, weight, anchor, ridge.astype(problem.dtype))
        summed = self.moments(problem, skipped)
        design, outcome = solve_moments(problem, found, summed, tally.rows)
        outcome = one_outcome(outcome)
        # The tally knows which rows are hopeless. Any other NaN may come from overflow.
        careful = has(outcome.flags, FAILED) | (task.options.method == "qr")
        flags = jnp.where(careful, int(Todo.FACTOR_DESIGN), outcome.flags)
        flags = jnp.where(found.status != 0, found.status, flags)
        return Solution(design, outcome._replace(flags=flags))


def _after(first: int, columns: Array) -> Array:
    return jnp.pad(columns, [(1, 0)] + [(0, 0)] * (columns.ndim - 1), constant_values=first)
