"""The programs for GPU and TPU, as far as a CPU can check them."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxols
from jaxols import HAC, Cluster, anova, diagnose, grouped, lstsq, ols, rolling
from tests.calculus import fields

TPU_CUSTOM_CALLS = {"AllocateBuffer", "Eigh", "Qr", "ProductOfElementaryHouseholderReflectors"}


def every_function(X, y, weights, wide, many):
    fit = ols(X, y, weights=weights, missing="drop")
    index = jnp.zeros(X.shape[1], int)
    checks = diagnose(X, y, cov="HC3", method="cholesky")
    robust, codes = checks.fit, jnp.arange(X.shape[1]) % 5
    others = Cluster(codes, codes[::-1], kind="jackknife", num_clusters=5), HAC(3)
    return (
        (robust.pvalues, robust.f_pvalue, robust.predict_interval(X), fit.loglik),
        (robust.wald_test(np.eye(13)[:2]).statistic, anova(fit, robust).statistic),
        (checks.dfbetas, checks.vif, checks.breusch_pagan.statistic, checks.durbin_watson),
        checks.condition_number,
        [ols(X, y, cov=cov, method="cholesky").stderr for cov in others],
        fields(fit),
        (fit.predict(X), fit.residuals(X[0], y[0], index=index), fit.sse(X, y)),
        ols(X, many, intercept=False, method="cholesky").stderr,
        lstsq(X, y, method="qr"),
        grouped(X[0], y[0], codes, num_groups=5, cov="HC1").stderr,
        rolling(X[0], y[0], 20, halflife=weights[0, 0]).coef,
        lstsq(wide, y, ridge=weights[0, 0]),
    )


def without_gradient(X, y):
    codes = Cluster(jnp.arange(len(y)) % 5, num_clusters=5)
    return (
        jaxols.bootstrap(X, y, key=0, interval="bca", method="cholesky").conf_int(),
        jaxols.wild_cluster_test(X, y, codes, term=1, key=0, wild_weights="webb"),
        jaxols.accumulate(X, y).update(X, y).fit().coef,
        jaxols.permutation_test(X, y, term=1, key=0, blocks=codes),
        [jaxols.cross_validate(X, y, folds=folds, ridge=[0, 1]).mse for folds in (5, "loo")],
    )


def with_gradient(X, y, *others):
    results, backward = jax.vjp(every_function, X, y, *others)
    return results, backward(results), without_gradient(X[0], y[0])


def lowered(traced, platform):
    return traced.lower(lowering_platforms=(platform,)).as_text()


@pytest.fixture(scope="module")
def traced():
    shapes = (50, 40, 12), (50, 40), (50, 40), (50, 40, 60), (50, 40, 3)
    return jax.jit(with_gradient).trace(*(jax.ShapeDtypeStruct(s, np.float32) for s in shapes))


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_no_product_loses_precision_and_nothing_calls_the_host(traced, platform):
    text = lowered(traced, platform)
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products
    assert [line for line in products if "precision = [HIGHEST, HIGHEST]" not in line] == []
    assert not re.search("callback|lapack", text)


def test_the_tpu_program_has_only_what_a_tpu_has(traced):
    text = lowered(traced, "tpu")
    assert not re.search(r"[x<]f64>", text)
    assert set(re.findall(r"custom_call @(\w+)", text)) <= TPU_CUSTOM_CALLS


def test_a_tpu_addresses_more_than_2_to_the_31_values_without_float64():
    X, y = (jax.ShapeDtypeStruct(s, np.float32) for s in [(2**20, 1024, 4), (2**20, 1024)])
    text = lowered(jax.jit(lambda X, y: ols(X, y).coef).trace(X, y), "tpu")
    gathers = re.findall(rf"gather.*: \(tensor<{2**32}xf32>, tensor<\w+x(i\d+)>\)", text)
    assert set(gathers) == {"i64"}
    # Python's own numbers enter a 64-bit trace as constants, and are converted at once.
    assert "xf64>" not in text
