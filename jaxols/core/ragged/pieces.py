"""Regressions of any mix of lengths, in one program.

Their rows are cut into pieces of one length, which make an ordinary batch. Each piece is summed
up, and neighbours then merge in a tree.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxols.core.plan import Plan
from jaxols.core.problem import posed
from jaxols.core.ragged.running import across_lanes
from jaxols.core.ragged.sources import Source, Step
from jaxols.core.ragged.spans import Padded, gather
from jaxols.core.ragged.task import Spans, Task


def fit_spans(
    source: Source,
    route: Any,
    spans: Spans,
    ridge: Any,
    pieces_at_least: int,
    into: Any = None,
    finish: Callable[..., Any] | None = None,
) -> Any:
    """The `route` is `Pooled` or `Digest`. A regression without a piece stays as in `into`.

    `finish` takes the place of the route's `solve`.
    """
    xp, task, total = source.xp, source.task, len(ridge)
    length = _piece_length(source, spans, total)
    pieces = xp.maximum(-(-spans.length // length), pieces_at_least)
    ends = pieces.cumsum()
    width = source.width(total + source.rows // length, length * (task.k + 1))
    summarise, conclude = _steps(route, finish or route.solve)

    def one_round(first: Any, unfinished: Any) -> tuple[Any, Any, Any]:
        piece = first + xp.arange(width)
        owner = xp.searchsorted(ends, piece, "right")
        end, count, penalty = source.take((ends, pieces, ridge), owner)
        earlier = xp.where(owner < total, piece - (end - count), 0)
        parts = source.run(summarise, gather(source, spans, owner, earlier * length, length))
        if unfinished is None:
            unfinished = jax.tree.map(lambda leaf: leaf[..., :1], parts)
        unfinished, solved = source.run(
            conclude, stand_in, unfinished, parts, earlier == 0, penalty
        )
        return unfinished, xp.where(piece == end - 1, owner, total), solved

    stand_in = source.take(source.table, xp.zeros(task.p + 1, int))
    return source.collect(one_round, ends, width, total, into)


def _piece_length(source: Source, spans: Spans, total: int) -> int:
    """Long enough that the work for each piece is small, if the typical regression can fill it."""
    typical = source.rows // total
    if source.xp is not jnp:
        typical = spans.length.sum() // max((spans.length > 0).sum(), 1)
    length = 16 if typical < 24 else 64 if typical < 640 else 256 if typical < 2560 else 1024
    return max(length, 16 * (source.task.p // 8 + 1))


@cache
def _steps(route: Any, finish: Callable[..., Any]) -> tuple[Step, Step]:
    def summarise(task: Task, plan: Plan, rows: Padded) -> Any:
        with posed(*task.pose(rows.weighted()), plan) as problem:
            return route.of_batch(problem)

    def conclude(
        task: Task,
        plan: Plan,
        stand_in: Any,
        unfinished: Any,
        parts: Any,
        fresh: Array,
        ridge: Array,
    ) -> tuple[Any, Any]:
        """Each piece with those before it, which may have begun in the round before."""
        with posed(*task.pose(stand_in), plan) as problem:
            joined = jax.tree.map(lambda *both: jnp.concatenate(both, -1), unfinished, parts)
            joined = across_lanes(joined, jnp.append(True, fresh), stop_early=True)
            merged = jax.tree.map(lambda leaf: leaf[..., 1:], joined)
            last = jax.tree.map(lambda leaf: leaf[..., -1:], joined)
            return last, finish(merged, task, problem, ridge)

    return summarise, conclude
