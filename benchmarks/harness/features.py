"""Each public function and option as a call that gives one array, beside the same by hand."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import jaxols
from harness import by_hand
from harness.samples import Family, Sample, Settings

ARRAYS = "numpy", "jax", "jit", "vmap", "grad"
TABLES = "pandas", "polars", "pyarrow"
GRID = np.geomspace(0.1, 1000, 20)


class Feature(NamedTuple):
    family: Family
    ours: Callable[[Any, Settings], Any]
    peer: Callable[[Any, Sample, Settings], Any]
    ways: tuple[str, ...] = ARRAYS
    ones: bool = True
    """Whether the peer's design starts with them."""
    random: bool = False
    """Whether the answers differ by chance. Such peers are NumPy's alone."""


def ols(d: Sample, s: Settings, **options: Any) -> jaxols.Fit:
    return jaxols.ols(d.X, d.y, missing=s.missing, **options)


def lstsq(d: Sample, s: Settings, **options: Any) -> Any:
    mask = (d.X == d.X).all(-1) if s.missing == "drop" else None
    return jaxols.lstsq(d.X, d.y, mask=mask, **options)


def coef(xp: Any, d: Sample, s: Settings) -> Any:
    return by_hand.solve(xp, d, s).coef


def weighted(name: str) -> Feature:
    return Feature(
        "batch",
        lambda d, s: ols(d, s, **{name: getattr(d, name)}).coef,
        lambda xp, d, s: by_hand.solve(xp, d, s, getattr(d, name)).coef,
    )


def robust(kind: str, cov: Callable[[Sample, Settings], Any]) -> Feature:
    peer = by_hand.jackknife if kind == "jackknife" else partial(by_hand.robust, kind)
    return Feature("batch", lambda d, s: ols(d, s, cov=cov(d, s)).stderr, peer)


def clusters(d: Sample, s: Settings, kind: Any = "HC1") -> jaxols.Cluster:
    return jaxols.Cluster(d.codes, kind=kind, num_clusters=s.groups)


def rolling(kind: str) -> Feature:
    def ours(d: Sample, s: Settings) -> Any:
        window, halflife = (s.window if kind == name else None for name in ("window", "halflife"))
        options: Any = {"halflife": halflife, "min_periods": 1, "missing": s.missing}
        return jaxols.rolling(d.X, d.y, window, **options).coef[s.window :]

    return Feature("long", ours, partial(by_hand.rolling, kind), ARRAYS + TABLES[:2])


def accumulated(d: Sample, s: Settings) -> Any:
    half = len(d.y) // 2
    first = jaxols.accumulate(d.X[:half], d.y[:half], missing=s.missing)
    return first.update(d.X[half:], d.y[half:]).fit().coef


def resampled(ours: Callable[..., Any], peer: Any) -> Feature:
    def call(d: Sample, s: Settings) -> Any:
        return ours(d, s, key=0, draws=s.draws, missing=s.missing, progress=False)

    return Feature("resampled", call, peer, (*ARRAYS[:4], "pandas"), random=True)


def bootstrap(name: str, scheme: Any) -> Feature:
    return resampled(
        lambda d, s, **options: jaxols.bootstrap(d.X, d.y, scheme=scheme, **options).stderr,
        partial(by_hand.bootstrap, name),
    )


def cross_validate(folds: Any) -> Feature:
    def ours(d: Sample, s: Settings) -> Any:
        options: Any = {"folds": folds, "ridge": GRID, "missing": s.missing, "progress": False}
        return jaxols.cross_validate(d.X, d.y, **options).mse

    peer = partial(by_hand.cross_validate, folds, GRID)
    return Feature("long", ours, peer, (*ARRAYS[:4], "polars"), random=True)


def model(table: Any, **options: Any) -> Any:
    names = getattr(table, "column_names", None) or list(table.columns)
    return jaxols.lm(f"y ~ {' + '.join(n for n in names if n[0] == 'x')}", table, **options)


def fitted_by_group(xp: Any, d: Sample, s: Settings) -> Any:
    return xp.einsum("np,np->n", d.X, by_hand.grouped(xp, d, s)[d.codes])


FEATURES = {
    "ols": Feature("batch", lambda d, s: ols(d, s).coef, coef),
    "one regression": Feature("one", lambda d, s: ols(d, s).coef, coef, ARRAYS + TABLES),
    "many outcomes": Feature("outcomes", lambda d, s: ols(d, s).coef, by_hand.many_outcomes),
    "no intercept": Feature(
        "batch", lambda d, s: ols(d, s, intercept=False).coef, coef, ones=False
    ),
    **{name: weighted(name) for name in ("weights", "counts", "mask")},
    "ridge": Feature(
        "batch",
        lambda d, s: ols(d, s, ridge=3.0).coef,
        lambda xp, d, s: by_hand.solve(xp, d, s, ridge=3.0).coef,
    ),
    "method=qr": Feature("batch", lambda d, s: ols(d, s, method="qr").coef, by_hand.by_qr),
    "method=cholesky": Feature("batch", lambda d, s: ols(d, s, method="cholesky").coef, coef),
    "lstsq": Feature("batch", lstsq, coef, ones=False),
    "wide ridge": Feature("wide", partial(lstsq, ridge=1.0), by_hand.wide_ridge, ones=False),
    "sigma2": Feature(
        "batch", lambda d, s: ols(d, s).sigma2, lambda *given: by_hand.solve(*given).sigma2
    ),
    "pvalues": Feature("batch", lambda d, s: ols(d, s).pvalues, by_hand.pvalues),
    "conf_int": Feature("batch", lambda d, s: ols(d, s).conf_int(), by_hand.conf_int),
    "HC1": robust("HC1", lambda d, s: "HC1"),
    "HC3": robust("HC3", lambda d, s: "HC3"),
    "HAC": robust("HAC", lambda d, s: jaxols.HAC(4)),
    "Cluster": robust("cluster", clusters),
    "jackknife": robust("jackknife", partial(clusters, kind="jackknife")),
    "wald_test": Feature(
        "batch",
        lambda d, s: ols(d, s).wald_test(np.eye(d.X.shape[-1] + 1)[-1]).statistic,
        by_hand.last_f,
    ),
    "anova": Feature(
        "batch",
        lambda d, s: (
            jaxols.anova(
                ols(d._replace(X=d.X[..., :-1]), s, mask=d.X[..., 0] == d.X[..., 0]), ols(d, s)
            ).statistic
        ),
        by_hand.last_f,
    ),
    "residuals": Feature(
        "batch",
        lambda d, s: ols(d, s).residuals(d.X, d.y),
        lambda xp, d, s: d.y - (d.X @ coef(xp, d, s)[..., None])[..., 0],
    ),
    "predict_interval": Feature(
        "batch", lambda d, s: ols(d, s).predict_interval(d.X), by_hand.prediction_bounds
    ),
    "diagnose": Feature(
        "batch",
        lambda d, s: jaxols.diagnose(d.X, d.y, missing=s.missing).cooks_distance,
        by_hand.cooks_distance,
    ),
    "grouped": Feature(
        "long",
        lambda d, s: jaxols.grouped(d.X, d.y, d.codes, num_groups=s.groups, missing=s.missing).coef,
        by_hand.grouped,
        ARRAYS + TABLES[:2],
    ),
    "rolling": rolling("window"),
    "expanding": rolling("expanding"),
    "halflife": rolling("halflife"),
    "accumulate": Feature("one", accumulated, coef, (*ARRAYS[:4], "pandas")),
    **{name: bootstrap(name, name) for name in ("pairs", "residual", "wild", "bayesian")},
    "blocks": bootstrap("blocks", jaxols.Block(5)),
    "wild_cluster_test": resampled(
        lambda d, s, **options: (
            1 + jaxols.wild_cluster_test(d.X, d.y, clusters(d, s), term=-1, **options).pvalue
        ),
        partial(by_hand.tested, "wild"),
    ),
    "permutation_test": resampled(
        lambda d, s, **options: 1 + jaxols.permutation_test(d.X, d.y, term=-1, **options).pvalue,
        partial(by_hand.tested, "permutation"),
    ),
    "10-fold": cross_validate(10),
    "leave-one-out": cross_validate("loo"),
    "lm": Feature("one", lambda table, s: model(table).fit.coef, coef, TABLES),
    "lm by": Feature(
        "long",
        lambda table, s: np.reshape(model(table, by="g").tidy()["estimate"], (s.groups, -1)),
        by_hand.grouped,
        TABLES,
    ),
    "lm window": Feature(
        "long",
        lambda table, s: model(table, window=s.window, min_periods=1).fit.coef[s.window :],
        partial(by_hand.rolling, "window"),
        TABLES,
    ),
    "lm augment": Feature(
        "long",
        lambda table, s: np.asarray(model(table, by="g").augment()["fitted"]),
        fitted_by_group,
        TABLES,
    ),
}
