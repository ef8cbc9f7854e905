"""`predict`, `residuals` and `sse`."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxols import ols
from tests.support import B, K, M, N, assert_close, exact_fits, regressions, with_ones


@pytest.mark.parametrize("intercept", [True, False])
def test_each_fit_is_applied_to_its_own_new_rows(rng, intercept):
    X, y = regressions(rng)
    fit, coef = ols(X, y, intercept=intercept), exact_fits(X, y, intercept=intercept).coef
    X, y = regressions(rng)
    wanted = np.einsum("bnp,bp->bn", with_ones(X) if intercept else X, coef)
    assert_close(fit.predict(X), wanted, axes=1)
    assert_close(fit.residuals(X, y), y - wanted, axes=1)
    assert_close(fit.sse(X, y), np.square(y - wanted).sum(-1))


@pytest.mark.parametrize(("batch", "rows"), [(5001, 101), (1, 700_001)])
def test_large_inputs_are_shared_among_threads_without_seams(rng, batch, rows):
    fit = ols(*regressions(rng, (batch,)))
    X, y = regressions(rng, (batch,), rows)
    wanted = np.einsum("bnp,bp->bn", with_ones(X), fit.coef)
    assert_close(fit.predict(X), wanted, axes=1)
    assert_close(fit.residuals(np.asfortranarray(X), y), y - wanted, axes=1)
    assert_close(fit.sse(X, y), np.square(y - wanted).sum(-1))
    index = rng.integers(batch, size=batch * rows)
    X = X.reshape(-1, K)
    assert_close(fit.predict(X, index=index), (with_ones(X) * fit.coef[index]).sum(1), axes=1)


def test_timestamps_survive_beside_a_float32_jax_array():
    y = np.arange(100.0)
    time, small = 1.7e9 + y, jnp.asarray(y)
    fit = ols(time, small)
    assert fit.predict(time).dtype == np.float32
    assert_close(fit.predict(time), y, 1e-5, axes=1)
    assert_close(ols(time, y).predict_interval(time, jnp.float32(0.9))[:, 0], y, 1e-5, axes=1)
    assert fit.sse(time, y) < 1e-6
    assert abs(ols(small, time).residuals(small, time)).max() < 1e-3


def test_many_outcomes_are_answered_in_the_layout_of_y(rng):
    X, y = regressions(rng, outcomes=M)
    fit, wanted = ols(X, y), exact_fits(X[:, None], y.mT)
    fitted = with_ones(X) @ wanted.coef.mT
    assert_close(fit.predict(X), fitted, axes=2)
    assert_close(fit.residuals(X, y), y - fitted, axes=2)
    assert_close(fit.sse(X, y), wanted.rss)


@pytest.mark.parametrize("batch", [(), (2, 1)], ids=str)
def test_the_rows_broadcast_against_the_fits(rng, batch):
    fit = ols(*regressions(rng))
    X, y = regressions(rng, batch, n=5)
    wanted = (with_ones(X) @ fit.coef[..., None])[..., 0]
    assert_close(fit.residuals(X, y), y - wanted, axes=1)


def test_residuals_keep_their_digits_under_large_offsets(rng):
    X, y = (np.round(1024 * part) / 1024 for part in regressions(rng))
    wanted = ols(X, y).residuals(X, y)
    X, y = X + 1.9e9, y - 1e12
    assert_close(ols(X, y).residuals(X, y), wanted, axes=1)


def test_a_failed_fit_and_a_missing_row_give_nan_and_touch_nothing_else(rng):
    X, y = regressions(rng)
    wanted = ols(X, y).predict(X)
    y[2, 0] = np.nan
    fit = ols(X, y)
    X[0, 4, 1] = wanted[0, 4] = wanted[2] = np.nan
    assert_array_equal(fit.predict(X), wanted)


@pytest.mark.parametrize("method", ["auto", "qr", "cholesky"])
@pytest.mark.parametrize("units", [[1, 1, 1], [1e-9, 1e9, 1e-30], [1e170, 1e-100, 1]], ids=str)
def test_only_rows_that_obey_a_dependence_have_a_prediction(rng, method, units):
    def obeying(X):
        X[0, :, 1] = X[0, :, 0]
        X[1, :, 2] = 0.3 * X[1, :, 0] - 1.7 * X[1, :, 1] + 1000.1
        X[2, :, 1] = 0.1
        X[3, :, 1] = 0
        X[4, :, 1] = X[4, :, 0] / 3
        return X

    X, y = regressions(rng)
    dropped = [1, 2, 1, 1, 1, None]
    coef = [exact_fits(obeying(X)[i], y[i], dropped=[dropped[i]]).coef for i in range(B)]
    fit = ols(X * units, y, method=method)
    # Rows far outside the data are determined too.
    new = obeying(regressions(rng)[0] * np.logspace(-3, 6, N)[:, None])
    wanted = np.einsum("bnp,bp->bn", with_ones(new), np.nan_to_num(coef))
    for i in range(5):
        new[i, ::2, dropped[i]] += 1e-3 * (1 + np.abs(new[i, ::2]).max(-1))
    wanted[:5, ::2] = np.nan
    assert_close(fit.predict(new * units), wanted, 1e-10, axes=1)


def test_index_gives_each_row_to_one_fit(rng):
    fit = ols(*regressions(rng))
    X, y = regressions(rng, batch=())
    index = rng.integers(0, B - 1, N)
    index[:4] = -1, B, 2**32, -(2**40)
    known = (index >= 0) & (index < B)
    wanted = np.where(known, (with_ones(X) * fit.coef[index % B]).sum(-1), np.nan)
    assert_close(fit.predict(X, index=index), wanted, axes=1)
    assert_close(fit.residuals(X, y, index=index), y - wanted, axes=1)
    squares = np.bincount(index[known], np.square(y - wanted)[known], B)
    assert_close(fit.sse(X, y, index=index), squares)


def test_index_with_many_outcomes_and_a_dropped_column(rng):
    X, y = regressions(rng, outcomes=M)
    X[2, :, 1] = 0.5
    fit = ols(X, y)
    X, y = regressions(rng, batch=(), outcomes=M)
    index = np.arange(N) % B
    X[2, 1] = 0.5
    wanted = np.einsum("np,nmp->nm", with_ones(X), np.nan_to_num(fit.coef)[index])
    wanted[2 + B :: B] = np.nan
    assert_close(fit.predict(X, index=index), wanted, axes=2)
    squares = [np.square(y - wanted)[index == code].sum(0) for code in range(B)]
    assert_close(fit.sse(X, y, index=index), squares)


@pytest.mark.parametrize("batch", [(), (B,), (2, 1)], ids=str)
def test_index_chooses_along_the_last_batch_axis(rng, batch):
    X, _ = regressions(rng)
    fit = ols(*regressions(rng))[np.arange(B * 2).reshape(B, 2) % 5]
    index = rng.integers(0, 2, (*batch, N))
    each = np.einsum("bnp,bgp->bgn", with_ones(X), fit.coef)
    assert_close(fit.predict(X, index=index), np.where(index, each[:, 1], each[:, 0]), axes=1)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint64])
def test_a_hidden_code_has_no_prediction(rng, dtype):
    fit = ols(*regressions(rng))[np.arange(300) % B]
    X, _ = regressions(rng, batch=())
    index = np.ma.masked_array(np.ones(N, dtype), np.arange(N) == 3)
    wanted = np.where(index.mask, np.nan, with_ones(X) @ fit.coef[1])
    assert_close(fit.predict(X, index=index), wanted, axes=1)


def test_no_new_rows(rng):
    fit = ols(*regressions(rng))
    assert fit.predict(np.ones((0, K))).shape == (B, 0)
    assert_array_equal(fit.sse(np.ones((0, K)), np.ones(0)), np.zeros(B))
