"""`diagnose`, against statsmodels and literal refits."""

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.stats.diagnostic import het_breuschpagan
from statsmodels.stats.outliers_influence import variance_inflation_factor
from statsmodels.stats.stattools import durbin_watson, jarque_bera

from jaxols import diagnose
from tests.support import B, K, M, N, assert_close, regressions, with_ones

BY_ROW = "fitted", "residuals", "leverage", "standardized", "studentized", "cooks_distance"
BY_ROW += "dffits", "dfbetas"
OTHERS = "vif", "correlation", "condition_number", "durbin_watson", "breusch_pagan", "jarque_bera"


def measures(checks):
    read = {name: getattr(checks, name) for name in BY_ROW + OTHERS}
    for name in OTHERS[-2:]:
        xp = read[name].pvalue.__array_namespace__()
        read[name] = xp.stack([read[name].statistic, read[name].pvalue], axis=-1)
    return read


def reference(X, y, weights):
    """statsmodels refits without each row for `studentized`, `dffits` and `dfbetas`."""
    A, root = with_ones(X), np.sqrt(weights)
    fit = sm.OLS(y * root, A * root[:, None]).fit()
    influence, centred = fit.get_influence(), (X - weights @ X / weights.sum()) * root[:, None]
    spread = np.cov(X.T, aweights=weights)
    return {
        "fitted": A @ fit.params,
        "residuals": y - A @ fit.params,
        "leverage": influence.hat_matrix_diag,
        "standardized": influence.resid_studentized_internal,
        "studentized": influence.resid_studentized_external,
        "cooks_distance": influence.cooks_distance[0],
        "dffits": influence.dffits[0],
        "dfbetas": influence.dfbetas,
        "vif": np.sum(centred**2, 0) * np.diag(np.linalg.inv(centred.T @ centred)),
        "correlation": spread / np.sqrt(np.outer(np.diag(spread), np.diag(spread))),
        "condition_number": np.linalg.cond(A * root[:, None]),
        "durbin_watson": durbin_watson(fit.resid),
        "breusch_pagan": het_breuschpagan(fit.resid, A)[:2],
        "jarque_bera": jarque_bera(fit.resid)[:2],
    }


def assert_measures(got, wanted, tolerance=1e-10):
    for name, right in wanted.items():
        assert_close(got[name], right, tolerance, np.ndim(right), name)


@settings(max_examples=3)
@given(seed=st.integers(0, 2**32 - 1))
def test_weights_counts_and_rows_left_out(seed):
    rng = np.random.default_rng(seed)
    X, y = regressions(rng)
    weights, counts, mask = rng.uniform(0.2, 5, (B, N)), np.ones((B, N), int), np.ones((B, N), bool)
    weights[0, :2], mask[1, [0, 5, 6]], y[2, -2:], counts[3] = 0, False, np.nan, np.arange(N) % 3
    X[1, 5], X[5, 3] = np.inf, np.inf
    got = measures(diagnose(X, y, weights=weights, counts=counts, mask=mask, missing="drop"))
    assert all(np.isnan(values[5]).all() for values in got.values())
    for i in range(5):
        copies = counts[i] * (weights[i] > 0) * mask[i] * ~np.isnan(y[i])
        rows = np.repeat(np.arange(N), copies)
        mine = {name: v[i][rows] if name in BY_ROW else v[i] for name, v in got.items()}
        assert_measures(mine, reference(X[i, rows], y[i, rows], weights[i, rows]))
        for name in BY_ROW[2 * (i == 0) :]:
            assert_array_equal(got[name][i, copies == 0], 0 if name == "leverage" else np.nan)
    assert np.isfinite(got["residuals"][0]).all()


def test_outcomes_follow_the_layout_of_y_and_can_be_indexed(rng):
    X, y = regressions(rng, outcomes=M)
    checks = diagnose(X, y)
    got = measures(checks)
    assert got["dfbetas"].shape == (B, N, M, K + 1)
    assert got["correlation"].shape == (B, M, K, K)
    wanted = reference(X[4], y[4, :, 2], np.ones(N))
    mine = {name: v[4, :, 2] if name in BY_ROW else v[4, 2] for name, v in got.items()}
    assert_measures(mine, wanted)
    assert_allclose(checks[4, 2].dffits, wanted["dffits"], rtol=1e-10)
    assert_allclose(checks[4].leverage, got["leverage"][4], rtol=1e-12)
    factors = [variance_inflation_factor(with_ones(X[4]), j + 1) for j in range(K)]
    assert_allclose(got["vif"][4, 2], factors, rtol=1e-10)


def test_hard_designs(rng):
    X, y = regressions(rng)
    X[0] = np.round(X[0] * 1024)
    plain = reference(X[0], y[0], np.ones(N))
    X[0] = (X[0] + [1.9e12, 0, 0]) * [1, 2.0**-600, 2.0**600]
    X[1, :, 1], X[2, :, 2], X[3, :, 1], y[4] = X[1, :, 0], np.arange(N) == 4, 0.1, 0.7
    y[5] = 273.15 + X[5] @ [0.1, 0.2, 0.3]
    got = measures(diagnose(X, y))

    assert_allclose(got["dfbetas"][0, :, 1:], plain.pop("dfbetas")[:, 1:], rtol=1e-8)
    del plain["condition_number"]
    assert_measures({name: values[0] for name, values in got.items()}, plain)
    without = reference(X[1][:, ::2], y[1], np.ones(N))
    assert_allclose(got["vif"][1], np.insert(without["vif"], 1, np.inf), rtol=1e-10)
    assert_allclose(got["dfbetas"][1], np.insert(without["dfbetas"], 2, np.nan, 1), rtol=1e-8)
    assert_allclose(got["breusch_pagan"][1], without["breusch_pagan"], rtol=1e-10)
    assert got["condition_number"][1] == np.inf
    assert got["leverage"][2, 4] == pytest.approx(1, abs=1e-12)
    assert_array_equal(np.isnan(got["cooks_distance"][2]), np.arange(N) == 4)
    assert np.isnan([got["vif"][3, 1], *got["correlation"][3, 1]]).all()
    for name in "standardized", "dfbetas", "durbin_watson", "breusch_pagan", "jarque_bera":
        assert np.isnan(got[name][4:]).all(), name


def test_the_users_own_constant_and_a_penalty(rng):
    X, y = regressions(rng)
    checks = diagnose(with_ones(X), y, intercept=False, ridge=np.arange(B) == 1)
    wanted = reference(X[0], y[0], np.ones(N))
    assert_allclose(checks.vif[0], [np.nan, *wanted["vif"]], rtol=1e-10)
    assert_allclose(checks.condition_number[0], wanted["condition_number"], rtol=1e-10)
    assert_allclose(checks.breusch_pagan.pvalue[0], wanted["breusch_pagan"][1], rtol=1e-10)
    A = with_ones(X[1])
    hat = A @ np.linalg.solve(A.T @ A + np.eye(K + 1), A.T)
    assert_allclose(checks.leverage[1], np.diag(hat), rtol=1e-10)
    assert np.isnan([*checks.cooks_distance[1], *checks.vif[1]]).all()


def test_under_jit_and_vmap_in_float32(rng):
    X, y = regressions(rng, dtype=np.float32)
    with jax.numpy_dtype_promotion("strict"):
        got = jax.jit(jax.vmap(lambda X, y: measures(diagnose(X, y))))(X, y)
    assert {values.dtype for values in got.values()} == {np.dtype(np.float32)}
    wanted = reference(*map(np.float64, (X[3], y[3], np.ones(N))))
    assert_measures({name: values[3] for name, values in got.items()}, wanted, 1e-4)


@pytest.mark.parametrize("shape", [(0, N, K), (B, 0, K), (B, N, 0), (B, 2, 5)], ids=str)
def test_degenerate_shapes(rng, shape):
    checks = diagnose(rng.normal(size=shape), rng.normal(size=shape[:2]))
    got = jax.eval_shape(measures, checks)
    assert got["dfbetas"].shape == (*shape[:2], shape[2] + 1)
    assert got["condition_number"].shape == got["durbin_watson"].shape == shape[:1]
    assert np.isfinite(checks.studentized).sum() == B * N * (shape[2] == 0)


def test_a_batch_that_is_read_in_shares(rng):
    X, y = regressions(rng, (2503,), 131, 3)
    mask = rng.random(y.shape) < 0.9
    checks = diagnose(X, y, mask=mask)
    got = measures(checks)
    for i in 0, 1251, 2502:
        rows = mask[i]
        wanted = reference(X[i, rows], y[i, rows], np.ones(rows.sum()))
        mine = {name: v[i][rows] if name in BY_ROW else v[i] for name, v in got.items()}
        assert_measures(mine, wanted)


def test_sentinel_values_stand_out_in_float32(rng):
    X, y = regressions(rng, dtype=np.float32)
    X[0, 5, 0], y[1, 5] = 999, 999_999
    checks = diagnose(X, y)
    wanted = [reference(*map(np.float64, (X[i], y[i], np.ones(N)))) for i in (0, 1)]
    assert checks.cooks_distance[0, 5] == pytest.approx(wanted[0]["cooks_distance"][5], rel=0.05)
    assert checks.studentized[1, 5] == pytest.approx(wanted[1]["studentized"][5], rel=0.01)
