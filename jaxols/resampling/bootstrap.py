"""`bootstrap`."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, Literal, get_args

import jax
import numpy as np

from jaxols.boundary.inputs import check_indexes
from jaxols.boundary.options import Method, Missing, check_choice, check_options
from jaxols.boundary.transfer import any_traced, numpy_scope, own_transfers, standard_promotion
from jaxols.core.status import FAILED, Status, has
from jaxols.front.call import Call
from jaxols.front.covariances import Cluster, Covariance, Errors
from jaxols.resampling import schemes, shortcuts
from jaxols.resampling.intervals import Bootstrap, Interval, acceleration
from jaxols.resampling.randomness import WildWeights, check_draws, seed_of
from jaxols.resampling.refits import Measure, each_fit, refits
from jaxols.resampling.rows import Labels
from jaxols.resampling.running import Tally, check_results
from jaxols.resampling.sample import Sample
from jaxols.resampling.schemes import Block, Scheme
from jaxols.statistics.fit import Fit

SchemeName = Literal["pairs", "residual", "wild", "bayesian"]


@own_transfers()
@standard_promotion()
def bootstrap(
    X: Any,
    y: Any,
    *,
    key: Any,
    draws: int = 9999,
    scheme: SchemeName | Block = "pairs",
    clusters: Any = None,
    statistic: Callable[[Fit], Any] | None = None,
    interval: Interval = "percentile",
    wild_weights: WildWeights = "rademacher",
    intercept: bool = True,
    weights: Any = None,
    counts: Any = None,
    mask: Any = None,
    missing: Missing = "propagate",
    ridge: Any = 0.0,
    method: Method = "auto",
    cov: Covariance = "classical",
    progress: bool = True,
) -> Bootstrap:
    """The distribution of a statistic over resamples, for one regression or a batch.

    Only the used rows are resampled, and all regressions share their random numbers. The options
    that are not described here are those of `ols`.

    Args:
        key: An integer or a JAX key. The same key gives the same draws, and more draws add to them.
        scheme: `"pairs"` draws rows. `"bayesian"` gives them random weights. `"residual"` keeps `X`
            and draws the residuals, centred and scaled by `sqrt(nobs / df_resid)`. `"wild"` gives
            each residual a random factor. `Block(length)` draws runs of rows of a time series.
        clusters: A label for each row, to resample or weigh whole clusters. `cov=Cluster(ids)`
            does that too, and then a cluster that is drawn twice counts as two.
        statistic: A function of one unbatched `Fit` that JAX can trace. By default `coef`.
        interval: What `conf_int` gives: `"percentile"`, `"basic"`, `"bca"`, or for the default
            statistic `"studentized"`, which divides by the standard errors of `cov`.
        wild_weights: The factors of `"wild"`: `"rademacher"`, `"mammen"` or `"webb"`.
        progress: Whether slow work shows a bar, on a terminal or in a notebook.

    Example:
        >>> x = np.arange(30.0)
        >>> result = bootstrap(x, 1 + 2 * x + np.sin(x), key=0, draws=999)
        >>> result.draws.shape, result.conf_int()[1].round(1)
        ((999, 2), array([2., 2.]))
    """
    count, seed = check_draws(draws), seed_of(key)
    check_choice("interval", interval, get_args(Interval))
    if statistic is not None and not callable(statistic):
        raise TypeError(f"statistic must be a function of a Fit, got {statistic!r}")
    if statistic is not None and interval == "studentized":
        raise ValueError('A "studentized" interval needs standard errors, so it is for coef alone')
    labels = _clusters(clusters, cov)
    chosen = _scheme(scheme, wild_weights, labels is not None)
    by_row = {"weights": weights, "counts": counts, "mask": mask}
    ids = {"clusters": getattr(clusters, "ids", clusters), "ids": getattr(cov, "ids", None)}
    check_indexes({"X": X, "y": y, **by_row, **ids})
    call = Call(check_options(intercept, missing, method, statistics=True), X, y, ridge, **by_row)
    sample = Sample(call, progress, labels, seed=seed)
    length = int(chosen.length) if isinstance(chosen, Block) else 1
    if length >= max(sample.n, 2):
        raise ValueError(f"Block({length}) must be shorter than the {sample.n} rows")

    errors, measure = sample.errors(cov), _measure(statistic, interval)
    outcome = sample.solution.outcome
    if measure is None:
        errors, estimate, scale = sample.errors("classical"), outcome.coef.copy(), None
    else:
        estimate, scale = _of_all_rows(sample, errors, measure)
    check_results("The draws", count * (2 if interval == "studentized" else 1), estimate.shape)
    # With no residuals, or only one way to resample, the draws would claim a perfect estimate.
    usable = ~has(outcome.flags, FAILED | Status.NO_DEGREES_OF_FREEDOM)
    usable &= sample.units.size > length
    run = partial(_run, sample, errors, measure, sample.xp.asarray(usable))

    values, stderrs = run("Bootstrap", chosen, count)
    if interval == "bca":
        jackknife, xp = schemes.LeaveOut(length), sample.xp
        runs = int(jackknife.count(sample.capacity))
        check_results("The jackknife", runs, estimate.shape)
        left_out, _ = run("Jackknife", jackknife, runs)
        real = xp.arange(runs).reshape(-1, *[1] * usable.ndim) < jackknife.count(sample.units.size)
        real = real.reshape(real.shape + (1,) * (left_out.ndim - real.ndim))
        scale = acceleration(xp.where(real, left_out, xp.nan))
    axes = estimate.ndim - len(sample.batch_shape)
    return sample.returned(Bootstrap(estimate, values, interval, axes, scale, stderrs))


def _run(
    sample: Sample,
    errors: Errors,
    measure: Measure | None,
    usable: Any,
    label: str,
    scheme: Scheme,
    count: int,
) -> tuple[Any, Any]:
    """The statistic of each draw, and its standard error if it is measured."""
    run = sample.runner.run
    chunk, width = refits(sample, scheme, errors, measure or _coef, usable)
    if measure is not None or not shortcuts.applies(sample, scheme):
        return run(label, chunk, count, width).each
    quick, quick_width = shortcuts.shortcut(sample, scheme, usable)
    values, doubts = run(label, quick, count, quick_width).each
    return run("Refits", chunk, doubts, max(width // 8, 1), Tally((values, None))).each


def _coef(fit: Fit) -> tuple[Any, None]:
    return fit.coef, None


def _measure(statistic: Callable[[Fit], Any] | None, interval: Interval) -> Measure | None:
    if interval == "studentized":
        return lambda fit: (fit.coef, fit.stderr)
    return None if statistic is None else lambda fit: (each_fit(statistic, fit), None)


def _of_all_rows(sample: Sample, errors: Errors, measure: Measure) -> tuple[Any, Any]:
    with numpy_scope() if sample.xp is np else nullcontext():
        measured, axis = measure(sample.refit(errors)), len(sample.batch_shape)
        return jax.tree.map(lambda part: sample.xp.array(part).squeeze(axis), measured)


def _clusters(clusters: Any, cov: Covariance) -> Labels | None:
    if not isinstance(cov, Cluster):
        return None if clusters is None else Labels.of("clusters", clusters)
    labels = Labels.of("ids", cov)
    if clusters is not None and clusters is not cov and clusters is not cov.ids:
        codes = labels.codes, Labels.of("clusters", clusters).codes
        if any_traced(codes) or not np.array_equal(*codes):
            raise ValueError("cov=Cluster(ids) resamples those clusters, so leave clusters out")
    return labels


def _scheme(scheme: Any, wild_weights: WildWeights, clustered: bool) -> Scheme:
    check_choice("wild_weights", wild_weights, get_args(WildWeights))
    named: dict[str, Scheme] = {
        "pairs": schemes.PAIRS,
        "residual": schemes.Residual(),
        "wild": schemes.Wild(wild_weights),
        "bayesian": schemes.Bayesian(),
    }
    if not (isinstance(scheme, Block) or (isinstance(scheme, str) and scheme in named)):
        raise ValueError(
            f"scheme must be {', '.join(map(repr, named))} or jaxols.Block(length), got {scheme!r}"
        )
    if clustered and (isinstance(scheme, Block) or scheme == "residual"):
        raise ValueError(
            f'{scheme!r} cannot keep clusters whole; use "pairs", "wild" or "bayesian"'
        )
    if wild_weights != "rademacher" and scheme != "wild":
        raise ValueError(f'wild_weights={wild_weights!r} needs scheme="wild"')
    return scheme if isinstance(scheme, Block) else named[scheme]
