"""Compiling with a bound on the programs that are kept.

On the CPU a program maps hundreds of regions of memory, and Linux allows a process 65,530. JAX
keeps thousands of programs, so a loop over a few hundred shapes would crash the interpreter.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import partial, wraps
from typing import Any

import jax

from jaxols.boundary.meshes import on_their_mesh

MOST_REGIONS = 30_000

# JAX frees a program with the function that it was compiled from. The least recent is first.
_kept: OrderedDict[Hashable, tuple[Callable[..., Any], int]] = OrderedDict()
_lock = threading.Lock()


def compiled[**P, T](
    *, static: int, regions: int, **options: Any
) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """`jax.jit` with the first `static` arguments static, for a program of about `regions`."""

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        @wraps(function)
        def call(*arguments: Any) -> T:
            fixed, arrays = arguments[:static], arguments[static:]
            shapes = [getattr(leaf, "shape", ()) for leaf in jax.tree.leaves(arrays)]
            key = call, fixed, tuple(shapes)
            with _lock:
                if key not in _kept:
                    _make_room(regions)
                    traced = partial(on_their_mesh, function, fixed)
                    traced.__name__ = function.__name__  # type: ignore[attr-defined]
                    _kept[key] = jax.jit(traced, **options), regions
                _kept.move_to_end(key)
                program, _ = _kept[key]
            return program(*arrays)

        return call

    return decorate


def _make_room(regions: int) -> None:
    excess = regions + sum(size for _, size in _kept.values()) - MOST_REGIONS
    while excess > 0:
        _, (_, size) = _kept.popitem(last=False)
        excess -= size
