"""`ols` and `lstsq` inside nests of JAX's transformations, and under its strictest settings."""

from contextlib import ExitStack

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxols import lstsq, ols
from tests.calculus import assert_trees_close, fields
from tests.support import B, K, N, exact_fits, regressions, with_ones


@pytest.fixture
def data(rng):
    """float32, in JAX's default mode: the core's float64 must stay out of sight."""
    return tuple(map(jnp.asarray, regressions(rng, dtype=np.float32)))


def loss(X, y):
    fit = ols(X, y)
    return (jnp.square(fit.coef).sum(-1) + fit.stderr.sum(-1) + fit.r2).sum()


def test_vmap_and_grad_commute(data):
    wanted = jax.grad(loss, (0, 1))(*data)
    assert_trees_close(jax.vmap(jax.grad(loss, (0, 1)))(*data), wanted, 1e-5)
    inside = jax.grad(lambda X, y: jax.vmap(loss)(X, y).sum(), (0, 1))
    assert_trees_close(inside(*data), wanted, 1e-5)


def test_jacobians_and_hessians(data):
    X, y = data[0][0], data[1][0]
    inverse = np.linalg.pinv(with_ones(np.float64(X)))
    for jacobian in (jax.jacfwd, jax.jacrev):
        assert_trees_close(jacobian(lambda y: ols(X, y).coef)(y), inverse, 1e-5)
    annihilator = np.eye(N) - with_ones(np.float64(X)) @ inverse
    assert_trees_close(jax.hessian(lambda y: ols(X, y).rss)(y), 2 * annihilator, 1e-5)


def test_a_fit_passes_through_one_nest_of_everything(data):
    X, y = data
    start = ols(X, y)

    @jax.checkpoint
    def step(fit, refit):
        shifted = fit.predict(X) * X[..., 0]
        return lax.cond(refit, lambda: jax.vmap(ols)(X, shifted), lambda: fit), fit.rss

    def by_scan(fit):
        last, history = lax.scan(step, fit, jnp.array([True, False, True]))
        return last.coef.sum() + history.sum()

    def by_hand(first):
        second = ols(X, first.predict(X) * X[..., 0])
        return ols(X, second.predict(X) * X[..., 0]).coef.sum() + (first.rss + 2 * second.rss).sum()

    def through(function):
        def evaluate(fit):
            gradient = jax.grad(function, allow_int=True)(fit)
            return function(fit), [g for g in jax.tree.leaves(gradient) if g.dtype == jnp.float32]

        return evaluate

    assert_trees_close(jax.jit(through(by_scan))(start), through(by_hand)(start), 1e-4)


def test_an_exported_layer_keeps_its_gradient(data):
    exported = jax.export.export(jax.jit(lambda X, y: lstsq(X, y)))(*data)
    assert "callback" not in exported.mlir_module()
    restored = jax.export.deserialize(exported.serialize(vjp_order=1)).call

    def through(solve):
        return jax.value_and_grad(lambda X, y: jnp.square(solve(X, y)).sum(), (0, 1))(*data)

    assert_trees_close(through(restored), through(lstsq), 1e-5)


def test_a_symbolic_shape_is_refused_by_name():
    X = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"b, {N}, {K}"), np.float32)
    with pytest.raises(TypeError, match="X has the symbolic shape"):
        jax.export.export(jax.jit(lambda X: lstsq(X, X[..., 0])))(X)


def strictly():
    stack = ExitStack()
    stack.enter_context(jax.debug_nans(True))
    stack.enter_context(jax.numpy_rank_promotion("raise"))
    stack.enter_context(jax.numpy_dtype_promotion("strict"))
    stack.enter_context(jax.transfer_guard("disallow"))
    return stack


def test_healthy_input_is_clean_under_the_strictest_settings(data):
    (X, y), weights, mask = data, jnp.ones((B, N)), jnp.ones((B, N), bool)
    arguments = X, y, weights, (X[:, :2], y[:, :2])
    codes = jnp.zeros(N, int)

    def forward(X, y, weights, wide):
        fit = ols(X, y, weights=weights, mask=mask)
        rows = fit[1].predict(X), fit.sse(X, y, index=codes)
        return fields(fit), rows, lstsq(*wide, ridge=0.5)

    def gradients(*arguments):
        results, backward = jax.vjp(forward, *arguments)
        return backward(results)

    with strictly():
        results, slopes = forward(*arguments), gradients(*arguments)
        jax.jit(gradients).lower(*arguments)
    assert_trees_close(results[0], fields(exact_fits(X, y)), 1e-5)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(slopes))


def test_a_numpy_fit_keeps_its_dropped_columns_in_float32(rng):
    X, y = regressions(rng)
    X[..., 1] = 0
    fit = ols(X, y)
    rank, stderr = jax.jit(lambda fit: (fit.rank, fit.stderr))(fit)
    np.testing.assert_array_equal(rank, K)
    np.testing.assert_allclose(stderr, fit.stderr, rtol=1e-5)
    assert_trees_close(fit.predict(jnp.asarray(X)), fit.predict(X), 1e-5)


def test_a_new_ridge_compiles_nothing(data):
    compiled = []

    def listen(event, _seconds, **_):
        compiled.append(event)

    slope = jax.grad(lambda ridge: ols(*data, ridge=ridge).rss.sum())
    first = ols(*data, ridge=1.0).rss, slope(1.0)
    jax.monitoring.register_event_duration_secs_listener(listen)
    second = ols(*data, ridge=2.0).rss, slope(2.0)
    jax.monitoring.unregister_event_duration_listener(listen)
    assert not [event for event in compiled if "backend_compile" in event]
    assert all((a < b).all() for a, b in zip(first, second, strict=True))
