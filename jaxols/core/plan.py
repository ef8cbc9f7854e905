"""Every choice that depends on the device, in one table."""

from dataclasses import dataclass
from typing import Literal

Kernel = Literal["fused", "lanes", "matmul"]

_MB = 1 << 20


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
    fused_columns: int
    """Up to this many columns, each cross-product has an accumulator of its own."""
    lanes_columns: int
    """Up to this many, cross-products are vectorised across rows. Past it they are a matmul."""

    def kernel(self, rows: int, columns: int, outcomes: int) -> Kernel:
        """The fastest way to the cross-products of `columns` columns, the outcomes among them."""
        if outcomes > 1:
            return "matmul"
        # Transposing short regressions costs more than their products, so they stay fused longer.
        if columns <= self.fused_columns or (rows < 64 and columns <= 12):
            return "fused"
        return "lanes" if rows >= 16 and columns <= self.lanes_columns else "matmul"


# Only the CPU's row comes from measurements.
PLANS = {
    "cpu": Plan(True, True, 4 * _MB, 2 * _MB, fused_columns=7, lanes_columns=130),
    "core": Plan(True, True, 3 * _MB // 4, 5 * _MB // 8, fused_columns=7, lanes_columns=130),
    "gpu": Plan(True, False, 128 * _MB, 64 * _MB, fused_columns=10, lanes_columns=0),
    "tpu": Plan(False, False, 64 * _MB, 32 * _MB, fused_columns=10, lanes_columns=0),
}
