"""Tests, intervals and likelihoods, where R's reference answers do not reach."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from jaxols import HAC, Cluster, anova, ols
from tests.support import B, K, M, N, exact_fit, regressions, with_ones

INFERENCE = "tvalues", "pvalues", "log_pvalues", "fvalue", "f_pvalue", "loglik", "aic", "bic"


@given(seed=st.integers(0, 2**32 - 1), level=st.floats(0.5, 0.999))
def test_agrees_with_statsmodels(seed, level):
    rng = np.random.default_rng(seed)
    (X, y), new = regressions(rng), rng.normal(size=(B, N, K))
    y[0] = rng.normal(size=N)
    weights, R, q = 10 ** rng.uniform(-2, 2, (B, N)), rng.normal(size=(B, 2, K + 1)), [1, -1]
    fit = ols(X, y, weights=weights)
    got = {name: getattr(fit, name) for name in INFERENCE}
    got["conf_int"] = fit.conf_int(level)
    got["wald"] = np.transpose(fit.wald_test(R, q)[::2])
    got["mean"] = fit.predict_interval(new, level, "confidence")
    got["new"] = fit.predict_interval(new, level, weights=weights)
    for i in range(B):
        theirs = sm.WLS(y[i], with_ones(X[i]), weights[i]).fit()
        test = theirs.f_test((R[i], q))
        prediction = theirs.get_prediction(with_ones(new[i]), weights=weights[i])
        wanted = {
            name: getattr(theirs, name) for name in ("tvalues", "pvalues", "fvalue", "f_pvalue")
        }
        wanted |= {
            "log_pvalues": np.log(theirs.pvalues),
            "loglik": theirs.llf,
            # R counts sigma as a parameter, and statsmodels does not.
            "aic": theirs.aic + 2,
            "bic": theirs.bic + np.log(N),
            "conf_int": theirs.conf_int(1 - level),
            "wald": [test.fvalue, test.pvalue],
            "mean": prediction.conf_int(alpha=1 - level),
            "new": prediction.conf_int(obs=True, alpha=1 - level),
        }
        for name, values in got.items():
            assert_allclose(values[i], wanted[name], rtol=1e-8, err_msg=name)


def test_counts_are_repeated_rows(rng):
    (X, y), weights, counts = regressions(rng, ()), rng.uniform(0.2, 5, N), np.arange(N) % 3
    fit, rows = ols(X, y, weights=weights, counts=counts), np.repeat(np.arange(N), counts)
    theirs = sm.WLS(y[rows], with_ones(X[rows]), weights[rows]).fit()
    assert_allclose([fit.loglik, fit.f_pvalue], [theirs.llf, theirs.f_pvalue], rtol=1e-10)


def test_the_scale_of_the_weights_does_not_change_the_likelihood(rng):
    (X, y), weights = regressions(rng, (1,)), rng.uniform(0.2, 5, N)
    X, y = np.repeat(X, B, 0), np.repeat(y, B, 0)
    loglik = ols(X, y, weights=weights * np.geomspace(1e-290, 1e290, B)[:, None]).loglik
    assert_allclose(loglik, sm.WLS(y[0], with_ones(X[0]), weights).fit().llf, rtol=1e-11)


def test_columns_in_very_different_units():
    k, z = np.arange(5), np.array([1, 0, 0, 1, 1])
    fit = ols(np.c_[k * 1e-10, z * 1e10], [2, 3, 7, 8, 10])
    assert_allclose(fit.pvalues, [0.1602265214, 0.0224101994, 0.9308285536], rtol=1e-8)


def test_a_constant_response_has_no_test():
    fit = ols([0.1, 0.2, 0.4, 0.7, 0.9, 1.3, 2], [0.7] * 7)
    assert_array_equal(fit.tvalues, [np.inf, np.nan])
    assert_array_equal(fit.pvalues, [0, np.nan])
    assert_array_equal(fit.conf_int(), [[0.7, 0.7], [0, 0]])
    assert np.isnan([fit.fvalue, fit.f_pvalue]).all()


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-8), (np.float32, 1e-4)])
def test_a_p_value_far_in_the_tail(dtype, tolerance):
    x = np.arange(12, dtype=dtype)
    fit = ols(x, x + (-1) ** x / 1024)
    assert fit.pvalues.dtype == dtype
    assert_allclose([fit.pvalues[1], fit.f_pvalue], 7.26883566e-37, rtol=tolerance)


def test_undefined_statistics_are_nan_and_spare_their_neighbours(rng):
    X, y = regressions(rng)
    weights, ridge = np.ones((B, N)), np.array([0, 0, 0, 0, 0, 2.0])
    y[1, 0], weights[2, K + 1 :], weights[3], X[4, :, 1] = np.nan, 0, 0, X[4, :, 0]
    fit = ols(X, y, weights=weights, ridge=ridge)
    tests = fit.pvalues[:, 0], fit.conf_int()[:, 0, 0], fit.fvalue, fit.f_pvalue
    tests += (fit.predict_interval(X)[:, 0, 0], fit.wald_test([0, 0, 0, 1]).pvalue)
    for values in tests:
        assert_array_equal(np.isnan(values), [0, 1, 1, 1, 0, 1])
    for values in fit.aic, fit.bic:
        assert_array_equal(np.isnan(values), [0, 1, 0, 1, 0, 1])
    assert np.isnan([fit.pvalues[4, 2], fit.wald_test([0, 0, 1, 0]).pvalue[4]]).all()
    assert np.isnan(fit.predict_interval(X + np.eye(K)[0])[4]).all()


@pytest.mark.parametrize("cov", ["classical", "HC1"])
def test_the_users_own_constant_is_not_tested(rng, cov):
    X, y = regressions(rng)
    y[1] = rng.normal(size=N) + 50
    y[1] -= 0.99 * X[1] @ ols(X, y).coef[1, 1:]
    X[2, :, :2] = np.eye(2)[np.arange(N) % 2]
    wanted = ols(X, y, cov=cov)
    A = np.insert(X, 2, 3, -1)
    fit = ols(A, y, intercept=False, cov=cov)
    assert np.isnan(fit.coef[2, 2])
    assert_array_equal(fit.df_model, wanted.df_model)
    assert_allclose(fit.fvalue, wanted.fvalue, rtol=1e-9)


def test_f_keeps_its_digits_when_r2_is_below_float32s_rounding(rng):
    X, y = regressions(rng, dtype=np.float32)
    y -= (1 - 1e-4) * np.einsum("bnk,bk->bn", X, ols(X, y).coef[:, 1:])
    for got, part in zip(ols(X, y).fvalue, zip(X, y, strict=True), strict=True):
        r2 = exact_fit(*part).r2
        assert_allclose(got, r2 / K / (1 - r2) * (N - K - 1), rtol=1e-4)


def test_restrictions(rng):
    X, y = regressions(rng, outcomes=M)
    fit = ols(X, y)
    one = fit.wald_test([0, 0, 1, 0])
    assert_allclose(one.statistic, fit.tvalues[..., 2] ** 2, rtol=1e-11)
    assert_allclose(one.pvalue, fit.pvalues[..., 2], rtol=1e-10)
    slopes = fit.wald_test(np.diag([0, 1, 1, 1]))
    assert_allclose(slopes.statistic, fit.fvalue, rtol=1e-11)
    assert_array_equal(slopes.df, np.broadcast_to([[[K]], [[N - K - 1]]], (2, B, M)))
    assert np.isnan(fit.wald_test(np.diag([0, 1, 1, 1]), 1).statistic).all()
    assert np.isnan(fit.wald_test(np.ones((1, 2, K + 1))).statistic).all()


def test_intervals_of_many_outcomes_and_by_index(rng):
    X, y = regressions(rng, outcomes=M)
    fit, index = ols(X, y, cov="HC3"), np.arange(N) % (B + 1)
    bounds = fit.predict_interval(X[0], kind="confidence")
    assert bounds.shape == (B, N, M, 2)
    A = with_ones(X[0])
    error = np.sqrt(np.einsum("na,bmac,nc->bnm", A, fit.cov, A))
    critical = ((fit.conf_int()[..., 1] - fit.coef) / fit.stderr)[0, 0, 0]
    assert_allclose(bounds[..., 1], fit.predict(X[0]) + critical * error, rtol=1e-10)
    wanted = np.concatenate([bounds, bounds[:1] * np.nan])[index, np.arange(N)]
    assert_allclose(fit.predict_interval(X[0], kind="confidence", index=index), wanted, rtol=1e-11)


def test_anova(rng):
    X, y = regressions(rng)
    weights, few = np.ones((B, N)), np.where(np.arange(K) < 1, X, 0)
    weights[1, 0], few[2], few[3, :, 0] = 0, X[2], y[3] + 0.01 * X[3, :, 0]
    test = anova(ols(few, y, weights=weights), ols(X, y, cov="HC3"))
    assert_array_equal(np.isnan(test.pvalue), [0, 1, 1, 1, 0, 0])
    wanted = sm.OLS(y[0], with_ones(X[0])).fit().f_test(np.eye(K + 1)[2:])
    assert_allclose([test.statistic[0], test.pvalue[0]], [wanted.fvalue, wanted.pvalue], rtol=1e-10)


def test_all_of_it_under_jit_and_vmap_with_strict_rules(rng):
    X, y = regressions(rng, dtype=np.float32)

    def everything(fit, X, level):
        tests = fit.wald_test(np.eye(K + 1)[2:], 0.5), anova(fit, fit).df
        intervals = fit.conf_int(level), fit.predict_interval(X, level)
        return [getattr(fit, name) for name in INFERENCE], tests, intervals

    fit = ols(X, y, cov="HC3")
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        got = jax.jit(jax.vmap(everything, (0, 0, None)))(fit, X, jnp.float32(0.9))
    wanted = everything(ols(*map(np.float64, (X, y)), cov="HC3"), X, 0.9)
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=2e-4, atol=1e-5), got, wanted)


def test_intervals_cover_95_percent():
    rng, trials, n = np.random.default_rng(1), 4000, 200
    x, noise = rng.normal(size=(2, trials, n + 1))
    ids = np.arange(n + 1) // 5
    shared = rng.normal(size=(2, trials, n + 1))[..., ids]
    moving = np.stack([x, noise]) + np.roll([x, noise], 1, -1)

    def coverage(x, noise, cov):
        low, high = ols(x[:, :n, None], (1 + 2 * x + noise)[:, :n], cov=cov).conf_int()[:, 1].T
        return np.mean((low < 2) & (high > 2))

    # Three standard errors of the simulation are 0.01.
    assert coverage(x, noise, "classical") == pytest.approx(0.95, abs=0.01)
    assert coverage(x, noise * x, "HC3") == pytest.approx(0.95, abs=0.01)
    clustered = x + shared[0], noise + shared[1]
    assert coverage(*clustered, Cluster(ids[:n], kind="jackknife")) == pytest.approx(0.95, abs=0.01)
    # Newey-West is known to fall a little short in a sample of this size.
    assert 0.92 < coverage(*moving, HAC(4)) < 0.95
    for data in (x, noise * x), clustered, moving:
        assert coverage(*data, "classical") < 0.91

    y = 1 + 2 * x + noise
    low, high = ols(x[:, :n, None], y[:, :n]).predict_interval(x[:, n:, None])[:, 0].T
    assert np.mean((low < y[:, n]) & (y[:, n] < high)) == pytest.approx(0.95, abs=0.01)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda fit: fit.conf_int(95), ValueError, "level must be between 0 and 1"),
        (lambda fit: fit.conf_int([0.9, 0.95]), TypeError, "one number"),
        (lambda fit: fit.predict_interval(np.ones((2, K)), kind="mean"), ValueError, "kind"),
        (lambda fit: fit.predict_interval(np.ones((2, K)), weights=[1]), ValueError, "weights"),
        (lambda fit: fit.wald_test(np.eye(K)), ValueError, r"R must have shape \(..., r, 4\)"),
        (lambda fit: fit.wald_test(np.eye(K + 1), [0, 0]), ValueError, "q must"),
        (lambda fit: fit.wald_test(np.ones((2, K + 1))), ValueError, "follow from the others"),
        (lambda fit: fit.wald_test("x1 = 0"), TypeError, "R must hold real numbers"),
        (lambda fit: anova(fit, fit.coef), TypeError, "larger must be a Fit"),
        (lambda fit: anova(fit, fit[:2]), ValueError, "broadcast"),
        (lambda fit: anova(fit, ols([0, 1, 2, 3, 4], [2, 3, 7, 8, 10])), ValueError, "swap"),
    ],
)
def test_bad_arguments(rng, call, error, message):
    with pytest.raises(error, match=message):
        call(ols(*regressions(rng)))


def test_a_large_batch_of_jax_arrays_is_read_in_shares(rng):
    X, y = regressions(rng, dtype=np.float32)
    fit, index = ols(jnp.asarray(X), y, cov="HC3"), np.arange(20_011) % B
    for read in (lambda fit: fit.conf_int(0.8), lambda fit: fit.f_pvalue):
        values = read(fit[index])
        assert isinstance(values, jax.Array)
        assert values.dtype == np.float32
        assert_allclose(values, read(fit)[index], rtol=1e-4)
