"""Rows that come in chunks give the fit of all of them."""

import pickle
import sys
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxols import Accumulator, Cluster, Status, accumulate, lstsq, ols
from jaxols.boundary import programs, progress
from jaxols.front import pieces, placement
from tests.support import (
    B,
    K,
    M,
    N,
    Terminal,
    assert_close,
    assert_failed,
    assert_fit,
    assert_promise,
    conditioned,
    exact_fit,
    exact_fits,
    numpy_fits,
    regressions,
    stacked,
)

CUTS = [0, 0, 1, 3, 3, 12, N]
"""With chunks that are empty, and shorter than they are wide."""


def chunks(axis, *arrays):
    return zip(*(np.split(array, CUTS[1:-1], axis) for array in arrays), strict=True)


def merged_at_random(rng, parts):
    parts = list(parts)
    while len(parts) > 1:
        first, second = (parts.pop(rng.integers(len(parts))) for _ in range(2))
        parts.append(first.merge(second))
    return parts[0]


@pytest.mark.parametrize("intercept", [True, False])
def test_any_split_and_order_keep_the_promise(rng, intercept):
    X, y = regressions(rng, (10,))
    X[1], X[2] = conditioned(rng, N, K, 1e5), conditioned(rng, N, K, 1e11)
    X[3], y[3] = X[3] + 1e9, y[3] + 1e9
    X[4], y[4] = X[4] * [1e-200, 1, 1e200], y[4] * 1e100
    y[5] = X[5] @ [1, 2, 3] + 1e-9 * y[5]
    X[6, :, 0], X[7, 12:] = np.arange(N) < 3, X[7, 12:] + 1e6
    X[8, 20, 1], X[9, :, 2] = 1e10, X[9, :, 2] if intercept else 7
    weights = rng.uniform(0.5, 2, N)
    parts = [
        accumulate(X, y, weights=w[0], intercept=intercept)
        for X, y, w in chunks(1, X, y, weights[None])
    ]
    for whole in reduce(Accumulator.merge, parts), merged_at_random(rng, parts):
        fit = whole.fit()
        assert fit.ok.all()
        assert_promise(fit, X, y, intercept=intercept, weights=weights)
    assert_fit(fit[9], exact_fit(X[9], y[9], intercept=intercept, weights=weights))
    assert_allclose(fit.loglik[0], ols(X[0], y[0], intercept=intercept, weights=weights).loglik)


def test_a_bad_regression_gets_its_status(rng):
    X, y = regressions(rng, (10,))
    weights = np.ones((10, N))
    X[0, 5, 1], y[1, 0], weights[2, 13], weights[3] = np.nan, np.inf, -1, 0
    X[4, :, 2], X[5, :, 1], weights[6, K + 1 :] = 2 * X[4, :, 0], 3, 0
    fit = merged_at_random(
        rng, (accumulate(X, y, weights=w) for X, y, w in chunks(1, X, y, weights))
    ).fit()
    assert_failed(fit[:2], Status.NON_FINITE)
    assert_failed(fit[2], Status.BAD_WEIGHT)
    assert_failed(fit[3], Status.EMPTY)
    assert_fit(fit[4], exact_fit(X[4], y[4], dropped=[2]))
    assert_fit(fit[5], exact_fit(X[5], y[5], dropped=[1]))
    assert fit.status[6] == Status.NO_DEGREES_OF_FREEDOM
    assert_fit(fit[7:], exact_fits(X[7:], y[7:]))


@pytest.mark.parametrize("missing", ["propagate", "drop"])
def test_many_outcomes_and_options_that_only_some_chunks_have(rng, missing):
    X, Y = regressions(rng, (), outcomes=M)
    Y[2, 1], counts = np.nan, np.arange(N) % 3 * (np.arange(N) >= 12) + (np.arange(N) < 12)
    first = accumulate(X[:12], Y[:12], missing=missing)
    whole = pickle.loads(pickle.dumps(first)).update(X[12:], Y[12:], counts=counts[12:])
    X, Y = X.repeat(counts, 0), Y.repeat(counts, 0)
    assert_fit(whole.fit()[[0, 2, 3]], exact_fits(X, Y.T[[0, 2, 3]]))
    assert_close(whole.fit(ridge=2).coef[0], exact_fit(X, Y[:, 0], ridge=2).coef, axes=1)
    assert whole.fit().predict(X).shape == Y.shape
    if missing == "drop":
        assert_fit(whole.fit()[1], exact_fit(X, Y[:, 1], weights=~np.isnan(Y[:, 1])))
    else:
        assert_failed(whole.fit()[1], Status.NON_FINITE)


def test_groups_span_chunks(rng):
    X, Y = regressions(rng, (), n=20 * N, outcomes=2)
    groups, X = rng.integers(-1, B - 1, len(X)), X + 1e6
    X[groups == 1, 2] = X[groups == 1, 0]
    cuts = 20 * np.array(CUTS[1:-1])
    parts = zip(*(np.split(array, cuts) for array in (X, Y, groups)), strict=True)
    fit = merged_at_random(rng, (accumulate(*part, B) for part in parts)).fit()
    assert fit.batch_shape == (B, 2)
    wanted = [
        exact_fit(X, Y[:, 1], weights=groups == g, dropped=[2] * (g == 1)) for g in range(B - 1)
    ]
    assert_fit(fit[:-1, 1], stacked(wanted))
    assert_failed(fit[-1], Status.EMPTY)


def test_chunks_of_any_length_share_their_programs(rng):
    X, y = regressions(rng, (), n=40_000)
    cuts = np.sort(rng.integers(len(y), size=40))
    whole = accumulate(X[:0], y[:0])
    whole.merge(whole)
    before = len(programs._kept)
    for part in zip(np.split(X, cuts), np.split(y, cuts), strict=True):
        whole = whole.update(*part)
    assert len(programs._kept) <= before + 1
    assert_fit(whole.fit(), numpy_fits(X, y))


def test_a_long_scan_in_32_bits_loses_nothing(rng):
    X, y = regressions(rng, (), n=5000 * 8, dtype=np.float32)
    X += 1000
    by_row = {"counts": np.full(8, 1001), "weights": np.full(8, 2, np.float32)}

    def step(so_far, chunk):
        return so_far.update(*chunk, **by_row), None

    start = accumulate(np.empty((0, K)), np.empty(0))
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        fit = jax.lax.scan(step, start, (X.reshape(-1, 8, K), y.reshape(-1, 8)))[0].fit()
    assert isinstance(fit.coef, jax.Array)
    assert (fit.coef.dtype, int(fit.nobs)) == (np.float32, 1001 * len(y))
    assert_allclose(fit.coef, numpy_fits(X, y).coef, 3e-7)
    assert_allclose(fit.r2, numpy_fits(X, y).r2, 1e-6)


def test_jax_arrays_give_jax_arrays(rng):
    X, y = regressions(rng, (), dtype=np.float32)
    X[:, 2] = X[:, 0] / 3
    fit = accumulate(jnp.asarray(X[:9]), y[:9]).update(X[9:], y[9:]).fit()
    assert isinstance(fit.coef, jax.Array)
    assert_fit(fit, exact_fit(X, y, dropped=[2]), 1e-5)


def test_vmap_works_and_grad_is_refused(rng):
    X, y = regressions(rng, dtype=np.float32)

    def coef(y):
        return accumulate(X[0], y).fit().coef

    assert_close(jax.vmap(coef)(y), exact_fits(X[0], y).coef, 1e-6, 1)
    with pytest.raises(TypeError, match="no derivatives"):
        jax.jacobian(coef)(y[0])


def test_tables_and_masked_arrays(rng):
    X, Y = regressions(rng, (), outcomes=M)
    table, hidden = pd.DataFrame(X, columns=[*"abc"]), np.arange(N * M).reshape(N, M) == N * M - 1
    first = accumulate(table[:12], np.ma.array(Y[:12]))
    rest = np.ma.array(Y[12:], mask=hidden[12:])
    assert_fit(first.update(table[12:], rest).fit(), exact_fits(X, Y.T, weights=~hidden.T))
    with pytest.raises(ValueError, match="another order"):
        first.update(table[12:][[*"bac"]], rest)
    with pytest.raises(ValueError, match="different indexes"):
        accumulate(table, Y, pd.Series(np.zeros(N, int))[::-1], 1)


def test_a_long_file_streams_through_with_a_bar(rng, tmp_path, monkeypatch):
    X, y = regressions(rng, (), n=1000)
    np.save(tmp_path / "X.npy", X)
    mapped, cov = np.load(tmp_path / "X.npy", mmap_mode="r"), Cluster(np.arange(1000) % 7)
    wanted = ols(X, y, cov=cov)

    monkeypatch.setattr(placement, "SLOW_VALUES", 1000)
    monkeypatch.setattr(pieces, "_PIECES", [(0, 128)])
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", Terminal())
    assert_fit(ols(mapped, y, cov=cov), wanted)
    assert "Rows" in sys.stderr.getvalue()
    X[:, 2] = X[:, 0] * 2
    assert_close(lstsq(X, y), np.linalg.lstsq(X, y)[0], axes=1)


def test_bad_arguments(rng):
    X, y = regressions(rng, ())
    start = accumulate(X, y)
    with pytest.raises(ValueError, match="number of columns: 3 and 2"):
        start.update(X[:, :2], y)
    with pytest.raises(ValueError, match="intercept or missing"):
        start.merge(accumulate(X, y, missing="drop"))
    with pytest.raises(ValueError, match="with every chunk"):
        start.update(X, y, groups=np.zeros(N, int))
    with pytest.raises(ValueError, match="groups and num_groups go together"):
        accumulate(X, y, np.zeros(N, int))
    with pytest.raises(TypeError, match="must be an Accumulator"):
        start.merge(start.fit())
    assert_array_equal(start.fit().nobs, N)
