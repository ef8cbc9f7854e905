"""The CPU's kernel for all products of some columns. A vector holds one column of `LANES` rows.

Columns are multiplied two by two, which halves the loads, and only below the diagonal.
"""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxols.core.loops import CHAIN, LANES, ceil_div, sums, take, together

RUN = CHAIN * LANES
"""The most rows in a piece."""
MOST_COLUMNS = 130
"""Beyond this the matrix product is faster."""


def lane_products(blocks: Sequence[Array]) -> Array:
    """(segments, products) from blocks of (segments, pieces, columns, rows), in whole vectors."""
    segments, pieces, _, length = blocks[0].shape
    odd = sum(block.shape[2] for block in blocks) % 2
    blocks = [*blocks, *[blocks[-1][:, :, -1:]] * odd]
    starts = np.cumsum([0] + [block.shape[2] for block in blocks])
    couples = int(starts[-1]) // 2
    halves = [
        jnp.concatenate(
            [b[:, :, (a - s) % 2 :: 2] for b, s in zip(blocks, starts, strict=False)], 2
        )
        for a in (0, 1)
    ]
    # With a column that stands twice, the shared loop is not vectorised.
    halves = halves if odd else together(halves)
    runs = [half.reshape(-1, length // LANES, LANES) for half in halves]
    # Indexing the leading axis alone keeps XLA from choosing another layout for the gather.
    base = couples * np.arange(segments * pieces, dtype=np.int32)[:, None]
    u, v = ([take(run, (base + side).ravel()) for run in runs] for side in np.tril_indices(couples))
    parts = sums([a * b for a in u for b in v], 1)
    parts = sums([part.reshape(segments, pieces, -1) for part in parts], 1)
    parts = sums([part.reshape(segments, -1, LANES) for part in parts], 2)
    return jnp.concatenate(parts, 1)


def places(columns: int) -> np.ndarray:
    """Where `lane_products` puts the product of each two columns."""
    couples = ceil_div(columns, 2)
    left, right = np.tril_indices(couples)
    place = np.zeros((2 * couples, 2 * couples), np.int32)
    for number, (a, b) in enumerate(np.ndindex(2, 2)):
        i, j = 2 * left + a, 2 * right + b
        place[i, j] = place[j, i] = number * len(left) + np.arange(len(left))
    return place[:columns, :columns]
