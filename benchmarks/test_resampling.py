"""Resampling beside the libraries that do each kind, random numbers included.

A shape is draws x rows x columns, or outcomes or penalties in place of the draws.
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from arch.bootstrap import IIDBootstrap
from nilearn.mass_univariate import permuted_ols
from sklearn.linear_model import RidgeCV

import jaxols
from harness.fresh import MEASURES_MEMORY, forget_peak, peak_resident_bytes
from harness.problems import Shape
from harness.report import Figure
from harness.timing import ONCE

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("_only_float64")]


def data(shape, *outcomes):
    """The first column has no effect."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(shape.n, shape.k))
    signal = 1 + X[:, 1:].sum(1) / shape.k
    return X, (signal + rng.normal(size=(*outcomes, shape.n))).T.copy()


@pytest.mark.shapes(Shape(10_000, 5_000, 8), Shape(100_000, 100, 3))
def test_pairs(benchmark, record, shape):
    (X, y), draws, rng = data(shape), shape.batch, np.random.default_rng(0)
    A, run = sm.add_constant(X), partial(jaxols.bootstrap, X, y, key=0, draws=draws)
    stderr = run().stderr
    benchmark(run)

    def coef(A, y):
        return np.linalg.lstsq(A, y)[0]

    def by_loop():
        resamples = (rng.integers(shape.n, size=shape.n) for _ in range(draws))
        return np.array([coef(A[rows], y[rows]) for rows in resamples])

    def agrees(theirs):
        np.testing.assert_allclose(stderr, theirs.std(0), 5 / draws**0.5)

    row = record(draws)
    by_arch = partial(IIDBootstrap(A, y, seed=0).apply, coef, draws)
    peers = {"arch": ONCE.time(by_arch, agrees), "loop": ONCE.time(by_loop, agrees)}
    row.speedup("the faster", min(peers.values()), at_least=20 if shape.n > 100 else 30)
    row.speedups(peers)


@pytest.mark.shapes(Shape(10_000, 5_000, 8))
def test_other_bootstraps(benchmark, record, stopwatch, shape, pytestconfig):
    run = partial(jaxols.bootstrap, *data(shape), key=0, draws=shape.batch)
    benchmark(run)
    others = {name: {"scheme": name} for name in ("wild", "residual", "bayesian")}
    others |= {"blocks": {"scheme": jaxols.Block(10)}, "bca": {"interval": "bca"}}
    others |= {"studentized": {"interval": "studentized", "cov": "HC1"}}
    others |= {"r2": {"statistic": lambda fit: fit.r2}}
    row = record(shape.batch)
    for name in ["wild"] if pytestconfig.option.tiny else others:
        seconds = stopwatch.time(partial(run, **others[name])).seconds
        row.figures.append(Figure(f"{name} over pairs", seconds / row.seconds))


@pytest.mark.shapes(Shape(9_999, 100_000, 10))
def test_wild_cluster(benchmark, record, shape):
    (X, y), ids = data(shape), np.arange(shape.n) % min(50, shape.n // 2)
    run = partial(jaxols.wild_cluster_test, X, y, ids, term=1, key=0, draws=shape.batch)
    test = run()
    benchmark(run)
    row = record(shape.batch)
    # It is not among the extras, since its Numba needs an older NumPy.
    wildboottest = pytest.importorskip(
        "wildboottest.wildboottest", exc_type=ImportError
    ).wildboottest
    frame = sm.add_constant(pd.DataFrame(X).add_prefix("x"))

    def theirs():
        model = sm.OLS(pd.Series(y), frame)
        return wildboottest(model, B=shape.batch, cluster=ids, param="x0", seed=1, show=False)

    def agrees(table):
        np.testing.assert_allclose(test.statistic, table["statistic"].iloc[0])
        assert abs(test.pvalue - table["p-value"].iloc[0]) < 3 / shape.batch**0.5

    row.speedup("wildboottest", ONCE.time(theirs, agrees), at_least=30)


@pytest.mark.shapes(Shape(10_000, 200, 1), Shape(10_000, 200, 4))
def test_permutation(benchmark, record, shape):
    (X, Y), draws = data(shape, shape.batch), 1000
    run = partial(jaxols.permutation_test, X, Y, term=1, key=0, draws=draws)
    test = run()
    benchmark(run)
    options = {"n_perm": draws, "random_state": 0, "output_type": "dict"}
    theirs = partial(permuted_ols, X[:, :1], Y, X[:, 1:] if shape.k > 1 else None, **options)

    def agrees(answer):
        np.testing.assert_allclose(test.statistic, answer["t"][0], 0.05, 1e-6)
        np.testing.assert_allclose(test.pvalue_fwer, 10 ** -answer["logp_max_t"][0], atol=0.15)

    record(draws * shape.batch).speedup("nilearn", ONCE.time(theirs, agrees), at_least=4)


@pytest.mark.shapes(Shape(50, 100_000, 50))
@pytest.mark.parametrize("folds", [10, "loo"])
def test_ridge(benchmark, record, shape, folds):
    (X, y), grid = data(shape), np.geomspace(1e-2, 1e5, shape.batch)
    run = partial(jaxols.cross_validate, X, y, folds=folds, ridge=grid)
    result = run()
    benchmark(run)
    model = (
        RidgeCV(grid)
        if folds == "loo"
        else RidgeCV(grid, cv=folds, scoring="neg_mean_squared_error")
    )

    def agrees(model):
        # scikit-learn averages the folds' means, which is the same where they are equal in size.
        even = folds == "loo" or shape.n % folds == 0
        np.testing.assert_allclose(result.mse.min(), -model.best_score_, 1e-9 if even else 0.2)

    theirs = ONCE.time(partial(model.fit, X, y), agrees)
    record(shape.batch).speedup("RidgeCV", theirs, at_least=6 if folds == "loo" else 100)


def working_memory(shape):
    X, y = data(shape)
    jaxols.bootstrap(X, y, key=0, draws=min(shape.batch, 1000))
    before = forget_peak()
    result = jaxols.bootstrap(X, y, key=0, draws=shape.batch)
    return peak_resident_bytes() - before - result.draws.nbytes


@pytest.mark.skipif(not MEASURES_MEMORY, reason="needs Linux's /proc")
@pytest.mark.shapes(Shape(1_000, 1_000, 4), Shape(1_000_000, 1_000, 4))
def test_memory_of_draws(benchmark, record, shape):
    """Beyond the result, in a new process that has compiled the programs."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        memory = benchmark.pedantic(lambda: pool.submit(working_memory, shape).result())
    record(shape.batch).figures.append(Figure("extra MB", memory / 1e6, at_most=64))
