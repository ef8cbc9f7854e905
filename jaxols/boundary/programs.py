"""Compiling with a bound on the programs that are kept.

On the CPU a program maps hundreds of regions of memory, and Linux allows a process 65,530. JAX
keeps thousands of programs, so a loop over a few hundred shapes would crash the interpreter.
"""

from collections.abc import Callable
from functools import lru_cache, partial, wraps
from typing import Any, ParamSpec, TypeVar

import jax

P = ParamSpec("P")
T = TypeVar("T")


def compiled(
    *, static: int, keep: int, **options: Any
) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """`jax.jit` with the first `static` arguments static, for the last `keep` kinds of call."""

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        # JAX frees a program with the function that it was compiled from.
        @lru_cache(keep)
        def program(fixed: tuple[Any, ...], shapes: tuple[Any, ...]) -> Callable[..., T]:
            return jax.jit(partial(function, *fixed), **options)

        @wraps(function)
        def call(*arguments: Any) -> T:
            arrays = arguments[static:]
            shapes = tuple([getattr(leaf, "shape", ()) for leaf in jax.tree.leaves(arrays)])
            return program(arguments[:static], shapes)(*arrays)

        return call

    return decorate
