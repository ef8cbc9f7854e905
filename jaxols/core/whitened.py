"""Rows in coordinates where their design is orthonormal, and products of such rows.

A sum over these rows loses nothing to the design's offsets, units or conditioning.
"""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxols.core.derivatives.products import matmul
from jaxols.core.lanes import MOST_COLUMNS, RUN, lane_products, places
from jaxols.core.loops import FOR_CPU, LANES, ceil_div, materialise, take, total

# Up to this many columns a fused loop beats the CPU's matrix product, which pays for each matrix.
_FUSED = 20


class Whitened(NamedTuple):
    """Leading axes broadcast, and rows are the last. Values are finite unless the fit failed."""

    q: Array
    """(columns, rows), with sum(weight q q') the identity, but zero for a dropped column."""
    residual: Array
    """As a share of the root of RSS."""
    weight: Array | None
    """Precision times count, and zero in a row that is not used. `None` if all are one."""
    counts: Array | None
    """At least one."""
    codes: Array | None
    """(any, rows)"""

    @property
    def used(self) -> Array:
        return self.weigh(jnp.ones(self.residual.shape[-1], self.residual.dtype)) > 0

    @property
    def precision(self) -> Array:
        """The weight of one copy of each row."""
        return self.per_copy(self.weigh(jnp.ones(self.residual.shape[-1], self.residual.dtype)))

    def weigh(self, values: Array) -> Array:
        return values if self.weight is None else values * self.weight

    def per_copy(self, values: Array) -> Array:
        return values if self.counts is None else values / self.counts

    def leverage(self) -> Array:
        """Of one copy of each row."""
        return self.per_copy(self.weigh(total(jnp.square(self.q), -2)))


def whiten(x: Array, whitener: Array, root_weight: Array | None) -> Array:
    """`Whitened.q` of centred columns (..., k, rows). `root_weight` comes with an intercept."""
    q = combine(whitener, x)
    if root_weight is None:
        return q
    first = jnp.broadcast_to(1 / root_weight[..., None, None], (*q.shape[:-2], 1, q.shape[-1]))
    return jnp.concatenate([first, q], -2)


def combine(matrix: Array, columns: Array) -> Array:
    """`matrix' columns`, for (..., k, m) and (..., k, rows)."""
    if FOR_CPU.get() and (max(matrix.shape[-2:]) <= _FUSED or matrix.shape[-1] == 1):
        return total(matrix[..., None] * columns[..., None, :], -3)
    return matmul(materialise(matrix.mT), columns)


def gram(columns: Array, factor: Array | None = None) -> Array:
    """The sum of s s' over the rows, where s is `columns * factor`."""
    if factor is not None and math.prod(factor.shape[:-1]) > math.prod(columns.shape[:-2]):
        # Outcomes that share the columns share their products.
        rows = materialise(columns.mT)
        products = materialise(rows[..., None] * rows[..., None, :])
        squares = materialise(jnp.square(factor))
        return jnp.einsum("...n,...nab->...ab", squares, products, precision="highest")
    scaled = columns if factor is None else columns * materialise(factor)[..., None, :]
    *batch, p, n = scaled.shape
    if not FOR_CPU.get() or not scaled.size or p > MOST_COLUMNS:
        scaled = materialise(scaled)
        return matmul(scaled, materialise(scaled.mT))
    if n < 2 * LANES:
        scaled = materialise(scaled)
        return total(scaled[..., None, :] * scaled[..., None, :, :], -1)
    pieces = ceil_div(n, RUN)
    length = LANES * ceil_div(n, pieces * LANES)
    scaled = jnp.pad(scaled.reshape(-1, p, n), ((0, 0), (0, 0), (0, pieces * length - n)))
    packed = lane_products([scaled.reshape(-1, p, pieces, length).swapaxes(1, 2)])
    return take(packed.T, places(p).ravel()).T.reshape(*batch, p, p)


def sum_by_code(columns: Array, codes: Array, size: int) -> Array:
    """(..., size, columns) from (..., columns, rows). A code out of range is left out."""
    add_up = partial(jax.ops.segment_sum, num_segments=size)
    return jnp.vectorize(add_up, signature="(n,p),(n)->(g,p)")(materialise(columns.mT), codes)
