"""Weights, counts, masks and missing values."""

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_array_equal

from jaxols import Status, ols
from tests.support import (
    B,
    M,
    N,
    assert_failed,
    assert_fit,
    assert_promise,
    exact_fit,
    exact_fits,
    regressions,
    stacked,
)

methods = pytest.mark.parametrize("method", ["auto", "qr", "cholesky"])


def some_rows(rng):
    """A mask that leaves out the first row, on which the fast route would centre, and others."""
    return (rng.random((B, N)) < 0.75) & (np.arange(N) > 0)


def spoil(rng, X, y, unused):
    junk = [nan, inf, -inf, 1e308]
    X[unused], y[unused] = rng.choice(junk, X[unused].shape), rng.choice(junk, y[unused].shape)


@methods
def test_weights_are_precisions_and_rows_of_weight_zero_may_hold_anything(rng, method):
    X, y = regressions(rng)
    weights = rng.uniform(0.1, 10, y.shape) * some_rows(rng)
    spoil(rng, X, y, weights == 0)
    assert_fit(ols(X, y, weights=weights, method=method), exact_fits(X, y, weights=weights))


def test_masked_rows_may_hold_anything(rng):
    X, y = regressions(rng)
    mask = some_rows(rng)
    spoil(rng, X, y, ~mask)
    assert_fit(ols(X, y, mask=mask), exact_fits(X, y, weights=mask))


@pytest.mark.parametrize("noise", [1e-3, 1e-9])
@pytest.mark.parametrize("unit", [1, 1e-180, 1e180])
def test_unused_rows_stay_out_of_the_extra_passes(rng, noise, unit):
    X, y = regressions(rng)
    X, y = unit * X, X.sum(-1) + noise * y
    weights = rng.uniform(0.1, 10, y.shape) * some_rows(rng)
    spoil(rng, X, y, weights == 0)
    assert_promise(ols(X, y, weights=weights), X, y, weights=weights)


@pytest.mark.parametrize("first", [1e-12, 1e12])
def test_weights_of_very_different_sizes_keep_the_promise(rng, first):
    X, y = regressions(rng)
    weights = 10 ** (rng.uniform(-1, 1, y.shape) * np.arange(B)[:, None] * 2)
    weights[:, 0], X[:, 0] = first, X[:, 0] / min(first, 1) ** 0.5
    assert_promise(ols(X, y, weights=weights), X, y, weights=weights)


def test_weights_counts_and_a_mask_combine(rng):
    X, y = regressions(rng)
    weights, counts, mask = rng.uniform(0.1, 10, y.shape), rng.poisson(2, y.shape), some_rows(rng)
    # A row that any of the three leaves out may have a bad value in the others.
    given_weights = np.where(mask & (counts > 0), weights, -1)
    fit = ols(X, y, weights=given_weights, counts=np.where(mask, counts, -1), mask=mask)
    rows = [np.repeat(np.arange(N), row) for row in counts * mask]
    wanted = [exact_fit(X[i, r], y[i, r], weights=weights[i, r]) for i, r in enumerate(rows)]
    assert_fit(fit, stacked(wanted))


def test_counts_may_add_up_to_more_than_32_bits(rng):
    X, y = regressions(rng)
    fit = ols(X, y, counts=np.full(y.shape, 10**10))
    assert_array_equal(fit.nobs, N * 10**10)
    assert_fit(fit, exact_fits(X, y), names=["coef", "sigma2_mle", "r2"])


@methods
def test_a_bad_weight_fails_its_own_regression(rng, method):
    X, y = regressions(rng)
    weights = np.ones_like(y)
    weights[[0, 1, 2, 3], [0, 5, 11, N - 1]] = -1, nan, inf, -inf
    fit = ols(X, y, weights=weights, method=method)
    assert_failed(fit[:4], Status.BAD_WEIGHT)
    assert_fit(fit[4:], exact_fits(X[4:], y[4:]))


def test_a_bad_count_fails_its_own_regression(rng):
    X, y = regressions(rng)
    counts = np.ones_like(y)
    counts[[0, 1, 2, 3, 4], [0, 5, 11, N - 1, 2]] = -1, nan, inf, 1.5, 1e30
    # Added as 64-bit integers, these would wrap around to a plausible total.
    counts[4, 3] = 1e30
    fit = ols(X, y, counts=counts)
    assert_failed(fit[:5], Status.BAD_WEIGHT)
    assert_fit(fit[5], exact_fit(X[5], y[5]))
    assert (fit.nobs >= 0).all()


@methods
def test_a_regression_without_a_used_row_is_empty(rng, method):
    X, y = regressions(rng)
    weights = np.ones_like(y)
    weights[:2], X[1] = 0, nan
    fit = ols(X, y, weights=weights, method=method)
    assert_failed(fit[:2], Status.EMPTY)
    assert_array_equal([fit.nobs[:2], fit.df_resid[:2]], 0)
    assert_fit(fit[2:], exact_fits(X[2:], y[2:]))


@pytest.mark.parametrize(
    ("method", "intercept"), [("auto", True), ("auto", False), ("qr", False), ("cholesky", True)]
)
@pytest.mark.parametrize("value", [nan, inf, -inf])
def test_a_value_that_is_not_finite_fails_its_own_regression(rng, method, intercept, value):
    X, y = regressions(rng)
    X[0, 0, 0] = X[1, -1, -1] = X[2, :, 1] = y[3, 0] = y[4, -1] = value
    fit = ols(X, y, intercept=intercept, method=method)
    assert_failed(fit[:5], Status.NON_FINITE)
    assert_fit(fit[5], exact_fit(X[5], y[5], intercept=intercept))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_slope_or_an_intercept_that_overflows_is_not_ok(rng, dtype):
    X, y = regressions(rng, dtype=dtype)
    huge = np.finfo(dtype).max / 1000
    X[0], y[0] = X[0] / 1e10, y[0] * huge
    X[1], y[1] = X[1] + 1e4, y[1] * huge
    fit = ols(X, y)
    assert_failed(fit[:2], Status.NON_FINITE)
    assert fit.ok[2:].all()


def test_missing_rows_are_dropped_for_each_regression_and_each_outcome(rng):
    X, y = regressions(rng, outcomes=M)
    X[rng.random(X.shape) < 0.05], y[rng.random(y.shape) < 0.15] = nan, nan
    X[0, 0, 0] = y[1, 0, 2] = nan
    complete = ~np.isnan(X).any(-1)[:, None] & ~np.isnan(y.mT)
    assert_fit(ols(X, y, missing="drop"), exact_fits(X[:, None], y.mT, weights=complete))


def test_dropping_takes_a_missing_weight_but_not_an_infinity(rng):
    X, y = regressions(rng)
    weights = rng.uniform(0.1, 10, y.shape)
    X[0, 3, 1], y[1], weights[2:, :3] = inf, nan, nan
    fit = ols(X, y, weights=weights, missing="drop")
    assert_failed(fit[0], Status.NON_FINITE)
    assert_failed(fit[1], Status.EMPTY)
    assert_fit(fit[2:], exact_fits(X[2:], y[2:], weights=np.nan_to_num(weights[2:])))
