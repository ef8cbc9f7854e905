"""Loops that bound the working memory, and idioms that XLA's CPU back end compiles well."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxols.boundary.meshes import empty, explicit_sharding, is_on_a_mesh

# LLVM vectorises a reduction across its outputs only after unrolling it, which it does up to here.
CHAIN = 16
LANES = 8
_WORTH_A_KERNEL = 256

FOR_CPU = ContextVar("FOR_CPU", default=True)
"""Whether the code being traced may run on a CPU. Other back ends do better with plain forms."""


@contextmanager
def forms_for(*, cpu: bool) -> Iterator[None]:
    """Set `FOR_CPU`. Only the plain forms can be differentiated in reverse."""
    token = FOR_CPU.set(cpu)
    try:
        yield
    finally:
        FOR_CPU.reset(token)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def even_width(total: int, most: int) -> int:
    """The width, at most `most`, that covers `total` in the fewest steps with the least overlap."""
    width = ceil_div(total, ceil_div(total, max(most, 1)))
    whole_vectors = LANES * ceil_div(width, LANES)
    return whole_vectors if whole_vectors <= min(most, total) and width < total else width


def take(array: Array, index: Array | np.ndarray) -> Array:
    """`array[index]` for an index known to be in range."""
    if array.size == 0:
        return jnp.zeros(index.shape + array.shape[1:], array.dtype)
    safe: Any = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
    return array.at[index].get(**safe, out_sharding=explicit_sharding(index))


def pick(array: Array, index: Array, axis: int) -> Array:
    """`array` at one `index` along `axis`, known to be in range."""
    return lax.dynamic_index_in_dim(array, index, axis, False, allow_negative_indices=False)


def choose[T](condition: Array, new: T, old: T) -> T:
    """`where` on every leaf, with the condition along the leading axes."""

    def select(new: Array, old: Array) -> Array:
        extra = (1,) * (old.ndim - condition.ndim)
        return jnp.where(condition.reshape(condition.shape + extra), new, old)

    return jax.tree.map(select, new, old)


def in_chunks[T](function: Callable[[Array], T], total: int, most: int) -> T:
    """`function(arange(total))`, at most `most` indices at a time. Results have them first."""
    width = even_width(total, most)
    first = jnp.arange(width)
    if width == total:
        return function(first)
    traced_once = jax.jit(function)

    def step(number: Array, results: T) -> T:
        # The last chunk overlaps the one before it, so that all have one shape.
        start = jnp.minimum(number * width, total - width)
        return jax.tree.map(
            lambda whole, part: lax.dynamic_update_slice_in_dim(
                whole, part, start, 0, allow_negative_indices=False
            ),
            results,
            traced_once(start + first),
        )

    results = jax.tree.map(
        lambda part: empty((total, *part.shape[1:]), part.dtype), traced_once.eval_shape(first)
    )
    return lax.fori_loop(0, ceil_div(total, width), step, results)


def revisit[T](function: Callable[[Array, T], T], state: T, pending: Array, width: int) -> T:
    """Pass `state` through `function(indices, state)` until all pending indices were seen.

    Each round has `width` indices. The last is filled up with repeats of its final index.
    """
    total = len(pending)

    def rounds(state: T) -> T:
        place = jnp.cumsum(pending, dtype=int)
        queue = jnp.zeros(total, int).at[jnp.where(pending, place - 1, total)]
        indices = queue.set(jnp.arange(total), mode="drop", wrap_negative_indices=False)
        count = place[-1]

        def step(number: Array, state: T) -> T:
            wanted = jnp.minimum(number * width + jnp.arange(width), count - 1)
            return function(take(indices, wanted), state)

        return lax.fori_loop(0, (count + width - 1) // width, step, state)

    return when(pending.any(), rounds, state)


def when[T](condition: Array, function: Callable[[T], T], state: T) -> T:
    # XLA would lift out of a loop, and so always run, whatever does not depend on the state.
    return lax.cond(condition, function, lambda state: state, state)


@jax.custom_batching.custom_vmap
def anywhere(condition: Array) -> Array:
    """`condition.any()`, across `vmap` too, so that a `lax.cond` on it stays a branch."""
    return condition.any()


anywhere.def_vmap(lambda size, mapped, condition: (anywhere(condition), False))


def materialise(array: Array, row_major: bool = True) -> Array:
    """Make XLA write `array` to memory, and not recompute it in each reader.

    The CPU back end drops `optimization_barrier` before it fuses, but it cannot see through a loop,
    even this one that never runs.
    """
    if array.size < _WORTH_A_KERNEL:
        return array
    barrier = lax.optimization_barrier
    if not FOR_CPU.get():
        return barrier(array)

    def through_loop(array: Array) -> Array:
        return lax.while_loop(lambda _: barrier(False), barrier, array)

    # A flat array fixes the layout, but computing into one costs divisions for every index.
    array = through_loop(array)
    return through_loop(array.ravel()).reshape(array.shape) if row_major else array


@jax.custom_jvp
def written_out(array: Array) -> Array:
    """`materialise`, for code that JAX differentiates and that has no plan for its device."""
    with forms_for(cpu=True):
        return lax.platform_dependent(
            array, cpu=lambda array: materialise(array, False), default=lambda array: array
        )


written_out.defjvp(lambda primals, tangents: (written_out(*primals), tangents[0]))


def together(arrays: Sequence[Array]) -> list[Array]:
    """Write out arrays of one shape in a single loop, so that they share their reads.

    On CPU only a reduction can have several results. This one keeps the last of two equal values.
    """
    twice = [lax.broadcast(array, (2,)) for array in arrays]
    return list(lax.reduce(twice, [a.dtype.type(0) for a in arrays], lambda _, last: last, (0,)))


def sums(terms: Sequence[Array], axis: int) -> list[Array]:
    """Sum several arrays along `axis` in one pass, fused with whatever computes them."""
    return list(
        lax.reduce(
            list(terms),
            [term.dtype.type(0) for term in terms],
            lambda left, right: [lax.add(a, b) for a, b in zip(left, right, strict=True)],
            (axis % terms[0].ndim,),
        )
    )


def largest(values: Array, axis: int) -> Array:
    """The maximum of values that are not negative, fused like `sums`."""
    zero = values.dtype.type(0)
    return lax.reduce(values, zero, lambda a, b: lax.select(a > b, a, b), (axis % values.ndim,))


def total(terms: Array, axis: int) -> Array:
    """`terms.sum(axis)` as a tree of short chains: more accurate, vectorised, and fused.

    A plain sum goes to a library routine on CPU, for which `terms` must first be written out.
    """
    axis %= terms.ndim
    before, length, after = terms.shape[:axis], terms.shape[axis], terms.shape[axis + 1 :]
    # The tree would cut across the shards of an array on a mesh.
    if length < 2 or not FOR_CPU.get() or is_on_a_mesh(terms):
        return terms.sum(axis)
    contiguous = all(n == 1 for n in after)
    if length > 2 * CHAIN or (contiguous and length >= 4 * LANES):
        lanes = LANES * ceil_div(length, 2 * CHAIN * LANES)
        chain = 2 * ceil_div(length, 2 * lanes)
        exact = [c for c in range(CHAIN // 2, 2 * CHAIN + 1, 2) if length % c == 0]
        if exact and not contiguous:
            # Padding would have the terms written out.
            chain, lanes = exact[-1], length // exact[-1]
        padding = [(0, 0)] * terms.ndim
        padding[axis] = (0, chain * lanes - length)
        terms = jnp.pad(terms, padding).reshape(*before, chain, lanes, *after)
        return total(_halves(terms, axis), axis)
    return _halves(terms, axis)


def _halves(terms: Array, axis: int) -> Array:
    length = terms.shape[axis]
    half = length // 2
    first, second = sums(
        [lax.slice_in_dim(terms, start, start + half, axis=axis) for start in (0, half)], axis
    )
    both = first + second
    return both + lax.index_in_dim(terms, length - 1, axis, False) if length % 2 else both
