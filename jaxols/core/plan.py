"""Every choice that depends on the device, in one table."""

from dataclasses import dataclass
from typing import Literal

from jaxols.core.lanes import MOST_COLUMNS
from jaxols.core.loops import LANES

Kernel = Literal["fused", "lanes", "matmul"]

_MB = 1 << 20
# A matrix of this many values fills the vectors by itself, and alone it stays in the first cache.
_VECTORISES_ALONE = 3000


@dataclass(frozen=True)
class Plan:
    """How to cut up the work on one kind of device."""

    float64: bool
    """Whether float32 data is accumulated in float64."""
    cpu: bool
    tile_bytes: int
    """The size of the rows that one step copies."""
    chunk_bytes: int
    """The size of the small matrices of the regressions that are solved together."""
    threads: int = 2
    """The fewest tiles in a step, so that no thread waits for another."""

    def chunk(self, items: int, values_per_item: int, itemsize: int) -> int:
        """How many of the items to work on together."""
        most = self.chunk_bytes // (max(values_per_item, 1) * itemsize)
        if most >= 64 * items:
            return items
        if self.threads == 1 and values_per_item > _VECTORISES_ALONE:
            return 1
        # Items are the contiguous axis of the small matrices. A few of them vectorise worst.
        return most // LANES * LANES if min(most, items) >= LANES else 1

    def kernel(self, items: int, rows: int, columns: int, outcomes: int, selective: bool) -> Kernel:
        """The fastest way to the cross-products of `columns` columns, the outcomes among them."""
        if outcomes > 1:
            return "matmul"
        # For one short regression, starting a kernel takes longer than running it.
        if not self.cpu or rows < 16 or items * rows <= 128:
            return "fused" if columns <= 12 else "matmul"
        # Scalar code beats transposing only when it is short, and selects no rows.
        if rows <= 64 and columns <= 5 and not selective:
            return "fused"
        return "lanes" if columns <= MOST_COLUMNS else "matmul"


# Only the CPU's rows come from measurements. "core" is for a program that has one core to itself,
# and "stream" for one that the host feeds in chunks. "plain" is for code that JAX differentiates.
PLANS = {
    "cpu": Plan(float64=True, cpu=True, tile_bytes=4 * _MB, chunk_bytes=2 * _MB),
    "core": Plan(
        float64=True, cpu=True, tile_bytes=3 * _MB // 4, chunk_bytes=5 * _MB // 8, threads=1
    ),
    "stream": Plan(float64=True, cpu=True, tile_bytes=8 * _MB, chunk_bytes=2 * _MB, threads=1),
    "plain": Plan(float64=False, cpu=False, tile_bytes=256 * _MB, chunk_bytes=256 * _MB),
    "gpu": Plan(float64=True, cpu=False, tile_bytes=128 * _MB, chunk_bytes=64 * _MB),
    "tpu": Plan(float64=False, cpu=False, tile_bytes=64 * _MB, chunk_bytes=32 * _MB),
}
