"""`cov=`: against statsmodels and literal refits, with every way to weight and leave out rows."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from jaxols import HAC, Cluster, Status, ols
from jaxols.core import threads
from tests.support import B, K, M, N, assert_close, assert_failed, regressions, with_ones

IDS, IDS2 = np.arange(N) % 7, np.arange(N) // 3
KINDS = ["HC0", "HC1", "HC2", "HC3", "HAC", "cluster", "two-way", "jackknife"]


def covariance(kind, ids=IDS, ids2=IDS2):
    return {
        "HAC": HAC(5),
        "cluster": Cluster(ids),
        "two-way": Cluster(ids, ids2),
        "jackknife": Cluster(ids, kind="jackknife"),
    }.get(kind, kind)


def reference(kind, X, y, weights=None, ids=IDS, ids2=IDS2):
    """The covariance of one regression of full rank, and the degrees of freedom of its tests."""
    root = np.ones(len(y)) if weights is None else np.sqrt(weights)
    A, y = with_ones(X) * root[:, None], y * root
    model, groups = sm.OLS(y, A), np.unique(ids)
    if kind == "jackknife":
        refits = np.array([np.linalg.lstsq(A[ids != g], y[ids != g])[0] for g in groups])
        moves = refits - model.fit().params
        return moves.T @ moves * (len(groups) - 1) / len(groups), len(groups) - 1
    if kind == "HAC":
        return model.fit(cov_type=kind, cov_kwds={"maxlags": 5}).cov_params(), model.df_resid
    if kind.startswith("HC"):
        return model.fit(cov_type=kind).cov_params(), model.df_resid
    ways = [ids, ids2] if kind == "two-way" else [ids]
    fit = model.fit(cov_type="cluster", cov_kwds={"groups": np.transpose(ways).squeeze()})
    return fit.cov_params(), min(len(set(way)) for way in ways) - 1


def assert_cov(fit, wanted, tolerance=1e-10):
    scale = np.sqrt(np.abs(np.outer(np.diag(wanted), np.diag(wanted))))
    assert_close(fit / scale, wanted / scale, tolerance, axes=2)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=4)
@given(seed=st.integers(0, 2**32 - 1))
def test_weights_counts_masks_missing_rows_and_dropped_columns(kind, seed):
    rng = np.random.default_rng(seed)
    X, y = regressions(rng)
    weights, mask = rng.uniform(0.2, 5, (B, N)), np.ones((B, N), bool)
    counts = np.ones((B, N), int) if kind == "HAC" else rng.integers(1, 4, (B, N))
    weights[0, :3], mask[1, IDS == 2], y[2, 5:8], X[3, :, 1] = 0, False, np.nan, 2 * X[3, :, 0]
    X[0, 0], X[1, ~mask[1]], X[5, 4] = np.nan, np.inf, np.inf
    options = {"counts": None if kind == "HAC" else counts, "mask": mask, "missing": "drop"}
    fit = ols(X, y, weights=weights, cov=covariance(kind), **options)
    cov, stderr, pvalues, fvalue = fit.cov, fit.stderr, fit.pvalues, fit.fvalue

    assert np.isnan([*cov[5].flat, *stderr[5], fvalue[5], *cov[3, 2], *cov[3, :, 2]]).all()
    for i in range(5):
        rows = np.repeat(np.arange(N), counts[i] * (weights[i] > 0) * mask[i] * ~np.isnan(y[i]))
        kept = np.array([0, 1, 3]) if i == 3 else np.arange(K + 1)
        parts = X[i, rows][:, kept[1:] - 1], y[i, rows], weights[i, rows], IDS[rows], IDS2[rows]
        wanted, df = reference(kind, *parts)
        assert_cov(cov[i][np.ix_(kept, kept)], wanted)
        assert fit.df_test[i] == df
        errors = np.sqrt(np.where(np.diag(wanted) > 0, np.diag(wanted), np.nan))
        assert_allclose(stderr[i, kept], errors, rtol=1e-9)
        coef = fit.coef[i, kept]
        assert_allclose(pvalues[i, kept], 2 * stats.t.sf(abs(coef / errors), df), rtol=1e-8)
        wald = coef[1:] @ np.linalg.solve(wanted[1:, 1:], coef[1:]) / (len(kept) - 1)
        definite = np.linalg.eigvalsh(wanted[1:, 1:]).min() > 0
        assert_allclose(fvalue[i], wald if definite else np.nan, rtol=1e-8)


@pytest.mark.parametrize("kind", ["HC3", "HAC", "jackknife"])
def test_outcomes_that_share_a_design(rng, kind):
    X, y = regressions(rng, outcomes=M)
    cov = ols(X, y, cov=covariance(kind)).cov
    for i, j in np.ndindex(B, M):
        assert_cov(cov[i, j], reference(kind, X[i], y[i, :, j])[0])


@pytest.mark.parametrize("kind", ["HC3", "cluster"])
def test_offsets_and_units_cost_no_digits(rng, kind):
    X, y = regressions(rng)
    X = np.round(X * 1024)
    unit = np.array([1, 2.0**-500, 2.0**500])
    plain = ols(X, y, cov=covariance(kind))
    moved = ols((X + np.array([1.9e12, 0, 0])) * unit, y * 2.0**-300, cov=covariance(kind))
    assert_allclose(moved.stderr[:, 1:] * unit * 2.0**300, plain.stderr[:, 1:], rtol=1e-11)
    assert_allclose(moved.fvalue, plain.fvalue, rtol=1e-10)


def test_a_row_of_leverage_one_costs_only_the_coefficient_that_rests_on_it(rng):
    X, y = regressions(rng)
    X[..., 2] = np.arange(N) == 4
    fit = ols(X, y, cov="HC3")
    assert np.isnan([*fit.stderr[:, 3], *fit.fvalue, *fit.cov[:, 3].flat]).all()
    assert "cannot be estimated for x3" in fit[0].summary()
    for i, cov in enumerate(fit.cov):
        wanted, _ = reference("HC3", np.delete(X[i, :, :2], 4, 0), np.delete(y[i], 4))
        assert_cov(cov[:3, :3], wanted)


def test_the_jackknife_with_a_clusters_own_dummy(rng):
    X, y = regressions(rng)
    X[..., 0] = IDS == 3
    fit = ols(X, y, cov=covariance("jackknife"))
    assert np.isnan(fit.stderr[:, 1]).all()
    kept = np.ix_([0, 2, 3], [0, 2, 3])
    for i, cov in enumerate(fit.cov):
        assert_cov(cov[kept], reference("jackknife", X[i], y[i])[0][kept])


def test_too_few_clusters_or_a_penalty_give_no_number(rng):
    X, y = regressions(rng)
    ids = np.arange(N) % np.arange(1, B + 1)[:, None]
    fit = ols(X, y, cov=Cluster(ids), ridge=np.arange(B) == 5)
    assert_array_equal(fit.df_test, np.arange(B))
    assert_array_equal(np.isnan(fit.stderr).any(1), [1, 0, 0, 0, 0, 1])
    assert_array_equal(np.isnan(fit.fvalue), [1, 1, 1, 0, 0, 1])
    assert_cov(fit.cov[2], reference("cluster", X[2], y[2], ids=ids[2])[0])


def test_several_clusterings_of_one_regression(rng):
    X, y = regressions(rng, ())
    cov = ols(X, y, cov=Cluster(np.stack([IDS, IDS2]))).cov
    for got, ids in zip(cov, (IDS, IDS2), strict=True):
        assert_cov(got, reference("cluster", X, y, ids=ids)[0])


def test_more_lags_than_rows(rng):
    X, y = regressions(rng, ())
    fit, A = ols(X, y, cov=HAC(10**6)), with_ones(X)
    scores = np.linalg.pinv(A) * fit.residuals(X, y)
    bartlett = -np.abs(np.arange(N) - np.arange(N)[:, None]) / (10**6 + 1)
    assert_cov(fit.cov, scores @ bartlett @ scores.T)


def test_the_label_goes_with_its_dropped_row():
    x, y = [0, 1, 9, 2, 3, 4], [2, 3, np.nan, 7, 8, 10]
    fit = ols(x, y, missing="drop", cov=Cluster([0, 0, 3, 1, 1, 2]))
    assert_allclose(fit.stderr, [0.445421149, 0.0916515139], rtol=1e-9)
    assert fit.df_test == 2


LABELS = {
    "text": lambda ids: [None if i is None else f"firm {i}" for i in ids],
    "text and NaN": lambda ids: [np.nan if i is None else str(i) for i in ids],
    "floats": lambda ids: np.array(ids, float) / 7,
    "dates": lambda ids: np.array(ids, "datetime64[D]"),
    "masked": lambda ids: np.ma.masked_equal([-5 if i is None else i for i in ids], -5),
    "categories": lambda ids: pd.Series(pd.Categorical(ids, range(99))),
    "nullable": lambda ids: pd.array([None if i is None else str(i) for i in ids], "string"),
    "polars": lambda ids: pl.Series([None if i is None else 2**60 + i for i in ids]),
    "arrow": lambda ids: pa.array([None if i is None else 2**60 + i for i in ids]),
}


@pytest.mark.parametrize("make", LABELS.values(), ids=LABELS)
def test_labels_of_any_kind_and_missing_ones(rng, make):
    X, y = regressions(rng, ())
    ids = IDS.tolist()
    assert_cov(ols(X, y, cov=Cluster(make(ids))).cov, reference("cluster", X, y)[0])
    cov = Cluster(make([None, *ids[1:]]))
    assert_failed(ols(X, y, cov=cov), Status.NON_FINITE)
    wanted, _ = reference("cluster", X[1:], y[1:], ids=IDS[1:])
    assert_cov(ols(X, y, cov=cov, missing="drop").cov, wanted)
    assert_cov(ols(X, y, cov=cov, mask=np.arange(N) > 0).cov, wanted)


def test_traced_codes_under_vmap_in_float32(rng):
    X, y = regressions(rng, dtype=np.float32)
    ids = np.tile(IDS, (B, 1))
    ids[1, 3] = 8

    def fit_one(X, y, cov):
        return ols(X, y, cov=cov)

    fit = jax.jit(jax.vmap(fit_one))(X, y, Cluster(ids, np.tile(IDS2, (B, 1)), num_clusters=8))
    assert_failed(fit[1], Status.NON_FINITE)
    assert fit.cov.dtype == np.float32
    for i in (0, 2):
        assert_cov(fit.cov[i], reference("two-way", *map(np.float64, (X[i], y[i])))[0], 1e-4)


def test_jax_labels_need_no_count(rng):
    X, y = regressions(rng)
    cov = ols(X, y, cov=Cluster(jnp.asarray(IDS * 1000.5))).cov
    assert isinstance(cov, jax.Array)
    assert_cov(cov[0], reference("cluster", X[0], y[0])[0], 1e-4)


@pytest.mark.parametrize(
    ("kind", "batch", "n", "k"),
    [("HC3", 2, 30_011, 2), ("cluster", 2, 30_011, 2), ("HC1", 211, 131, 24)],
)
def test_segments_chunks_and_threads(rng, monkeypatch, kind, batch, n, k):
    monkeypatch.setattr(threads, "CORES", 2)
    X, y = regressions(rng, (batch,), n, k)
    ids = rng.integers(50, size=n)
    cov = ols(X, y, cov=covariance(kind, ids)).cov
    for i in (0, batch // 2, -1):
        assert_cov(cov[i], reference(kind, X[i], y[i], ids=ids)[0])


@pytest.mark.parametrize("shape", [(0, N, K), (B, 0, K), (B, N, 0), (B, 2, 5)], ids=str)
def test_degenerate_shapes(rng, shape):
    X, y = rng.normal(size=shape), rng.normal(size=shape[:2])
    fit = ols(X, y, cov=Cluster(IDS[: shape[1]], kind="jackknife"))
    assert fit.stderr.shape == (shape[0], shape[2] + 1)
    assert np.isnan(fit.fvalue).all()
    assert np.isfinite(fit.stderr).sum() == B * (shape[2] == 0)


X0, Y0 = np.zeros((N, K)), np.zeros(N)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ols(X0, Y0, cov="hc1"), ValueError, "cov must be .*'HC1'"),
        (lambda: ols(X0, Y0, cov=IDS), TypeError, "Cluster"),
        (lambda: ols(X0, Y0, cov=Cluster(IDS[1:])), ValueError, r"cluster ids.*got \(22,\)"),
        (lambda: ols(X0, Y0, cov=Cluster(IDS, IDS[1:])), ValueError, "ids2 has 22"),
        (lambda: ols(X0, Y0, cov=Cluster("firm")), ValueError, "a label for each row"),
        (lambda: ols(X0, Y0, cov=Cluster(Y0, num_clusters=3)), TypeError, "integer codes"),
        (lambda: ols(X0, Y0, counts=IDS, cov=HAC(2)), ValueError, "counts"),
        (lambda: ols(pd.DataFrame(X0), Y0, cov=Cluster(pd.Series(IDS)[::-1])), ValueError, "index"),
        (lambda: jax.jit(lambda i: ols(X0, Y0, cov=Cluster(i)))(IDS), TypeError, "num_clusters"),
        (lambda: Cluster(IDS, kind="HC2"), ValueError, "kind"),
        (lambda: Cluster(IDS, num_clusters=0), ValueError, "num_clusters"),
        (lambda: HAC(-1), ValueError, "lags"),
        (lambda: HAC(2.5), TypeError, "lags"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_quiet_group_keeps_its_error_beside_a_loud_one_in_float32(rng):
    X = np.broadcast_to(np.eye(K + 1)[np.arange(N) % 4, 1:], (B, N, K)).astype(np.float32)
    loud = np.geomspace(10, 1e4, B)[:, None]
    y = (rng.normal(size=(B, N)) * np.where(X[..., 0], loud, 1)).astype(np.float32)
    fit = ols(X, y, cov="HC3")
    wanted = ols(np.float64(X), np.float64(y), cov="HC3")
    assert_allclose(fit.stderr, wanted.stderr, rtol=2e-3)
    assert_allclose(np.diagonal(fit.cov, axis1=1, axis2=2), wanted.stderr**2, rtol=4e-3)
    assert_allclose(wanted.stderr[:, 0], y[:, ::4].std(1) * np.sqrt(6) / 5, rtol=1e-5)
    tests = fit.wald_test([1, 0, 0, 0]).statistic
    known = ~np.isnan(tests)
    assert known[:3].all()
    assert_allclose(tests[known], wanted.tvalues[known, 0] ** 2, rtol=0.05)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_variance_that_is_zero_by_construction_is_not_significant(rng, dtype):
    ids = np.arange(N) % 4
    X, y = np.eye(K + 1, dtype=dtype)[ids, 1:], rng.normal(size=N).astype(dtype)
    fit = ols(X, y, cov=Cluster(ids))
    assert np.isnan([*fit.pvalues, *fit.cov.flat, fit.fvalue, fit.wald_test([0, 1, 0, 0])[0]]).all()
