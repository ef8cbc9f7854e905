"""The ridge penalty."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import Ridge

from jaxols import Status, ols
from tests.support import (
    B,
    M,
    assert_close,
    assert_failed,
    assert_fit,
    exact_fit,
    exact_fits,
    regressions,
)

PENALTIES = np.array([1e-9, 1e-3, 0.5, 7, 1e4, 1e12])
methods = pytest.mark.parametrize("method", ["auto", "qr", "cholesky"])


def test_the_penalty_is_scikit_learns_alpha(rng):
    X, y = regressions(rng)
    weights = rng.uniform(0.1, 10, y.shape)
    fit = ols(X, y, weights=weights, ridge=2.5)
    for i in range(B):
        peer = Ridge(alpha=2.5).fit(X[i], y[i], sample_weight=weights[i])
        assert_close(fit.coef[i], [peer.intercept_, *peer.coef_], axes=1)


@methods
def test_rss_leaves_out_the_penalty_and_what_needs_degrees_of_freedom_is_nan(rng, method):
    X, y = regressions(rng)
    fit, wanted = ols(X, y, ridge=PENALTIES, method=method), exact_fits(X, y, ridge=PENALTIES)
    assert_fit(fit, wanted)
    # Next to the intercept, slopes that are shrunk this far could be anything.
    assert_close(fit.coef[:, 1:], wanted.coef[:, 1:], axes=1)
    for name in ("stderr", "cov", "sigma", "sigma2", "adj_r2"):
        assert np.isnan(getattr(fit, name)).all()
    assert fit.ok.all()


@methods
def test_each_regression_has_its_own_penalty(rng, method):
    X, y = regressions(rng)
    ridge = np.array([-1e-9, np.nan, np.inf, 0, 1, 0])
    fit = ols(X, y, ridge=ridge, method=method)
    assert_failed(fit[:3], Status.BAD_WEIGHT)
    assert_fit(fit[3:], exact_fits(X[3:], y[3:], ridge=ridge[3:]))


@pytest.mark.parametrize("method", ["auto", "qr"])
def test_no_column_is_dropped(rng, method):
    X, y = regressions(rng)
    X[..., 1], X[..., 2] = X[..., 0], 0.1
    ridge = np.array([1e-4, 1e-2, 0.5, 7, 1e4, 1e12])
    fit = ols(X, y, ridge=ridge, method=method)
    assert_fit(fit, exact_fits(X, y, ridge=ridge), 1e-10)
    assert fit.ok.all()


@methods
def test_no_column_is_dropped_however_small_the_penalty(rng, method):
    X, y = regressions(rng)
    X[..., 1] = X[..., 0]
    fit = ols(X, y, ridge=np.logspace(-6, -60, B), method=method)
    assert np.isfinite(fit.coef).all()
    assert_array_equal(fit.rank, 4)
    wanted = exact_fits(X, y, ridge=np.logspace(-6, -60, B))
    assert_close(fit.coef[fit.ok], wanted.coef[fit.ok], 1e-3, axes=1)


@pytest.mark.parametrize("method", ["auto", "qr"])
def test_rss_of_a_nearly_perfect_penalised_fit(rng, method):
    X, y = regressions(rng)
    y, ridge = X.sum(-1) + 1e-6 * y, np.logspace(-9, -1, B)
    # Residuals of 1e-6 have ten digits left.
    assert_fit(ols(X, y, ridge=ridge, method=method), exact_fits(X, y, ridge=ridge), 1e-9)


def test_a_path_of_penalties_on_one_design_with_many_outcomes(rng):
    X, y = regressions(rng, batch=(), outcomes=M)
    assert_fit(ols(X, y, ridge=PENALTIES), exact_fits(X, y.T, ridge=PENALTIES[:, None]))


@pytest.mark.parametrize("intercept", [True, False])
def test_more_columns_than_rows(rng, intercept):
    X, y = regressions(rng, n=5, k=12)
    weights = rng.uniform(0.1, 10, y.shape)
    weights[::2, 1], X[::2, 1] = 0, np.nan
    fit = ols(X, y, weights=weights, ridge=PENALTIES, intercept=intercept)
    assert_fit(fit, exact_fits(X, y, weights=weights, ridge=PENALTIES, intercept=intercept))
    assert fit.ok.all()


@pytest.mark.parametrize("repeated_row", [False, True])
def test_a_wide_fit_is_right_to_three_digits_or_says_so(rng, repeated_row):
    X, y = regressions(rng, n=5, k=12)
    X[0, :, 3] *= 1e15
    if repeated_row:
        X[1:, 3] = X[1:, 0]
    ridge = np.array([1, 1e-9, 1e-14, 1e-20, 1e-30, 1e-40])
    fit = ols(X, y, weights=np.ones_like(y), ridge=ridge)
    assert fit.ok[:2].all()
    assert_array_equal(fit.status[~fit.ok], Status.ILL_CONDITIONED)
    assert_close(fit.coef[fit.ok], exact_fits(X, y, ridge=ridge).coef[fit.ok], 1e-3, axes=1)


def test_a_wide_design_with_repeated_rows_or_without_a_penalty(rng):
    X, y = regressions(rng, n=5, k=12)
    X[1:, 3] = X[1:, 0]
    ridge, weights = np.array([0, 1e-3, 1e-1, 1, 10, -1]), np.ones_like(y)
    fit = ols(X, y, weights=weights, ridge=ridge)
    assert_close(fit.coef[0], exact_fit(X[0], y[0], dropped=range(4, 12)).coef, axes=1)
    assert_fit(fit[1:5], exact_fits(X[1:5], y[1:5], ridge=ridge[1:5]))
    assert_failed(fit[5], Status.BAD_WEIGHT)
    new = rng.normal(size=X.shape)
    wanted = fit.coef[:, :1] + (new @ fit.coef[:, 1:, None])[..., 0]
    assert_close(fit.predict(new), wanted, axes=1)
