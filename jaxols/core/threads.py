"""Giving each CPU core its own regressions.

XLA shares out every kernel among the cores, so each intermediate result crosses between their
caches and every small kernel leaves all but one idle. Whole regressions per core have neither cost.
"""

import dataclasses
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxols.boundary.progress import with_bar
from jaxols.boundary.strided import Buffer, Shape, View, aligned_empty
from jaxols.boundary.transfer import any_traced, host, numpy_scope, on_one_cpu
from jaxols.core.loops import ceil_div
from jaxols.core.problem import Operands, Spec

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# Less work than this does not pay for a thread.
_LEAST_VALUES = 1 << 18
# Results up to this size stay in cache, and come from memory that the allocator has at hand.
_MOST_RESULTS = 1 << 19
SLOW_VALUES = 1 << 27
"""From here on an input may come from a disk, so it is read in parts that can be counted."""


class Shares(NamedTuple):
    """Equal slices of one batch axis. The last may overlap the one before it."""

    axis: int
    width: int
    starts: list[int]

    @staticmethod
    def of(axis: int, length: int, count: int) -> "Shares":
        width = ceil_div(length, count)
        return Shares(axis, width, [min(at, length - width) for at in range(0, length, width)])

    def within(self, array: np.ndarray, start: int) -> tuple[slice, ...]:
        """The index of one share of an array, or of all of it if the shares have it in common."""
        along = slice(start, start + self.width) if array.shape[self.axis] > 1 else slice(None)
        return (*[slice(None)] * self.axis, along)

    def of_tree[T](self, tree: T, start: int) -> T:
        return jax.tree.map(lambda leaf: leaf[self.within(leaf, start)], tree)

    def joined_shape(self, part: Shape) -> Shape:
        length = self.starts[-1] + self.width if part[self.axis] == self.width else 1
        return (*part[: self.axis], length, *part[self.axis + 1 :])


def is_small(spec: Spec) -> bool:
    return spec.values < 2 * _LEAST_VALUES


def share_out(spec: Spec) -> Shares | None:
    """How to divide the batch among the cores, or `None` if it cannot keep them busy."""
    if not spec.batch_shape:
        return None
    shape = spec.design_shape if max(spec.design_shape) >= CORES else spec.batch_shape
    axis = int(np.argmax(shape))
    length, workers = shape[axis], min(CORES, spec.values // _LEAST_VALUES)
    if length < max(workers, 2) or (spec.design_shape[axis] == 1 and length < workers * 8 * spec.p):
        return None
    rounds = ceil_div(spec.results, workers * _MOST_RESULTS)
    if spec.design_shape[axis] > 1:
        rounds = max(rounds, spec.values // SLOW_VALUES * 2)
    return Shares.of(axis, length, workers * rounds)


def cache_sized(shape: Shape, values: int, arrays: list[object]) -> Shares | None:
    """Shares of a batch whose temporaries stay in cache, if its arrays lie on the CPU now."""
    if max(shape, default=0) < 2 or values < 2 * _LEAST_VALUES:
        return None
    if any_traced(arrays) or not on_one_cpu(arrays):
        return None
    axis = int(np.argmax(shape))
    return Shares.of(axis, shape[axis], ceil_div(values, _LEAST_VALUES))


def solve_shares[T](
    solve: Callable[..., T], spec: Spec, buffers: Operands[Buffer], shares: Shares, *batched: object
) -> T:
    """`solve(spec, buffers, *batched)` of each share, as in `run_shares`."""
    axis, width, _ = shares
    views = jax.tree.map(lambda view: _narrow(view, axis, width), spec.views)
    part = dataclasses.replace(spec, views=views)
    placed = jax.tree.map(lambda _, buffer: _place(buffer), spec.views, buffers)

    def solve_share(start: int) -> T:
        moved = jax.tree.map(
            lambda view, buffer: _advance(buffer, start * view.strides[axis]), spec.views, placed
        )
        return solve(part, moved, *shares.of_tree(batched, start))

    return run_shares(solve_share, shares, watched=spec.values >= SLOW_VALUES)


def run_shares[T](function: Callable[[int], T], shares: Shares, watched: bool = False) -> T:
    """`function` of each start, on threads, with the results joined in NumPy arrays."""
    results = Results(shares.joined_shape)

    def run(start: int) -> None:
        for whole, leaf in results.beside(function(start)):
            whole[shares.within(whole, start)] = leaf

    done = map_in_threads(run, shares.starts)
    deque(with_bar(done, "Parts", len(shares.starts), lambda _: 1) if watched else done, maxlen=0)
    return results.tree


def in_threads[T](function: Callable[[T], None], parts: Iterable[T]) -> None:
    deque(map_in_threads(function, parts), maxlen=0)


def map_in_threads[T, R](function: Callable[[T], R], parts: Iterable[T]) -> Iterator[R]:
    """Only a few parts are ahead of the reader, so memory is bounded and Ctrl-C is prompt."""
    # glibc keeps freed memory up to twice the largest block that it has seen freed. Without this
    # one, which is never touched, each part would get new pages and pay a fault for every one.
    np.empty(4 * _MOST_RESULTS)
    pool, ahead = ThreadPoolExecutor(CORES), deque[Future[R]]()
    try:
        for part in parts:
            ahead.append(pool.submit(numpy_scope()(function), part))
            if len(ahead) > 4 * CORES:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


class Results:
    """NumPy arrays that threads fill. They are made when the first part shows their types."""

    def __init__(self, whole_shape: Callable[[Shape], Shape], tree: Any = None) -> None:
        self.tree, self._whole_shape, self._allocating = tree, whole_shape, threading.Lock()

    def beside(self, part: Any) -> Iterator[tuple[np.ndarray, Any]]:
        """Each whole array with its leaf of `part`."""
        leaves, structure = jax.tree.flatten(part)
        with self._allocating:
            if self.tree is None:
                wanted = [(self._whole_shape(leaf.shape), leaf.dtype) for leaf in leaves]
                self.tree = jax.tree.unflatten(structure, aligned_empty(wanted))
        return zip(jax.tree.leaves(self.tree), leaves, strict=True)


def _place(buffer: Buffer) -> Buffer:
    """Hand the values to JAX once, and not once for each share."""
    return jax.device_put(buffer._replace(offset=None), host())._replace(offset=buffer.offset)


def _advance(buffer: Buffer, by: int) -> Buffer:
    return buffer._replace(offset=np.int64((buffer.offset or 0) + by))


def _narrow(view: View, axis: int, width: int) -> View:
    shape = list(view.shape)
    shape[axis] = min(shape[axis], width)
    return View.of(tuple(shape), view.strides)
