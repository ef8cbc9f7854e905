"""The order of the work: one route for every regression, then extra steps for those flagged."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxols.core.careful import solve_carefully
from jaxols.core.constant import find_constant
from jaxols.core.few_rows import solve_few_rows
from jaxols.core.items import from_items, of_items, put_items
from jaxols.core.loops import LANES, choose, in_chunks, revisit, when
from jaxols.core.minimum_norm import minimise_norm, solve_dual
from jaxols.core.normal import solve_normal
from jaxols.core.problem import Problem, Spec
from jaxols.core.refine import refine
from jaxols.core.solution import Design, Outcome, Solution, cast
from jaxols.core.status import TODO, Status, Todo, has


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
        steps = [_FACTOR] * (_route(spec) is solve_few_rows) + [_DUAL]
    if spec.k and not options.intercept:
        steps.append(_CONSTANT if spec.seeks_constant else _MINIMISE)
    return steps


def first_pass(problem: Problem) -> Solution:
    """A solution of every regression, with the batch axes first."""
    if problem.spec.void:
        return _void(problem.spec)
    route = partial(_route(problem.spec), problem)
    return from_items(problem, in_chunks(route, problem.items, _chunk(problem)))


def climb(problem: Problem, rung: Rung, solution: Solution) -> Solution:
    """Apply `rung` to the regressions that are flagged for it, and leave the rest as they are."""
    every = jnp.arange(problem.items)

    def improve(items: Array, whole: Solution) -> tuple[Solution, Array]:
        old = of_items(problem, items, whole)
        design, outcome = cast(
            rung.step(problem, items, cast(old, problem.dtype)), problem.spec.dtype
        )
        outcome = outcome._replace(flags=outcome.flags & ~int(rung.todo))
        return Solution(design, outcome), old.outcome.flags

    def in_one_round(whole: Solution) -> Solution:
        new, flags = from_items(problem, improve(every, whole)[0]), whole.outcome.flags
        design, outcome = whole
        if rung.new_design:
            design = choose(
                problem.spec.for_any_outcome(has(flags, rung.new_design)), new.design, design
            )
        return Solution(design, choose(has(flags, rung.todo), new.outcome, outcome))

    def in_rounds(items: Array, whole: Solution) -> Solution:
        new, flags = improve(items, whole)
        redesigned = has(flags, rung.new_design).any(1) if rung.new_design else None
        return put_items(problem, items, whole, new, redesigned, has(flags, rung.todo))

    if _round(problem) >= problem.items:
        # Without a queue there is far less to compile.
        return when(has(solution.outcome.flags, rung.todo).any(), in_one_round, solution)
    pending = has(of_items(problem, every, solution).outcome.flags, rung.todo).any(1)
    return revisit(in_rounds, solution, pending, _round(problem))


def climb_all(problem: Problem, solution: Solution) -> Solution:
    def every_rung(solution: Solution) -> Solution:
        for rung in rungs(problem.spec):
            solution = climb(problem, rung, solution)
        return solution

    if problem.plan.cpu or not rungs(problem.spec):
        return every_rung(solution)
    # A decision is slow on an accelerator, and for most data this is the only one.
    return when(has(solution.outcome.flags, TODO).any(), every_rung, solution)


def outstanding(solution: Solution) -> Array:
    """The union of all flags."""
    return lax.reduce(solution.outcome.flags.ravel(), np.int32(0), lax.bitwise_or, (0,))


def _route(spec: Spec) -> Callable[[Problem, Array], Solution]:
    if spec.options.method == "qr":
        return solve_carefully
    return solve_few_rows if spec.wide else solve_normal


def _chunk(problem: Problem) -> int:
    spec = problem.spec
    return problem.chunk((spec.p + problem.block) * (min(spec.n, spec.p) + 1))


def _round(problem: Problem) -> int:
    """Few enough items that a lone bad one is cheap, and enough that a batch of them is too."""
    width = min(_chunk(problem), problem.items // 32)
    rows = problem.spec.n * (problem.spec.p + problem.block) * problem.dtype.itemsize
    width = max(width, min(_chunk(problem), problem.items, problem.plan.tile_bytes // (4 * rows)))
    return width if width >= min(LANES, problem.items) else 1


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
        nan(*designs) if spec.options.statistics and spec.views.weights else None,
    )
    level = (nan(*batch), nan(*batch)) if intercept else None
    flags = jnp.full(batch, int(Status.EMPTY), jnp.int32)
    constant = jnp.zeros_like(flags) if spec.seeks_constant else None
    outcome = Outcome(nan(*batch, spec.p), nan(*batch), nan(*batch), level, flags, constant)
    return Solution(design, outcome)
