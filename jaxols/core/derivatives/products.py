"""X b and X'h, in forms that stay fused in reverse mode. Leading axes broadcast."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxols.boundary.transfer import standard_promotion
from jaxols.core.loops import total

# Past this many readers XLA writes a fused array out.
_UNROLLED = 4

matmul = partial(jnp.matmul, precision="highest")


def finite(values: Array) -> Array:
    """`values` with zero for NaN and infinity, which would survive a product with zero."""
    return jnp.where(jnp.isfinite(values), values, 0)


def root_or_zero(values: Array) -> Array:
    """The square root of what is positive, and else zero, with a finite derivative everywhere."""
    return jnp.where(values > 0, jnp.sqrt(jnp.where(values > 0, values, 1)), 0)


def moving_where(condition: Array, values: Array) -> Array:
    """`values`, with derivatives only where the condition holds."""
    return jnp.where(condition, values, lax.stop_gradient(values))


def where_finite(function: Callable[..., Array], *arguments: Array) -> Array:
    """An elementwise function. Where it is not finite it adds nothing to a gradient."""
    defined = jnp.isfinite(function(*lax.stop_gradient(arguments)))
    return function(*(moving_where(defined, argument) for argument in arguments))


@jax.custom_jvp
@standard_promotion()
def inner(a: Array, b: Array) -> Array:
    """The sum of `a * b` along the last axis. Values that are not finite pass on no derivative."""
    k = a.shape[-1]
    if math.prod(jnp.broadcast_shapes(a.shape, b.shape)) > max(a.size, b.size):
        return contract(a, b)
    if 0 < k <= _UNROLLED:
        return reduce(operator.add, (a[..., j] * b[..., j] for j in range(k)))
    return total(a * b, -1)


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


def _across_transposable(X: Array, h: Array) -> Array:
    """`across`, with `along` as its transpose.

    A matrix product would have X written out first, once it is centred or masked. JAX lets only a
    linear solve name its own transpose, so this is posed as one: (h, z) becomes (h, z + X'h).
    """
    if X.shape[:-1] != h.shape:
        return _across(X, h)
    # All that goes into a transposed solve must depend on the tangent, even this.
    zero = jnp.pad(h[..., :0], [(0, 0)] * (h.ndim - 1) + [(0, X.shape[-1])])
    return lax.custom_linear_solve(
        lambda v: (v[0], v[1] - _across(X, v[0])),
        (h, zero),
        solve=lambda _, v: (v[0], v[1] + _across(X, v[0])),
        transpose_solve=lambda _, v: (v[0] + along(X, v[1]), v[1]),
    )[1]


def _moves(tangent: Array | SymbolicZero) -> bool:
    return not isinstance(tangent, SymbolicZero)


# JAX traces the rules later, under whatever settings the caller has.
@standard_promotion()
def _inner_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    pairs = zip(tangents, reversed(primals), strict=True)
    terms = [contract(change, finite(other)) for change, other in pairs if _moves(change)]
    return inner(*primals), reduce(operator.add, terms)


@standard_promotion()
def _across_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    (X, h), (dX, dh) = primals, tangents
    terms = [_across(dX, h)] if _moves(dX) else []
    terms += [_across_transposable(X, dh)] if _moves(dh) else []
    return across(X, h), reduce(operator.add, terms)


inner.defjvp(_inner_jvp, symbolic_zeros=True)
across.defjvp(_across_jvp, symbolic_zeros=True)
