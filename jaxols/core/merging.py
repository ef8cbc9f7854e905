"""Regressions whose rows are never in one place: each part becomes a `Digest`, and those merge."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxols.core.floats import leading_bits, two_sum
from jaxols.core.items import from_items
from jaxols.core.loops import choose, in_chunks, revisit, when
from jaxols.core.minimum_norm import minimise_norm
from jaxols.core.moments import moments
from jaxols.core.plan import Plan
from jaxols.core.problem import Problem
from jaxols.core.ragged.digest import Digest
from jaxols.core.ragged.tally import Tally
from jaxols.core.ragged.task import Task
from jaxols.core.rows import Frame
from jaxols.core.solution import Solution
from jaxols.core.status import FAILED, Todo, has
from jaxols.core.survey import survey


class Stored(NamedTuple):
    """A `Digest` that keeps 48 bits in JAX's 32-bit mode. Each leaf is two addends, along its first
    axis, of which the first fits in float32. Designs are the last axis."""

    nobs: Any
    broken: Any
    invalid: Any
    log_weight: Any
    root_weight: Any
    mean: Any
    spread: Any

    @staticmethod
    def of(digest: Digest, dtype: Any) -> "Stored":
        def split(high: Array, low: Array | float = 0.0) -> Array:
            first = leading_bits(high, 24)
            # What is split off a minute value would be flushed to zero.
            info = jnp.finfo(high.dtype)
            first = jnp.where(jnp.abs(high) < info.tiny / info.eps, high, first)
            return jnp.stack([first, (high - first) + low]).astype(dtype)

        tally = digest.tally
        counts = tally.nobs, tally.broken, tally.invalid, tally.log_weight, digest.root_weight
        return Stored._make(
            [*jax.tree.map(split, counts), split(*digest.mean), split(digest.spread)]
        )

    def load(self, dtype: np.dtype) -> Digest:
        nobs, broken, invalid, log_weight, root_weight, _, spread = jax.tree.map(
            lambda leaf: leaf[0].astype(dtype) + leaf[1].astype(dtype), self
        )
        mean = two_sum(*self.mean.astype(dtype))
        return Digest(Tally(nobs, broken, invalid, None, log_weight), root_weight, mean, spread)


def digest(problem: Problem, careful: bool = True) -> tuple[Digest, Array]:
    """Of each design with all its outcomes, and which of them still need the `careful` route."""
    problem = problem.with_options(intercept=True).in_one_block()

    def quickly(items: Array) -> tuple[Digest, Array]:
        found = survey(problem, items)
        summed = moments(problem, items, Frame(found.anchor))
        return first_axis(Digest.of_moments(problem, Tally.of(found), found.anchor.T, summed))

    def carefully(items: Array, whole: Digest) -> Digest:
        part = first_axis(Digest.of_items(problem, items))
        return jax.tree.map(lambda leaf, new: leaf.at[items].set(new), whole, part)

    size = (problem.spec.p + problem.block) * (problem.spec.p + 1)
    digests, doubts = in_chunks(quickly, problem.items, problem.chunk(size))
    if careful:
        rows = problem.spec.n * (problem.spec.p + problem.block) * problem.dtype.itemsize
        width = min(max(problem.plan.tile_bytes // rows, 1), problem.items)
        digests, doubts = revisit(carefully, digests, doubts, width), jnp.zeros_like(doubts)
    return last_axis(digests), doubts


def merge(plan: Plan, first: Digest, second: Digest) -> Digest:
    return last_axis(_by_item(plan, lambda a, b: first_axis(a.merge(b)), first, second))


def merge_across(plan: Plan, own: Digest, axes: tuple[str, ...]) -> Digest:
    """Every device merges all the digests in one order, so that all arrive at the same bits."""
    every = lax.all_gather(own, axes)
    first, rest = (jax.tree.map(lambda leaf, at=at: leaf[at], every) for at in (0, slice(1, None)))
    return lax.scan(lambda so_far, part: (merge(plan, so_far, part), None), first, rest)[0]


def solve(problem: Problem, digests: Digest, ridge: Array) -> Solution:
    """With the problem's batch axes. Its rows are not read. `ridge` is for each design."""
    problem, spec = problem.in_one_block(), problem.spec
    task = Task(spec.options, spec.dtype, spec.count_dtype, spec.k)

    def solve_some(part: Digest, ridge: Array) -> Solution:
        solution = part.solve_outcomes(task, problem, ridge)
        flags = solution.outcome.flags
        deficient = (has(flags, Todo.MINIMISE_NORM) & ~has(flags, FAILED)).any(1)

        def shorten(solution: Solution) -> Solution:
            return choose(deficient, minimise_norm(problem, deficient, solution), solution)

        if spec.k and not spec.options.statistics:
            solution = when(deficient.any(), shorten, solution)
        return solution

    return from_items(problem, _by_item(problem.plan, solve_some, digests, ridge)).finished()


def first_axis[T](tree: T) -> T:
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, -1, 0), tree)


def last_axis[T](tree: T) -> T:
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -1), tree)


def _by_item[T](plan: Plan, function: Callable[..., T], *trees: Any) -> T:
    def of_chunk(items: Array) -> T:
        return function(*jax.tree.map(lambda leaf: leaf.take(items, -1, mode="clip"), trees))

    width, height, items = trees[0].spread.shape
    return in_chunks(of_chunk, items, plan.chunk(items, 2 * width * (height + 1), 8))
