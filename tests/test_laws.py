"""What must hold of any least-squares fit, whatever the data."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from jaxols import ols
from tests.support import (
    ESTIMATES,
    STATISTICS,
    B,
    K,
    N,
    assert_close,
    assert_fit,
    conditioned,
    exact_fits,
    regressions,
    stacked,
    with_ones,
)

generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)
methods = pytest.mark.parametrize("method", ["auto", "qr", "cholesky"])


@methods
@given(generators)
def test_every_statistic_has_its_definition(method, rng):
    X, y = regressions(rng)
    assert_fit(ols(X, y, method=method), exact_fits(X, y))


@methods
@given(generators)
def test_residuals_are_orthogonal_to_the_columns(method, rng):
    X, y = regressions(rng)
    residuals = ols(X, y, method=method).residuals(X, y)
    assert np.abs(np.einsum("bnk,bn->bk", with_ones(X), residuals)).max() < 1e-11


@given(generators)
def test_the_fit_passes_through_the_weighted_means(rng):
    X, y = regressions(rng)
    weights = rng.uniform(0.1, 10, y.shape)
    shares = weights / weights.sum(-1, keepdims=True)
    centre = shares[:, None] @ X
    assert_close(ols(X, y, weights=weights).predict(centre)[:, 0], (shares * y).sum(-1), axes=1)


@methods
@given(generators)
def test_row_order_is_irrelevant(method, rng):
    X, y = regressions(rng)
    order = rng.permutation(N)
    assert_fit(ols(X[:, order], y[:, order], method=method), ols(X, y, method=method))


@methods
@given(generators, st.lists(st.floats(-200, 200), min_size=K, max_size=K))
def test_scaling_a_column_scales_its_coefficient(method, rng, powers):
    X, y = regressions(rng)
    units = np.array([1, *(-(10.0**power) for power in powers)])
    plain, scaled = ols(X, y, method=method), ols(X * units[1:], y, method=method)
    assert_close(scaled.coef * units, plain.coef, axes=1)
    assert_close(scaled.stderr * np.abs(units), plain.stderr)
    assert_fit(scaled, plain, names=["rss", "r2", "rank", "status"])


@given(generators, st.floats(-250, 250))
def test_the_unit_of_the_weights_changes_only_the_variance(rng, power):
    X, y = regressions(rng)
    weights = rng.uniform(0.1, 10, y.shape)
    plain, scaled = ols(X, y, weights=weights), ols(X, y, weights=weights * 10**power)
    assert_fit(scaled, plain, names=["coef", "stderr", "cov", "r2", "adj_r2", "nobs", "status"])
    assert_close(scaled.rss, plain.rss * 10**power)


@given(generators)
def test_counts_equal_repeated_rows(rng):
    X, y = regressions(rng)
    counts = rng.multinomial(N, np.full(N, 1 / N), B)
    rows = np.array([np.repeat(np.arange(N), row) for row in counts])
    repeated = ols(np.take_along_axis(X, rows[..., None], 1), np.take_along_axis(y, rows, 1))
    assert_fit(ols(X, y, counts=counts), repeated)


def _assorted(rng):
    """A batch in which each member needs a different route."""
    X, y = regressions(rng)
    X[1] = conditioned(rng, N, K, 1e3)
    y[2] = X[2].sum(-1) + 1e-3 * y[2]
    X[3, :, 1] = X[3, :, 0]
    X[4] *= 1e160
    y[5, 3] = np.nan
    order = rng.permutation(B)
    return X[order], y[order]


@given(generators)
def test_a_batch_equals_its_members_fitted_alone(rng):
    X, y = _assorted(rng)
    fit, alone = ols(X, y), [ols(X[i], y[i]) for i in range(B)]
    wanted = stacked([[getattr(one, name) for name in STATISTICS] for one in alone])
    assert_fit(fit, wanted)
    assert_array_equal(fit.status, [one.status for one in alone])


@methods
@given(generators)
def test_neighbours_change_no_digit(method, rng):
    X, y = regressions(rng)
    before = ols(X, y, method=method)
    hard_X, hard_y = _assorted(rng)
    X[1:], y[1:] = hard_X[1:], hard_y[1:]
    after = ols(X, y, method=method)
    for name in ESTIMATES:
        assert_array_equal(getattr(after, name)[0], getattr(before, name)[0])
