"""Cross-validation against scikit-learn, and against exact refits where the data is hard."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import KFold, LeaveOneOut, PredefinedSplit, cross_val_predict

from jaxols import Status, cross_validate
from tests.support import B, K, M, N, assert_close, conditioned, exact_fit, regressions, with_ones

GRID = np.array([0, 0.5, 30])
LABELS = np.arange(N) ** 2 % 7


def by_sklearn(X, y, splitter, grid=GRID, intercept=True):
    models = [Ridge(ridge, solver="svd") if ridge else LinearRegression() for ridge in grid]
    models = [model.set_params(fit_intercept=intercept) for model in models]
    return np.array(
        [np.square(y - cross_val_predict(m, X, y, cv=splitter)).mean(0) for m in models]
    ).T


def by_exact_refits(X, y, labels, dropped=()):
    errors = np.zeros((len(GRID), len(y)))
    for fold in np.unique(labels):
        held = labels == fold
        x, level = X - X[~held][0], y - y[~held][0]
        for row, ridge in zip(errors, GRID, strict=True):
            fit = exact_fit(x, level, weights=~held, ridge=ridge, dropped=() if ridge else dropped)
            row[held] = (level - fit.coef[0] - x @ np.nan_to_num(fit.coef[1:]))[held]
    return np.square(errors).mean(1)


@pytest.mark.parametrize(
    ("folds", "splitter"),
    [(5, KFold(5)), ("loo", LeaveOneOut()), (LABELS, PredefinedSplit(LABELS))],
    ids=["count", "loo", "labels"],
)
def test_each_outcome_has_scikit_learns_error_and_its_own_best_fit(rng, folds, splitter):
    X, Y = regressions(rng, (), outcomes=M)
    Y[:, 0] = rng.normal(size=N)
    result, wanted = cross_validate(X, Y, folds=folds, ridge=GRID), by_sklearn(X, Y, splitter)
    assert_close(result.mse, wanted)
    assert_array_equal(result.best_ridge, GRID[wanted.argmin(-1)])
    assert len(set(result.best_ridge)) > 1
    best = Ridge(result.best_ridge).fit(X, Y)
    assert_close(result.fit.predict(X), best.predict(X), axes=2)


@pytest.mark.parametrize("folds", [5, "loo"])
def test_hard_designs_with_missing_rows(rng, folds):
    X, y = regressions(rng, (B + 2,))
    X[0], X[1], y[1] = conditioned(rng, N, K, 1e6), X[1] + 1e9, y[1] + 1e9
    X[2] *= [1e-9, 1e18, 1]
    X[3] = np.arange(N)[:, None] % 3 == np.arange(3)
    X[4, :, 1], X[5, 7, 1], y[6, 3] = np.arange(N) == 7, 1e9, np.inf
    X[:, 2, 0], y[7, 10:] = np.nan, np.nan
    result = cross_validate(X, y, folds=folds, ridge=GRID, missing="drop")
    for i in 0, 1, 2, 3, 4, 5, 7:
        used = ~np.isnan(X[i, :, 0] + y[i])
        parts = np.array_split(np.arange(used.sum()), used.sum() if folds == "loo" else folds)
        labels = np.concatenate([np.full(len(part), fold) for fold, part in enumerate(parts)])
        wanted = by_exact_refits(X[i, used], y[i, used], labels, {3: [2], 4: [1]}.get(i, ()))
        # Only the held-out row itself tells of its dummy.
        wanted[0] = np.nan if i == 4 else wanted[0]
        assert_close(result.mse[i], wanted, 1e-8 if i == 0 else 1e-11, name=str(i))
    assert np.isnan([*result.mse[6], result.best_ridge[6]]).all()
    assert result.fit.status[6] == Status.NON_FINITE


def test_leaving_one_out_of_many_rows_and_columns_of_any_size(rng):
    X, y = regressions(rng, (), n=5000, k=40)
    X[:, 20] *= 1e18
    result = cross_validate(X, y, folds="loo", ridge=GRID[1:])
    for mse, ridge in zip(result.mse, GRID[1:], strict=True):
        q = np.linalg.qr(np.vstack([with_ones(X), np.sqrt(ridge) * np.eye(41)[1:]]))[0][:5000]
        assert_close(mse, np.square((y - q @ (y @ q)) / (1 - np.square(q).sum(1))).mean())


def test_a_tiny_penalty_does_not_fit_the_rounding_of_collinear_columns(rng):
    X, y = regressions(rng, ())
    X[:, 2] = X[:, 0] = 1e6 * X[:, 0]
    mse = cross_validate(X, y, folds="loo", ridge=[0, 1e-20, 1]).mse
    assert_close(mse[1], by_sklearn(X[:, :2] * [1e-6, 1], y, LeaveOneOut(), [0])[0])


def test_long_folds_span_several_tiles(rng):
    X, y = regressions(rng, (), n=5000, k=40)
    labels = rng.choice(3, 5000, p=[0.7, 0.29, 0.01])
    result = cross_validate(X, y, folds=labels, ridge=GRID, intercept=False)
    assert_close(result.mse, by_sklearn(X, y, PredefinedSplit(labels), intercept=False))


@pytest.mark.parametrize(("folds", "splitter"), [(4, KFold(4)), ("loo", LeaveOneOut())], ids=str)
def test_more_columns_than_rows(rng, folds, splitter):
    X, y = regressions(rng, (), n=8, k=N)
    result = cross_validate(X, y, folds=folds, ridge=GRID[1:])
    assert_close(result.mse, by_sklearn(X, y, splitter, GRID[1:]))


def test_a_key_shuffles_the_used_rows_into_even_folds(rng):
    # Predicting row j's indicator from a mean, the error tells how large its fold is.
    mask = np.arange(N) != 4
    results = [
        cross_validate(np.empty((N, 0)), np.eye(N), folds=5, key=key, mask=mask) for key in (0, 1)
    ]
    for result in results:
        shares = np.array([5 / 17**2, 4 / 18**2])
        sums, counts = np.unique(result.mse[mask].round(12) * 22, return_counts=True)
        assert_allclose(sums, 1 + shares @ [2, 3] - shares)
        assert list(counts) == [10, 12]
    assert not np.allclose(results[0].mse, results[1].mse)


def test_under_jit_in_32_bits(rng):
    X, y = regressions(rng, ())

    def run(X, y, grid):
        return [cross_validate(X, y, folds=folds, ridge=grid).mse for folds in (5, "loo")]

    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        traced = jax.jit(run)(X, y, GRID)
    assert_close(
        traced, [by_sklearn(X, y, splitter) for splitter in (KFold(5), LeaveOneOut())], 1e-5
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "folds must be at least 2"),
        ({"folds": N + 1}, "at most the 23 rows"),
        ({"folds": "LOO"}, 'a number, "loo" or a label'),
        ({"folds": LABELS[1:]}, "folds must have a label for each of the 23"),
        ({"folds": LABELS, "key": 0}, "these folds are given"),
        ({"ridge": [1, -1]}, "not negative"),
        ({"ridge": np.eye(2)}, "1-D grid"),
    ],
)
def test_bad_arguments(rng, options, message):
    with pytest.raises(ValueError, match=message):
        cross_validate(*regressions(rng, ()), **options)
