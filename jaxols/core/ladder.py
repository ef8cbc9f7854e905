"""The order of the work: one route for every regression, then extra steps for those flagged."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxols.boundary.strided import Shape, View
from jaxols.core.careful import solve_carefully
from jaxols.core.constant import find_constant
from jaxols.core.loops import LANES, in_chunks, revisit, take
from jaxols.core.minimum_norm import minimise_norm, solve_dual
from jaxols.core.normal import solve_normal
from jaxols.core.problem import Problem, Spec
from jaxols.core.refine import refine
from jaxols.core.solution import Design, Outcome, Solution, cast
from jaxols.core.status import Status, Todo, has
from jaxols.core.wide import solve_wide


class Rung(NamedTuple):
    """An extra step. It takes some items and their solutions, and returns better ones."""

    todo: int
    step: Callable[[Problem, Array, Solution], Solution]
    new_design: int = 0
    """The bits of `todo` under which the step also replaces the design."""


_FACTOR = Rung(
    Todo.FACTOR_DESIGN | Todo.FACTOR_OUTCOME,
    lambda problem, items, _: solve_carefully(problem, items),
    Todo.FACTOR_DESIGN,
)
_REFINE = Rung(Todo.REFINE, partial(refine, doubled=False))
_POLISH = Rung(Todo.POLISH, partial(refine, doubled=True))
_DUAL = Rung(Todo.SOLVE_DUAL, solve_dual, Todo.SOLVE_DUAL)
_MINIMISE = Rung(Todo.MINIMISE_NORM, minimise_norm)
_CONSTANT = Rung(Todo.FIND_CONSTANT, find_constant)


def rungs(spec: Spec) -> list[Rung]:
    """The extra steps that a regression of this kind can need, in order."""
    options = spec.options
    if spec.void:
        return []
    by_method = {"auto": [_FACTOR, _REFINE, _POLISH], "qr": [_POLISH], "cholesky": [_FACTOR]}
    steps = by_method[options.method]
    if spec.wide:
        steps = [_FACTOR] * (_route(spec) is solve_wide) + [_DUAL]
    if spec.k and not options.intercept:
        steps.append(_CONSTANT if options.statistics else _MINIMISE)
    return steps


def first_pass(problem: Problem) -> Solution:
    """A solution of every regression, with the batch axes first."""
    spec = problem.spec
    if spec.void:
        return _void(spec)
    design, outcome = in_chunks(partial(_route(spec), problem), problem.items, _chunk(problem))

    def per_design(leaf: Array) -> Array:
        return leaf[:: problem.blocks].reshape(spec.design_shape + leaf.shape[1:])

    def per_outcome(leaf: Array) -> Array:
        ndim, rest = len(spec.batch_shape), leaf.shape[2:]
        leaf = leaf.reshape(problem.items // problem.blocks, problem.blocks * problem.block, *rest)
        overlap = problem.blocks * problem.block - problem.outcomes
        parts = leaf[:, : -problem.block], leaf[:, overlap - problem.block :]
        leaf = jnp.concatenate(parts, 1) if overlap else leaf
        leaf = leaf.reshape(spec.design_shape + spec.outcome_shape + rest)
        paired = [axis + side for axis in range(ndim) for side in (0, ndim)]
        return leaf.transpose(*paired, *range(2 * ndim, leaf.ndim)).reshape(spec.batch_shape + rest)

    return Solution(jax.tree.map(per_design, design), jax.tree.map(per_outcome, outcome))


def climb(problem: Problem, rung: Rung, solution: Solution) -> Solution:
    """Apply `rung` to the regressions that are flagged for it, and leave the rest as they are."""
    spec = problem.spec
    design_view, batch_view = View.of(spec.design_shape), View.of(spec.batch_shape)

    def improve(items: Array, whole: Solution) -> Solution:
        at_design = problem.locate(items, design_view)
        at_outcome = problem.locate_outcomes(items, batch_view)
        old = Solution(
            jax.tree.map(lambda leaf: take(leaf, at_design), whole.design),
            jax.tree.map(lambda leaf: take(leaf, at_outcome), whole.outcome),
        )
        design, outcome = cast(rung.step(problem, items, cast(old, problem.dtype)), spec.dtype)
        outcome = outcome._replace(flags=outcome.flags & ~int(rung.todo))
        flags = old.outcome.flags
        if rung.new_design:
            redone = has(flags, rung.new_design).any(1)
            whole = whole._replace(design=_put(whole.design, at_design, design, redone))
        redone = has(flags, rung.todo)
        return whole._replace(outcome=_put(whole.outcome, at_outcome, outcome, redone))

    flat = _reshape(solution, len(spec.batch_shape), lambda shape: (math.prod(shape),))
    every = problem.locate_outcomes(jnp.arange(problem.items), batch_view)
    pending = has(take(flat.outcome.flags, every), rung.todo).any(1)
    flat = revisit(improve, flat, pending, _round(problem))
    return jax.tree.map(lambda new, old: new.reshape(old.shape), flat, solution)


def outstanding(solution: Solution) -> Array:
    """The union of all flags."""
    return lax.reduce(solution.outcome.flags.ravel(), np.int32(0), lax.bitwise_or, (0,))


def _route(spec: Spec) -> Callable[[Problem, Array], Solution]:
    if spec.options.method == "qr":
        return solve_carefully
    return solve_wide if spec.wide else solve_normal


def _chunk(problem: Problem) -> int:
    spec = problem.spec
    return problem.chunk((spec.p + problem.block) * (min(spec.n, spec.p) + 1))


def _round(problem: Problem) -> int:
    """Few enough items that a lone bad one is cheap, and enough that a batch of them is too."""
    width = min(_chunk(problem), problem.items // 32)
    rows = problem.spec.n * (problem.spec.p + problem.block) * problem.dtype.itemsize
    width = max(width, min(_chunk(problem), problem.items, problem.plan.tile_bytes // (4 * rows)))
    return width if width >= LANES else 1


def _put(whole: Design | Outcome, at: Array, part: Design | Outcome, where: Array):  # type: ignore[no-untyped-def]
    def put(leaf: Array, values: Array) -> Array:
        target = leaf.at[jnp.where(where, at, len(leaf))]
        return target.set(values, mode="drop", wrap_negative_indices=False)

    return jax.tree.map(put, whole, part)


def _reshape(solution: Solution, ndim: int, batch: Callable[[Shape], Shape]) -> Solution:
    return jax.tree.map(lambda a: a.reshape(batch(a.shape[:ndim]) + a.shape[ndim:]), solution)


def _void(spec: Spec) -> Solution:
    """The solution when there are no rows, or no regressions."""

    def nan(*shape: int) -> Array:
        return jnp.full(shape, jnp.nan, spec.dtype)

    designs, batch, intercept = spec.design_shape, spec.batch_shape, spec.options.intercept
    design = Design(
        nan(*designs, 0),
        jnp.ones((*designs, spec.k), spec.dtype),
        jnp.zeros(designs, spec.count_dtype),
        nan(*designs),
        (nan(*designs, spec.k), nan(*designs, spec.k)) if intercept else None,
    )
    level = (nan(*batch), nan(*batch)) if intercept else None
    flags = jnp.full(batch, int(Status.EMPTY), jnp.int32)
    return Solution(design, Outcome(nan(*batch, spec.p), nan(*batch), nan(*batch), level, flags))
