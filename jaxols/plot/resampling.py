"""Pictures of a bootstrap distribution and of a cross-validation curve."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxols.plot.estimates import MOST_PANELS, positions
from jaxols.plot.marks import ACCENT, FAINT, INK, literal, new_axes, own_axes
from jaxols.resampling.cross_validation import CrossValidation
from jaxols.resampling.intervals import Bootstrap

_MOST_CURVES = 10


def bootstrap(
    result: Bootstrap,
    *,
    terms: int | str | Sequence[int | str] | None = None,
    names: Iterable[object] | None = None,
    level: float = 0.95,
    ax: Any = None,
) -> Any:
    """The draws of one regression, with the estimate and its interval.

    Each term has an axes, and their array is returned unless there is only one.

    Args:
        terms: Positions in the flattened statistic, or names. By default all, and at most eight.
        names: One for each value of the statistic, the intercept included. A model has its own.
    """
    if not isinstance(result, Bootstrap):
        raise TypeError(f"This plot takes the result of a bootstrap, got {type(result).__name__}")
    if result.batch_shape:
        raise ValueError(f"This plot is of one regression; choose from {result.batch_shape}")
    estimates, bounds = np.ravel(result.estimate), np.reshape(result.conf_int(level), (-1, 2))
    numbered = [f"Term {j}" for j in range(len(estimates))] if len(estimates) > 1 else ["Statistic"]
    every = list(map(str, getattr(result, "terms", numbered) if names is None else names))
    if len(every) != len(estimates):
        raise ValueError(f"names must have {len(estimates)} entries, got {len(every)}")
    chosen = positions(every, terms)
    if not 0 < len(chosen) <= MOST_PANELS:
        raise ValueError(f"Choose 1 to {MOST_PANELS} of the {len(every)} terms with terms=")
    if not result.n_valid:
        raise ValueError("No resample has a value: the regression failed, or has too few rows")

    axes = own_axes(ax, (len(chosen), 1), figsize=(6.4, 1.2 + 1.9 * len(chosen))).ravel()
    draws = np.asarray(result.draws, np.float64).reshape(len(result.draws), -1)
    for each, j in zip(axes, chosen, strict=True):
        _distribution(each, draws[np.isfinite(draws[:, j]), j], bounds[j])
        each.axvline(estimates[j], color=ACCENT, label="Estimate")
        for bound in bounds[j][np.isfinite(bounds[j])]:
            each.axvline(bound, color=ACCENT, linestyle="--", linewidth=1)
        each.set(xlabel=literal(every[j]), ylabel="Draws")
    axes[0].plot([], [], "--", color=ACCENT, lw=1, label=f"{100 * level:g}% {result.interval}")
    axes[0].legend(fontsize="small")
    axes[0].set_title(f"Bootstrap distribution of {int(result.n_valid):,} draws")
    return axes if len(axes) > 1 else axes[0]


def cross_validation(result: CrossValidation, *, ax: Any = None) -> Any:
    """The error against the penalty, with the least marked. A small batch has a curve each."""
    if not isinstance(result, CrossValidation):
        raise TypeError(f"This plot takes what cross_validate gives, got {type(result).__name__}")
    if np.size(result.ridge) < 2:
        raise ValueError("A curve needs a grid of penalties; pass one as ridge=")
    order = np.argsort(np.asarray(result.ridge))
    grid = np.asarray(result.ridge)[order]
    curves = np.asarray(result.mse).reshape(-1, len(grid))[:, order]
    if len(curves) > _MOST_CURVES:
        raise ValueError(f"This would draw {len(curves):,} curves, and the limit is {_MOST_CURVES}")
    ax, best = ax or new_axes(), np.ravel(result.best_ridge)
    for number, place in enumerate(np.ndindex(np.shape(result.best_ridge))):
        curve, label = curves[number], f"best {best[number]:.3g}"
        label = f"{list(place)}: {label}" if place else label.capitalize()
        colour = f"C{number}" if place else INK
        ax.plot(grid, curve, ".-", color=colour, label=label)
        at = grid == best[number]
        ax.plot(grid[at], curve[at], "o", color=colour if place else ACCENT, markersize=8)
    if grid[0] > 0:
        ax.set_xscale("log")
    elif grid[-1] > 0:
        ax.set_xscale("symlog", linthresh=grid[grid > 0][0], linscale=0.5)
    ax.legend(fontsize="small")
    ax.set(title="Cross-validation", xlabel="Ridge penalty", ylabel="Held-out mean squared error")
    return ax


def _distribution(ax: Any, values: np.ndarray, bounds: np.ndarray) -> None:
    if not len(values):
        ax.text(0.5, 0.5, "Not estimated", transform=ax.transAxes, ha="center", color=FAINT)
        return
    # A few wild draws would squeeze all the others into one bar.
    low, high = np.quantile(values, [0.01, 0.99])
    reach = [low - (high - low) / 2, high + (high - low) / 2, *bounds[np.isfinite(bounds)]]
    shown = values[(values >= min(reach)) & (values <= max(reach))]
    bins = int(np.clip(2 * len(shown) ** (1 / 3), 5, 100))
    margin = bins * np.spacing(np.abs(shown).max()) if shown.any() else 0
    ax.hist(shown, bins, range=(shown.min() - margin, shown.max() + margin), color=INK, alpha=0.7)
    if hidden := len(values) - len(shown):
        note = f"{hidden:,} beyond the axis"
        ax.text(0.01, 0.97, note, transform=ax.transAxes, va="top", size=8, color=FAINT)
