"""Values read from a buffer, with the digits that float32 alone would lose."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxols.boundary.strided import Buffer, View, windows


class Wide(NamedTuple):
    """`high + low`. The low part counts once an offset is taken away, so a timestamp survives."""

    high: Array
    low: Array | None = None

    def astype(self, dtype: np.dtype) -> "Wide":
        high = self.high.astype(dtype)
        if dtype == np.float64:
            return Wide(high if self.low is None else high + self.low.astype(dtype))
        if self.high.dtype.kind in "iu" and self.high.dtype.itemsize >= 4:
            return Wide(high, (self.high - high.astype(self.high.dtype)).astype(int).astype(dtype))
        return Wide(high, self.low)

    def minus(self, shift: Array) -> Array:
        return self.high - shift if self.low is None else (self.high - shift) + self.low

    def less(self, high: Array, low: Array) -> Array:
        return self.minus(high) - low

    def times(self, scale: Array) -> "Wide":
        return jax.tree.map(lambda part: part * scale, self)


def fetch(buffer: Buffer, start: Array, view: View) -> Wide:
    """For each position in `start`, the block of `buffer` that `view` describes."""
    if buffer.offset is not None:
        start = start + buffer.offset
    low = None if buffer.low is None else windows(buffer.low, start, view)
    return Wide(windows(buffer.data, start, view), low)


def whole(buffer: Buffer, view: View) -> Wide:
    """The array that `view` describes."""
    order = sorted(range(len(view.shape)), key=lambda axis: -view.strides[axis])
    stored = view.arrange(tuple(order))
    if buffer.offset is not None or stored != View.of(stored.shape):
        return fetch(buffer, jnp.zeros((), int), view)
    return jax.tree.map(
        lambda part: part.reshape(stored.shape).transpose(np.argsort(order)),
        Wide(buffer.data, buffer.low),
    )
