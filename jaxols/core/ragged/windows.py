"""Every window as the end of one block merged with the start of the next.

That costs the same for any length, and no row is ever taken out of a sum.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxols.core.loops import ceil_div, choose, materialise, take
from jaxols.core.plan import Plan
from jaxols.core.problem import posed
from jaxols.core.ragged.digest import Digest
from jaxols.core.ragged.history import as_totals, histories, like
from jaxols.core.ragged.pooled import Pooled, Terms, Totals
from jaxols.core.ragged.running import STEPS, Mergeable, by_lane, by_row, running, select
from jaxols.core.ragged.sources import Source
from jaxols.core.ragged.tally import Entries, entries
from jaxols.core.ragged.task import Clock, Table, Task, Windows, rounded_up
from jaxols.core.solution import Solution
from jaxols.core.status import TODO, has

# Merging factors for every window of a chunk takes as long as refitting this many rows for each.
_WORTH_MERGING = 16
# An expanding window of more chunks than this is worth a pass of its own, to keep them in cache.
_LONG = 2


class Chunk(NamedTuple):
    """Neighbouring rows. The windows of the last `len(ridge)` lie within them."""

    table: Table
    block: Array
    length: Array | None
    """`None` if no window leaves its block."""
    clock: Clock | None
    ridge: Array
    history: Digest | None = None
    """For expanding windows that began before the chunk: the one that ends just before it."""


def fit_windows(source: Source, windows: Windows, ridge: Any) -> Solution:
    """A chunk in which many windows need the careful route takes it. Others stay flagged."""
    xp, total = source.xp, source.rows
    before, width = chunk_shape(source, windows.longest)
    earlier = None
    if not windows.slides and windows.longest > _LONG * (cached := _cached_rows(source)):
        before, width, earlier = 0, cached, histories(source, windows, cached)

    def solve(first: Any) -> Solution:
        chunk = cut(source, windows, ridge, first - before + xp.arange(before + width), width)
        if earlier is not None:
            length = source.take(windows.length, first + xp.arange(width))
            history = source.take(earlier, first // width - 1 + xp.arange(1))
            chunk = chunk._replace(length=length, history=history)
        solution = source.run(_by_products, chunk)
        own = first + xp.arange(width)
        flagged = has(solution.outcome.flags, TODO) & (own < total)
        lengths = source.take(windows.length, own)
        return source.when(
            xp.where(flagged, lengths, 0).mean() > _WORTH_MERGING,
            lambda solution: source.run(_by_factors, chunk, solution, flagged),
            solution,
        )

    return source.map(solve, total, width)


def _cached_rows(source: Source) -> int:
    return whole_lanes(max(source.width(source.rows, 12 * (source.task.k + 2)), source.task.p))


def chunk_shape(source: Source, longest: int) -> tuple[int, int]:
    """How many rows come before the first window's own, and how many windows there are."""
    task, total = source.task, source.rows
    before = whole_lanes(1 << (longest - 1).bit_length())
    width = max(_cached_rows(source), 2 * before)
    if before + width < total:
        return before, width
    return 0, whole_lanes(max(min(source.size(total), width), rounded_up(total), task.p))


def whole_lanes(rows: int) -> int:
    return STEPS * ceil_div(rows, STEPS)


def cut(source: Source, windows: Windows, ridge: Any, rows: Any, width: int) -> Chunk:
    count = windows.length if windows.slides else None
    table, block, count, clock = source.take(
        (source.table, windows.block, count, windows.clock), rows
    )
    block = source.xp.where((rows >= 0) & (rows < source.rows), block, -1)
    return Chunk(table, block, count, clock, source.take(ridge, rows[-width:]))


def each_window[T: Mergeable](
    chunk: Chunk,
    rows: tuple[Any, Any],
    summarise: Callable[[Any], T],
    use: Any,
    beside: Any = None,
    history: T | None = None,
) -> Any:
    """`use(window, beside)` for the chunk's windows. Its results have the lanes first.

    `rows` are the chunk's as their own block's windows take them, and as the next block's do.
    """
    block, width = chunk.block, len(chunk.ridge)
    start = reaches_back = endings = None
    if chunk.length is not None and history is not None:
        reaches_back = chunk.length > jnp.arange(1, width + 1)
    elif chunk.length is not None:
        last = block != jnp.roll(block, -1)
        endings = running(summarise, *by_lane((rows[1], last)), reverse=True)
        start = jnp.maximum(jnp.arange(1, len(block) + 1) - chunk.length, 0)[-width:]
        reaches_back = block[start] != block[-width:]

    def complete(beginning: T, own: tuple[Any, ...]) -> Any:
        start, reaches_back, beside = own
        window = jax.tree.map(lambda leaf: leaf[..., -width // STEPS :], beginning)
        if reaches_back is not None:
            if history is None:
                ending = jax.tree.map(lambda leaf: _row_of(leaf, start), endings)
            else:
                ending = jax.tree.map(
                    lambda old, own: jnp.broadcast_to(old, own.shape), history, window
                )
            window = select(reaches_back, ending.merge(window), window)
        return use(jax.tree.map(materialise, window), beside)

    own, fresh, beside = by_lane(
        (rows[0], block != jnp.roll(block, 1), (start, reaches_back, beside))
    )
    return by_row(running(summarise, own, fresh, complete, beside))


def _row_of(leaf: Array, row: Array) -> Array:
    place = leaf.at[row & (STEPS - 1), ..., row // STEPS]
    return jnp.moveaxis(place.get(mode="promise_in_bounds", wrap_negative_indices=False), 0, -1)


def _by_products(task: Task, plan: Plan, chunk: Chunk) -> Solution:
    with posed(*task.pose(chunk.table), plan) as problem:

        def solve(totals: Totals, beside: tuple[Array, Array]) -> Solution:
            return Pooled(totals, beside[0]).solve(task, problem, beside[1])

        rows = entries(problem, chunk.clock)
        anchors = _anchors(rows, chunk.block) * task.options.intercept
        terms = Terms.of(rows, anchors[:, 0]), Terms.of(rows, anchors[:, 1])
        beside = anchors[:, 0, -len(chunk.ridge) :], chunk.ridge
        history = chunk.history and as_totals(like(chunk.history, rows.tally), anchors[:, 0, 0])
        return each_window(chunk, terms, Totals.of, solve, beside, history)


def _anchors(rows: Entries, block: Array) -> Array:
    """(k + 1, 2, rows): the first used row of each row's block, and of the next.

    It lies in all of that block's windows, so sums about it need never be moved.
    """
    row, last = jnp.arange(len(block), dtype=jnp.int32), len(block) - 1
    marks = jnp.stack([rows.weight > 0, jnp.roll(block, 1) != block])
    used, fresh = lax.cummin(jnp.where(marks, row, last), 1, reverse=True)
    starts = jnp.stack([lax.cummax(jnp.where(marks[1], row, 0)), jnp.roll(fresh, -1)])
    return materialise(rows.values.high.take(take(used, starts), 1, mode="clip"))


def _by_factors(task: Task, plan: Plan, chunk: Chunk, old: Solution, flagged: Array) -> Solution:
    with posed(*task.pose(chunk.table), plan) as problem:

        def solve(digest: Digest, ridge: Array) -> Solution:
            return digest.solve(task, problem, ridge)

        rows = entries(problem, chunk.clock)
        history = chunk.history and like(chunk.history, rows.tally)
        new = each_window(chunk, (rows, rows), Digest.of, solve, chunk.ridge, history)
        return choose(flagged, new, old)
