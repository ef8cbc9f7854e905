"""What a kernel is written with. A warp is 32 threads, its lanes, that run in step."""

# Mosaic is slow to import, and only a GPU needs it.
__lazy_modules__ = ["jaxols.core.gpu.mosaic"]

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive

from jaxols.core.gpu.mosaic import run
from jaxols.core.loops import ceil_div

WARP = 32

type Stores = Sequence[tuple[Array, Array]]
"""For each result of a kernel, where in it a thread puts which values. -1 is nowhere."""

shuffle_p = Primitive("warp_shuffle")
shuffle_p.def_abstract_eval(lambda values, lane: values)
multiply_add_p = Primitive("warp_multiply_add")
multiply_add_p.def_abstract_eval(lambda left, right, sums: sums)


def shuffle(values: Array, lane: Array) -> Array:
    """The float64 `values` that another `lane` holds."""
    return shuffle_p.bind(values, lane.astype(jnp.int32))


def multiply_add(left: Array, right: Array, sums: Array) -> Array:
    """C + A'B on the tensor cores, in float64, for A (4, 16) and B (4, 8) spread over a warp.

    Lane 4 g + t holds A[t, 8 i + g] in `left[i]`, B[t, g] in `right`, and C[8 i + g, 2 t + j] in
    `sums[i, j]`.
    """
    return multiply_add_p.bind(left, right, sums)


def repeat[T](count: int, step: Callable[[Array, T], T], state: T) -> T:
    """`fori_loop(0, count, step, state)` as a loop. In a kernel that one is unrolled."""
    if count == 1:
        return step(jnp.int64(0), state)
    return lax.while_loop(
        lambda carry: carry[0] < count,
        lambda carry: (carry[0] + 1, step(*carry)),
        (jnp.int64(0), state),
    )[1]


def launch(
    function: Callable[[Array, Array], Stores], warps: int, sizes: Sequence[int]
) -> list[Array]:
    """Run `function(warp, lane)` in every thread, to fill flat arrays of these `sizes`.

    It may `take` from any array that it closes over. Its own arrays live in registers, so their
    indices must be constants. What no thread stores is undefined.
    """
    with jax.disable_jit(False):
        return run(jax.make_jaxpr(function)(np.int64(0), np.int64(0)), warps, sizes)


def in_threads[T](function: Callable[[Array], T], total: int) -> T:
    """`function(arange(total))`, each index in a thread of its own. Results have them first."""
    traced_once = jax.jit(function)
    leaves, structure = jax.tree.flatten(traced_once.eval_shape(np.zeros(1, np.int64)))
    widths = {i: math.prod(leaf.shape) for i, leaf in enumerate(leaves) if leaf.size}

    def thread(warp: Array, lane: Array) -> Stores:
        index = jnp.minimum(warp * WARP + lane, total - 1)
        results = jax.tree.leaves(traced_once(index[None]))
        return [(index * width + jnp.arange(width), results[i]) for i, width in widths.items()]

    flat = launch(thread, ceil_div(total, WARP), [total * width for width in widths.values()])
    filled = dict(zip(widths, flat, strict=True))
    return jax.tree.unflatten(
        structure,
        [
            filled.get(i, jnp.zeros(0, leaf.dtype)).reshape(total, *leaf.shape[1:])
            for i, leaf in enumerate(leaves)
        ],
    )
