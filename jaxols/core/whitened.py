"""Rows in coordinates where their design is orthonormal, and products of such rows.

A sum over these rows loses nothing to the design's offsets, units or conditioning.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxols.core.derivatives.products import matmul
from jaxols.core.loops import FOR_CPU, materialise, total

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
        return jnp.ones(self.q.shape[-1], bool) if self.weight is None else self.weight > 0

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
    scaled = materialise(columns if factor is None else columns * materialise(factor)[..., None, :])
    if FOR_CPU.get() and scaled.shape[-2] <= _FUSED:
        return total(scaled[..., None, :] * scaled[..., None, :, :], -1)
    return matmul(scaled, materialise(scaled.mT))
