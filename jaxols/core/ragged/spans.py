"""The rows of some regressions as an ordinary batch, padded to one length."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp

from jaxols.boundary.strided import Buffer
from jaxols.core.ragged.sources import Source
from jaxols.core.ragged.task import Clock, Spans, Table

_SHORTEST, _GROWTH = 16, 4


class Padded(NamedTuple):
    """The leading axes are (regressions, rows). Rows before `begin` and from `end` are padding."""

    table: Table
    begin: Any
    end: Any
    clock: Clock | None
    now: Any

    def weighted(self) -> Table:
        """With the padding masked, and any decay among the weights."""
        table, row = self.table, jnp.arange(self.table.y.data.shape[1])
        real = (row >= self.begin[:, None]) & (row < self.end[:, None])
        table = table._replace(mask=Buffer(real & table.mask.data if table.mask else real))
        if self.clock is None:
            return table
        decay = jnp.exp(self.clock.decay(self.now))
        weights = decay * table.weights.data if table.weights else decay
        # A weight that underflows would take its row out of the count.
        gone = (weights == 0) & (table.weights.data != 0 if table.weights else True)
        return table._replace(weights=Buffer(jnp.where(gone, jnp.finfo(decay.dtype).tiny, weights)))


def gather(source: Source, spans: Spans, owner: Any, skipped: Any, length: int) -> Padded:
    """`length` rows of each `owner`'s span, after the `skipped` ones. A missing owner has none."""
    xp, (start, count) = source.xp, source.take((spans.start, spans.count), owner)
    first, count = start + skipped, xp.where(owner < len(spans.count), count, 0)
    data, begin = (source.table, spans.clock), xp.zeros_like(first)
    if spans.order is None and length <= source.rows:
        # A run that would pass the last row is moved back.
        begin = xp.maximum(first + length - source.rows, 0)
        table, clock = source.take_runs(data, first - begin, length)
    else:
        # Padding repeats the last row, which is at hand in the cache.
        row = xp.minimum(first[:, None] + xp.arange(length), (start + count - 1)[:, None])
        table, clock = source.take(
            data, row if spans.order is None else source.take(spans.order, row)
        )
    now = spans.clock and source.take(spans.clock.time, (start + count - 1)[:, None])
    return Padded(table, begin, begin + count - skipped, clock, now)


def size_classes(longest: int) -> Iterator[tuple[int, int]]:
    """A few ranges of lengths, as (shortest, longest), that reach this one."""
    low, high = 0, _SHORTEST
    while low <= longest:
        yield low, high
        low, high = high + 1, high * _GROWTH
