"""Batch axes, broadcasting, many outcomes, and axes of length zero."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxols import Status, ols
from tests.support import (
    STATISTICS,
    B,
    K,
    M,
    N,
    assert_close,
    assert_failed,
    assert_fit,
    exact_fit,
    exact_fits,
    regressions,
)


def test_one_regression_has_no_batch_axes(rng):
    X, y = regressions(rng, batch=())
    fit = ols(X, y)
    assert fit.batch_shape == ()
    assert_fit(fit, exact_fit(X, y))
    assert isinstance(fit.r2, float)


def test_outcomes_become_the_last_batch_axis(rng):
    X, y = regressions(rng, outcomes=M)
    fit = ols(X, y)
    assert fit.batch_shape == (B, M)
    assert_fit(fit, exact_fits(X[:, None], y.mT))


@pytest.mark.parametrize(
    ("x_batch", "y_batch", "weights_batch", "ridge_batch"),
    [
        ((1,), (B,), (), ()),
        ((B,), (), (), ()),
        ((), (), (B,), ()),
        ((2, 1, 1), (1, 3, 4), (4,), ()),
        ((1, 1, 1), (3, 1, 2), (1, 1, 1), (4, 1)),
        ((1, 1), (1, 1), (1,), (1,)),
    ],
    ids=str,
)
def test_batch_axes_broadcast(rng, x_batch, y_batch, weights_batch, ridge_batch):
    X, y = rng.normal(size=(*x_batch, N, K)), rng.normal(size=(*y_batch, N))
    weights = rng.uniform(0.1, 10, (*weights_batch, N))
    ridge = np.arange(np.prod(ridge_batch)).reshape(ridge_batch).astype(float)
    fit = ols(X, y, weights=weights, ridge=ridge)
    assert_fit(fit, exact_fits(X, y, weights=weights, ridge=ridge))


def test_batch_axes_of_many_outcomes_broadcast(rng):
    X, y = rng.normal(size=(2, 1, N, K)), rng.normal(size=(1, 3, N, M))
    X[1, 0, :, 2], y[0, 1, 0, 2] = X[1, 0, :, 0], np.nan
    fit = ols(X, y, method="cholesky")
    assert fit.batch_shape == (2, 3, M)
    wanted = [exact_fits(X[i], y[0].mT, dropped=[2] * i).coef for i in range(2)]
    assert_close(fit.coef, wanted, axes=1)
    assert_failed(fit[:, 1, 2], Status.NON_FINITE)


def test_a_shared_design_is_kept_once(rng):
    X, y = regressions(rng, batch=(), n=60, k=20, outcomes=50)
    fit = ols(X, y, method="cholesky")
    for part in (fit, fit[::2]):
        assert sum(leaf.size for leaf in jax.tree.leaves(part)) < 2 * part.coef.size + 20 * 20


@pytest.mark.parametrize(("method", "intercept"), [("auto", True), ("auto", False), ("qr", False)])
def test_no_columns(rng, method, intercept):
    X, y = regressions(rng, k=0)
    fit = ols(X, y, intercept=intercept, method=method)
    assert_fit(fit, exact_fits(X, y, intercept=intercept))
    assert fit.ok.all()
    assert_close(fit.predict(X), intercept * y.mean(-1, keepdims=True) * np.ones(N))


def test_no_rows():
    fit = ols(np.ones((B, 0, K)), np.ones((B, 0)), weights=np.ones(0))
    assert fit.coef.shape == fit.stderr.shape == (B, K + 1)
    assert_failed(fit, Status.EMPTY)
    assert_array_equal(fit.nobs, np.zeros(B))
    assert_array_equal(fit.predict(np.ones((2, K))), np.full((B, 2), np.nan))


def test_one_row():
    fit = ols([2.0], [8.0])
    assert_array_equal(fit.coef, [8, np.nan])
    assert fit.status == Status.RANK_DEFICIENT | Status.NO_DEGREES_OF_FREEDOM
    assert_array_equal(fit.predict([2.0, 3.0]), [8, np.nan])


@pytest.mark.parametrize(
    ("x_shape", "y_shape", "batch"),
    [((0, N, K), (0, N), (0,)), ((N, K), (N, 0), (0,)), ((2, 1, N, K), (0, N), (2, 0))],
    ids=str,
)
def test_an_empty_batch(x_shape, y_shape, batch):
    X, y = np.ones(x_shape), np.ones(y_shape)
    fit = ols(X, y)
    assert fit.batch_shape == batch
    for name in (*STATISTICS, "status", "ok"):
        own_axes = {"coef": 1, "stderr": 1, "cov": 2}.get(name, 0)
        assert getattr(fit, name).shape == batch + (K + 1,) * own_axes
    assert fit.sse(X, y).shape == batch
    assert fit.predict(X).size == 0
    assert fit[:1].coef.size == 0
    assert "ok=0" in repr(fit)
