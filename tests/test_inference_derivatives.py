"""Derivatives of robust errors, tests and likelihoods, against differences of their values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxols import HAC, Cluster, diagnose, ols
from tests.calculus import assert_trees_close, differences, like
from tests.support import B, K, N, regressions

pytestmark = pytest.mark.usefixtures("x64")

IDS = np.arange(N) % 7
COVARIANCES = {"HC3": "HC3", "HAC": HAC(2), "jackknife": Cluster(IDS, kind="jackknife")}


def statistics(X, y, weights, cov):
    fit = ols(X, y, weights=weights, cov=cov, method="cholesky")
    return read_all(fit, X) if cov == "HC3" else fit.stderr


@jax.jit
def read_all(fit, X):
    tests = fit.pvalues, fit.f_pvalue, fit.wald_test(np.eye(K + 1)[:2]).statistic
    return tests, fit.cov, fit.conf_int(), fit.loglik, fit.predict_interval(X)


def summed(tree, factors):
    pairs = zip(jax.tree.leaves(tree), jax.tree.leaves(factors), strict=True)
    return sum(jnp.where(jnp.isfinite(a), a * b, 0).sum() for a, b in pairs)


@pytest.mark.parametrize("cov", COVARIANCES.values(), ids=COVARIANCES)
def test_gradients_with_undefined_statistics_in_the_batch(rng, cov):
    X, y = regressions(rng)
    weights = rng.uniform(0.5, 2, (B, N))
    X[1, :, 1], y[2, 0], weights[3, K + 1 :], weights[4, 5] = 0, np.nan, 0, 0
    arguments = X, y, weights
    # Along this direction no rank and no count of rows changes.
    direction = jax.tree.map(lambda a, d: d * (a != 0) / 8, arguments, like(arguments, 1))
    factors = like(statistics(*map(jnp.asarray, arguments), cov), 2)

    def loss(*arguments):
        return summed(statistics(*arguments, cov), factors)

    def along(t):
        return loss(*(jnp.asarray(a + t * d) for a, d in zip(arguments, direction, strict=True)))

    gradient = jax.grad(loss, (0, 1, 2))(*arguments)
    assert all(np.isfinite(part).all() for part in gradient)
    assert_trees_close(summed(gradient, direction), differences(along)[0], 1e-7)


def test_the_curvature_of_clustered_errors_and_of_influence(rng):
    X, y = regressions(rng)
    direction = like(X, 1) / 8

    def along(t):
        checks = diagnose(jnp.asarray(X + t * direction), y, cov=Cluster(IDS), method="cholesky")
        return checks.fit.stderr, checks.cooks_distance

    def slope(t):
        return jax.jvp(along, (t,), (1.0,))[1]

    assert_trees_close(jax.jvp(slope, (0.0,), (1.0,)), differences(along, 4e-3), 1e-6)
