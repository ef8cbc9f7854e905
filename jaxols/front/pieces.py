"""Cutting the rows of a call into pieces of a few sizes, so that all lengths share programs."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxols.boundary.progress import with_bar
from jaxols.boundary.strided import compact
from jaxols.boundary.transfer import any_jax
from jaxols.core.threads import map_in_threads
from jaxols.front.call import Call

# The values in a piece, and its fewest rows, for each of the sizes that are compiled.
_PIECES = (1 << 15, 16), (1 << 18, 128), (1 << 21, 1024)


def over_pieces[T](call: Call, function: Callable[[Call], T]) -> Iterator[T]:
    """`function` of a laid-out call's rows, in order, in pieces of a few sizes, on threads."""
    spec = call.specify()[0]
    per_row = math.prod(spec.design_shape) * spec.k + math.prod(spec.batch_shape)
    # Merging takes as long as some tens of rows for each column.
    sizes = [max(values // per_row, rows * (spec.p + 2) // 8, rows) for values, rows in _PIECES]
    whole = spec.n // sizes[-1] * sizes[-1]
    size = max(s for s in sizes if s <= 2 * (spec.n - whole) or s == sizes[0])
    spans = [(start, sizes[-1], False) for start in range(0, whole, sizes[-1])]
    spans += [(start, size, True) for start in range(whole, max(spec.n, 1), size)]

    def of_span(span: tuple[int, int, bool]) -> tuple[int, T]:
        return min(span[1], spec.n - span[0]), function(_piece(call, *span))

    parts = map(of_span, spans) if len(spans) == 1 else map_in_threads(of_span, spans)
    return (part for _, part in with_bar(parts, "Rows", spec.n, lambda part: part[0]))


def _piece(call: Call, start: int, length: int, masked: bool) -> Call:
    """One that would pass the last row is moved back if it can be, and hides the rows it gains."""
    axis = call.arrays["ridge"].ndim
    first = max(min(start, call.arrays["y"].shape[axis] - length), 0)

    def cut(array: Any) -> np.ndarray:
        return compact(array[(*[slice(None)] * axis, slice(first, first + length))])

    piece = call.replaced({n: a if n == "ridge" else cut(a) for n, a in call.arrays.items()})
    return padded(piece, length, start - first) if masked else piece


def padded(call: Call, length: int, hidden: int = 0) -> Call:
    """With this many rows, and a mask that leaves out the new ones and the first `hidden`."""
    axis, arrays = call.arrays["ridge"].ndim, dict(call.arrays)
    real = arrays["y"].shape[axis]
    arrays["mask"] = (np.arange(real) >= hidden)[(None,) * axis] & arrays.get("mask", True)
    for name in arrays.keys() - {"ridge"} if real < length else ():
        widths = [(0, (length - real) * (a == axis)) for a in range(arrays[name].ndim)]
        arrays[name] = (jnp if any_jax([arrays[name]]) else np).pad(arrays[name], widths)
    return call.replaced(arrays)
