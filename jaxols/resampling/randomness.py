"""Random numbers that depend on the key, the draw and their position alone.

They are 32-bit words from Threefry, the generator behind JAX's own keys, so they are the same in
either of JAX's modes, on every device, and however many of them are asked for.
"""

import math
from numbers import Integral
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.random import threefry_2x32

from jaxols.boundary.inputs import Values
from jaxols.boundary.options import check_count
from jaxols.core.loops import ceil_div, materialise, take

WildWeights = Literal["rademacher", "mammen", "webb"]

MOST_DRAWS = 10**9
# Where `fold_in` and `split` have zero, so that data made from the same key is unrelated.
_OWN_STREAM = 0x6F6C73


def check_draws(draws: Any) -> int:
    if (count := check_count("draws", draws, 1)) > MOST_DRAWS:
        raise ValueError(f"draws must be at most {MOST_DRAWS:,}, got {count:,}")
    return count


def seed_of(key: Any) -> Values:
    """Two words. An integer has those of `jax.random.key` in 64-bit mode."""
    key = key[()] if isinstance(key, np.ndarray) else key
    if isinstance(key, Integral) and not isinstance(key, bool):
        if not 0 <= int(key) < 2**64:
            raise ValueError(f"key must be between 0 and 2**64 - 1, got {key}")
        return np.array(divmod(int(key), 2**32), np.uint32)
    if isinstance(key, jax.Array | np.ndarray):
        if jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key) and not key.ndim:
            return jax.random.key_data(key)[-2:]
        if key.dtype == np.uint32 and key.shape == (2,):
            return key
        if jax.dtypes.issubdtype(key.dtype, np.integer) and not key.ndim:
            return seed_of(jax.random.key(key, impl="threefry2x32"))
    got = f"{key.dtype} of shape {key.shape}" if hasattr(key, "dtype") else type(key).__name__
    raise TypeError(f"key must be an integer or one JAX key, got {got}")


def words(seed: Array, numbers: Array, count: int) -> Array:
    """(draws, count)"""
    half = ceil_div(count, 2)
    counters = jnp.pad(jnp.arange(half, dtype=jnp.uint32), (0, half))

    def of_draw(number: Array) -> Array:
        key = threefry_2x32(seed, jnp.stack([jnp.uint32(_OWN_STREAM), number]))
        return threefry_2x32(key, counters).reshape(2, half)

    halves = materialise(jax.vmap(of_draw)(numbers.astype(jnp.uint32)))
    return halves.mT.reshape(len(numbers), 2 * half)[:, :count]


def below(bits: Array, bound: Array | int) -> Array:
    """An integer from zero up to `bound`. Their chances differ by at most 2^-32."""
    return lax.mulhi(*jnp.broadcast_arrays(bits, jnp.asarray(bound, jnp.uint32))).astype(jnp.int32)


def exponential(bits: Array, dtype: np.dtype) -> Array:
    # These 24 bits are exact in float32 too, and never make zero or one.
    return -jnp.log(((bits >> 8) | 1).astype(dtype) * 2.0**-24)


def signs(bits: Array, count: int, dtype: np.dtype) -> Array:
    """One for each of the first `count` bits along the last axis."""
    each = (bits[..., None] >> jnp.arange(32, dtype=jnp.uint32)) & 1
    return (1 - 2 * each.astype(dtype)).reshape(*bits.shape[:-1], -1)[..., :count]


def wild(kind: WildWeights, seed: Array, numbers: Array, count: int, dtype: np.dtype) -> Array:
    """(draws, count), with mean zero and variance one."""
    if kind == "rademacher":
        return signs(words(seed, numbers, ceil_div(count, 32)), count, dtype)
    bits, root = words(seed, numbers, count), math.sqrt(5)
    if kind == "mammen":
        is_low = bits < np.uint32(2**32 * (root + 1) / (2 * root))
        return jnp.where(is_low, dtype.type((1 - root) / 2), dtype.type((1 + root) / 2))
    sizes = np.sqrt([0.5, 1, 1.5])
    return take(jnp.asarray(np.concatenate([-sizes, sizes]), dtype), below(bits, 6))


def shuffled(targets: Array) -> Array:
    """Fisher and Yates's permutations: row i changes places with row `targets[..., i] <= i`."""
    n = targets.shape[-1]
    by_row = targets.reshape(-1, n).T
    lanes = by_row.shape[1]

    def swap(state: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
        row, target = step
        place = target.astype(int) * lanes + jnp.arange(lanes)
        moved = materialise(take(state, place))
        state = lax.dynamic_update_slice(
            state, moved, [row.astype(int) * lanes], allow_negative_indices=False
        )
        safe: Any = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
        return state.at[place].set(row, unique_indices=True, **safe), None

    start = jnp.zeros(n * lanes, jnp.int32)
    state, _ = lax.scan(swap, start, (jnp.arange(n, dtype=jnp.int32), by_row))
    return state.reshape(n, lanes).T.reshape(targets.shape)
