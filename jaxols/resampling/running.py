"""Working through numbered draws a chunk at a time: on threads, on an accelerator or in a trace."""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxols.boundary.options import check_size
from jaxols.boundary.programs import compiled
from jaxols.boundary.progress import with_bar
from jaxols.boundary.transfer import any_jax, fresh, numpy_scope, standard_promotion
from jaxols.core.eager import ONE_THREAD
from jaxols.core.loops import ceil_div, forms_for, revisit
from jaxols.core.threads import map_in_threads

Place = Literal["host", "device", "trace"]

# An interval sorts a copy of the draws, so they get less room than other results.
_MOST_RESULTS = 1 << 30
# (draws, values): more draws at once make products faster, and are worth leaving a cache for.
_CHUNKS = (1 << 14, 1 << 18), (128, 1 << 20), (32, 1 << 24)


def piece(*, static: int, regions: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`compiled`. NumPy arguments give NumPy results, computed on one core."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        def traced(backend: str, *arguments: Any) -> Any:
            with standard_promotion(), forms_for(cpu=backend in ("host", "cpu")):
                return function(*arguments)

        portable = compiled(static=static + 1, regions=regions)(traced)
        alone = compiled(static=static + 1, regions=regions, compiler_options=ONE_THREAD)(traced)

        @wraps(function)
        def call(*arguments: Any) -> Any:
            fixed, arrays = arguments[:static], fresh(arguments[static:])
            if any_jax(jax.tree.leaves(arrays)):
                return portable(jax.default_backend(), *fixed, *arrays)
            with numpy_scope():
                return jax.tree.map(np.asarray, alone("host", *fixed, *arrays))

        return call

    return decorate


def check_results(what: str, count: int, shape: tuple[int, ...]) -> None:
    check_size(what, count * math.prod(shape), _MOST_RESULTS)


class Tally(NamedTuple):
    each: Any = None
    """Arrays that have a first axis of draws."""
    total: Any = None
    """Sums over the draws."""


class Runner(NamedTuple):
    place: Place
    progress: bool

    def width(self, values: int, most: int = 4096) -> int:
        """The draws in a chunk, if each needs that many working values. Never their total, so that
        more draws neither compile anew nor round the first ones otherwise."""
        room = 1 if self.place == "host" or jax.default_backend() == "cpu" else 64
        width = max(
            min(room * draws, min(room * size, 1 << 26) // max(values, 1))
            for draws, size in _CHUNKS
        )
        return min(1 << max(width.bit_length() - 1, 0), room * most)

    def run(
        self,
        label: str,
        function: Callable[[Any], Tally],
        todo: Any,
        width: int,
        tally: Tally | None = None,
    ) -> Tally:
        """Gather `function(numbers)` over a count of draws, or over a mask of them into `tally`.

        It always gets `width` numbers. Those past the end are -1, and must add nothing to a total.
        """
        if self.place == "trace":
            return _traced(function, todo, width, tally)
        chosen = None if isinstance(todo, int) else np.flatnonzero(np.asarray(todo))
        count, xp = todo if chosen is None else len(chosen), np if self.place == "host" else jnp

        def chunk(start: int) -> tuple[np.ndarray, Tally]:
            numbers = np.arange(start, min(start + width, count), dtype=np.int32)
            numbers = numbers if chosen is None else chosen[numbers].astype(np.int32)
            padded = np.concatenate([numbers, np.full(width - len(numbers), -1, np.int32)])
            return numbers, function(xp.asarray(padded))

        starts = range(0, count, width)
        parts = map_in_threads(chunk, starts) if xp is np else map(chunk, starts)
        if self.progress:
            parts = with_bar(parts, label, count, lambda part: len(jax.block_until_ready(part)[0]))
        for numbers, part in parts:
            tally = _joined(tally or _empty(xp, part, count), numbers, part)
        assert tally is not None
        return tally


def _traced(function: Callable[[Any], Tally], todo: Any, width: int, tally: Tally | None) -> Tally:
    once, first = jax.jit(function), jnp.arange(width, dtype=jnp.int32)

    def step(numbers: Array, tally: Tally) -> Tally:
        is_new = (first == 0) | (numbers != jnp.roll(numbers, 1))
        numbers = jnp.where(is_new, numbers, -1).astype(jnp.int32)
        return _joined(tally, numbers, once(numbers))

    if not isinstance(todo, int):
        assert tally is not None
        return revisit(step, tally, todo, width)
    return lax.fori_loop(
        0,
        ceil_div(todo, width),
        lambda i, tally: step(jnp.minimum(i * width + first, todo - 1), tally),
        tally or _empty(jnp, once.eval_shape(first), todo),
    )


def _empty(xp: Any, part: Tally, count: int) -> Tally:
    return Tally(
        jax.tree.map(lambda leaf: xp.zeros((count, *leaf.shape[1:]), leaf.dtype), part.each),
        jax.tree.map(lambda leaf: xp.zeros(leaf.shape, leaf.dtype), part.total),
    )


def _joined(tally: Tally, numbers: Any, part: Tally) -> Tally:
    def store(whole: Any, values: Any) -> Any:
        values = values[: len(numbers)]
        if isinstance(whole, np.ndarray):
            # The numbers ascend, and a slice is far quicker to fill than a list of places.
            is_run = numbers[-1] - numbers[0] < len(numbers)
            whole[slice(numbers[0], numbers[-1] + 1) if is_run else numbers] = values
            return whole
        return whole.at[numbers].set(values, mode="drop", wrap_negative_indices=False)

    return Tally(
        jax.tree.map(store, tally.each, part.each),
        jax.tree.map(lambda a, b: a + b, tally.total, part.total),
    )
