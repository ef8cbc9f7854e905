"""What `Fit.summary` says."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxols.boundary.inputs import accept, check_indexes, column_names
from jaxols.boundary.transfer import any_traced
from jaxols.core.status import FAILED, Note, Status, has
from jaxols.statistics.report import Block, Report, Table, printable

if TYPE_CHECKING:
    from jaxols.statistics.fit import Fit

_MARKS = (0.001, "***"), (0.01, "** "), (0.05, "*  "), (0.1, ".  ")
_LEGEND = "Signif. codes: 0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"
_ROWS_ON_A_SCREEN = 12
_EXPLANATIONS = {
    Status.RANK_DEFICIENT: "A column is a combination of earlier ones, so it was dropped. The "
    "other estimates are right. Remove the column, or set ridge.",
    Status.NO_DEGREES_OF_FREEDOM: "There are no more rows than coefficients, so the fit is exact "
    "and has no standard errors. Add rows or remove columns.",
    Status.NON_FINITE: "A used row holds NaN or infinity or has no cluster label, or a "
    "coefficient overflows. Pass "
    'missing="drop" or a mask, or rescale the data.',
    Status.BAD_WEIGHT: "A weight, count or ridge is negative or not finite, or a count is "
    "fractional. Correct it, or mask its row.",
    Status.EMPTY: "No row is left to use. Check the mask, the weights and the missing values.",
    Status.ILL_CONDITIONED: "The columns are so nearly collinear that under three digits can be "
    "trusted. Remove or centre some, use float64, or set ridge.",
}
_PENALISED = "A ridge penalty leaves no standard errors or tests. Fit with ridge=0 to get them."


def summarise(fit: "Fit", X: Any, y: Any, names: Iterable[object] | None, **by_row: Any) -> Report:
    if any_traced(jax.tree.leaves(fit)):
        raise TypeError("summary() prints values, so call it outside jit, vmap and grad")
    if X is None and y is not None:
        raise ValueError("summary() needs X as well as y, to compute residuals")
    terms = term_names(fit, column_names(X) if names is None else names)
    fit = jax.device_get(fit)
    if fit.batch_shape:
        return Report.of(_of_batch(fit, terms))
    blocks = _of_one(fit, terms)
    if y is not None and not fit.status & FAILED:
        blocks.insert(1, _residual_quantiles(fit, X, y, by_row))
    return Report.of(blocks)


def names_of_columns(fit: "Fit", names: Iterable[object] | None) -> tuple[str, ...]:
    k = fit._solution.design.slack.shape[-1]
    if names is None:
        return tuple(f"x{j + 1}" for j in range(k))
    columns = (names,) if isinstance(names, str) else tuple(map(str, names))
    if len(columns) != k:
        raise ValueError(f"The fit has {k} columns besides any intercept; got {len(columns)} names")
    return columns


def term_names(fit: "Fit", names: Iterable[object] | None) -> list[str]:
    """A printable name for each coefficient, from those of the columns."""
    intercept = fit._solution.design.centre is not None
    return ["Intercept"] * intercept + list(map(printable, names_of_columns(fit, names)))


def _of_one(fit: "Fit", terms: list[str]) -> list[Block]:
    status = Status(int(fit.status))
    notes = [f"{flag.name}: {_EXPLANATIONS[flag]}" for flag in status]
    title = f"Linear regression on {fit.nobs:,} rows"
    if status & FAILED:
        return [[f"{title}: it failed."], notes]

    coef, errors, log_p = map(np.asarray, (fit.coef, fit.stderr, fit.log_pvalues))
    columns = _column(coef), _column(errors), _column(fit.tvalues, 3), map(_probability, log_p)
    rows = list(zip(terms, *columns, map(_mark, log_p), strict=True))
    header = "", "Estimate", "Std. Error", "t value", "Pr(>|t|)", ""
    flags, f_pvalue = fit._solution.outcome.flags, float(fit.f_pvalue)
    uncentred = "" if has(flags, Note.CENTRED) else " (uncentred)"
    figures = [
        f"Residual standard error: {_number(fit.sigma)} on {fit.df_resid} degrees of freedom",
        f"MLE variance (RSS / n): {_number(fit.sigma2_mle)}",
        f"Multiple R-squared{uncentred}: {_number(fit.r2)}, "
        f"Adjusted R-squared: {_number(fit.adj_r2)}",
    ]
    if fit.df_model:
        shown = f"< {np.finfo(coef.dtype).tiny:.0e}" if f_pvalue == 0 else _number(f_pvalue)
        figures.append(
            f"F-statistic: {_number(fit.fvalue)} on {fit.df_model} and {fit.df_test} DF, "
            f"p-value: {shown}"
        )

    if gone := _listed(terms, np.isnan(coef)):
        notes.insert(0, f"Dropped columns: {gone}")
    clusters = getattr(fit._solution.outcome.extra, "clusters", None)
    unknown = _listed(terms, np.isnan(errors) & ~np.isnan(coef))
    if has(flags, Note.PENALISED):
        notes.append(_PENALISED)
    elif fit.df_resid and unknown:
        notes.append(
            f"These errors cannot be estimated for {unknown}. They rest on one row or cluster, or "
            "their variance is negative or only rounding. Use more clusters, or another cov."
        )
    elif np.isnan(f_pvalue) and fit.df_model and fit.sigma > 0:
        notes.append(
            "There is no F, because this covariance is singular or indefinite. Test fewer "
            "coefficients with wald_test, or use more clusters."
        )
    within = "" if clusters is None else f" in {clusters:,} cluster{'s' * int(clusters != 1)}"
    title += f"{within}, with {fit._errors} standard errors"
    return [[title], Table("Coefficients", header, rows), [_LEGEND], figures, notes]


def _residual_quantiles(fit: "Fit", X: Any, y: Any, by_row: dict[str, Any]) -> Table:
    given = {name: value for name, value in by_row.items() if value is not None}
    check_indexes({"X": X, "y": y, **given})
    residuals = np.asarray(fit.residuals(X, y), np.float64)
    options: dict[str, Any] = {}
    for name, (given_values, hidden) in accept(given).items():
        options[name] = np.nan_to_num(
            np.where(False if hidden is None else hidden, 0.0, given_values)
        )
    for name, values in {"y": residuals, **options}.items():
        if values.shape != residuals.shape[-1:]:
            raise ValueError(f"{name} must have one value for each row of X; got {values.shape}")

    # As in R, a row of weight zero enters as a zero.
    weights = options.get("weights", 1)
    counts = options.get("counts", 1) * options.get("mask", 1) * np.isfinite(residuals)
    order = np.argsort(values := residuals * np.sqrt(np.abs(weights)))
    ends = np.cumsum(counts[order])
    places = np.linspace(0, max(counts.sum() - 1, 0), 5)
    low, high = (
        np.append(values[order], np.nan)[np.searchsorted(ends, rounded(places), "right")]
        for rounded in (np.floor, np.ceil)
    )
    caption = "Weighted residuals" if "weights" in options else "Residuals"
    if "weights" not in options and fit._solution.design.log_weight:
        caption += " (unweighted)"
    if (count := int((counts * (weights != 0)).sum())) != fit.nobs:
        caption += f" of the {count:,} rows given"
    quantiles = _column(low + (high - low) * (places % 1))
    return Table(caption, ("", "Min", "1Q", "Median", "3Q", "Max"), [("", *quantiles)])


def _of_batch(fit: "Fit", terms: list[str]) -> list[Block]:
    size, status = math.prod(fit.batch_shape), np.asarray(fit.status)
    title = f"{size:,} linear regressions, batch shape {fit.batch_shape}"
    coef = np.reshape(fit.coef, (size, len(terms)))
    rows = [_spread(term, coef[:, j]) for j, term in enumerate(terms[:_ROWS_ON_A_SCREEN])]
    header = "", "Defined", "Min", "1Q", "Median", "3Q", "Max"
    if len(terms) > len(rows):
        rows.append([f"and {len(terms) - len(rows):,} more", *[""] * 6])
    rows += [_spread(name, getattr(fit, name)) for name in ("sigma", "sigma2_mle", "r2", "nobs")]

    notes = [f"ok: {np.count_nonzero(status == 0):,}"]
    for flag in Status:
        if count := np.count_nonzero(status & flag):
            notes.append(f"{flag.name}: {count:,}. {_EXPLANATIONS[flag]}")
    deficient = status.ravel() & Status.RANK_DEFICIENT != 0
    if gone := _listed(terms, np.isnan(coef[deficient]).any(0)):
        notes.append(f"Columns dropped in some: {gone}")
    if has(fit._solution.outcome.flags, Note.PENALISED).any():
        notes.append(_PENALISED)
    return [[title], Table("Spread across the batch", header, rows), notes]


def _spread(name: str, values: Any) -> list[str]:
    defined = np.sort(values[~np.isnan(values)], axis=None)
    places = np.linspace(0, len(defined) - 1, 5)
    quantiles = np.full(5, np.nan)
    if len(defined):
        near = np.unique([np.floor(places), np.ceil(places)]).astype(int)
        quantiles = np.interp(places, near, defined[near])
    return [name, f"{len(defined):,}", *map(_number, quantiles)]


def _listed(terms: Sequence[str], chosen: Any) -> str:
    names = [term for term, is_chosen in zip(terms, chosen, strict=True) if is_chosen]
    more = len(names) - _ROWS_ON_A_SCREEN
    return ", ".join(names[:_ROWS_ON_A_SCREEN]) + f" and {more:,} more" * (more > 0)


def _column(values: Any, decimals: int | None = None) -> list[str]:
    """With one number of decimals, enough for four digits of each, unless that gets too long."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    if decimals is None:
        decimals = max(3 - math.floor(math.log10(sizes.min())), 2) if len(sizes) else 2
    fixed = decimals <= 7 and sizes.max(initial=0) < 10.0 ** (11 - decimals)
    style = f".{decimals}f" if fixed else ".3e"
    return ["NA" if np.isnan(value) else format(value, style) for value in values]


def _number(value: Any) -> str:
    if np.isnan(value):
        return "NA"
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e10 else f"{value:.4g}"


def _probability(log_p: float) -> str:
    if not -math.inf < log_p < -700:
        return "NA" if np.isnan(log_p) else f"{math.exp(log_p):.3g}"
    return f"<1e{math.ceil(log_p / math.log(10))}"


def _mark(log_p: float) -> str:
    return next((mark for level, mark in _MARKS if log_p < math.log(level)), "")
