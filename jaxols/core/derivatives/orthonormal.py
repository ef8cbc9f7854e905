"""Gram-Schmidt, twice over. JAX's QR cannot be differentiated where a row is zero."""

import jax.numpy as jnp
from jax import Array, lax

from jaxols.core.derivatives.products import times


def orthonormalise(rows: Array, width: int | None = None) -> Array:
    """Make the rows orthonormal in their first `width` columns. The other columns follow along."""

    def step(basis: Array, slot: Array) -> tuple[Array, None]:
        row = rows[..., slot, :]
        for _ in range(2):
            row -= project(basis, row, width)
            square = jnp.square(row[..., :width]).sum(-1, keepdims=True)
            row *= lax.rsqrt(jnp.where(square > 0, square, 1))
        return lax.dynamic_update_index_in_dim(basis, row, slot, -2), None

    return lax.scan(step, jnp.zeros_like(rows), jnp.arange(rows.shape[-2]))[0]


def project(basis: Array, vector: Array, width: int | None = None) -> Array:
    return times(basis.mT, times(basis[..., :width], vector[..., :width]))
