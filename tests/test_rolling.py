"""Every window equals `ols` on its rows alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from jaxols import HAC, Status, ols, rolling
from jaxols.boundary import programs
from tests.support import (
    STATISTICS,
    assert_close,
    assert_failed,
    assert_fit,
    assert_promise,
    numpy_fits,
    regressions,
)
from tests.test_grouped import by_qr, hard_group

ROWS = 124
AGE = np.arange(ROWS)[:, None] - np.arange(ROWS)


def by_masks(X, y, window, mask=True, **options):
    age = AGE[: len(y), : len(y)]
    return ols(X[None], y[None], mask=mask & (age >= 0) & (age < (window or ROWS)), **options)


@pytest.mark.parametrize("window", [7, 16, 50, None, 1000])
def test_each_window(rng, window):
    X, y = regressions(rng, (), ROWS)
    fit = rolling(X, y, window, min_periods=1)
    assert_fit(fit, by_masks(X, y, window), 1e-9, (*STATISTICS, "status"))


@settings(max_examples=4)
@given(seed=st.integers(0, 2**32 - 1), window=st.sampled_from([8, 20, 31]))
def test_the_promise_holds_as_units_and_offsets_change(seed, window):
    rng = np.random.default_rng(seed)
    X, y = map(np.concatenate, zip(*(hard_group(rng, 31, 9) for _ in range(4)), strict=True))
    fit = rolling(X, y, window)
    # The windows that lie within one stretch, after it has replaced a quite different one.
    for end in np.add.outer(31 * np.arange(4), [window, (window + 31) // 2, 31]).ravel():
        assert_promise(fit[end - 1], X[end - window : end], y[end - window : end])


def test_an_outlier_that_has_left_leaves_no_trace():
    x, y = np.array([1, 2, 1e10, 3, 5, 4, 7, 6]), [1, 3, 2, 4, 8, 5, 9, 9]
    wanted = [[-7 / 3, 2], [6 / 7, 17 / 14], [-3 / 7, 10 / 7]]
    assert_close(rolling(x, y, 3).coef[-3:], wanted, 1e-14, axes=1)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
def test_nor_does_any_other_value_to_the_last_bit(rng, value):
    X, y = regressions(rng, (), ROWS)
    clean = rolling(X, y, 20)
    for row in 40, 47:
        spoilt = X.copy()
        spoilt[row, 1] = value
        fit, inside = rolling(spoilt, y, 20), (AGE[:, row] >= 0) & (AGE[:, row] < 20)
        assert_array_equal(fit.coef[~inside], clean.coef[~inside])
        assert_array_equal(fit.status[inside], 0 if value == 1e300 else Status.NON_FINITE)


def test_windows_warm_up(rng):
    X, y = regressions(rng, (), ROWS)
    for window, options, first in (20, {}, 19), (None, {}, 3), (20, {"min_periods": 10}, 9):
        fit = rolling(X, y, window, **options)
        assert_failed(fit[:first], Status.EMPTY)
        assert np.isfinite(fit.coef[first:]).all()
    assert_failed(rolling(X, y, 200), Status.EMPTY)


def test_all_options_of_ols_at_once(rng):
    X, y = regressions(rng, (), ROWS)
    options = {
        "weights": rng.uniform(0.5, 2, ROWS) * (rng.random(ROWS) < 0.9),
        "counts": rng.integers(0, 4, ROWS),
        "mask": rng.random(ROWS) < 0.9,
        "missing": "drop",
    }
    X[30:33, 1], y[60], X[~options["mask"], 0] = np.nan, np.nan, np.inf
    options["weights"][80], options["counts"][80], options["mask"][80] = -1, 1, True
    fit, wanted = rolling(X, y, 15, min_periods=6, **options), by_masks(X, y, 15, **options)
    usable = (options["weights"] * options["counts"] != 0) & np.isfinite(X.sum(1) + y)
    enough = np.convolve(usable, np.ones(15))[:ROWS] >= 6
    assert_fit(fit[enough], wanted[enough], 1e-9, (*STATISTICS, "status", "loglik"))
    assert_failed(fit[~enough], Status.EMPTY)


@pytest.mark.parametrize("window", [None, 40])
def test_exponential_weights(rng, window):
    X, y = regressions(rng, (), ROWS)
    fit = rolling(X, y, window, halflife=9.5, min_periods=8)[7:]
    wanted = by_masks(X, y, window, weights=0.5 ** (np.abs(AGE) / 9.5))[7:]
    assert_fit(fit, wanted, 1e-9, ["coef", "rss", "r2", "nobs", "status", "loglik"])
    assert np.isnan(fit.stderr).all()
    assert np.isnan(fit.fvalue).all()


def test_robust_errors_hold_under_exponential_weights(rng):
    X, y = regressions(rng, (), ROWS)
    fit = rolling(X, y, 16, halflife=9.5, cov=HAC(2))[15:]
    wanted = by_masks(X, y, 16, weights=0.5 ** (np.abs(AGE) / 9.5), cov=HAC(2))[15:]
    assert_fit(fit, wanted, 1e-9, ["coef", "stderr", "cov"])


@pytest.mark.parametrize("noise", [1, 1e-6])
def test_a_long_series_has_no_seams(rng, noise):
    X, y = regressions(rng, (), 40_001)
    y = X.sum(1) + noise * y
    fit = rolling(X + 1e3, y, 100)
    assert_array_equal(fit.coef, rolling(X + 1e3, y, 100).coef)
    rows = np.lib.stride_tricks.sliding_window_view(np.arange(len(y)), 100)[::7]
    wanted = numpy_fits(X[rows] + 1e3 - 1e3, y[rows])
    assert_close(fit.coef[99::7, 1:], wanted.coef[:, 1:], 1e-11, axes=1)
    assert_close(fit.rss[99::7], wanted.rss, 1e-11 / noise)


@pytest.mark.parametrize("halflife", [None, 3000])
def test_a_long_expanding_window_carries_its_history_from_chunk_to_chunk(rng, halflife):
    X, y = regressions(rng, (2,), 30_001)
    X[1, :, 2] = X[1, :, 0] + 1e-4 * X[1, :, 2]
    X, weights = X + 1e3, rng.uniform(0.5, 2, 30_001) * (np.arange(30_001) // 500 != 16)
    y[0, -10] = np.nan
    fit = rolling(X, y, None, halflife=halflife, weights=weights)
    ends = np.array([100, 2767, 2768, 8191, 8192, 8300, 16_384, 25_000, 29_990, 30_000])
    age = ends[:, None] - np.arange(30_001)
    weights = weights * (age >= 0) * 0.5 ** (np.abs(age) / (halflife or np.inf))
    wanted = ols(X[:, None], y[:, None], weights=weights)
    assert_fit(fit[:, ends], wanted, 1e-9, ["coef", "rss", "r2", "nobs", "status", "loglik"])
    assert fit.status[0, -1] == Status.NON_FINITE


def test_batch_axes_and_outcomes(rng):
    X, Y = regressions(rng, (2,), 31, outcomes=2)
    fit = rolling(X, Y, 10)
    assert fit.batch_shape == (2, 31, 2)
    assert_fit(fit[1, :, 0], rolling(X[1], Y[1, :, 0], 10))
    own = fit.predict(X, index=np.arange(31))
    assert_close(own[1, 20], ols(X[1, 11:21], Y[1, 11:21]).predict(X[1, 20:21])[0])


def test_no_rows():
    assert rolling(np.zeros((0, 3)), np.zeros(0), 5).coef.shape == (0, 4)


def test_the_gradient_under_jit_is_that_of_ols_and_reaches_the_halflife(rng, x64):
    X, y = regressions(rng, (), 30, 2)
    weights = rng.uniform(0.5, 2, 30) * (np.arange(30) // 2 != 7)

    def gradient(fit_of):
        def loss(*arguments):
            fit = fit_of(*arguments)
            return sum(jnp.sum(part[11:]) for part in (fit.coef, fit.r2, fit.rss))

        return jax.jit(jax.grad(loss, (0, 1, 2, 3)))(X, y, weights, 5.0)

    got = gradient(lambda X, y, w, h: rolling(X, y, 12, weights=w, halflife=h, min_periods=5))
    decay = 0.5 ** np.abs(AGE[:30, :30])
    wanted = gradient(lambda X, y, w, h: by_masks(X, y, 12, weights=w * decay ** (1 / h)))
    for a, b in zip(got, wanted, strict=True):
        assert_close(a, b, 1e-9, axes=a.ndim)


def test_the_gradient_of_a_long_series_has_no_seams(rng, x64):
    X, y = regressions(rng, (), 20_001, 2)
    rows = np.lib.stride_tricks.sliding_window_view(np.arange(len(y)), 12)

    def gradient(fit_of):
        return jax.jit(jax.grad(lambda X, y: jnp.sin(fit_of(X, y)).sum(), (0, 1)))(X, y)

    got = gradient(lambda X, y: rolling(X, y, 12).coef[11:])
    for a, b in zip(got, gradient(lambda X, y: by_qr(X[rows], y[rows])), strict=True):
        assert_close(a, b, 1e-10, axes=a.ndim)


@pytest.mark.parametrize(
    ("window", "options", "error", "message"),
    [
        (0, {}, ValueError, "window must be at least 1"),
        ("90d", {}, TypeError, "window must be a Python integer"),
        (3, {"min_periods": 4}, ValueError, "min_periods must be at most the window"),
        (3, {"halflife": 0}, ValueError, "halflife must be positive"),
        (3, {"halflife": "1d"}, TypeError, "halflife must be one positive number"),
    ],
)
def test_bad_windows(window, options, error, message):
    with pytest.raises(error, match=message):
        rolling([1, 2, 3], [1, 2, 4], window, **options)


def test_on_an_accelerator_similar_tables_are_padded_to_one_program(rng, monkeypatch):
    X, y = regressions(rng, (2,), 37, 1, dtype=np.float32)
    wanted = rolling(X, y, 10, min_periods=2)
    monkeypatch.setattr("jaxols.front.table.on_one_cpu", lambda _: False)
    for n in 37, 35:
        before = set(programs._kept)
        fit = rolling(jnp.asarray(X[:, :n]), y[:, :n], 10, min_periods=2)
        assert_fit(fit, wanted[:, :n], 1e-5, ["coef", "nobs", "status"])
    new = {function.__name__ for function, _, _ in set(programs._kept) - before}
    assert "_joined" in new
    assert "_for_any_device" not in new
