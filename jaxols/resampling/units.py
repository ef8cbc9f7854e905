"""What is resampled: the used rows, or the clusters, blocks or folds that they make."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxols.core.loops import anywhere
from jaxols.core.whitened import sum_by_code
from jaxols.resampling.running import piece


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Units:
    """Numbered as they first appear, so that a masked row changes no draw."""

    codes: Array | None
    """(..., n), with -1 for a row that is not used. `None` if row i is unit i."""
    size: Array
    """(...): how many there are."""
    capacity: int = field(metadata={"static": True})

    @property
    def exists(self) -> Array:
        """(..., capacity)"""
        return jnp.arange(self.capacity) < self.size[..., None]

    @property
    def of_rows(self) -> Array:
        if self.codes is None:
            return jnp.broadcast_to(jnp.arange(self.capacity), (*self.size.shape, self.capacity))
        return self.codes

    def add_up(self, columns: Array) -> Array:
        """(..., capacity, any) from (..., any, n)."""
        return columns.mT if self.codes is None else sum_by_code(columns, self.codes, self.capacity)

    def spread(self, values: Array) -> Array:
        """(..., draws, n) from (..., draws, capacity), with zero in rows that are not used."""
        if self.codes is None:
            return values
        codes = self.codes[..., None, :]
        return jnp.where(codes < 0, 0, along_last(values, jnp.maximum(codes, 0)))

    def arranged(self) -> tuple[Array, Array]:
        """The rows in the order of their units, unused ones last, and where each unit starts."""
        codes = jnp.where(self.of_rows < 0, self.capacity, self.of_rows).astype(jnp.int32)
        n = codes.shape[-1]
        sizes = sum_by_code(jnp.ones((1, n), jnp.int32), codes, self.capacity)[..., 0]
        starts = jnp.pad(sizes.cumsum(-1, jnp.int32), [(0, 0)] * self.size.ndim + [(1, 0)])
        order = lax.cond(
            anywhere(codes[..., 1:] < codes[..., :-1]),
            lambda: jnp.argsort(codes, -1, stable=True, dtype=jnp.int32),
            lambda: lax.broadcasted_iota(jnp.int32, codes.shape, codes.ndim - 1),
        )
        return order, starts


def along_last(values: Array, index: Array) -> Array:
    """`take_along_axis` for an index known to be in range. Leading axes broadcast."""
    ndim = max(values.ndim, index.ndim)
    values, index = (a[(None,) * (ndim - a.ndim)] for a in (values, index))
    return jnp.take_along_axis(values, index, -1, mode="promise_in_bounds")


def all_rows_as_units(n: int, ndim: int) -> Units:
    return Units(None, np.full((1,) * ndim, n, np.int32), n)  # type: ignore[arg-type]


@piece(static=1, regions=30)
def number_units(capacity: int, used: Array | None, labels: Array | None) -> Units:
    """Of labels below `capacity`, or else of the used rows. One of the two must be given."""
    if labels is None:
        assert used is not None
        codes = jnp.where(used, used.cumsum(-1, jnp.int32) - 1, -1)
        return Units(codes, used.sum(-1, jnp.int32), capacity)
    labels = labels if used is None else jnp.where(used, labels, -1)
    row = jnp.arange(labels.shape[-1], dtype=jnp.int32)
    earliest = jnp.vectorize(
        lambda labels: jax.ops.segment_min(row, labels, capacity), signature="(n)->(g)"
    )(labels)
    first = jnp.where(labels < 0, 0, along_last(earliest, jnp.maximum(labels, 0)))
    opens = (labels >= 0) & (first == row)
    codes = jnp.where(labels < 0, -1, along_last(opens.cumsum(-1, jnp.int32) - 1, first))
    return Units(codes, opens.sum(-1, jnp.int32), capacity)
