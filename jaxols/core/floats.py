"""Arithmetic that loses nothing: scaling by powers of two, and sums and products in two floats."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Pair = tuple[Array, Array]


def reciprocal_power_of_two(size: Array) -> Array:
    """A power of two near `1 / size`. It and its reciprocal are normal floats; one for zero."""
    info = np.finfo(size.dtype)
    bits = lax.bitcast_convert_type(jnp.where(size > 0, size, 1), f"int{info.bits}")
    top = 2 * (info.maxexp - 1)
    exponent = top - jnp.clip(bits >> info.nmant, 1, top - 1)
    return lax.bitcast_convert_type(exponent << info.nmant, size.dtype)


def is_moderate(square: Array) -> Array:
    """Whether a sum of squares is so far from the limits that its products with others are too."""
    limit = float(np.finfo(square.dtype).max) ** 0.45
    return (square > 1 / limit) & (square < limit)


def norm(values: Array, axis: int) -> Array:
    """The Euclidean norm, also of values whose squares overflow or underflow."""
    scale = reciprocal_power_of_two(jnp.abs(values).max(axis, keepdims=True, initial=0))
    return jnp.sqrt(jnp.square(values * scale).sum(axis)) / scale.squeeze(axis)


def sum_of_logs(values: Array) -> Array:
    """Along the last axis of a matrix of positive values, with one logarithm for 32 of them."""
    info, rows = np.finfo(values.dtype), len(values)
    values = jnp.pad(values, ((0, 0), (0, -values.shape[1] % 32)), constant_values=1)
    bits = lax.bitcast_convert_type(values.reshape(rows, 32, -1), f"int{info.bits}")
    exponent = (bits >> info.nmant) - (info.maxexp - 1)
    mantissa = lax.bitcast_convert_type(bits - (exponent << info.nmant), values.dtype)
    product, power = lax.reduce(
        (mantissa, exponent),
        (values.dtype.type(1), bits.dtype.type(0)),
        lambda a, b: (a[0] * b[0], a[1] + b[1]),
        (1,),
    )
    return (jnp.log(product) + float(np.log(2)) * power.astype(values.dtype)).sum(1)


def leading_bits(value: Array, bits: int) -> Array:
    """`value` with all but the first `bits` significant bits cleared."""
    info = np.finfo(value.dtype)
    raw = lax.bitcast_convert_type(value, f"int{info.bits}")
    return lax.bitcast_convert_type(raw & -(1 << (info.nmant + 1 - bits)), value.dtype)


def two_sum(a: Array, b: Array) -> Pair:
    """The rounded sum and its error (Knuth)."""
    rounded = a + b
    from_b = rounded - a
    return rounded, (a - (rounded - from_b)) + (b - from_b)


def two_product(a: Array, b: Array) -> Pair:
    """An exact leading part of the product, and the far smaller rest.

    Splitting by masks, unlike Dekker's method, survives a compiler that fuses multiply and add.
    """
    half = (np.finfo(a.dtype).nmant + 1) // 2
    a_high, b_high = leading_bits(a, half), leading_bits(b, half)
    return a_high * b_high, a_high * (b - b_high) + (a - a_high) * b


def pair_sum(terms: Pair, axes: tuple[int, ...]) -> Pair:
    """The sum of `high + low` along `axes`, with the error of adding the high parts kept."""

    def add(a: Pair, b: Pair) -> Pair:
        high, error = two_sum(a[0], b[0])
        return high, a[1] + (b[1] + error)

    zero = terms[0].dtype.type(0)
    return lax.reduce(terms, (zero, zero), add, axes)
