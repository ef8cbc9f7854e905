"""Pictures of one regression's residuals."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from jaxols.plot.marks import (
    ACCENT,
    FAINT,
    INK,
    MOST_POINTS,
    new_axes,
    number_the_largest,
    own_axes,
    points,
    trend,
)
from jaxols.plot.models import takes_a_model
from jaxols.statistics.diagnostics import Diagnostics

_STANDARDIZED = "Standardized residual"


@takes_a_model
def panels(checks: Diagnostics, *, ax: Any = None) -> Any:
    """The four residual plots of R's `plot(lm)`, of what `diagnose` gave. `ax` holds four axes."""
    of_one(checks)
    axes = own_axes(ax, (2, 2), figsize=(10, 7.5))
    for draw, each in zip((residuals, qq, scale_location, leverage), axes.flat, strict=True):
        draw(checks, ax=each)
    return axes


@takes_a_model
def residuals(checks: Diagnostics, *, ax: Any = None) -> Any:
    """Residuals against fitted values. A curve means that the model misses a nonlinearity."""
    x, y = of_one(checks, "fitted", "weighted_residuals")
    ax = _against_fitted(ax, x, y, np.abs(y))
    ax.axhline(0, color=FAINT, linewidth=0.8, linestyle=":")
    ax.set(title="Residuals against fitted", ylabel=_residual_label(checks))
    return ax


@takes_a_model
def scale_location(checks: Diagnostics, *, ax: Any = None) -> Any:
    """The size of residuals against fitted values. A slope means that their variance changes."""
    x, y = of_one(checks, "fitted", "standardized")
    ax = _against_fitted(ax, x, np.sqrt(np.abs(y)), np.abs(y))
    ax.set(title="Scale and location", ylabel="√|Standardized residual|")
    ax.set_ylim(bottom=0)
    return ax


@takes_a_model
def qq(checks: Diagnostics, *, ax: Any = None) -> Any:
    """Standardized residuals against normal quantiles. Bent ends mean heavy or light tails."""
    (y,), ax = of_one(checks, "standardized"), ax or new_axes()
    n = np.isfinite(y).sum()
    order, x = np.argsort(y)[:n], np.full(len(y), np.nan)
    margin = 3 / 8 if n <= 10 else 1 / 2
    x[order] = ndtri((np.arange(1, n + 1) - margin) / (n + 1 - 2 * margin))
    if n > MOST_POINTS:
        # Every point of the tails, and fewer towards the middle, where they merge into a line.
        ranks = np.geomspace(1, n / 2, MOST_POINTS // 4).astype(int) - 1
        order = order[np.unique([ranks, n - 1 - ranks])]
    points(ax, x[order], y[order])
    if n > 1:
        first, second = zip(ndtri([0.25, 0.75]), np.nanquantile(y, [0.25, 0.75]), strict=True)
        ax.axline(first, second, color=ACCENT, linewidth=1)
    number_the_largest(ax, x, y, np.abs(y))
    ax.set(title="Normal Q-Q", xlabel="Normal quantile", ylabel=_STANDARDIZED)
    return ax


@takes_a_model
def leverage(checks: Diagnostics, *, ax: Any = None) -> Any:
    """Residuals against leverage. A row beyond a contour of Cook's distance moves the fit."""
    x, y, distance = of_one(checks, "leverage", "standardized", "cooks_distance")
    ax = ax or new_axes()
    points(ax, x, y)
    ax.axhline(0, color=FAINT, linewidth=0.8, linestyle=":")
    # The fit passes through these rows whatever they hold, so they have no residual to show.
    alone = np.isnan(y) & (x > 0.99)
    if alone.any():
        y, distance = np.where(alone, 0, y), np.where(alone, np.inf, distance)
        ax.plot(x[alone], y[alone], "x", color=ACCENT, label="Leverage one")
    limits = {"xlim": (0, ax.get_xlim()[1]), "ylim": ax.get_ylim()}
    h = min(abs(limits["xlim"][1]), 1) * np.linspace(0.002, 1, 400)
    for level, style in (0.5, "--"), (1, "-"):
        bound = np.sqrt(level * int(checks.fit.rank) * (1 - h) / h)
        if bound[-1] < np.abs(limits["ylim"]).max():
            both = np.r_[h, np.nan, h], np.r_[bound, np.nan, -bound]
            ax.plot(*both, style, color=ACCENT, linewidth=1, label=f"Cook's distance {level}")
    if ax.get_legend_handles_labels()[0]:
        ax.legend(fontsize="small")
    elif not np.isnan(distance).all():
        note = f"Cook's distance is at most {np.nanmax(distance):.2g}"
        ax.text(0.98, 0.02, note, transform=ax.transAxes, ha="right", size="small", color=FAINT)
    number_the_largest(ax, x, y, distance)
    ax.set(title="Residuals against leverage", xlabel="Leverage", ylabel=_STANDARDIZED, **limits)
    ax.ticklabel_format(axis="x", scilimits=(-2, 3))
    return ax


@takes_a_model
def histogram(checks: Diagnostics, *, ax: Any = None) -> Any:
    """The residuals beside the normal density of the same mean and variance."""
    (values,), ax = of_one(checks, "weighted_residuals"), ax or new_axes()
    values = values[np.isfinite(values)]
    bins = int(np.clip(2 * len(values) ** (1 / 3), 5, 100))
    _, edges, _ = ax.hist(values, bins, density=True, color=INK, alpha=0.7)
    if spread := values.std():
        x = np.linspace(edges[0], edges[-1], 500)
        density = np.exp(-(((x - values.mean()) / spread) ** 2) / 2) / spread / np.sqrt(2 * np.pi)
        ax.plot(x, density, color=ACCENT, label="Normal")
        ax.legend(fontsize="small")
    ax.set(title="Distribution of residuals", xlabel=_residual_label(checks), ylabel="Density")
    return ax


def of_one(checks: Diagnostics, *measures: str) -> list[np.ndarray]:
    """Some measures of a single regression that did not fail."""
    if not isinstance(checks, Diagnostics):
        raise TypeError(
            f"This plot takes jaxols.diagnose(X, y) or a model, got {type(checks).__name__}"
        )
    if batch := checks.fit.batch_shape:
        raise ValueError(f"This plot is of one regression; choose checks[i] from the batch {batch}")
    if np.isnan(np.asarray(checks.fit.rss)):
        raise ValueError(f"There is nothing to plot. {checks.fit.summary()}")
    return [np.asarray(getattr(checks, measure), np.float64) for measure in measures]


def _against_fitted(ax: Any, x: np.ndarray, y: np.ndarray, size: np.ndarray) -> Any:
    ax = ax or new_axes()
    points(ax, x, y)
    trend(ax, x, y)
    number_the_largest(ax, x, y, size)
    ax.set_xlabel("Fitted value")
    return ax


def _residual_label(checks: Diagnostics) -> str:
    return "Residual" if checks.fit._solution.design.log_weight is None else "Weighted residual"
