"""Derivatives where autodiff through a solver gives NaN, or silently gives zero."""

from functools import partial

import jax
import jax.numpy as jnp
import lineax
import numpy as np
import pytest

from jaxols import lstsq, ols
from tests.calculus import (
    along_path,
    assert_trees_close,
    at_once,
    derivatives,
    differences,
    fields,
    like,
    lineax_fit,
)
from tests.support import B, K, M, N, regressions, with_ones

pytestmark = pytest.mark.usefixtures("x64")


def by_normal_equations(X, y, weights, ridge=0.0, intercept=True):
    """A rational function of the weights, so smooth where one of them is zero."""
    A = jnp.column_stack([jnp.ones(len(y)), X]) if intercept else X
    penalty = jnp.diag(ridge * (jnp.arange(A.shape[1]) >= intercept))
    coef = jnp.linalg.solve((A.T * weights) @ A + penalty, (A.T * weights) @ y)
    return {"coef": coef, "rss": weights @ (y - A @ coef) ** 2}


def by_svd(X, y):
    return lineax.linear_solve(lineax.MatrixLinearOperator(X), y, lineax.SVD(rcond=1e-10)).value


def test_equal_singular_values():
    X, y = np.array([[1.0, 1], [1, -1], [-1, 1], [-1, -1]]), np.array([4.0, 1, 2, -3])
    wanted = np.array([[-5, -7], [3, 3], [3, 3], [7, 9]]) / 8, np.array([0.5, 0, 0, -0.5])
    for solve in (lstsq, lambda X, y: ols(X, y, intercept=False).coef):
        assert_trees_close(jax.grad(lambda *a, f=solve: f(*a).sum(), (0, 1))(X, y), wanted, 1e-14)


def test_perfect_fits_have_the_curvature_of_their_neighbours(rng):
    X = np.round(8 * regressions(rng)[0])
    y = 1 + X @ [1.0, 2, 3]
    y[1] /= 3
    y[2] += 1e-13 * rng.normal(size=N)
    y[3] += 1e-7 * rng.normal(size=N)
    weights, names = np.ones((B, N)), ("coef", "rss", "sigma2_mle", "sigma2", "r2", "adj_r2")

    def ours(X, y, weights):
        return fields(ols(X, y, weights=weights), names)

    def theirs(*arguments):
        found = jax.vmap(lineax_fit)(*arguments)
        return {name: found[name] for name in names}

    got, wanted = derivatives(ours, X, y, weights), at_once(theirs, X, y, weights)
    for leaf, right in zip(jax.tree.leaves(got), jax.tree.leaves(wanted), strict=True):
        np.testing.assert_allclose(leaf, right, rtol=1e-8, atol=1e-9)
    everything = derivatives(lambda *a: fields(ols(*a[:2], weights=a[2])), X, y, weights, order=1)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(everything))


def test_a_zero_weight_has_its_one_sided_derivative(rng):
    X, y = regressions(rng)
    weights = rng.uniform(0.5, 2, (B, N)) * (rng.random((B, N)) < 0.7)

    def ours(X, y, weights):
        return fields(ols(X, y, weights=weights), ("coef", "rss"))

    got = derivatives(ours, X, y, weights)
    assert (got.reverse[2][weights == 0] != 0).all()
    wanted = at_once((jax.vmap(by_normal_equations)), X, y, weights)
    assert_trees_close(got, wanted, 1e-10)


@pytest.mark.parametrize("how", ["mask", "weights", "missing"])
def test_rows_left_out_may_hold_anything(rng, how):
    X, y = regressions(rng, ())
    used = np.arange(N) > 3
    X[0, 1] = y[1] = X[2] = y[2] = X[3, 0] = np.nan
    if how != "missing":
        X[2], y[2] = np.inf, -np.inf
    if how == "mask":
        X[3], y[3] = 1e308, -1e308
    option = {"mask": used, "weights": used * 1.0, "missing": "drop"}[how]

    got = derivatives(lambda X, y: fields(ols(X, y, **{how: option})), X, y)
    wanted = at_once((lambda X, y: lineax_fit(X[4:], y[4:])), X, y)
    assert_trees_close(got, wanted, 1e-10)


def test_held_out_rows_that_the_loss_skips_may_hold_nan(rng):
    X, y = regressions(rng, ())
    new_x, new_y = regressions(rng, (), n=5)
    new_x[0, 1] = new_y[1] = np.nan

    def loss(X, y, first):
        squares = jnp.square(ols(X, y).residuals(new_x[first:], new_y[first:]))
        return jnp.nansum(squares)

    gradient = jax.grad(loss, (0, 1))
    assert_trees_close(gradient(X, y, 0), gradient(X, y, 2), 1e-12)


def test_failed_regressions_add_nothing_to_shared_parameters(rng):
    X, y = regressions(rng)
    weights = np.ones((B, N))
    spoilt = X.copy(), y.copy(), weights.copy()
    spoilt[0][1, 0, 0], spoilt[1][2, 0], spoilt[2][3, 0], spoilt[2][4] = np.nan, np.inf, -1, 0
    good = np.array([1, 0, 0, 0, 0, 1], bool)

    def loss(shared, X, y, weights):
        fit = ols(X + shared["x"], y + shared["y"], weights=weights * shared["w"])
        rows = shared["x"], shared["y"]
        results = *fields(fit).values(), fit.predict(rows[0]), fit.sse(*rows)
        return sum(jnp.where(good, jnp.square(r).reshape(B, -1).sum(1), 0).sum() for r in results)

    shared = {"x": rng.normal(size=(N, K)), "y": rng.normal(size=N), "w": np.ones(N)}
    assert (np.asarray(ols(*spoilt[:2], weights=spoilt[2]).ok) == good).all()
    gradient = jax.grad(loss)
    assert_trees_close(gradient(shared, *spoilt), gradient(shared, X, y, weights), 1e-12)


def test_a_failed_outcome_adds_nothing_to_its_design(rng):
    X, y = regressions(rng, (), outcomes=M)
    spoilt = y.copy()
    spoilt[3, 0] = np.nan

    def loss(X, y):
        return sum(jnp.square(field)[1:].sum() for field in fields(ols(X, y)).values())

    gradient = jax.grad(loss, (0, 1))
    assert_trees_close(gradient(X, spoilt), gradient(X, y), 1e-12)


def test_a_dropped_column_has_no_part_in_the_derivative(rng):
    X, y = regressions(rng, ())
    X = np.column_stack([X[:, 0], 2 * X[:, 0], X[:, 1:]])
    kept = np.array([0, 1, 3, 4])

    def ours(X, y):
        fit = ols(X, y)
        return fields(fit) | {
            "coef": fit.coef[kept],
            "stderr": fit.stderr[kept],
            "cov": fit.cov[kept][:, kept],
        }

    wanted = at_once((lambda X, y: lineax_fit(X[:, kept[1:] - 1], y)), X, y)
    assert_trees_close(derivatives(ours, X, y), wanted, 1e-10)


@pytest.mark.parametrize(("n", "k", "ranks"), [(N, 5, (5, 3, 1)), (5, 12, (5, 3, 1))])
def test_least_norm_at_constant_rank(rng, n, k, ranks):
    inner = np.arange(5) < np.array(ranks)[:, None, None]
    left, right = rng.normal(size=(3, n, 5)) * inner, rng.normal(size=(3, 5, k))
    # With a repeated column, most directions change which columns are dropped.
    right[1, :, 1] = right[1, :, 0]
    y = rng.normal(size=(3, n))
    changes = like((left, right, y), 4)

    def path(solve, t):
        X = (left + t * changes[0] * inner) @ (right + t * changes[1])
        return solve(X, y + t * changes[2])

    def by_numpy(X, y):
        return (np.linalg.pinv(X, 1e-10) @ y[..., None])[..., 0]

    wanted = differences(partial(path, by_numpy), 2e-4)
    assert_trees_close(along_path(partial(path, lstsq)), wanted, 1e-6)
    wanted = at_once((jax.vmap(by_svd)), left @ right, y, order=1)
    assert_trees_close(derivatives(lstsq, left @ right, y, order=1), wanted, 1e-9)


@pytest.mark.parametrize("intercept", [False, True])
def test_wide_ridge_with_zero_weights_and_repeated_rows(rng, intercept):
    X, y = regressions(rng, n=7, k=30)
    X[1, 1] = X[1, 0]
    weights, ridge = rng.uniform(0.5, 2, (B, 7)), rng.uniform(0.5, 2, B)
    weights[2, :2] = 0

    def ours(X, y, weights, ridge):
        return fields(ols(X, y, weights=weights, ridge=ridge, intercept=intercept), ("coef", "rss"))

    theirs = jax.vmap(partial(by_normal_equations, intercept=intercept))
    arguments = X, y, weights, ridge
    assert_trees_close(derivatives(ours, *arguments), at_once(theirs, *arguments), 1e-10)


@pytest.mark.parametrize("intercept", [False, True])
def test_a_small_ridge_costs_a_wide_float32_gradient_nothing(rng, intercept):
    X, y = regressions(rng, (), n=25, k=1600, outcomes=5, dtype=np.float32)

    def ours(X, y, ridge):
        fit = ols(X, y, ridge=ridge, intercept=intercept)
        return fit.coef[:, intercept:], fit.rss

    def theirs(X, y, ridge):
        X, y = X - intercept * X.mean(0), y - intercept * y.mean(0)
        a = jnp.linalg.solve(X @ X.T + ridge * jnp.eye(25), y)
        return a.T @ X, jnp.square(ridge * a).sum(0)

    arguments = X, y, np.float32(2**-4)
    wanted = at_once(theirs, *map(np.float64, arguments), order=1)
    assert_trees_close(derivatives(ours, *arguments, order=1), wanted, 2e-5)


def test_a_penalised_wide_neighbour_adds_nothing_to_standard_errors(rng):
    X, y = rng.normal(size=(B, 7, 2)) @ rng.normal(size=(B, 2, 30)), rng.normal(size=(B, 7))
    ridge = np.arange(B) * 1.0
    gradient = jax.grad(lambda X: ols(X, y, ridge=ridge).stderr[0, :3].sum())(X)
    first = jax.jit(jax.grad(lambda X: lineax_fit(X[0, :, :2], y[0])["stderr"].sum()))(X)
    assert_trees_close(gradient, first, 1e-10)


def test_outcomes_that_miss_different_rows_and_predict_by_index(rng):
    X, y = regressions(rng, (), outcomes=2)
    y[0, 0] = y[1, 1] = np.nan
    codes = np.zeros(N, int)

    def ours(X, y):
        return ols(X[None], y[None], missing="drop").predict(X, index=codes)

    def theirs(X, y):
        kept = [np.arange(N) != j for j in range(2)]
        coef = jnp.stack([lineax_fit(X[k], y[k, j])["coef"] for j, k in enumerate(kept)], 1)
        return coef[0] + X @ coef[1:]

    assert_trees_close(derivatives(ours, X, y, order=1), at_once(theirs, X, y, order=1), 1e-10)


def test_a_zero_weight_has_no_derivative_where_every_outcome_is_nan(rng):
    X, y = regressions(rng, (), outcomes=M)
    y[0] = np.nan

    def loss(weights):
        fit = ols(X, y, weights=weights)
        return fit.predict(X).sum() + fit.stderr.sum() + fit.coef.sum()

    gradient = jax.grad(loss)(np.minimum(np.arange(N), 1.0))
    assert gradient[0] == 0
    assert np.all(np.abs(gradient[1:]) > 0)


def test_threads_agree_on_a_wide_design_when_most_outcomes_fail(rng):
    X, y = rng.normal(size=(5, 8)), rng.normal(size=(5, 120_000))
    y[:, 10:] = np.nan
    direction = np.ones_like(y)
    slope = jax.jvp(lambda y: lstsq(X, y, method="qr"), (y,), (direction,))[1]
    assert_trees_close(slope[:, :10], np.linalg.pinv(X) @ direction[:, :10], 1e-12)


def test_ridge_has_its_one_sided_derivative_at_zero(rng):
    for X, y in (regressions(rng, ()), regressions(rng, (), n=5, k=12)):
        inverse = np.linalg.pinv(X)
        slope = jax.jacobian(lambda ridge, X=X, y=y: lstsq(X, y, ridge=ridge))(0.0)
        assert_trees_close(slope, -inverse @ inverse.T @ inverse @ y, 1e-12)


@pytest.mark.parametrize("shape", [(0, N, K), (B, 0, K), (B, N, 0)])
def test_empty_problems(rng, shape):
    X, y = np.ones(shape), rng.normal(size=shape[:2])
    gradients = jax.grad(lambda X, y: jnp.nansum(ols(X, y).coef), (0, 1))(X, y)
    wanted = np.zeros(shape), np.linalg.pinv(with_ones(X)).sum(-2)
    assert_trees_close(gradients, wanted, 1e-12)


def test_wide_designs_that_share_their_outcomes(rng):
    X, labels = rng.normal(size=(B, 7, 30)), rng.normal(size=(7, M))

    def theirs(X, labels):
        return X.mT @ jnp.linalg.solve(X @ X.mT + 0.5 * jnp.eye(7), labels[None])

    ours = derivatives(lambda X, labels: lstsq(X, labels[None], ridge=0.5), X, labels, order=1)
    assert_trees_close(ours, at_once(theirs, X, labels, order=1), 1e-11)
