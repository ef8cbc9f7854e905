"""`elimination._in_place` with a warp for each table, which stays in its registers.

Lane 4 g + t holds row 8 i + g and column 4 c + t in `held[i][c]`, up to the diagonal's tile.
"""

import jax.numpy as jnp
from jax import Array

from jaxols.core.gpu.warp import Stores, launch, repeat, shuffle
from jaxols.core.loops import ceil_div, take

type Held = list[Array]


def eliminate_in_warps(tables: Array) -> tuple[Array, Array]:
    """Tables are (items, k + outcomes, k). Above the diagonal the result is undefined."""
    items, height, k = tables.shape
    flat, bands = tables.ravel(), ceil_div(height, 8)

    def thread(warp: Array, lane: Array) -> Stores:
        rows = 8 * jnp.arange(bands) + (lane >> 2)
        columns = 4 * jnp.arange(ceil_div(k, 4)) + (lane & 3)
        places = (warp * height + jnp.minimum(rows, height - 1))[:, None] * k
        places += jnp.minimum(columns, k - 1)
        held = [take(flat, places[i, : 2 * i + 2]) for i in range(bands)]
        state = held, jnp.zeros(bands, tables.dtype)
        for c in range(len(columns)):
            step = lambda t, state: _step(lane, rows, columns, c, t, *state)  # noqa: B023, E731
            state = repeat(min(4, k - 4 * c), step, state)
        held, explained = state
        places = jnp.where((rows < height)[:, None] & (columns < k), places, -1)
        outcome = jnp.where((rows >= k) & (rows < height), warp * (height - k) + rows - k, -1)
        lower = jnp.concatenate([places[i, : 2 * i + 2] for i in range(bands)])
        return [(lower, jnp.concatenate(held)), (outcome, explained)]

    table, explained = launch(thread, items, [flat.size, items * (height - k)])
    return table.reshape(tables.shape), explained.reshape(items, height - k)


def _step(
    lane: Array, rows: Array, columns: Array, c: int, t: Array, held: Held, explained: Array
) -> tuple[Held, Array]:
    """Eliminate column 4 c + t."""
    j, band = 4 * c + t, c // 2
    column = jnp.stack([values[c] for values in held[band:]])
    under = shuffle(column, (lane & ~3) + t)
    multiple = under * (1 / shuffle(column[0], 4 * (j & 7) + t))
    # Right of the diagonal the pivot's row is not held, but it equals the pivot's column.
    left = shuffle(held[band][: c + 1], 4 * (j & 7) + (lane & 3))
    right = [
        shuffle(column[other // 2 - band], 4 * (columns[other] & 7) + t)[None]
        for other in range(c + 1, len(columns))
    ]
    pivot_row = jnp.concatenate([left, *right])

    def reduced(i: int, values: Array) -> Array:
        factor, width = multiple[i - band], len(values)
        new = values - factor * pivot_row[:width]
        new = jnp.where((jnp.arange(width) == c) & ((lane & 3) == t), -factor, new)
        return jnp.where(rows[i] > j, new, values) if i == band else new

    held = [values if i < band else reduced(i, values) for i, values in enumerate(held)]
    return held, explained + jnp.pad(multiple * under, (band, 0))
