"""X b and X'h, in forms that stay fused in reverse mode. Leading axes broadcast."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxols.core.loops import ceil_div, total

_PIECES = 8

matmul = partial(jnp.matmul, precision="highest")


def finite(values: Array) -> Array:
    """`values` with zero for NaN and infinity, which would survive a product with zero."""
    return jnp.where(jnp.isfinite(values), values, 0)


def moving_where(condition: Array, values: Array) -> Array:
    """`values`, with derivatives only where the condition holds."""
    return jnp.where(condition, values, lax.stop_gradient(values))


@jax.custom_jvp
def inner(a: Array, b: Array) -> Array:
    """The sum of `a * b` along the last axis. Values that are not finite pass on no derivative."""
    products = math.prod(jnp.broadcast_shapes(a.shape, b.shape))
    return contract(a, b) if products > max(a.size, b.size) else total(a * b, -1)


def along(X: Array, b: Array) -> Array:
    """X b, for X (..., n, k) and b (..., k)."""
    return inner(X, b[..., None, :])


@jax.custom_jvp
def across(X: Array, h: Array) -> Array:
    """X'h, for X (..., n, k) and h (..., n)."""
    return _across(X, h)


def contract(a: Array, b: Array) -> Array:
    """`inner` for tangents: it can be transposed."""
    return jnp.einsum("...k,...k->...", a, b, precision="highest")


def times(matrix: Array, vector: Array) -> Array:
    """`along` for tangents."""
    return contract(matrix, vector[..., None, :])


def _across(X: Array, h: Array) -> Array:
    return jnp.einsum("...nk,...n->...k", X, h, precision="highest")


def _across_in_pieces(X: Array, h: Array) -> Array:
    """`across`, written so that its transpose adds up slices of X in one loop.

    A matrix product would have X written out first, once it is centred or masked.
    """
    k = X.shape[-1]
    if X.shape[:-1] != h.shape or k == 0:
        return _across(X, h)
    width = ceil_div(k, _PIECES)
    spread = jnp.broadcast_to(h[..., None], (*h.shape, width))
    pieces = (lax.slice_in_dim(X, j, min(j + width, k), axis=-1) for j in range(0, k, width))
    return jnp.concatenate([(p * spread[..., : p.shape[-1]]).sum(-2) for p in pieces], -1)


def _moves(tangent: Array | SymbolicZero) -> bool:
    return not isinstance(tangent, SymbolicZero)


def _inner_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    pairs = zip(tangents, reversed(primals), strict=True)
    terms = [contract(change, finite(other)) for change, other in pairs if _moves(change)]
    return inner(*primals), sum(terms[1:], terms[0])


def _across_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    (X, h), (dX, dh) = primals, tangents
    terms = [_across(dX, h)] if _moves(dX) else []
    terms += [_across_in_pieces(X, dh)] if _moves(dh) else []
    return across(X, h), sum(terms[1:], terms[0])


inner.defjvp(_inner_jvp, symbolic_zeros=True)
across.defjvp(_across_jvp, symbolic_zeros=True)
