"""Derivatives of ordinary problems, to second order, against lineax and finite differences."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxols import lstsq, ols
from tests.calculus import (
    CONTINUOUS,
    along_path,
    assert_trees_close,
    at_once,
    derivatives,
    differences,
    fields,
    like,
    lineax_fit,
)
from tests.support import B, K, M, N, conditioned, exact_fits, regressions

pytestmark = pytest.mark.usefixtures("x64")

PENALISED = ("coef", "rss", "sigma2_mle", "r2")
TOLERANCE = {np.float64: 1e-10, np.float32: 2e-5}


def weighted_problem():
    """Data that float32 holds exactly, so that both dtypes have the same right answer."""
    rng = np.random.default_rng(0)
    arrays = *regressions(rng), rng.uniform(0.5, 2, (B, N))
    return [array.astype(np.float32).astype(np.float64) for array in arrays]


@pytest.fixture(scope="module")
def by_lineax():
    with jax.enable_x64(True):
        return at_once((jax.vmap(lineax_fit)), *weighted_problem())


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("method", ["auto", "qr", "cholesky"])
def test_every_field_agrees_with_lineax(by_lineax, method, dtype):
    def fit(X, y, weights):
        return fields(ols(X, y, weights=weights, method=method))

    got = derivatives(fit, *(array.astype(dtype) for array in weighted_problem()))
    assert {leaf.dtype for leaf in jax.tree.leaves(got)} == {np.dtype(dtype)}
    assert_trees_close(got, by_lineax, TOLERANCE[dtype])


def test_every_field_agrees_with_differences_of_exact_fits():
    point = weighted_problem()
    direction = like(point, 3)

    def at(t):
        return [array + t * change for array, change in zip(point, direction, strict=True)]

    def by(fit, t):
        X, y, weights = at(t)
        return fields(fit(X, y, weights=weights))

    assert_trees_close(along_path(partial(by, ols)), differences(partial(by, exact_fits)), 1e-7)


def test_reverse_over_reverse(by_lineax):
    def gradient(*arguments):
        results, backward = jax.vjp(lambda X, y, w: fields(ols(X, y, weights=w)), *arguments)
        return backward(like(results, 2))

    arguments = tuple(weighted_problem())
    got = jax.vjp(gradient, *arguments)[1](like(arguments, 1))
    assert_trees_close(got, by_lineax.forward_over_reverse, 1e-10)


def test_third_derivatives_agree_with_differences_of_the_second():
    X, y, weights = weighted_problem()
    direction = like(X, 3)

    def curvature(t):
        return along_path(lambda s: ols(X + (s + t) * direction, y, weights=weights).coef)[1]

    third = jax.jvp(curvature, (0.0,), (1.0,))[1]
    assert_trees_close(third, differences(curvature)[0], 1e-7)


@pytest.mark.parametrize("solver", ["ols", "lstsq"])
def test_ridge(rng, solver):
    arguments = *weighted_problem(), rng.uniform(0.5, 5, B)

    def ours(X, y, weights, ridge):
        if solver == "lstsq":
            return {"coef": lstsq(X, y, weights=weights, ridge=ridge)}
        return fields(ols(X, y, weights=weights, ridge=ridge), PENALISED)

    def theirs(*arguments):
        found = lineax_fit(*arguments, intercept=solver == "ols")
        return found if solver == "ols" else {"coef": found["coef"]}

    wanted = at_once((jax.vmap(theirs)), *arguments)
    assert_trees_close(derivatives(ours, *arguments), wanted, 1e-10)


def test_many_outcomes_on_designs_that_broadcast(rng):
    X, y = regressions(rng, (), outcomes=M)
    y = y + rng.normal(size=(B, N, M))

    def ours(X, y):
        return fields(ols(X[None], y, intercept=False))

    one = partial(lineax_fit, intercept=False)
    theirs = jax.vmap(jax.vmap(one, (None, 1)), (None, 0))
    assert_trees_close(derivatives(ours, X, y, order=1), at_once(theirs, X, y, order=1), 1e-10)


def test_predictions_residuals_and_their_sum_of_squares(rng):
    X, y, weights = weighted_problem()
    new_x, new_y = regressions(rng, n=5)

    def ours(X, y, new_x, new_y):
        fit = ols(X, y, weights=weights)
        return fit.predict(new_x), fit.residuals(new_x, new_y), fit.sse(new_x, new_y)

    def theirs(X, y, new_x, new_y):
        coef = jax.vmap(lineax_fit)(X, y, weights)["coef"]
        predicted = coef[:, :1] + (new_x @ coef[:, 1:, None])[..., 0]
        return predicted, new_y - predicted, jnp.square(new_y - predicted).sum(-1)

    arguments = X, y, new_x, new_y
    assert_trees_close(derivatives(ours, *arguments), at_once(theirs, *arguments), 1e-10)


def test_counts_are_repeated_rows_and_have_no_derivative(rng):
    X, y = regressions(rng, ())
    counts = rng.integers(0, 4, N)
    rows = np.repeat(np.arange(N), counts)

    def ours(X, y, counts):
        return fields(ols(X, y, counts=counts))

    arguments = X, y, counts.astype(float)
    wanted = at_once((lambda X, y, _: lineax_fit(X[rows], y[rows])), *arguments, order=1)
    assert_trees_close(derivatives(ours, *arguments, order=1), wanted, 1e-10)


def test_r2_stays_centred_with_the_users_own_constant(rng):
    X, y = regressions(rng, ())

    def ours(X, y):
        return fields(ols(jnp.column_stack([jnp.ones(N), X]), y, intercept=False))

    wanted = at_once((lineax_fit), X, y)
    assert_trees_close(derivatives(ours, X, y), wanted, 1e-10)


@pytest.mark.parametrize(("dtype", "condition"), [(np.float64, 1e8), (np.float32, 1e3)])
def test_the_error_of_a_gradient_grows_only_with_the_condition_number(rng, dtype, condition):
    X = conditioned(rng, N, K, condition).astype(dtype)
    y = rng.normal(size=N).astype(dtype)
    gradient = jax.grad(lambda y: lstsq(X, y).sum())(y)
    wanted = exact_fits(X, np.eye(N), intercept=False).coef.sum(-1)
    assert_trees_close(gradient, wanted, 10 * condition * np.finfo(dtype).eps)


@pytest.mark.parametrize(("dtype", "unit"), [(np.float64, 1e200), (np.float32, 1e25)])
def test_columns_whose_squares_are_out_of_range(rng, dtype, unit):
    X, y = regressions(rng, (), dtype=dtype)
    units = np.array([unit, 1, 1 / unit], dtype)

    def loss(X, y, units):
        return (ols(X * units, y).coef[1:] * units).sum()

    gradient = jax.grad(loss, (0, 1))
    assert_trees_close(gradient(X, y, units), gradient(X, y, units**0), TOLERANCE[dtype])


def test_an_offset_costs_the_gradient_nothing(rng):
    X, y = regressions(rng, ())
    X = np.round(X * 1024) / 1024

    def loss(X, y):
        fit = ols(X, y)
        return fit.coef[1:].sum() + fit.stderr[1:].sum() + fit.r2

    gradient = jax.grad(loss, (0, 1))
    assert_trees_close(gradient(X + 1.9e9, y), gradient(X, y), 1e-10)


def test_the_backward_pass_stores_nothing_as_large_as_X_but_X(rng):
    X, y = map(jnp.asarray, regressions(rng))
    _, backward = jax.vjp(lambda X, y: fields(ols(X, y), CONTINUOUS), X, y)
    large = [leaf for leaf in jax.tree.leaves(backward) if leaf.size >= y.size * 2]
    assert [leaf.unsafe_buffer_pointer() for leaf in large] == [X.unsafe_buffer_pointer()]
