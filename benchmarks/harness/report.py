"""Tables of figures beside their targets, and the machine that they came from."""

import platform
from collections.abc import Iterable
from importlib import metadata
from os import cpu_count
from pathlib import Path
from typing import NamedTuple

import jax

from harness.timing import Timing

LEGEND = (
    "Times are medians. 'vs' is how many times faster jaxols is; 'over' is how many times slower.\n"
    "Targets are in brackets. '~' marks a peer timed on part of the batch and scaled up."
)
_PACKAGES = ("jaxols", "jax", "jaxlib", "numpy", "scipy", "lineax", "statsmodels", "torch", "cupy")


class Figure(NamedTuple):
    name: str
    value: float
    at_least: float | None = None
    at_most: float | None = None
    scaled: bool = False

    def __str__(self) -> str:
        text = "~" * self.scaled + number(self.value)
        if self.at_least is not None:
            return f"{text} [>={number(self.at_least)}]" + " MISS" * (self.value < self.at_least)
        if self.at_most is not None:
            return f"{text} [<={number(self.at_most)}]" + " MISS" * (self.value > self.at_most)
        return text


class Row(NamedTuple):
    """jaxols's time on one case, and the figures that compare it with others."""

    case: str
    regressions: int
    seconds: float
    figures: list[Figure]

    def speedup(self, name: str, peer: Timing, at_least: float | None = None) -> None:
        ratio = peer.seconds / self.seconds
        self.figures.append(Figure(f"vs {name}", ratio, at_least=at_least, scaled=peer.scaled))

    def speedups(self, peers: dict[str, Timing]) -> None:
        for name, peer in peers.items():
            self.speedup(name, peer)

    def cost(self, name: str, baseline: Timing, at_most: float | None = None) -> None:
        ratio = self.seconds / baseline.seconds
        self.figures.append(Figure(f"over {name}", ratio, at_most=at_most))

    def cells(self) -> dict[str, str]:
        return {
            "case": self.case,
            "ms": number(1e3 * self.seconds),
            "regressions/s": number(self.regressions / self.seconds),
            **{figure.name: str(figure) for figure in self.figures},
        }


def table(rows: Iterable[Row]) -> str:
    return aligned([row.cells() for row in rows])


def aligned(cells: list[dict[str, str]]) -> str:
    header = {name: name for row in cells for name in row}
    lines = [header, *cells]
    widths = {name: max(len(line.get(name, "")) for line in lines) for name in header}
    return "\n".join(
        "  ".join(line.get(name, "").ljust(width) for name, width in widths.items()).rstrip()
        for line in lines
    )


def environment() -> str:
    installed = metadata.packages_distributions()  # CuPy's distribution is named for its CUDA.
    versions = [f"{p} {metadata.version(installed[p][0])}" for p in _PACKAGES if p in installed]
    return (
        f"Device: {jax.devices()[0].device_kind}. Host: {_processor()}, {cpu_count()} cores.\n"
        f"Python {platform.python_version()}, {', '.join(versions)}."
    )


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(models, platform.processor() or platform.machine())


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
