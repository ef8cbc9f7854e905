"""`lstsq`: NumPy's layout, and the solution of least norm."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from jaxols import lstsq
from tests.support import (
    B,
    K,
    M,
    N,
    assert_close,
    conditioned,
    exact_fits,
    promise_ratios,
    regressions,
)

generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)
methods = pytest.mark.parametrize("method", ["auto", "qr", "cholesky"])


def by_numpy(X, y):
    return np.array([np.linalg.lstsq(a, b, rcond=1e-11)[0] for a, b in zip(X, y, strict=True)])


def of_rank(rng, n, k, ranks):
    # Small integers, so that the dependence is exact and the kept columns are not nearly dependent.
    return np.array(
        [rng.integers(-9, 10, (n, r)) @ rng.integers(-3, 4, (r, k)) for r in ranks], float
    )


@methods
@given(generators)
def test_agrees_with_numpy_at_every_rank(method, rng):
    X, y = of_rank(rng, N, K, [0, 1, 2, 3, 2, 3]), rng.normal(size=(B, N))
    assert_close(lstsq(X, y, method=method), by_numpy(X, y), 1e-9, axes=1)


@given(generators)
def test_outcomes_are_the_last_axis(rng):
    X, y = of_rank(rng, N, K, [0, 1, 2, 3, 2, 3]), rng.normal(size=(B, N, M))
    assert_close(lstsq(X, y), by_numpy(X, y), 1e-10, axes=2)


@given(generators)
def test_a_wide_problem_has_the_least_norm_at_every_rank(rng):
    X, y = of_rank(rng, 5, 12, range(B)), rng.normal(size=(B, 5, M))
    assert_close(lstsq(X, y), by_numpy(X, y), 1e-10, axes=2)


@given(generators)
def test_a_wide_problem_whose_first_columns_are_nearly_collinear(rng):
    X, y = rng.normal(size=(B, 5, 12)), rng.normal(size=(B, 5, M))
    X[..., 1] = X[..., 0] + np.logspace(-4, -14, B)[:, None] * X[..., 1]
    assert_close(lstsq(X, y), by_numpy(X, y), axes=2)


@pytest.mark.parametrize("unit", [1e-200, 1e-8, 1e8, 1e200])
def test_a_repeated_column_shares_its_coefficient_in_any_units(rng, unit):
    X, y = regressions(rng)
    slopes = exact_fits(X[..., [0, 2]], y, intercept=False).coef
    X[..., 1], X[..., 2] = 2 * X[..., 0], unit * X[..., 2]
    wanted = slopes[:, [0, 0, 1]] * [1 / 5, 2 / 5, 1]
    assert_close(lstsq(X, y) * [1, 1, unit], wanted, axes=1)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_a_wide_problem_whose_squares_are_out_of_range(rng, unit):
    X, y = of_rank(rng, 5, 12, range(B)), rng.normal(size=(B, 5, M))
    assert_close(lstsq(unit * X, y) * unit, by_numpy(X, y), 1e-10, axes=2)


@pytest.mark.parametrize("method", ["auto", "qr"])
@given(generators, st.floats(-16, 2))
def test_keeps_the_accuracy_promise(method, rng, noise):
    X = np.array([conditioned(rng, N, K, c) for c in 10 ** rng.uniform(0, 12, B)])
    y = X.sum(-1) + 10**noise * rng.normal(size=(B, N))
    for i, coef in enumerate(lstsq(X, y, method=method)):
        assert promise_ratios(X[i], y[i], coef, intercept=False)["coef"] <= 1


@pytest.mark.parametrize(("n", "k"), [(N, K), (5, 12)])
def test_weights_a_mask_and_a_penalty(rng, n, k):
    X, y = regressions(rng, n=n, k=k)
    weights, mask = rng.uniform(0.1, 10, y.shape), np.arange(n) != np.arange(B)[:, None] % n
    X[:, :, 1], ridge = X[:, :, 0], np.array([0, 0, 0, 1e-2, 1, 100])
    root = np.sqrt(weights * mask)
    penalty = np.sqrt(ridge)[:, None, None] * np.eye(k)
    wanted = by_numpy(np.hstack([X * root[..., None], penalty]), np.pad(y * root, [(0, 0), (0, k)]))
    X[~mask] = np.nan
    assert_close(lstsq(X, y, weights=weights, mask=mask, ridge=ridge), wanted, axes=1)


@pytest.mark.parametrize(("n", "k"), [(N, K), (5, 12)])
def test_a_failed_problem_is_nan(rng, n, k):
    X, y = regressions(rng, n=n, k=k)
    weights, mask, ridge = np.ones_like(y), np.ones_like(y, bool), np.zeros(B)
    X[..., 1] = X[..., 0]
    X[0, 1, 1], y[1, 2], weights[2, 0], mask[3], ridge[4] = np.nan, np.inf, -1, False, -1
    coef = lstsq(X, y, weights=weights, mask=mask, ridge=ridge)
    assert np.isnan(coef[:5]).all()
    assert_close(coef[5:], by_numpy(X[5:], y[5:]), axes=1)


def test_the_result_is_an_ordinary_array_of_the_callers_own(rng):
    X, y = regressions(rng)
    coef = lstsq(X, y)
    assert type(coef) is np.ndarray
    coef[:] = 0
    assert_close(lstsq(X, y), by_numpy(X, y), axes=1)


def test_no_rows_no_columns_and_no_problems():
    assert_array_equal(lstsq(np.ones((0, 2)), np.ones(0)), [np.nan, np.nan])
    assert lstsq(np.ones((4, 0)), np.ones((4, 3))).shape == (0, 3)
    assert lstsq(np.ones((0, 4, 2)), np.ones((0, 4))).shape == (0, 2)
