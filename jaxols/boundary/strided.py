"""Arrays as a flat buffer and strides, so that no layout or broadcast costs a copy."""

import itertools
import math
import mmap
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.lib.stride_tricks import as_strided

Shape = tuple[int, ...]

# XLA's CPU client uses a NumPy buffer in place only if it starts on this boundary.
_ALIGNMENT = 64
# Below this size a copy is cheaper than setting up a view.
_COPY_BYTES = 1 << 18
_CHEAPER_THAN_COMPILING = 1 << 25


class Buffer(NamedTuple):
    """The values of an array: those of `data`, flattened, from `offset` on.

    `low` holds what float64 values lost when they had to become float32.
    """

    data: Any
    offset: Any = None
    low: Any = None


@dataclass(frozen=True)
class View:
    """Where the elements of an array lie in its `Buffer`. Strides count elements."""

    shape: Shape
    strides: Shape

    @staticmethod
    def of(shape: Shape, strides: Shape | None = None) -> "View":
        """Row-major unless `strides` are given. An axis of length one gets stride zero."""
        if strides is None:
            strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return View(shape, tuple(s * (n != 1) for n, s in zip(shape, strides, strict=True)))

    def arrange(self, axes: tuple[int | None, ...]) -> "View":
        """Reorder the axes; `None` inserts one of length one."""
        return View(
            tuple(1 if axis is None else self.shape[axis] for axis in axes),
            tuple(0 if axis is None else self.strides[axis] for axis in axes),
        )


def borrow(array: np.ndarray) -> tuple[Buffer, Shape | None]:
    """A buffer that XLA's CPU client reads in place, with its strides (`None`: row-major).

    The buffer aliases `array`, so the computation must finish before the caller returns. It is
    widened to whole cache lines within the array's own pages; no index points at the added bytes.
    """
    size = array.itemsize
    if array.nbytes < _COPY_BYTES or not array.flags.aligned:
        return Buffer(array.ravel()), None
    strides = tuple(stride // size for stride in array.strides)
    reach = [stride * (n - 1) for n, stride in zip(array.shape, strides, strict=True)]
    lowest = array.ctypes.data + size * sum(r for r in reach if r < 0)
    span = size * (sum(map(abs, reach)) + 1)
    start = lowest - lowest % _ALIGNMENT
    first = as_strided(array, (2,), (start - array.ctypes.data,))[1:]
    offset = np.int64((array.ctypes.data - start) // size)
    # Each length compiles a program, so it depends on the address only at the end of a page.
    length = span + _ALIGNMENT
    if (start + length - 1) // mmap.PAGESIZE == (lowest + span - 1) // mmap.PAGESIZE:
        return Buffer(as_strided(first, (length // size,), (size,)), offset), strides
    data = as_strided(first, ((lowest + span - start) // size,), (size,))
    if span <= _CHEAPER_THAN_COMPILING:
        data = np.pad(data, (0, length // size - len(data)))
    return Buffer(data, offset), strides


def compact(part: np.ndarray) -> np.ndarray:
    """Strides are compiled in, so those of a slice must not depend on the size of the whole."""
    return part if part.flags.forc else part.copy("K")


def aligned_empty(wanted: list[tuple[Shape, np.dtype]]) -> list[np.ndarray]:
    """Arrays that can become JAX arrays on the CPU without a copy.

    They share one allocation, which NumPy backs with huge pages: small ones cost more than a fit.
    """
    sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in wanted]
    starts = [0, *itertools.accumulate(size + -size % _ALIGNMENT for size in sizes)]
    raw = np.empty(starts[-1] + _ALIGNMENT, np.uint8)
    raw = raw[-raw.ctypes.data % _ALIGNMENT :]
    return [
        raw[start : start + size].view(dtype).reshape(shape)
        for start, size, (shape, dtype) in zip(starts, sizes, wanted, strict=False)
    ]


def address(index: Array, shape: Shape, strides: Shape) -> Array:
    """The position in a buffer of element number `index` of a row-major walk over `shape`."""
    position = jnp.zeros_like(index)
    for axis, (length, stride) in enumerate(zip(shape, strides, strict=True)):
        if length > 1 and stride:
            along = lax.div(index, jnp.asarray(math.prod(shape[axis + 1 :]), index.dtype))
            if math.prod(shape[:axis]) > 1:
                along = lax.rem(along, jnp.asarray(length, index.dtype))
            position += along * stride
    return position


def windows(data: Array, start: Array, view: View) -> Array:
    """For each position in `start`, the block of `data` that `view` describes."""
    lead = start.shape
    if 0 in view.shape:
        return jnp.zeros(lead + view.shape, data.dtype)
    order = sorted(range(len(view.shape)), key=lambda axis: -abs(view.strides[axis]))
    outer, run = [axis for axis in order if view.shape[axis] > 1], 1
    while outer and view.strides[outer[-1]] == run:
        run *= view.shape[outer.pop()]
    for axis in outer:
        start = start[..., None] + view.strides[axis] * lax.iota(start.dtype, view.shape[axis])
    values = lax.gather(
        data.ravel(),
        start.reshape(-1, 1),
        lax.GatherDimensionNumbers((1,), (), (0,)),
        (run,),
        mode="promise_in_bounds",
    ).reshape(*lead, *(view.shape[axis] for axis in order))
    return values.transpose(*range(len(lead)), *(len(lead) + np.argsort(order)))
