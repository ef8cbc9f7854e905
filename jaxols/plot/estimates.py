"""Pictures of what was estimated: a line, coefficients, and correlations."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxols.boundary.inputs import accept, column_names
from jaxols.front.diagnose import diagnose
from jaxols.plot.checks import of_one
from jaxols.plot.marks import (
    ACCENT,
    FAINT,
    INK,
    MOST_LABELS,
    label_ticks,
    literal,
    new_axes,
    own_axes,
    points,
)
from jaxols.plot.models import Path, is_model, paths_of, rows_of_line, takes_a_model
from jaxols.statistics.diagnostics import Diagnostics
from jaxols.statistics.fit import Fit
from jaxols.statistics.summary import term_names

MOST_PANELS, _MOST_STEPS = 8, 1000


def line(x: Any, y: Any = None, *, level: float = 0.95, ax: Any = None, **options: Any) -> Any:
    """One predictor's data and fitted line, with the confidence band and the prediction bounds.

    `options` are those of `ols`. With weights there are no prediction bounds, since they depend
    on the weight. A model of one predictor may stand for `x`, `y` and the options.
    """
    if is_model(x):
        x, y, options = rows_of_line(x)
    across, up = (np.asarray(part.values, np.float64) for part in accept({"x": x, "y": y}).values())
    if up.ndim != 1 or across.shape not in (up.shape, (*up.shape, 1)):
        raise ValueError(f"x and y must both have shape (n,); got {across.shape} and {up.shape}")
    checks = diagnose(x, y, **options)
    used = np.isfinite(of_one(checks, "weighted_residuals")[0])
    ax, fit, across = ax or new_axes(), checks.fit, across.ravel()[used]
    points(ax, across, up[used])

    grid = np.linspace(across.min(), across.max(), 200)
    ax.plot(grid, fit.predict(grid), color=ACCENT, label="Fitted line")
    band = np.asarray(fit.predict_interval(grid, level, "confidence")).T
    if np.isfinite(band).any():
        share = f"{100 * level:g}%"
        ax.fill_between(grid, *band, color=ACCENT, alpha=0.2, lw=0, label=f"{share} confidence")
        if options.get("weights") is None:
            bounds = ax.plot(grid, fit.predict_interval(grid, level), "--", color=ACCENT, lw=1)
            bounds[0].set_label(f"{share} prediction")
    ax.legend(fontsize="small", loc="upper right" if fit.coef[-1] < 0 else "upper left")
    ax.set(xlabel=literal((column_names(x) or "x")[0]), ylabel=literal((column_names(y) or "y")[0]))
    return ax


@takes_a_model
def correlation(checks: Diagnostics, *, ax: Any = None) -> Any:
    """A heat map of the correlations among the predictors, of what `diagnose` gave."""
    (matrix,) = of_one(checks, "correlation")
    if not (k := len(matrix)):
        raise ValueError("There are no predictors to correlate")
    ax = ax or new_axes()
    ax.set_facecolor("0.8")
    image = ax.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1, interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="Correlation")
    label_ticks(ax.xaxis, checks.names)
    label_ticks(ax.yaxis, checks.names)
    for (i, j), value in np.ndenumerate(matrix) if k <= 12 else ():
        colour = "white" if abs(value) > 0.6 else "black"
        ax.text(j, i, f"{value:.2f}", ha="center", va="center", color=colour, size=min(10, 80 / k))
    ax.set(title="Correlation of the predictors", xlabel="Predictor", ylabel="Predictor")
    return ax


def coefficients(
    fit: Any,
    *,
    along: Any = None,
    terms: int | str | Sequence[int | str] | None = None,
    names: Iterable[object] | None = None,
    level: float = 0.95,
    ax: Any = None,
) -> Any:
    """Coefficients with their confidence intervals.

    One fit has its terms on one axes. A batch has an axes for each term, and returns their array
    unless `terms` is a single one.

    Args:
        fit: One regression, a batch with one axis, or a model from `lm`. A model supplies `along`
            and `names`, and has a line for each outcome, and for each group if it has windows.
        along: Each regression's time, number or label. A named column also names the axis.
        terms: Positions in `coef`, or names. By default all, and at most eight for a batch.
        names: The names of the columns of `X`.
    """
    paths = [Path(None, fit, along)]
    if is_model(fit):
        paths, names = paths_of(fit), fit.terms[fit.terms[:1] == ["Intercept"] :]
    fit = paths[0].fit
    if not isinstance(fit, Fit):
        raise TypeError(f"fit must be a Fit or a model, got {type(fit).__name__}")
    if len(fit.batch_shape) > 1:
        raise ValueError(f"fit must have at most one batch axis; choose from {fit.batch_shape}")
    every = term_names(fit, names)
    chosen = positions(every, terms)
    labels = [every[j] for j in chosen]
    meaning = f"Estimate and {100 * level:g}% interval"

    def estimates(fit: Fit) -> tuple[np.ndarray, np.ndarray]:
        return np.asarray(fit.coef)[..., chosen], np.asarray(fit.conf_int(level))[..., chosen, :]

    if not fit.batch_shape:
        return _side_by_side(ax or new_axes(), labels, *estimates(fit), meaning)

    if not 0 < len(chosen) <= MOST_PANELS:
        raise ValueError(f"Choose 1 to {MOST_PANELS} of the {len(every)} coefficients with terms=")
    along = paths[0].along
    if along is not None and np.shape(along) != fit.batch_shape:
        raise ValueError(
            f"along must have the batch shape {fit.batch_shape}, got {np.shape(along)}"
        )
    axes = own_axes(ax, (len(chosen), 1), sharex=True, figsize=(8, 1.4 + 1.7 * len(chosen))).ravel()
    for number, (_, fit, along) in enumerate(paths):
        places = np.arange(len(fit)) if along is None else _places(along)
        coef, bounds = estimates(fit)
        colour = INK if len(paths) == 1 else f"C{number}"
        for j, each in enumerate(axes):
            _along(each, places, coef[:, j], bounds[:, j], along is not None, colour)
    for each, label in zip(axes, labels, strict=True):
        limits = each.get_ylim()
        each.axhline(0, color=FAINT, linewidth=0.8, linestyle=":")
        each.set(ylim=limits, ylabel=literal(label))
    if len(paths) > 1:
        keys = [axes[0].plot([], [], color=f"C{number}")[0] for number in range(len(paths))]
        axes[0].legend(keys, [literal(path.label) for path in paths], fontsize="small", ncols=2)
    axes[0].set_title(meaning)
    axes[-1].set_xlabel(literal((column_names(along) or ["Regression"])[0]))
    return axes[0] if terms is not None and not np.ndim(terms) else axes


def positions(every: list[str], terms: Any) -> list[int]:
    known: dict[object, int] = {
        j - shift: j for j in range(len(every)) for shift in (0, len(every))
    }
    known |= {name: j for j, name in enumerate(every)}
    wanted = range(len(every)) if terms is None else np.atleast_1d(np.array(terms, object))
    for term in wanted:
        if term not in known:
            raise ValueError(
                f"terms must be positions in coef, or among {every[:20]}; got {term!r}"
            )
    return [known[term] for term in wanted]


def _places(along: Any) -> np.ndarray:
    """With dates of any library as NumPy's, on their own clock."""
    places = np.asarray(along)
    if places.dtype != object or not any(hasattr(place, "year") for place in places.flat):
        return places

    def as_date(place: Any) -> np.datetime64:
        if place is None or place != place:
            return np.datetime64("NaT", "us")
        place = getattr(place, "start_time", place)
        return np.datetime64(
            place.replace(tzinfo=None) if hasattr(place, "tzinfo") else place, "us"
        )

    return np.array([as_date(place) for place in places.flat]).reshape(places.shape)


def _side_by_side(ax: Any, labels: list[str], coef: Any, bounds: Any, meaning: str) -> Any:
    places = np.arange(len(coef))
    ax.axvline(0, color=FAINT, linewidth=0.8, linestyle=":")
    ax.hlines(places, *bounds.T, color=INK)
    ax.plot(coef, places, "o", color=INK, markersize=5 if len(coef) <= MOST_LABELS else 2)
    label_ticks(ax.yaxis, labels)
    ax.set(xlabel=meaning, ylabel="Term", ylim=(len(coef) - 0.5, -0.5))
    return ax


def _along(ax: Any, places: np.ndarray, coef: Any, bounds: Any, joined: bool, colour: str) -> None:
    if places.dtype.kind not in "fiuM":
        label_ticks(ax.xaxis, places)
        places, joined = np.arange(len(places)), False
    elif places.dtype.kind in "iu":
        ax.locator_params("x", integer=True)
    elif places.dtype.kind != "f":
        ax.tick_params("x", labelrotation=30)
    order = np.argsort(places, kind="stable")[: np.count_nonzero(places == places)]
    places, coef, (low, high) = places[order], coef[order], bounds[order].T

    if len(places) > _MOST_STEPS:
        # Each step shows the extremes of its regressions, so that none is hidden.
        starts = np.linspace(0, len(places), _MOST_STEPS, endpoint=False).astype(int)
        least, most = (
            [extreme.reduceat(values, starts) for values in pair]
            for extreme, pair in ((np.fmin, (low, coef)), (np.fmax, (high, coef)))
        )
        ax.fill_between(places[starts], least[0], most[0], color=colour, alpha=0.25, linewidth=0)
        ax.fill_between(places[starts], least[1], most[1], color=colour, linewidth=1)
    elif joined:
        ax.fill_between(places, low, high, color=colour, alpha=0.25, linewidth=0)
        ax.plot(places, coef, color=colour, marker="." if len(places) <= MOST_LABELS else "")
    else:
        few = len(places) <= 2 * MOST_LABELS
        ax.vlines(places, low, high, color=colour, alpha=1 if few else 0.3, linewidth=1)
        ax.plot(places, coef, "o", color=colour, markersize=4 if few else 1.5)
