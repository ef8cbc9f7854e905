"""`Fit` as an object: indexing, iteration, display, copying."""

import copy
import dataclasses
import pickle

import jax
import numpy as np
import pytest
from numpy import s_
from numpy.testing import assert_array_equal

from jaxols import Fit, Status, ols
from tests.support import STATISTICS, B, K, M, N, assert_close, assert_fit, regressions, with_ones


@pytest.fixture(scope="module")
def data():
    X, y = regressions(np.random.default_rng(0), outcomes=M)
    X[1, :, 2], y[2, 0, 1] = 0, np.nan
    return X, y


@pytest.fixture(scope="module")
def fit(data):
    return ols(*data)


ROWS, COLUMNS = np.arange(B) % 2 == 0, np.arange(M) != 1
KEEP_OUTCOMES = [1, -1, np.int64(2), np.array(3), s_[1:5:2], s_[::-1], s_[:0], s_[...], (), None]
KEEP_OUTCOMES += [s_[:, 1:3], s_[2, ...], s_[[4, 0, 0]], ROWS, s_[:, [3, 1]], s_[..., COLUMNS]]
KEEP_OUTCOMES += [s_[[]], s_[1, None], s_[2, [3, 1]]]
LOSE_OUTCOMES = [s_[2, 1], s_[:, 0], s_[..., -1], s_[:, 0, ...], s_[[0, 5], [1, 2]], s_[..., None]]
LOSE_OUTCOMES += [np.outer(ROWS, COLUMNS), np.outer(ROWS, COLUMNS).tolist(), s_[None, 2, 1]]
LOSE_OUTCOMES += [s_[2, None, [3, 1]], s_[[[0], [2]], [1, 3]]]


@pytest.mark.parametrize(
    "key", KEEP_OUTCOMES + LOSE_OUTCOMES, ids=lambda key: " ".join(repr(key).split())[:40]
)
def test_indexing_follows_numpy_on_the_batch_axes(fit, key):
    chosen = np.arange(B * M).reshape(B, M)[key]
    part = fit[key]
    assert isinstance(part, Fit)
    assert part.batch_shape == chosen.shape
    for name in ("coef", "rss", "r2", "nobs", "rank", "status"):
        whole = getattr(fit, name)
        assert_array_equal(
            getattr(part, name), whole.reshape(B * M, *whole.shape[2:])[chosen], strict=True
        )


def _has_outcomes(part):
    """Whether the fit asks for a `y` with an axis of outcomes. The error spares a compilation."""
    with pytest.raises(ValueError, match="y must have shape") as caught:
        part.residuals(np.ones((N, K)), 0.0)
    return f"(..., {N})" not in str(caught.value)


def test_the_outcome_axis_lasts_until_it_is_indexed_away(fit):
    assert [key for key in KEEP_OUTCOMES if not _has_outcomes(fit[key])] == []
    assert [key for key in LOSE_OUTCOMES if _has_outcomes(fit[key])] == []


@pytest.mark.parametrize("key", [1, s_[:, 2]], ids=str)
def test_a_part_has_its_own_errors_and_predictions(data, fit, key):
    X, _ = data
    part = fit[key]
    assert_close(part.cov, fit.cov[key], axes=2)
    wanted = (with_ones(X) @ np.nan_to_num(fit.coef).mT).mT[key]
    assert_close(part.predict(X[1]).T if key == 1 else part.predict(X), wanted, axes=1)


@pytest.mark.parametrize("key", [B, -B - 1, s_[0, M], s_[0, 0, 0], [0, B], 1.0, "coef"], ids=str)
def test_a_bad_key_is_an_index_error(fit, key):
    with pytest.raises(IndexError):
        fit[key]


def test_length_and_iteration(fit):
    assert (len(fit), len(fit[0])) == (B, M)
    assert_array_equal([[one.coef for one in row] for row in fit], fit.coef)


def test_a_single_fit_is_true_and_has_no_length(fit):
    assert fit[0, 0]
    for function in (len, iter):
        with pytest.raises(TypeError, match="single regression"):
            function(fit[0, 0])


def test_repr_of_one_fit():
    fit = ols(np.arange(5.0), [2.0, 3, 7, 8, 10], method="cholesky")
    assert repr(fit) == "Fit(coef=[1.8, 2.1], r2=0.9587, sigma=0.7958, nobs=5, status=ok)"


def test_repr_names_what_went_wrong(fit):
    assert repr(fit) == (
        "Fit(batch_shape=(6, 4), coefficients=4, ok=19, RANK_DEFICIENT=4, NON_FINITE=1)"
    )
    assert repr(fit[1, 0]).endswith("status=RANK_DEFICIENT)")
    assert repr(fit[2, 1]).endswith("r2=nan, sigma=nan, nobs=23, status=NON_FINITE)")


def test_repr_stays_short(rng):
    shown = repr(ols(*regressions(rng, batch=(), n=60, k=20), method="cholesky"))
    assert "..." in shown
    assert len(shown) < 180


def test_repr_works_whatever_the_leaves_are(fit):
    assert "float64" in repr(jax.tree.map(lambda leaf: leaf.dtype, fit))


@pytest.mark.parametrize(
    "clone",
    [
        lambda fit: pickle.loads(pickle.dumps(fit)),
        copy.deepcopy,
        lambda fit: jax.tree.unflatten(*jax.tree.flatten(fit)[::-1]),
    ],
    ids=["pickle", "deepcopy", "pytree"],
)
def test_a_copy_is_the_same_fit(data, fit, clone):
    copied = clone(fit)
    assert_fit(copied, fit, 0, names=[*STATISTICS, "status"])
    assert_array_equal(copied.predict(data[0]), fit.predict(data[0]))


def test_a_fit_is_immutable(fit):
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.coef = 0
    for part in (fit, fit[1], fit[[0, 1]], pickle.loads(pickle.dumps(fit))):
        with pytest.raises(ValueError, match="read-only"):
            part.coef[0] = 0


def test_a_fit_holds_no_rows(fit):
    assert all(N not in leaf.shape for leaf in jax.tree.leaves(fit))


def test_statuses_are_distinct_bits(fit):
    assert sorted(Status) == [1 << bit for bit in range(6)]
    assert_array_equal(fit.ok, fit.status == 0, strict=True)
    assert np.count_nonzero(fit.status & Status.RANK_DEFICIENT) == M
