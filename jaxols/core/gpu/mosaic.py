"""Launching an unrolled function through Mosaic GPU."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental.mosaic import gpu as mgpu
from jax.extend.core import ClosedJaxpr
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import arith, memref
from jax.interpreters import mlir
from jaxlib.mlir.dialects import gpu

from jaxols.core.gpu.instructions import Register, apply, value_of
from jaxols.core.gpu.unroll import Memory, as_index, evaluate
from jaxols.core.loops import ceil_div

_WARPS_IN_A_BLOCK = 4
_INT64, _BOOL = np.dtype(np.int64), np.dtype(bool)


def run(program: ClosedJaxpr, warps: int, sizes: Sequence[int]) -> list[Array]:
    """See `warp.launch`. The constants of `program` are the arrays that it reads."""
    inputs = [jnp.ravel(array) for array in program.consts]
    dtypes = [values.dtype for values in program.out_avals[1::2]]
    outputs = [
        jax.ShapeDtypeStruct((size,), dtype) for size, dtype in zip(sizes, dtypes, strict=True)
    ]

    def jaxols_kernel(_: object, *references: Any) -> None:
        # XLA aligns its buffers. Told so, LLVM merges a thread's neighbouring loads and stores.
        aligned = [memref.assume_alignment(reference, 16) for reference in references[:-1]]
        memories = [
            Memory(reference, array.shape, None if isinstance(array, jax.core.Tracer) else array)
            for reference, array in zip(aligned, program.consts, strict=False)
        ]
        results = evaluate(program, *_warp_and_lane(warps), consts=memories)
        # All reads come first, since LLVM would not move one past a store.
        stored = [[value_of(scalar) for scalar in values.flat] for values in results[1::2]]
        for output, places, values in zip(
            aligned[len(inputs) :], results[::2], stored, strict=True
        ):
            for place, value in zip(places.flat, values, strict=True):
                with mgpu.when(value_of(apply("ge", _INT64, _BOOL, place, np.int64(0)))):
                    memref.store(value, output, [as_index(place)])

    grid, block = (ceil_div(warps, _WARPS_IN_A_BLOCK), 1, 1), (32 * _WARPS_IN_A_BLOCK, 1, 1)
    given = [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in inputs]
    with mlir.make_ir_context(), ir.Location.unknown():
        kernel = mgpu.as_gpu_kernel(jaxols_kernel, grid, block, given, outputs, ())
    return kernel(*inputs)


def _warp_and_lane(warps: int) -> list[np.ndarray]:
    """Warps that only fill up the last block repeat the last one's work."""

    def number(value: int) -> ir.Value:
        return value_of(np.int64(value))

    block, thread = (
        arith.index_castui(ir.IntegerType.get_signless(64), index(gpu.Dimension.x))
        for index in (gpu.block_id, gpu.thread_id)
    )
    warp = arith.addi(arith.muli(block, number(_WARPS_IN_A_BLOCK)), arith.divui(thread, number(32)))
    both = arith.minui(warp, number(warps - 1)), arith.remui(thread, number(32))
    return [np.array(Register.holding(value), object) for value in both]
