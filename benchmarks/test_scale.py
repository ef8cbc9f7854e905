"""Rows that are not in one place: a stream, and Dask's arrays and frames."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import jaxols
from harness.fresh import MEASURES_MEMORY, peak_resident_bytes
from harness.problems import Shape
from harness.report import Figure
from harness.timing import ONCE

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("_only_float64")]


def rows(n, k, seed=0):
    """All slopes are one."""
    rng = np.random.default_rng(seed)
    X = rng.random((n, k))
    return X, X @ np.ones(k) + rng.random(n)


def stream(shape):
    """The seconds in jaxols, and the peak memory after a tenth of the chunks and after all."""
    warm = jaxols.accumulate(*rows(shape.n, shape.k))
    warm.merge(warm).fit()
    whole, seconds, peaks = None, 0.0, []
    for seed in range(shape.batch):
        X, y = rows(shape.n, shape.k, seed)
        start = time.perf_counter()
        whole = whole.update(X, y) if whole else jaxols.accumulate(X, y)
        seconds += time.perf_counter() - start
        del X, y
        peaks.append(peak_resident_bytes())
    assert whole.fit().nobs == shape.batch * shape.n
    np.testing.assert_allclose(whole.fit().coef[1:], 1, 6 / (shape.batch * shape.n) ** 0.5)
    return seconds, peaks[len(peaks) // 10], peaks[-1]


@pytest.mark.skipif(not MEASURES_MEMORY, reason="needs Linux's /proc")
@pytest.mark.shapes(Shape(500, 1_000_000, 8))
def test_stream(benchmark, record, stopwatch, shape):
    """In a new process. A shape is chunks x rows x columns; making them is not timed."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        seconds, early, peak = benchmark.pedantic(lambda: pool.submit(stream, shape).result())
    n = min(shape.batch * shape.n, 10_000_000)
    in_memory = stopwatch.time(partial(jaxols.ols, *rows(n, shape.k))).seconds
    share = in_memory * shape.batch * shape.n / n / seconds
    record(shape.batch).figures.extend(
        [
            Figure("million rows/s", shape.batch * shape.n / seconds / 1e6),
            Figure("share of the speed in memory", share, at_least=0.8),
            Figure("peak MB", peak / 1e6, at_most=1000),
            Figure("after a tenth", early / 1e6),
        ]
    )


@pytest.mark.shapes(Shape(1, 20_000_000, 16))
def test_dask_array(benchmark, record, shape):
    """The blocks are in memory, in Dask's own choice of size, on its threads."""
    X, y = rows(shape.n, shape.k)
    X = da.from_array(X, ("auto" if shape.n > 100 else 8, -1), name=False)
    y = da.from_array(y, X.chunks[:1], name=False)
    run = partial(jaxols.ols, X, y, intercept=False)
    agrees = partial(np.testing.assert_allclose, run().coef, rtol=1e-9)
    benchmark(run)
    theirs = ONCE.time(lambda: da.linalg.lstsq(X, y)[0].compute(), agrees)
    record(1).speedup("dask lstsq", theirs, at_least=10)


@pytest.mark.shapes(Shape(10_000, 2_000, 4))
def test_dask_frame(benchmark, record, shape):
    """The groups are shuffled across 20 partitions in memory."""
    X, y = rows(shape.batch * shape.n, shape.k)
    names, groups = [f"x{j}" for j in range(shape.k)], np.arange(len(y)) % shape.batch
    table = pd.DataFrame(X, columns=names).assign(
        y=y, g=np.random.default_rng(1).permutation(groups)
    )
    data = dd.from_pandas(table, 20 if shape.n > 100 else 2).persist()
    run = partial(jaxols.lm, f"y ~ {' + '.join(names)}", data, by="g")
    agrees = partial(np.testing.assert_allclose, run().fit.coef, atol=1e-9)
    benchmark(run)

    def by_numpy(group):
        design = np.column_stack([np.ones(len(group)), group[names].to_numpy()])
        return pd.Series(np.linalg.lstsq(design, group["y"].to_numpy())[0])

    meta = dict.fromkeys(range(shape.k + 1), float)
    applied = data.groupby("g")[[*names, "y"]].apply(by_numpy, meta=meta)
    theirs = ONCE.time(lambda: applied.compute().sort_index(), agrees)
    record(shape.batch).speedup("groupby.apply", theirs, at_least=5)
