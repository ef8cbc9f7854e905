"""The rows of some regressions as an ordinary batch, padded to one length."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp

from jaxols.boundary.strided import Buffer
from jaxols.core.ragged.sources import Source
from jaxols.core.ragged.task import Clock, Spans, Table

_SHORTEST, _GROWTH = 16, 4


class Padded(NamedTuple):
    """The leading axes are (regressions, rows). Rows past the `length` are padding."""

    table: Table
    length: Any
    clock: Clock | None
    now: Any

    def weighted(self) -> Table:
        """With the padding masked, and any decay among the weights."""
        table, row = self.table, jnp.arange(self.table.y.data.shape[1])
        real = row < self.length[:, None]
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
    xp, (start, count) = source.xp, source.take((spans.start, spans.length), owner)
    count = xp.where(owner < len(spans.length), count, 0)
    last = xp.maximum(start + count - 1, 0)[:, None]
    # Padding repeats the last row, which is at hand in the cache.
    row = xp.minimum((start + skipped)[:, None] + xp.arange(length), last)
    row = row if spans.order is None else source.take(spans.order, row, inside=True)
    table, clock = source.take((source.table, spans.clock), row, inside=True)
    return Padded(
        table, count - skipped, clock, spans.clock and source.take(spans.clock.time, last)
    )


def size_classes(longest: int) -> Iterator[tuple[int, int]]:
    """A few ranges of lengths, as (shortest, longest), that reach this one."""
    low, high = 0, _SHORTEST
    while low <= longest:
        yield low, high
        low, high = high + 1, high * _GROWTH
