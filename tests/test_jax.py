"""JAX arrays: eagerly, under `jit` and under `vmap`, in 32-bit and 64-bit mode."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxols import Fit, Status, lstsq, ols
from tests.support import (
    ESTIMATES,
    STATISTICS,
    B,
    K,
    M,
    N,
    assert_close,
    assert_failed,
    assert_fit,
    assert_promise,
    conditioned,
    exact_fit,
    exact_fits,
    regressions,
    with_ones,
)

TOLERANCE = {np.float32: 1e-5, np.float64: 1e-11}


@pytest.fixture(params=[np.float32, np.float64], ids=["32-bit", "64-bit"])
def dtype(request):
    """The default float of the mode that the test runs in."""
    with jax.enable_x64(request.param is np.float64):
        yield request.param


def hard_batch(rng, dtype):
    """Members for every step of the ladder. The last two are collinear, and not finite."""
    X, y = regressions(rng)
    X[1] = conditioned(rng, N, K, np.finfo(dtype).eps ** -0.6)
    y[2] = X[2].sum(-1) + 1e-4 * y[2]
    X[3] *= float(np.finfo(dtype).max) ** 0.7
    X[4, :, 1], y[5, 3] = X[4, :, 0], np.nan
    return X.astype(dtype), y.astype(dtype)


@pytest.mark.parametrize(
    ("function", "dtype"),
    [(ols, np.float32), (ols, np.float64), (jax.jit(ols), np.float32), (jax.vmap(ols), np.float64)],
    ids=["eager-32-bit", "eager-64-bit", "jit-32-bit", "vmap-64-bit"],
    indirect=["dtype"],
)
def test_every_route_gives_jax_arrays_that_keep_the_promise(rng, dtype, function):
    X, y = hard_batch(rng, dtype)
    fit = function(jnp.asarray(X), jnp.asarray(y))
    assert isinstance(fit, Fit)
    assert all(isinstance(getattr(fit, name), jax.Array) for name in (*STATISTICS, "status", "ok"))
    assert {getattr(fit, name).dtype for name in ESTIMATES} == {np.dtype(dtype)}
    assert fit.nobs.dtype == fit.rank.dtype == jnp.asarray(0).dtype
    assert_promise(fit[:4], X[:4], y[:4])
    assert_fit(fit[4], exact_fit(X[4], y[4], dropped=[1]), TOLERANCE[dtype])
    assert_failed(fit[5], Status.NON_FINITE)


def test_statistics_and_predictions_are_read_inside_jit(rng, dtype):
    X, y = regressions(rng, dtype=dtype)
    shown = []

    @jax.jit
    def read(fit, X, y, i):
        shown.append(repr(fit))
        return {name: getattr(fit[i], name) for name in STATISTICS}, fit.sse(X, y)

    statistics, sse = read(ols(jnp.asarray(X), jnp.asarray(y)), X, y, 2)
    wanted = exact_fits(X, y)
    assert_fit(wanted._replace(**statistics), exact_fit(X[2], y[2]), TOLERANCE[dtype])
    assert_close(sse, wanted.rss, TOLERANCE[dtype])
    assert shown[0].startswith("Fit(")


def test_vmap_over_a_fit_maps_its_batch(rng):
    X, y = regressions(rng, outcomes=M, dtype=np.float32)
    fit = ols(jnp.asarray(X), jnp.asarray(y))
    stderr, fitted = jax.vmap(lambda fit, X: (fit.stderr, fit.predict(X)))(fit, X)
    wanted = exact_fits(X[:, None], y.mT)
    assert_close(stderr, wanted.stderr, 1e-5, axes=1)
    assert_close(fitted, with_ones(X) @ wanted.coef.mT, 1e-5, axes=2)


def test_vmap_over_outcomes_and_penalties_of_a_numpy_design(rng):
    X, y = regressions(rng, batch=(), outcomes=M)
    X, y, ridge = X + 1.9e9, y.astype(np.float32), np.arange(M, dtype=np.float32)

    def fitted(y, ridge):
        fit = ols(X, y, ridge=ridge, method="qr")
        return fit.coef[1:], fit.predict(X)

    slopes, predictions = jax.vmap(fitted, (1, 0))(jnp.asarray(y), jnp.asarray(ridge))
    wanted = exact_fits(X - 1.9e9, y.T, ridge=ridge).coef
    assert_close(slopes, wanted[:, 1:], 1e-5, axes=1)
    assert_close(predictions, wanted @ with_ones(X - 1.9e9).T, 1e-5, axes=1)


def test_lstsq_under_jit_with_traced_options(rng):
    X, y = regressions(rng, n=5, k=12, dtype=np.float32)
    weights, mask = rng.uniform(0.5, 2, y.shape), np.arange(5) != 1
    solve = jax.jit(lambda X, y, w, mask: lstsq(X, y, weights=w, mask=mask))
    coef = solve(X, y, weights, mask)
    assert_close(
        coef, (np.linalg.pinv(X[:, mask].astype(float)) @ y[:, mask, None])[..., 0], 1e-5, 1
    )


def test_numpy_data_is_fitted_at_once_and_in_float64_inside_a_trace(rng):
    X, y = regressions(rng)
    seen = []
    jax.eval_shape(lambda: seen.append(ols(X, y).stderr))
    assert type(seen[0]) is np.ndarray
    assert_close(seen[0], exact_fits(X, y).stderr)


@pytest.mark.parametrize(
    ("x64", "x_dtype", "y_dtype", "result"),
    [
        (False, jnp.bfloat16, jnp.float16, np.float32),
        (False, jnp.int8, jnp.uint32, np.float32),
        (True, jnp.float32, jnp.float32, np.float32),
        (True, jnp.float32, jnp.float64, np.float64),
        (True, jnp.int32, jnp.float32, np.float64),
    ],
)
def test_results_take_the_widest_float_that_the_mode_allows(rng, x64, x_dtype, y_dtype, result):
    X, y = rng.integers(-100, 100, (N, K)), rng.integers(0, 200, N)
    with jax.enable_x64(x64):
        fit = ols(jnp.asarray(X, x_dtype), jnp.asarray(y, y_dtype))
        assert fit.coef.dtype == result
        assert_fit(fit, exact_fit(X, y), TOLERANCE[result], names=["coef", "rss"])


def test_one_jax_argument_makes_the_results_jax_arrays(rng, dtype):
    X, y = regressions(rng)
    mask = rng.random(y.shape) < 0.8
    fit = ols(X, y, mask=jnp.asarray(mask))
    assert isinstance(fit.coef, jax.Array)
    assert fit.coef.dtype == dtype
    assert_fit(fit, exact_fits(X, y, weights=mask), TOLERANCE[dtype])


def test_numpy_values_beyond_float32_are_not_lost_in_silence(rng):
    X, y = regressions(rng)
    X[0, :, 1] *= 1e60
    fit = ols(X, y, mask=jnp.ones(y.shape, bool), method="qr")
    assert_array_equal(fit.status, [Status.NON_FINITE] + [0] * (B - 1))


def test_a_numpy_fit_applies_to_jax_rows(rng, dtype):
    X, y = regressions(rng)
    fit = ols(X, y)
    fitted = fit.predict(jnp.asarray(X))
    assert isinstance(fitted, jax.Array)
    assert fitted.dtype == dtype
    assert_close(fitted, np.einsum("bnp,bp->bn", with_ones(X), fit.coef), TOLERANCE[dtype], 1)


def test_a_jax_fit_takes_numpy_codes_of_any_size(rng):
    X, y = regressions(rng, dtype=np.float32)
    fit = ols(jnp.asarray(X), jnp.asarray(y))
    index = np.arange(N) % B
    wanted = (with_ones(X[0]) * np.asarray(fit.coef)[index]).sum(-1)
    index[:2], wanted[:2] = [2**32, -(2**32) + 1], np.nan
    assert_close(fit.predict(X[0], index=index), wanted, 1e-5, axes=1)
    with pytest.raises(IndexError):
        fit[jnp.asarray(B)]


def test_a_list_may_hold_jax_arrays(rng):
    X, y = regressions(rng, dtype=np.float32)
    fit = ols(list(jnp.asarray(X)), y)
    assert isinstance(fit.coef, jax.Array)
    assert_fit(fit, exact_fits(X, y), 1e-5)
    nested = jax.eval_shape(lambda a: lstsq([[a, 1.0]] * 3, np.ones(3)), 2.0)
    assert nested.shape == (2,)


def test_the_callers_strict_promotion_rules_do_not_reach_the_library(rng):
    X, y = regressions(rng, batch=(2,), n=7, k=2)
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        fit = ols(jnp.asarray(X), jnp.asarray(y), counts=np.ones(7, int), method="qr")[1]
        assert_fit(fit, exact_fit(X[1], y[1]), 1e-4)
        assert_close(fit.sse(X[1], y[1]), fit.rss, 1e-5)
