"""The GPU's kernels on any device: `vmap` stands in for the lanes and the warps."""

import jax
import jax.numpy as jnp
from jax.extend.core import jaxpr_as_fun
from jax.interpreters import batching

from jaxols.core.gpu.warp import WARP, multiply_add_p, shuffle_p


def run(program, warps, sizes):
    """`mosaic.run`. What no thread stores is poisoned."""
    lanes = jax.vmap(jaxpr_as_fun(program), (None, 0))
    stores = jax.vmap(lanes, (0, None))(jnp.arange(warps), jnp.arange(WARP))
    return [
        jnp.full(size, jnp.nan if values.dtype.kind == "f" else -1, values.dtype)
        .at[places.ravel()]
        .set(values.ravel(), mode="drop", wrap_negative_indices=False)
        for size, places, values in zip(sizes, stores[::2], stores[1::2], strict=True)
    ]


def _across_lanes(function):
    def rule(arguments, axes):
        by_lane = (
            batching.bdim_at_front(a, axis, WARP) for a, axis in zip(arguments, axes, strict=True)
        )
        return function(*by_lane), 0

    return rule


def _multiply_add(left, right, sums):
    product = jnp.einsum("gti,hjt->ghij", left.reshape(8, 4, 2), right.reshape(4, 2, 4))
    return sums + product.reshape(sums.shape)


batching.primitive_batchers[shuffle_p] = _across_lanes(lambda values, lane: values[lane])
batching.primitive_batchers[multiply_add_p] = _across_lanes(_multiply_add)
