"""Collinear columns, too few rows, constant columns and constant outcomes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from jaxols import Status, ols
from tests.support import (
    B,
    K,
    M,
    N,
    assert_close,
    assert_fit,
    conditioned,
    exact_fit,
    exact_fits,
    regressions,
    stacked,
)

generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)
methods = pytest.mark.parametrize("method", ["auto", "qr", "cholesky"])


def collinear(rng):
    """A batch with a different dependence in each design, and the columns that must go."""
    X, y = regressions(rng)
    X[0, :, 1] = X[0, :, 0]
    X[1, :, 2] = 0.3 * X[1, :, 0] - 1.7 * X[1, :, 1] + 0.1
    X[2] = np.eye(K)[rng.permutation(N) % K]
    X[3, :, 0] = 0.1
    X[4, :, 1] = 0
    X[5, :, 1:] = X[5, :, :1] * [1 / 3, -7] + [1000.3, 0]
    return X, y, [(1,), (2,), (2,), (0,), (1,), (1, 2)]


@methods
@given(generators)
def test_the_later_of_collinear_columns_is_dropped(method, rng):
    X, y, dropped = collinear(rng)
    fit = ols(X, y, method=method)
    assert_fit(fit, stacked([exact_fit(X[i], y[i], dropped=dropped[i]) for i in range(B)]))
    assert_array_equal(fit.status, Status.RANK_DEFICIENT)


@given(generators)
def test_float32_columns_are_collinear_up_to_their_own_rounding(rng):
    X, y, dropped = collinear(rng)
    X, y = X.astype(np.float32), y.astype(np.float32)
    wanted = stacked([exact_fit(X[i], y[i], dropped=dropped[i]) for i in range(B)])
    assert_fit(ols(X, y), wanted, 1e-5)


@methods
@given(generators)
def test_units_never_change_the_rank(method, rng):
    X, y, dropped = collinear(rng)
    fit = ols(X * 10 ** rng.uniform(-250, 250, (B, 1, K)), y, method=method)
    assert [tuple(np.flatnonzero(np.isnan(row[1:]))) for row in fit.coef] == dropped
    assert_array_equal(fit.status, Status.RANK_DEFICIENT)


@methods
@given(generators)
def test_offsets_never_change_the_rank(method, rng):
    X, y, dropped = collinear(rng)
    fit = ols(X + 10 ** rng.uniform(0, 10, (B, 1, K)), y, method=method)
    assert [tuple(np.flatnonzero(np.isnan(row[1:]))) for row in fit.coef] == dropped


def test_a_small_difference_of_large_columns_is_collinear(rng):
    X, y = regressions(rng)
    X[..., 0] = X[..., 0] * np.logspace(2, 10, B)[:, None]
    X[..., 1] = X[..., 0] + X[..., 2]
    assert_array_equal(np.isnan(ols(X, y).coef), np.tile([False, False, False, True], (B, 1)))


def test_a_column_may_be_collinear_in_the_used_rows_alone(rng):
    X, y = regressions(rng)
    weights = rng.uniform(0.5, 2, y.shape) * (np.arange(N) >= 4)
    X[:3, 4:, 1], X[3:, 4:, 1] = 0.7, X[3:, 4:, 0] / 3
    assert_fit(ols(X, y, weights=weights), exact_fits(X, y, weights=weights, dropped=[1]))


def test_every_outcome_loses_the_same_column(rng):
    X, y = regressions(rng, outcomes=M)
    X[..., 1] = 2 * X[..., 0] + 1
    assert_fit(ols(X, y), exact_fits(X[:, None], y.mT, dropped=[1]))


def test_ill_conditioning_is_flagged_when_three_digits_are_in_doubt(rng):
    seen = set()
    for condition in np.logspace(10, 17, 15):
        X = np.array([conditioned(rng, N, K, condition) for _ in range(B)])
        y = X.sum(-1) + 1
        fit = ols(X, y)
        seen |= set(fit.status.tolist())
        # The rounding of y is the doubt: without it, every coefficient is one.
        assert np.abs(fit.coef[fit.ok] - 1).max(initial=0) < 1e-2
        assert fit.ok.all() or condition > 1e12
    assert {0, Status.ILL_CONDITIONED, Status.RANK_DEFICIENT} <= seen


@given(generators)
def test_cholesky_is_right_to_three_digits_or_says_so(rng):
    X = np.array([conditioned(rng, N, K, c) for c in np.logspace(3, 9, B)])
    y = X.sum(-1) + 1e-3 * rng.normal(size=(B, N))
    fit = ols(X, y, method="cholesky")
    assert fit.ok[0]
    assert not fit.ok[-1]
    assert_close(fit.coef[fit.ok], exact_fits(X, y).coef[fit.ok], 1e-3, axes=1)


@pytest.mark.parametrize("intercept", [True, False])
def test_with_fewer_rows_than_columns_the_first_columns_fit_exactly(rng, intercept):
    X, y = regressions(rng, n=4, k=7)
    fit = ols(X, y, intercept=intercept)
    assert_close(
        fit.coef,
        exact_fits(X, y, intercept=intercept, dropped=range(4 - intercept, 7)).coef,
        axes=1,
    )
    assert_array_equal(fit.status, Status.RANK_DEFICIENT | Status.NO_DEGREES_OF_FREEDOM)
    assert_array_equal([fit.rank, fit.df_resid, fit.rss, fit.r2], np.tile([[4], [0], [0], [1]], B))
    assert np.isnan(fit.stderr).all()
    assert_close(fit.predict(X), y, axes=1)


def test_a_wide_design_of_low_rank_keeps_its_degrees_of_freedom(rng):
    X, y = regressions(rng, n=4, k=7)
    X[..., 1:] = X[..., :1] * rng.normal(size=6) + rng.normal(size=6)
    fit = ols(X, y)
    assert_fit(fit, exact_fits(X, y, dropped=range(1, 7)))
    assert_array_equal(fit.status, Status.RANK_DEFICIENT)


@methods
def test_too_few_used_rows(rng, method):
    X, y = regressions(rng)
    used = np.arange(1, B + 1)
    weights = rng.uniform(0.5, 2, y.shape) * rng.permuted(np.arange(N) < used[:, None], axis=1)
    fit = ols(X, y, weights=weights, method=method)
    wanted = stacked(
        [exact_fit(X[i], y[i], weights=weights[i], dropped=range(i, K)) for i in range(B)]
    )
    assert_fit(fit, wanted, 1e-10, names=["coef", "stderr", "sigma", "nobs", "rank", "df_resid"])
    none = Status.NO_DEGREES_OF_FREEDOM
    assert_array_equal(fit.status, [none | Status.RANK_DEFICIENT] * K + [none, 0, 0])


def test_without_a_constant_column_r2_is_uncentred(rng):
    X, y = regressions(rng)
    # Each of these has the size of a constant column, or nearly its values.
    X[0, :, 0] = rng.choice([-1.0, 1.0], N)
    X[1, :, 1], X[1, -1, 1] = 1, np.nextafter(1, 2)
    assert_fit(ols(X, y, intercept=False), exact_fits(X, y, intercept=False))


@pytest.mark.parametrize("method", ["auto", "qr"])
def test_a_constant_column_of_ones_own_centres_r2(rng, method):
    X, y = regressions(rng)
    for i, value in enumerate([1, -1, 0.1, 1e-200, 1e200, 1.9e9]):
        X[i, :, i % K] = value
    fit, wanted = ols(X, y, intercept=False, method=method), exact_fits(X, y, intercept=False)
    assert_fit(fit, wanted, names=["coef", "stderr", "rss", "r2", "adj_r2", "rank"])


def test_a_column_need_be_constant_only_in_the_used_rows(rng):
    X, y = regressions(rng)
    weights = rng.uniform(0.5, 2, y.shape) * (np.arange(N) % 5 != 0)
    X[..., 1] = np.where(weights > 0, 2.5, np.nan)
    fit = ols(X, y, intercept=False, weights=weights)
    assert_fit(fit, exact_fits(X, y, intercept=False, weights=weights))


def test_a_column_of_zeros_is_not_a_constant(rng):
    X, y = regressions(rng)
    X[..., 0] = 0
    assert_fit(ols(X, y, intercept=False), exact_fits(X, y, intercept=False, dropped=[0]))


CONSTANTS = np.array([0.7, 0, -1 / 3, 1.9e9 + 0.1, 1e-300, 1e300])


@methods
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("condition", [1, 1e4])
def test_a_constant_outcome_is_fitted_exactly(rng, method, weighted, condition):
    X = np.array([conditioned(rng, N, K, condition) for _ in range(B)])
    y = np.repeat(CONSTANTS[:, None], N, 1)
    weights = None
    if weighted:
        weights = rng.uniform(0.5, 2, y.shape) * (np.arange(N) % 5 != 0)
        y[weights == 0] = 5
    fit = ols(X, y, weights=weights, method=method)
    assert_array_equal(fit.coef, np.pad(CONSTANTS[:, None], [(0, 0), (0, K)]))
    assert_array_equal(fit.stderr, 0)
    assert np.isnan([fit.r2, fit.adj_r2]).all()
    assert fit.ok.all()


@pytest.mark.parametrize("method", ["auto", "qr"])
def test_a_constant_outcome_on_a_constant_column_of_ones_own(rng, method):
    X, _ = regressions(rng)
    X[..., 1] = 2
    fit = ols(X, np.repeat(CONSTANTS[:, None], N, 1), intercept=False, method=method)
    assert_array_equal(fit.coef, np.pad(CONSTANTS[:, None] / 2, [(0, 0), (1, 1)]))
    assert_array_equal(fit.stderr, 0)
    assert np.isnan(fit.r2).all()
