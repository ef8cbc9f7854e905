"""Dask's arrays and frames give what their rows would in memory."""

import os
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

from jaxols import HAC, Cluster, Status, accumulate, grouped, lm, lstsq, ols
from tests.support import B, K, M, N, assert_close, assert_fit, exact_fits, regressions, with_ones

ROWS = (0, 2, 9, N - 11)


def test_blocks_of_rows_and_of_the_batch(rng):
    X, Y = regressions(rng, outcomes=M)
    X, weights = X + 1e6, rng.uniform(0.5, 2, N)
    fit = ols(da.from_array(X, (3, ROWS, 2)), da.from_array(Y, (2, 5, M)), weights=weights)
    assert isinstance(fit.coef, np.ndarray)
    assert_fit(fit, exact_fits(X[:, None], Y.mT, weights=weights))
    assert fit.predict(X).shape == Y.shape


def test_whole_regressions_in_a_block_take_any_option(rng):
    X, y = regressions(rng, (2 * B,))
    fit = ols(da.from_array(X, (B, N, K)), y, cov=HAC(2))
    wanted = sm.OLS(y[-1], with_ones(X[-1])).fit(cov_type="HAC", cov_kwds={"maxlags": 2})
    assert_allclose(fit.stderr[-1], wanted.bse)


@pytest.mark.parametrize("kind", ["HC3", "cluster"])
def test_robust_errors_take_a_second_pass(rng, kind):
    (X, y), ids = regressions(rng, ()), np.arange(N) % 5 / 2
    cov = Cluster(da.from_array(ids, 4)) if kind == "cluster" else kind
    fit = ols(da.from_array(X, (ROWS, K)), da.from_array(y, 10), cov=cov)
    options = {"cov_kwds": {"groups": pd.factorize(ids)[0]}} if kind == "cluster" else {}
    assert_allclose(fit.cov, sm.OLS(y, with_ones(X)).fit(cov_type=kind, **options).cov_params())
    if kind == "cluster":
        ids[3] = np.nan
        fit = ols(da.from_array(X, (ROWS, K)), y, cov=Cluster(da.from_array(ids, 4)))
        assert fit.status == Status.NON_FINITE


def test_least_norm(rng):
    X, y = regressions(rng, ())
    X[:, 2] = 2 * X[:, 0]
    assert_close(lstsq(da.from_array(X, (ROWS, K)), y), np.linalg.lstsq(X, y)[0], axes=1)


@pytest.fixture
def data(rng):
    """Some groups and levels lie in one partition alone, and one level only in a dropped row."""
    table = pd.DataFrame(
        rng.normal(size=(240, 4)) + np.arange(240)[:, None] / 50, columns=[*"xzyv"]
    )
    table["g"] = [*rng.choice([*"cb"], 160), *rng.choice(["b", "a", None], 80)]
    table["f"] = [*rng.choice([*"uw"], 200), *rng.choice([*"tuw"], 40)]
    table.loc[5, ["f", "z"]], table.loc[7, "v"] = ("s", np.nan), np.nan
    return table.assign(w=rng.uniform(1, 2, 240), firm=rng.integers(9, size=240))


def in_partitions(table):
    spans = (0, 0), (0, 1), (1, 100), (100, 200), (200, 240)
    return dd.from_map(lambda span: table.iloc[slice(*span)], spans, meta=table.iloc[:0])


def assert_tables(got, wanted):
    pd.testing.assert_frame_equal(got, wanted, check_dtype=False, rtol=1e-9)


@pytest.mark.filterwarnings("ignore::jaxols.FitWarning")
def test_groups_levels_and_transforms_are_those_of_the_whole(data):
    formula = "y + v ~ center(x) + scale(center(z) > 0) + f"
    options = {"by": "g", "weights": "w", "cov": "HC1"}
    model, wanted = lm(formula, in_partitions(data), **options), lm(formula, data, **options)
    assert model.terms[-2:] == ["f[T.u]", "f[T.w]"]
    assert_tables(model.tidy(), wanted.tidy())
    assert_tables(model.glance(), wanted.glance())
    assert_tables(model.predict(data), wanted.predict(data))
    assert model.summary() == wanted.summary()


def test_one_model_with_clusters(data):
    power = 2  # noqa: F841
    model = lm("y ~ I(x ** power) + z", in_partitions(data), cov=Cluster("firm"))
    used = data.dropna(subset="z")
    wanted = smf.ols("y ~ I(x ** 2) + z", used).fit(
        cov_type="cluster", cov_kwds={"groups": used.firm}
    )
    assert_allclose([model.fit.coef, model.fit.stderr], [wanted.params, wanted.bse])
    assert "Rows dropped for a missing value: 1 of 240" in model.summary()
    assert_allclose(
        in_partitions(data).map_partitions(model.predict).compute(), wanted.predict(data)
    )
    with pytest.raises(TypeError, match="keeps no rows"):
        model.augment()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"window": 5}, "window needs the rows in order"),
        ("y ~ x", {"cov": HAC(1)}, "HAC needs"),
        ("y ~ x", {"cov": Cluster("firm"), "by": "g"}, "cannot be combined with by"),
        ("y ~ lag(x)", {}, r"lag\(\) reads rows"),
        ("y ~ poly(x, 2)", {}, r"poly\(x, 2\) learns from all rows"),
        ("y ~ I(x - x.mean())", {}, "depends on the other rows"),
        ("I(y.diff()) ~ x", {}, "depends on the other rows"),
        ("y ~ I(year - year.min())", {}, "depends on the other rows"),
        ("y ~ I(z.fillna(z.mean()))", {}, "depends on the other rows"),
        ("y ~ firn", {}, "Did you mean 'firm'"),
    ],
)
def test_what_cannot_be_honoured_is_refused(data, formula, options, message):
    with pytest.raises(ValueError, match=message):
        lm(formula, dd.from_pandas(data.assign(year=np.arange(240) // 80), 3), **options)


def test_categories_keep_their_order_though_partitions_have_their_own(data):
    def read(start):
        part = data.iloc[start : start + 120]
        return part.assign(f=pd.Categorical(part.f, sorted(set(part.f), reverse=True)))

    table = dd.from_map(read, [0, 120], meta=read(0).iloc[:0]).astype({"g": "category"})
    mean = table.x.mean()  # noqa: F841
    assert_tables(*(lm("y ~ I(x - 2) + z + f", t).tidy() for t in (table, table.compute())))
    assert_allclose(lm("y ~ I(x - mean)", table).fit.coef[0], data.y.mean())


def test_nothing_is_collected_in_silence(rng):
    X, y = (da.from_array(part, 10) for part in regressions(rng, ()))
    for refused in lambda: grouped(X, y, np.zeros(N)), lambda: accumulate(X, y):
        with pytest.raises(TypeError, match="X is a Dask collection"):
            refused()
    with pytest.raises(ValueError, match="HAC needs each regression's rows in one block"):
        ols(X, y, cov=HAC(1))
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        ols(X[y > 0], y[y > 0])


def test_a_worker_that_is_killed_changes_nothing(data, tmp_path):
    def read(start):
        # The first worker to get here dies, with the digests that it holds.
        if start == 180 and os.getpid() != parent and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return data.iloc[start : start + 20]

    parent, table = os.getpid(), dd.from_map(read, range(0, 240, 20), meta=data.iloc[:0])
    loopback = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with (
        dask.config.set({"temporary-directory": str(tmp_path)}),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            **loopback,
        ) as cluster,
        Client(cluster),
    ):
        fit, wanted = (lm("y ~ x", table, by="g").fit for _ in range(2))
    assert (tmp_path / "killed").exists()
    assert_array_equal([fit.coef, fit.stderr], [wanted.coef, wanted.stderr])
    assert_fit(fit, lm("y ~ x", data, by="g").fit)
