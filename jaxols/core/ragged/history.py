"""What came before each chunk of a long expanding window, so that it needs only its own rows."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxols.core.derivatives.products import matmul
from jaxols.core.merging import first_axis, last_axis
from jaxols.core.plan import Plan
from jaxols.core.problem import Problem, posed
from jaxols.core.ragged.digest import Digest
from jaxols.core.ragged.pieces import fit_spans
from jaxols.core.ragged.pooled import Totals
from jaxols.core.ragged.running import across_lanes
from jaxols.core.ragged.sources import Source
from jaxols.core.ragged.tally import Tally
from jaxols.core.ragged.task import Spans, Table, Task, Windows


def histories(source: Source, windows: Windows, width: int) -> Digest:
    """Along the first axis, the window that ends on the last row of each chunk of this `width`."""
    xp, chunks = source.xp, source.size(source.rows // width)
    last = xp.minimum(width * xp.arange(1, chunks + 1), source.rows) - 1
    length, clock = source.take((windows.length, windows.clock), last)
    own = xp.where(xp.arange(chunks) < source.rows // width, xp.minimum(length, width), 0)
    spans = Spans(last + 1 - own, own, None, windows.clock)
    parts = fit_spans(source, Digest, spans, xp.zeros(chunks), 1, finish=_kept)
    stand_in = source.take(source.table, xp.zeros(source.task.p + 1, int))
    return source.run(_chained, stand_in, parts._replace(clock=clock), length <= width)


def like(history: Digest, tally: Tally) -> Digest:
    """One chunk's history, counting what the chunk's own `tally` does."""
    pairs = zip(history.tally, tally, strict=True)
    counted = Tally._make(None if own is None else old for old, own in pairs)
    return last_axis(history._replace(tally=counted))


def as_totals(history: Digest, anchor: Array) -> Totals:
    """Of one digest."""
    gap = (history.mean[0] - anchor[:, None]) + history.mean[1]
    rows = jnp.concatenate([gap, history.spread[..., 0]], 1)
    rows = history.root_weight * jnp.concatenate([jnp.eye(1, rows.shape[1], dtype=gap.dtype), rows])
    return Totals(history.tally, matmul(rows, rows.T)[..., None], history.clock)


def _kept(digest: Digest, task: Task, problem: Problem, ridge: Array) -> Digest:
    return first_axis(digest)


def _chained(task: Task, plan: Plan, stand_in: Table, parts: Digest, fresh: Any) -> Digest:
    with posed(*task.pose(stand_in), plan) as problem:
        if parts.clock is not None:
            rate = parts.clock.rate.astype(problem.dtype)
            parts = parts._replace(clock=parts.clock._replace(rate=rate))
        return first_axis(across_lanes(last_axis(parts), jnp.asarray(fresh), stop_early=True))
