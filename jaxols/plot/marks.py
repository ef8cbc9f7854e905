"""Axes, and the marks that several pictures share."""

from typing import Any

import numpy as np

from jaxols.statistics.report import printable

INK, ACCENT, FAINT = "#1f5f99", "#d1495b", "0.45"
MOST_POINTS, MOST_LABELS = 4000, 36


def new_axes(shape: tuple[int, int] = (1, 1), **options: Any) -> Any:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            'jaxols.plot needs Matplotlib: pip install ".[plot]" in a clone of jaxols'
        ) from error
    return pyplot.subplots(*shape, layout="constrained", **options)[1]


def own_axes(ax: Any, shape: tuple[int, int], **options: Any) -> np.ndarray:
    """The given axes, if they are as many as `shape` needs, or else new ones."""
    axes = new_axes(shape, squeeze=False, **options) if ax is None else np.array(ax, object)
    if axes.size != shape[0] * shape[1]:
        raise ValueError(f"ax must hold {shape[0] * shape[1]} axes, got {axes.size}")
    return axes


def literal(name: object) -> str:
    """Text that Matplotlib shows as it is, and does not read as mathematics."""
    return printable(name).replace("$", r"\$")


def label_ticks(axis: Any, labels: Any) -> None:
    """Name the places 0, 1, 2 and so on: all of them, or as many as can be read."""
    places = range(0, len(labels), (len(labels) - 1) // MOST_LABELS + 1 or 1)
    style: dict[str, Any] = {"size": min(10, 240 / max(len(places), 1))}
    if axis.axis_name == "x":
        style |= {"rotation": 45 if len(places) <= 16 else 90, "rotation_mode": "anchor"}
        style |= {"ha": "right", "va": "center"}
    axis.set_ticks(places, [literal(labels[place]) for place in places], **style)


def points(ax: Any, x: np.ndarray, y: np.ndarray) -> None:
    """A scatter plot, or the density of many points. A lone one stays visible."""
    shown = np.isfinite(x) & np.isfinite(y)
    x, y = x[shown], y[shown]
    if len(x) <= MOST_POINTS:
        few = len(x) <= 300
        ax.scatter(x, y, 18 if few else 7, INK, alpha=0.75 if few else 0.4, linewidths=0)
        return
    from matplotlib.colors import LinearSegmentedColormap, LogNorm

    shades = LinearSegmentedColormap.from_list("rows", ["#a9c9e6", INK, "#081d33"])
    cells = ax.hexbin(x, y, gridsize=80, mincnt=1, cmap=shades, norm=LogNorm(), linewidths=0.3)
    ax.figure.colorbar(cells, ax=ax, label="Rows", aspect=30)


def trend(ax: Any, x: np.ndarray, y: np.ndarray) -> None:
    """A local linear smooth, through the means of at most 300 bins of equal count."""
    shown = np.isfinite(x) & np.isfinite(y)
    if shown.sum() < 5:
        return
    order = np.argsort(x[shown])
    starts = np.linspace(0, len(order), min(len(order), 300), endpoint=False).astype(int)
    counts = np.diff(starts, append=len(order))
    x, y = (np.add.reduceat(values[shown][order], starts) / counts for values in (x, y))
    gap = x - x[:, None]
    reach = np.quantile(np.abs(gap), 2 / 3 if len(order) < 1000 else 1 / 4, 1, keepdims=True)
    gap = np.clip(gap / np.maximum(reach, 1e-12 * np.abs(x).max() + 1e-300), -1, 1)
    weight = (1 - np.abs(gap) ** 3) ** 3
    weight /= weight.sum(1, keepdims=True)
    centre = (weight * gap).sum(1)
    gap -= centre[:, None]
    slope = (weight * gap) @ y / ((weight * gap * gap).sum(1) + 1e-3)
    ax.plot(x, weight @ y - slope * centre, color=ACCENT, linewidth=1.5)


def number_the_largest(ax: Any, x: np.ndarray, y: np.ndarray, size: np.ndarray) -> None:
    rows = np.flatnonzero(np.isfinite(x) & np.isfinite(y) & ~np.isnan(size))
    if not len(rows):
        return
    near_the_edge = x[rows].max() - np.ptp(x[rows]) / 6
    for row in rows[np.argpartition(-size[rows], min(2, len(rows) - 1))[:3]]:
        side, shift = ("right", -4) if x[row] > near_the_edge else ("left", 4)
        at = x[row], y[row]
        ax.annotate(
            str(row), at, (shift, 0), textcoords="offset points", ha=side, va="center", size=8
        )
