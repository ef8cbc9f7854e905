"""Problems large enough for every kernel, for several tiles and chunks, and for host threads."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxols import Status, lstsq, ols
from jaxols.core import eager, threads
from jaxols.core.plan import PLANS
from tests.support import (
    assert_close,
    assert_failed,
    assert_fit,
    assert_promise,
    exact_fits,
    numpy_fits,
    regressions,
)


# Row counts are prime, so the last tile always overlaps the one before it.
@pytest.mark.parametrize(
    ("kernel", "n", "k"),
    [
        ("lanes", 1031, 1),
        ("fused", 61, 10),
        ("lanes", 131, 11),
        ("lanes", 4099, 6),
        ("lanes", 331, 101),
        ("matmul", 13, 11),
        ("matmul", 4513, 133),
    ],
)
def test_each_kernel(rng, kernel, n, k):
    assert PLANS["cpu"].kernel(1, n, k + 2, 1, False) == kernel
    X, y = regressions(rng, (), n, k)
    # With the normal equations alone, no later step can make up for a wrong product.
    assert_fit(ols(X, y, method="cholesky"), numpy_fits(X, y), 1e-10)


@pytest.mark.parametrize("method", ["auto", "qr"])
def test_many_rows_in_unused_and_hard_company(rng, method):
    X, y = regressions(rng, (4,), n=9001, k=6)
    weights = rng.uniform(0.1, 10, y.shape) * (
        np.arange(9001) > 5000 * np.arange(4)[:, None] % 7000
    )
    X[1, :, 1] = X[1, :, 0] + 1e-8 * X[1, :, 1]
    y[2] = X[2].sum(-1) + 1e-9 * y[2]
    X[3] += 1.9e9 + np.arange(9001)[:, None] * np.eye(6)[0]
    X[weights == 0] = np.nan
    assert_promise(ols(X, y, weights=weights, method=method), X, y, weights=weights)


def test_a_dependent_column_among_very_many(rng):
    X, y = regressions(rng, (), 331, 101)
    X[:, 50] = X[:, :50].sum(-1)
    fit, wanted = ols(X, y), numpy_fits(np.delete(X, 50, 1), y)
    assert_close(fit.coef, np.insert(wanted.coef, 51, np.nan), axes=1)
    assert_close(fit.stderr, np.insert(wanted.stderr, 51, np.nan), axes=1)


def test_very_many_float32_columns_are_kept_up_to_the_promised_condition(rng):
    n, k = 331, 101
    # Every column takes an equal part in the near dependence, which gathers the most rounding.
    right = np.linalg.qr(np.column_stack([np.ones(k), rng.normal(size=(k, k - 1))]))[0]
    left = np.linalg.qr(rng.normal(size=(n, k)))[0]
    X = np.stack([(left * [least, *[1] * (k - 1)]) @ right.T for least in (1e-5, 0)])
    X, y = X.astype(np.float32), rng.normal(size=(2, n)).astype(np.float32)
    fit = ols(X, y, method="qr")
    assert_array_equal(fit.rank, [k + 1, k])
    assert_close(fit.coef[0], numpy_fits(X[0], y[0]).coef, 1e-5, axes=1)


@pytest.fixture
def shared_out(monkeypatch):
    """Three cores, whatever the machine has, and a check that the work did go to threads."""
    calls = []

    def solve_shares(*arguments):
        calls.append(arguments)
        return threads.solve_shares(*arguments)

    monkeypatch.setattr(threads, "CORES", 3)
    monkeypatch.setattr(eager, "solve_shares", solve_shares)
    yield
    assert calls


def test_threads_share_a_batch_with_hard_members_at_its_seams(rng, shared_out):
    X, y = regressions(rng, (10_007,), 31, 3)
    collinear, exact, failed = [0, 3335, 6671], [1, 3336, 10_006], [2, 6672, 10_005]
    y[exact] = X[exact].sum(-1) + 1e-3 * y[exact]
    wanted = numpy_fits(X, y)
    X[collinear, :, 1], y[failed, 7] = X[collinear, :, 0], np.nan
    fit = ols(X, y)
    plain = np.setdiff1d(np.arange(len(X)), collinear + failed)
    assert_fit(fit[plain], wanted._make(field[plain] for field in wanted))
    assert_fit(fit[collinear], exact_fits(X[collinear], y[collinear], dropped=[1]))
    assert_failed(fit[failed], Status.NON_FINITE)


@pytest.mark.parametrize("design", ["regular", "collinear"])
def test_threads_share_the_outcomes_of_one_design(rng, shared_out, design):
    X, y = regressions(rng, (), 101, 4, outcomes=10_007)
    y[:, 5000], y[3, -1] = X[:, 0] + 1e-3 * y[:, 5000], np.inf
    columns = 3 if design == "collinear" else 4
    X[:, columns:] = X[:, :1]
    fit, wanted = ols(X, y), numpy_fits(X[:, :columns], y.T[:-1])
    assert_fit(fit[:-1], wanted, names=["rss", "r2", "rank"])
    assert_close(fit.coef[:-1, : columns + 1], wanted.coef, axes=1)
    assert_close(fit.stderr[:-1, : columns + 1], wanted.stderr, axes=1)
    assert_failed(fit[-1], Status.NON_FINITE)


def test_threads_share_an_inner_axis_of_arrays_in_any_layout(rng, shared_out):
    X, y = regressions(rng, (2, 2003), 67, 3)
    X, y = X[:1, ::-1], np.asfortranarray(y)
    weights = rng.uniform(0.1, 10, (2003, 67))
    root = np.sqrt(weights)
    wanted = numpy_fits(X * root[..., None], y * root, intercept=False)
    assert_close(lstsq(X, y, weights=weights), wanted.coef, axes=1)


def test_threads_take_and_give_jax_arrays(rng, shared_out):
    X, y = regressions(rng, (10_007,), 31, 3, dtype=np.float32)
    stamps = X + np.float64(1.9e9)
    fit = ols(stamps, jnp.asarray(y))
    assert isinstance(fit.coef, jax.Array)
    assert (fit.coef.dtype, fit.nobs.dtype) == (np.float32, np.int32)
    assert_close(fit.coef[:, 1:], numpy_fits(stamps - 1.9e9, y).coef[:, 1:], 1e-5, axes=1)


def test_callers_on_several_threads_get_their_own_answers(rng):
    problems = [regressions(rng, (), 1031, 1) for _ in range(16)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda data: ols(*data, method="cholesky").stderr, problems))
    assert_close(together, [numpy_fits(*data).stderr for data in problems])
