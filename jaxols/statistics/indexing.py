"""NumPy's indexing on the batch axes of a `Solution`."""

from functools import lru_cache
from types import EllipsisType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxols.boundary.meshes import gathered
from jaxols.boundary.programs import compiled
from jaxols.boundary.transfer import fresh, own_transfers
from jaxols.core.solution import Solution


@own_transfers()
def select(solution: Solution, many: bool, key: Any) -> tuple[Solution, bool]:
    """The chosen regressions, and whether their last batch axis still holds outcomes."""
    batch = jnp.shape(solution.outcome.flags)
    key = key if isinstance(key, tuple) else (key,)
    traced = any(isinstance(entry, jax.core.Tracer) for entry in key)
    xp: Any = jnp if traced else np
    if not traced:
        key = tuple(np.asarray(entry) if isinstance(entry, Array) else entry for entry in key)
    grid = jnp.indices(batch, np.int32, sparse=True) if traced else _grid(batch)
    shape = xp.broadcast_to(False, batch)[key].shape
    coordinates = [xp.broadcast_to(axis, batch)[key] for axis in grid]
    if not traced:
        coordinates = [_without_repeats(np.asarray(axis)) for axis in coordinates]

    on_host = not (traced or isinstance(solution.outcome.flags, Array))
    chosen = (_gather if on_host else _gather_jit)(shape, fresh(solution), coordinates)
    return chosen, many and _keeps_last_axis(key, len(batch))


@lru_cache(maxsize=1)
def _grid(batch: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """Cached, or iterating over a batch would take quadratic time."""
    return np.indices(batch, np.int32, sparse=True)


def _gather(shape: tuple[int, ...], solution: Solution, coordinates: list[Array]) -> Solution:
    solution = gathered(solution)

    def gather(leaf: Array) -> Array:
        xp: Any = jnp if isinstance(leaf, Array) else np
        # A shared design stays shared: its axes of length one are not spread out.
        place = [0 if n == 1 else axis for n, axis in zip(leaf.shape, coordinates, strict=False)]
        chosen = xp.asarray(leaf[tuple(place)])
        return chosen[(None,) * (len(shape) + leaf.ndim - len(place) - chosen.ndim) + (...,)]

    def gather_all(leaf: Array) -> Array:
        xp: Any = jnp if isinstance(leaf, Array) else np
        return xp.broadcast_to(gather(leaf), shape + leaf.shape[len(coordinates) :])

    return Solution(
        jax.tree.map(gather, solution.design), jax.tree.map(gather_all, solution.outcome)
    )


_gather_jit = compiled(static=1, regions=30)(_gather)


def _without_repeats(array: np.ndarray) -> np.ndarray:
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]


def _keeps_last_axis(key: tuple[Any, ...], ndim: int) -> bool:
    """Whether the last axis of the result runs along the last axis of the batch, and no other."""
    ellipsis = [place for place, entry in enumerate(key) if entry is Ellipsis]
    if sum(map(_axes_taken, key)) < ndim and ellipsis in ([], [len(key) - 1]):
        return True
    key = key[:-1] if key[-1] is Ellipsis else key
    if isinstance(key[-1], slice):
        return True
    # Beside an array an integer counts as one, and arrays that are apart move to the front.
    picks = [
        entry for entry in key if not (entry is None or isinstance(entry, slice | EllipsisType))
    ]
    together = all(a is b for a, b in zip(picks[::-1], key[::-1], strict=False))
    return together and np.ndim(key[-1]) == 1 and all(np.ndim(entry) == 0 for entry in picks[:-1])


def _axes_taken(entry: Any) -> int:
    if entry is None or entry is Ellipsis:
        return 0
    array = entry if isinstance(entry, Array) else np.asarray(entry)
    return array.ndim if array.dtype.kind == "b" else 1
