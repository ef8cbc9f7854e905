"""The entry point for the regressions of a table: on the host, or inside JAX."""

import dataclasses
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero, zero_from_primal

from jaxols.boundary.meshes import on_each_device
from jaxols.boundary.programs import compiled
from jaxols.boundary.transfer import any_traced, eager_scope, on_device
from jaxols.core import merging
from jaxols.core.engine import on_any_device
from jaxols.core.merging import Stored
from jaxols.core.plan import Plan
from jaxols.core.problem import Problem, posed
from jaxols.core.ragged.digest import Digest
from jaxols.core.ragged.pieces import fit_spans
from jaxols.core.ragged.pooled import Pooled
from jaxols.core.ragged.sources import Source
from jaxols.core.ragged.tangent import Arguments, tangent
from jaxols.core.ragged.task import Groups, Layout, Task
from jaxols.core.ragged.windows import fit_windows
from jaxols.core.solution import Solution
from jaxols.core.status import TODO, Note, has


def solve_table(source: Source, layout: Layout, ridge: Any) -> Solution:
    """`ridge` has a value for each regression."""
    xp, total = source.xp, len(ridge)
    if isinstance(layout, Groups):
        spans = layout.spans(xp, total)
        solution = fit_spans(source, Pooled, spans, ridge, pieces_at_least=1)
    else:
        solution = fit_windows(source, layout, ridge)
    flagged = has(solution.outcome.flags, TODO)

    def refit(solution: Solution) -> Solution:
        every = spans if isinstance(layout, Groups) else layout.spans(xp, total)
        chosen = every._replace(length=xp.where(flagged, every.length, 0))
        return fit_spans(source, Digest, chosen, ridge, pieces_at_least=0, into=solution)

    solution = source.when(flagged.any(), refit, solution)
    if isinstance(layout, Groups) or layout.clock is None:
        return solution
    design, outcome = solution
    return Solution(design, outcome._replace(flags=outcome.flags | int(Note.DISCOUNTED)))


def digest_table(source: Source, layout: Any, ridge: Any) -> Stored:
    """For each group, along the first axis. The task must have an intercept."""
    spans = layout.spans(source.xp, len(ridge))
    quick = fit_spans(source, Pooled, spans, ridge, 1, finish=_store_pooled)

    def redo(results: tuple[Stored, Any]) -> tuple[Stored, Any]:
        chosen = spans._replace(length=source.xp.where(results[1], spans.length, 0))
        return fit_spans(source, Digest, chosen, ridge, 0, results, _store_digest)

    return source.when(quick[1].any(), redo, quick)[0]


def _store_pooled(pooled: Pooled, task: Task, problem: Problem, _: Array) -> tuple[Stored, Array]:
    tally, summed = pooled.totals.tally, pooled.moments(problem)
    digest, doubt = Digest.of_moments(problem, tally, pooled.anchor, summed)
    return merging.first_axis((Stored.of(digest, problem.dtype), doubt))


def _store_digest(digest: Digest, task: Task, problem: Problem, _: Array) -> tuple[Stored, Array]:
    tally, none = digest.tally, jnp.zeros_like(digest.root_weight)
    invalid = none if tally.invalid is None else tally.invalid
    digest = digest._replace(tally=tally._replace(broken=tally.broken[None], invalid=invalid))
    return merging.first_axis((Stored.of(digest, problem.dtype), none > 0))


def _solve_across(task: Task, plan: Plan, arguments: Arguments) -> Solution:
    """Groups whose rows are spread over the devices of a mesh."""
    table, layout, ridge = arguments
    centred = task._replace(options=task.options._replace(intercept=True))
    stand_in = jax.tree.map(
        lambda leaf: jnp.zeros((len(ridge), task.p + 1, *leaf.shape[1:]), leaf.dtype), table
    )
    with posed(*task.pose(stand_in), plan) as problem:
        own = merging.last_axis(digest_table(Source(centred, plan, table), layout, ridge))
        merged = merging.merge_across(plan, own.load(problem.dtype), task.across)
        return merging.solve(problem, merged, ridge)


def solve(task: Task, arguments: Arguments) -> Solution:
    """`solve_table` for JAX arrays."""
    return (_differentiable if any_traced(jax.tree.leaves(arguments)) else _solve)(task, arguments)


def end_to_end(layout: Layout, regressions: int, xp: Any) -> Layout:
    """One layout from a batch of them, whose leaves are (batch, rows), for their joined tables."""
    if isinstance(layout, Groups):
        first = regressions * xp.arange(len(layout.codes))[:, None]
        known = (layout.codes >= 0) & (layout.codes < regressions)
        layout = Groups(xp.where(known, first + layout.codes, -1))
    else:
        first = regressions * xp.arange(len(layout.block))[:, None]
        layout = dataclasses.replace(layout, block=first + layout.block)
    return jax.tree.map(xp.ravel, layout)


def _solve(task: Task, arguments: Arguments) -> Solution:
    if any_traced(jax.tree.leaves(arguments)):
        batched = jax.custom_batching.custom_vmap(partial(_for_any_device, task))
        batched.def_vmap(partial(_add_batch_axis, task))
        return batched(arguments)
    with eager_scope():
        return _for_any_device(task, arguments)


@compiled(static=1, regions=1500)
def _for_any_device(task: Task, arguments: Arguments) -> Solution:
    def solve_with(plan: Plan, arguments: Arguments) -> Solution:
        if task.across:
            return _solve_across(task, plan, arguments)
        table, layout, ridge = arguments
        with posed(*task.pose(table), plan):
            return solve_table(Source(task, plan, table), layout, ridge)

    return on_any_device(solve_with, arguments)


@on_each_device
def _add_batch_axis(
    task: Task, size: int, mapped: list[Any], arguments: Arguments
) -> tuple[Solution, Solution]:
    def spread(leaf: Array, is_mapped: bool) -> Array:
        return leaf if is_mapped else jnp.broadcast_to(leaf, (size, *leaf.shape))

    table, layout, ridge = jax.tree.map(spread, arguments, mapped[0])
    table = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), table)
    solution = _solve(task, (table, end_to_end(layout, ridge.shape[1], jnp), ridge.ravel()))
    solution = jax.tree.map(lambda leaf: leaf.reshape(ridge.shape + leaf.shape[1:]), solution)
    return solution, jax.tree.map(lambda _: True, solution)


def _solve_jvp(task: Task, primals: tuple[Any], tangents: tuple[Any]) -> tuple[Solution, Solution]:
    arguments = jax.tree.map(on_device, primals[0])
    solution = solve(task, arguments)
    still = zero_from_primal(solution, symbolic_zeros=True)
    changes = {
        i: change
        for i, change in enumerate(jax.tree.leaves(tangents[0]))
        if not isinstance(change, SymbolicZero) and change.dtype != jax.dtypes.float0
    }
    moved = tangent(task, arguments, solution, changes) if changes else still
    return solution, jax.tree.map(lambda zero, leaf: zero if leaf is None else leaf, still, moved)


_differentiable = jax.custom_jvp(_solve, nondiff_argnums=(0,))
_differentiable.defjvp(_solve_jvp, symbolic_zeros=True)
