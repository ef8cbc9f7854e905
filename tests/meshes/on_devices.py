"""Sharded arrays on four CPU devices. `test_sharded.py` runs these, in a process of their own."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose

from jaxols import HAC, Cluster, accumulate, grouped, lstsq, ols
from tests.support import K, assert_close, assert_fit, exact_fit, exact_fits, regressions, stacked

pytestmark = pytest.mark.usefixtures("x64")
ROWS = 4 * 101


def spread(array, *spec, mesh=None):
    mesh = mesh or jax.make_mesh((4,), ("d",))
    return jax.device_put(array, NamedSharding(mesh, P(*spec)))


def run(function, *arguments):
    """The results, and the size of each array that the devices exchange."""
    program = jax.jit(function).lower(*arguments).compile()
    kinds = "all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter"
    shapes = re.findall(rf"= (.*) (?:{kinds})(?:-start)?\(", program.as_text())
    lengths = re.findall(r"\[([\d,]*)\]", " ".join(shapes))
    return program(*arguments), [np.prod([*map(int, filter(None, s.split(",")))]) for s in lengths]


def by_formula(X, y, weights, ridge=0.0):
    """The coefficients and the HC0 errors, in plain JAX."""
    A = jnp.concatenate([jnp.ones((len(X), 1)), X], 1)
    inverse = jnp.linalg.inv((A.T * weights) @ A + ridge * jnp.diag(jnp.arange(K + 1) > 0))
    coef = inverse @ ((A.T * weights) @ y)
    return coef, jnp.sqrt(jnp.square(inverse @ (A.T * weights * (y - A @ coef))).sum(1))


@pytest.mark.parametrize("explicit", [True, False])
def test_a_batch_needs_no_communication(rng, explicit):
    mesh = None if explicit else Mesh(np.array(jax.devices()), ("d",))
    X, y = regressions(rng, (8,))
    X[3, :, 2] = X[3, :, 0] + 1e-7 * X[3, :, 2]

    def with_gradient(X, y):
        coef, backward = jax.vjp(lambda X: ols(X, y).coef, X)
        return ols(X, y), backward(coef)[0]

    (fit, gradient), exchanged = run(with_gradient, *(spread(a, "d", mesh=mesh) for a in (X, y)))
    assert exchanged == []
    assert fit.coef.sharding.shard_shape(fit.coef.shape) == (2, K + 1)
    assert_fit(fit, exact_fits(X, y), 1e-7)
    assert_close(fit[5].conf_int(), np.asarray(fit.conf_int())[5], axes=2)
    wanted = jax.grad(lambda X: jnp.square(by_formula(X, y[5], 1.0)[0]).sum() / 2)(X[5])
    assert_close(np.asarray(gradient)[5], wanted, axes=2)


@pytest.mark.parametrize("explicit", [True, False])
def test_rows_exchange_only_factors(rng, explicit):
    mesh = None if explicit else Mesh(np.array(jax.devices()), ("d",))
    (X, y), weights = regressions(rng, (), n=ROWS), rng.uniform(0.5, 2, ROWS)
    weights[:101] = 0

    def ours(X, y, weights, ridge):
        if not explicit:
            return ols(X, y, weights=weights, ridge=ridge).coef.sum()
        return ols(X, y, weights=weights, cov="HC0").stderr.sum()

    def theirs(X, y, weights, ridge):
        return (
            by_formula(X, y, weights)[1] if explicit else by_formula(X, y, weights, ridge)[0]
        ).sum()

    arrays = [spread(array, "d", mesh=mesh) for array in (X, y, weights)]
    got, exchanged = run(jax.value_and_grad(ours, (0, 1, 3)), *arrays, spread(3.0, mesh=mesh))
    assert 0 < max(exchanged) <= 4 * (K + 1) ** 2
    wanted = jax.value_and_grad(theirs, (0, 1, 3))(X, y, weights, 3.0)
    for a, b in zip(*map(jax.tree.leaves, (got, wanted)), strict=True):
        assert_close(a, b, 1e-10, np.ndim(b))


def test_both_at_once_with_outcomes_and_clusters(rng):
    mesh, ids = jax.make_mesh((2, 2), ("batch", "rows")), np.arange(ROWS) % 7
    X, Y = regressions(rng, (2,), n=ROWS, outcomes=3)
    X, Y[0, 5, 0] = X + 1e7, np.nan
    arrays = [spread(array, "batch", "rows", mesh=mesh) for array in (X, Y)]
    fit, wanted = (ols(*data, cov=Cluster(ids)) for data in (arrays, (X, Y)))
    assert_fit(fit, wanted, 1e-9)
    assert_close(fit.predict(arrays[0]), wanted.predict(X), axes=3)
    assert_close(fit.sse(*arrays), wanted.sse(X, Y), 1e-9)


def test_least_norm_and_errors_that_need_all_rows(rng):
    X, y = regressions(rng, (), n=ROWS)
    assert_fit(ols(spread(X, "d"), y, cov=HAC(3)), ols(X, y, cov=HAC(3)))
    X[:, 2] = 2 * X[:, 0]
    assert_close(lstsq(spread(X, "d"), y), np.linalg.lstsq(X, y)[0], axes=1)


def test_groups_span_the_devices(rng):
    (X, y), groups = regressions(rng, (), n=ROWS), np.sort(rng.integers(2, size=ROWS))

    def with_gradient(X, y, groups):
        fit, backward = jax.vjp(lambda X: grouped(X, y, groups, num_groups=2).coef, X)
        return fit, backward(fit)[0]

    arrays = [spread(array, "d") for array in (X, y, groups)]
    (coef, gradient), exchanged = run(with_gradient, *arrays)
    assert 0 < max(exchanged) <= 4 * 2 * (K + 1) ** 2
    assert_close(coef, stacked([exact_fit(X, y, weights=groups == g) for g in (0, 1)]).coef, axes=1)

    def loss(X):
        return sum(jnp.square(by_formula(X, y, groups == g)[0]).sum() / 2 for g in (0, 1))

    assert_close(gradient, jax.grad(loss)(X), axes=2)
    errors = [by_formula(X, y, groups == g)[1] for g in (0, 1)]
    assert_allclose(grouped(*arrays, cov="HC0").stderr, errors)


def test_vmap_over_a_sharded_axis(rng):
    X, y = regressions(rng, (8,))
    coef, exchanged = run(jax.vmap(lambda X, y: ols(X, y).coef), spread(X, "d"), spread(y, "d"))
    assert exchanged == []
    assert_close(coef, exact_fits(X, y).coef, axes=1)


def test_other_functions_take_sharded_rows_too(rng):
    (X, y), groups = regressions(rng, (), n=ROWS), np.arange(ROWS) % 2
    fit, arrays = grouped(X, y, groups), [spread(array, "d") for array in (X, y, groups)]
    bounds, exchanged = run(lambda X, g: fit.predict_interval(X, index=g), *arrays[::2])
    assert exchanged == []
    assert_close(bounds, fit.predict_interval(X, index=groups), axes=2)
    whole, exchanged = run(accumulate, *arrays[:2])
    assert 0 < max(exchanged) <= 4 * (K + 1) ** 2
    assert_fit(whole.update(*arrays[:2]).fit(), exact_fit(np.tile(X, (2, 1)), np.tile(y, 2)))


def test_inside_the_users_own_map(rng):
    X, y = regressions(rng, (8,))
    options = {"mesh": jax.make_mesh((4,), ("d",)), "in_specs": P("d"), "out_specs": P("d")}
    arrays = spread(X, "d"), spread(y, "d")
    with pytest.raises(TypeError, match="check_vma=False"):
        jax.jit(jax.shard_map(lambda X, y: ols(X, y).coef, **options))(*arrays)
    mapped = jax.shard_map(lambda X, y: ols(X, y).coef, **options, check_vma=False)
    assert_close(jax.jit(mapped)(*arrays), exact_fits(X, y).coef, axes=1)


def test_the_limit_on_a_result_is_for_each_device():
    placed = NamedSharding(jax.make_mesh((4,), ("d",)), P("d"))
    X = jax.ShapeDtypeStruct((400_000, 200, 110), "float32", sharding=placed)
    traced = jax.jit(lambda X: ols(X, X[..., 0]).cov).trace(X)
    assert traced.out_info.shape == (400_000, 111, 111)
