"""Every group equals `ols` on its rows alone."""

import dataclasses
from contextlib import contextmanager

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from jaxols import HAC, Cluster, Status, grouped, ols
from jaxols.boundary import programs
from jaxols.core import threads
from jaxols.core.plan import PLANS
from tests.support import (
    STATISTICS,
    K,
    assert_close,
    assert_failed,
    assert_fit,
    assert_promise,
    conditioned,
    numpy_fits,
    regressions,
)

SIZES = [1, 2, 4, 5, 9, 16, 17, 70]
EVERYTHING = (*STATISTICS, "status", "loglik")


def by_qr(X, y):
    """Coefficients that JAX differentiates by itself."""
    q, r = jnp.linalg.qr(jnp.concatenate([jnp.ones_like(X[..., :1]), X], -1))
    return jnp.linalg.solve(r, q.mT @ y[..., None])[..., 0]


def table(rng, sizes=SIZES):
    groups = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    X, y = regressions(rng, (), len(groups))
    return X, y, groups


def by_masks(X, y, groups, mask=True, **options):
    return ols(X[None], y[None], mask=mask & (groups == np.unique(groups)[:, None]), **options)


def hard_group(rng, n, digits):
    """Any conditioning, quality of fit, units and offsets."""
    X = conditioned(rng, n, K, 10 ** (rng.uniform(0, 1) ** 2 * (digits - 2)))
    y = X @ rng.normal(size=K) + 10 ** (-(rng.uniform(0, 1) ** 2) * digits) * rng.normal(size=n)
    offset, units = 10 ** rng.uniform(-1, 2), 10 ** (rng.uniform(-1, 1, K + 1) * digits)
    return (X + offset) * units[:K], (y + offset) * units[K]


@contextmanager
def following(plan):
    """The host's steps by another device's plan. A TPU's has no float64."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(PLANS, "stream", dataclasses.replace(PLANS[plan], tile_bytes=1 << 23))
        yield


PRECISIONS = pytest.mark.parametrize(
    ("dtype", "digits", "plan"),
    [(np.float64, 10, "stream"), (np.float32, 4, "stream"), (np.float32, 3, "tpu")],
)


@PRECISIONS
@settings(max_examples=4)
@given(seed=st.integers(0, 2**32 - 1), shuffled=st.booleans())
def test_the_promise_holds_in_each_group(dtype, digits, plan, seed, shuffled):
    rng, sizes = np.random.default_rng(seed), [6, 7, 12, 16, 17, 33, 100] * 2
    parts = [hard_group(rng, n, digits) for n in sizes]
    X, y = (np.concatenate(part).astype(dtype) for part in zip(*parts, strict=True))
    groups = np.repeat(np.arange(len(sizes)), sizes)
    order = rng.permutation(len(y)) if shuffled else slice(None)
    with following(plan):
        fit = grouped(X[order], y[order], groups[order])
    assert fit.coef.dtype == dtype
    for g in range(len(sizes)):
        assert_promise(fit[g], X[groups == g], y[groups == g])


def test_timestamps_huge_values_and_constants_beside_each_other(rng):
    X, y, groups = table(rng, [20] * 6)
    X[groups == 0, 0] = 1.9e9 + np.arange(20)
    X[groups == 1] *= 1e200
    X[groups == 2] *= 1e-200
    X[groups == 3, 1] = 0.1
    X[groups == 4, 2] = X[groups == 4, 0] / 10 + 1000.3
    y[groups == 5] = 0.7
    fit = grouped(X, y, groups)
    assert_fit(fit, by_masks(X, y, groups), names=["coef", "stderr", "r2", "rank", "status"])
    assert_array_equal(fit.rank, [4, 4, 4, 3, 3, 4])
    assert_array_equal(fit.coef[5], [0.7, 0, 0, 0])


def test_one_huge_group_among_thousands_of_tiny_ones_on_several_threads(rng, monkeypatch):
    monkeypatch.setattr(threads, "CORES", 3)
    groups = np.where(rng.random(600_000) < 0.5, 7, np.arange(600_000) // 20)
    X, y = regressions(rng, (), len(groups))
    # Equal terms round the same way, so a long sum of them would show.
    X[:, 0] = 0.1 * (X[:, 0] > 0)
    for noise in 1, 1e-6:
        outcome = X.sum(1) + noise * y
        fit, (_, counts) = grouped(X, outcome, groups), np.unique(groups, return_counts=True)
        assert_array_equal(fit.nobs, counts)
        for g in 7, *np.flatnonzero(fit.ok)[[0, 12_345, -1]]:
            rows = groups == np.unique(groups)[g]
            assert_close(fit.coef[g], numpy_fits(X[rows], outcome[rows]).coef, 1e-12, axes=1)


def test_all_options_of_ols_at_once(rng):
    X, y, groups = table(rng, [14, 15, 16, 17, 18, 19, 20, 50])
    n, big = len(y), np.flatnonzero(groups == 7)
    options = {
        "weights": rng.uniform(0.5, 2, n) * (rng.random(n) < 0.9),
        "counts": rng.integers(0, 4, n),
        "mask": rng.random(n) < 0.9,
        "missing": "drop",
    }
    X[big[:3], 1], y[big[3:6]], X[~options["mask"], 0] = np.nan, np.nan, np.inf
    options["weights"][groups == 4] = -1
    for ridge in 0, 0.5:
        fit = grouped(X, y, groups, ridge=ridge, **options)
        assert_fit(fit, by_masks(X, y, groups, ridge=ridge, **options), 1e-9, EVERYTHING)
    assert_failed(fit[4], Status.BAD_WEIGHT)


def test_a_column_of_ones_counts_as_the_intercept_in_its_own_group(rng):
    X, y, groups = table(rng)
    X[groups >= 6, 1] = 2
    wanted = by_masks(X, y, groups, intercept=False)
    assert_fit(grouped(X, y, groups, intercept=False), wanted, 1e-9, (*EVERYTHING, "df_model"))
    assert_array_equal(wanted.df_model[5:], [3, 2, 2])


@pytest.mark.parametrize("kind", ["HC3", "two-way", "HAC"])
def test_robust_errors(rng, kind):
    X, y, groups = table(rng, [3, 12, 16, 40, 60])
    labels = rng.integers(0, 6, (2, len(y))) + 100 * groups
    cov = {"HC3": "HC3", "two-way": Cluster(*labels), "HAC": HAC(2)}[kind]
    fit, wanted = grouped(X, y, groups, cov=cov), by_masks(X, y, groups, cov=cov)
    assert_fit(fit, wanted, 1e-9, ["stderr", "cov", "df_test"])


def test_a_failure_stays_in_its_group(rng):
    X, y, groups = table(rng)
    wanted = grouped(X, y, groups)
    X[np.argmax(groups == 5), 0], y[np.flatnonzero(groups == 7)[-1]] = np.inf, np.nan
    fit, others = grouped(X, y, groups), [0, 1, 2, 3, 4, 6]
    assert_failed(fit[[5, 7]], Status.NON_FINITE)
    assert_array_equal(fit.coef[others], wanted.coef[others])


def test_tiny_and_empty_groups():
    y = [2, 3, 7, 8, None, None]
    fit = grouped(np.arange(6), y, [*"aaabcc"], missing="drop")
    assert_close(fit.coef, [[1.5, 2.5], [8, np.nan], [np.nan, np.nan]])
    assert_array_equal(fit.nobs, [3, 1, 0])
    assert_failed(fit[2], Status.EMPTY)


def labelled(first, second, null):
    return [second] * 3 + [null] * 3 + [first] * 3


@pytest.mark.parametrize(
    "groups",
    [
        labelled("a", "b", None),
        np.array(labelled(-0.5, 3, np.nan)),
        np.array(labelled("2020-01-01", "2021-01-01", "NaT"), "M8[D]"),
        np.ma.masked_equal(labelled(-(2**62), 2**62, 5), 5),
        pd.Series(labelled(2**60, 2**60 + 1, None), dtype="Int64"),
        pd.Series(pd.Categorical(labelled("a", "b", None), ["z", "b", "a"])),
        pd.array(labelled(2**60, 2**60 + 1, None), "Int64"),
        np.array(labelled("a", "b", None), np.dtypes.StringDType(na_object=None)),
        pl.Series(labelled("a", "b", None)),
        pa.chunked_array([labelled(2**60, 2**60 + 1, None)]),
    ],
    ids=lambda groups: f"{type(groups).__name__}-{getattr(groups, 'dtype', '')}",
)
def test_groups_are_sorted_with_the_null_one_last(groups):
    fit = grouped(np.arange(9), [2, 3, 7, 8, 10, 15, 0, 0, 3], groups, missing="drop")
    assert_close(fit.coef, [[-9.5, 1.5], [1.5, 2.5], [-3, 3.5]])


def test_codes_out_of_range_are_left_out_and_predict_takes_the_same_codes(rng):
    X, y, groups = table(rng)
    codes = np.choose(groups, [-1, 9, 300, 3, 1, -7, 0, 5])
    fit = grouped(X, y, codes, num_groups=6)
    assert_array_equal(fit.nobs, [17, 9, 0, 5, 0, 70])
    nullable = pd.Series(codes, dtype="Int64").where(codes >= 0)
    assert_array_equal(grouped(X, y, nullable, num_groups=6).nobs, fit.nobs)
    assert_close(fit.sse(X, y, index=codes)[[0, 1, 5]], fit.rss[[0, 1, 5]])


def test_batch_axes_and_outcomes(rng):
    _, _, groups = table(rng)
    X, Y = regressions(rng, (2,), len(groups), outcomes=3)
    fit = grouped(X, Y, groups)
    assert fit.batch_shape == (2, len(SIZES), 3)
    assert_fit(fit[1, :, 2], grouped(X[1], Y[1, :, 2], groups))
    assert_fit(grouped(X[:1], Y[..., 0], groups)[1], grouped(X[0], Y[1, :, 0], groups))


def test_no_rows_and_no_groups():
    X, y, groups = np.zeros((0, K)), np.zeros(0), np.zeros(0, int)
    assert grouped(X, y, groups).coef.shape == (0, K + 1)
    assert_failed(grouped(X, y, groups, num_groups=2), Status.EMPTY)


def test_other_sizes_and_row_counts_compile_nothing(rng):
    grouped(*table(rng))
    before = set(programs._kept)
    grouped(*table(rng, [3, 1, 6, 11, 14, 23, 51, 8, 2]))
    assert set(programs._kept) == before


def test_jax_arrays_give_jax_arrays_and_timestamps_survive(rng):
    X, y, groups = table(rng)
    fit = grouped(X + 1.9e9, jnp.asarray(y), jnp.asarray(groups))
    assert isinstance(fit.coef, jax.Array)
    assert (fit.coef.dtype, fit.nobs.dtype) == (np.float32, np.int32)
    assert_close(fit.coef[4:, 1:], grouped(X, y, groups).coef[4:, 1:], 1e-5, axes=1)


def test_the_gradient_under_jit_and_vmap_is_that_of_ols(rng, x64):
    X, y, groups = table(rng, [2, 9, 12, 40])
    weights, both = rng.uniform(0.5, 2, len(y)), np.stack([y, X.sum(1) + 1e-3 * y])
    weights[np.flatnonzero(groups == 3)[:2]] = 0

    def gradient(fit_of):
        def loss(X, y, weights):
            fit = fit_of(X, y, weights=weights, cov="HC1")
            return sum(jnp.nansum(part[1:]) for part in (fit.coef, fit.stderr, fit.r2)), fit.coef

        return jax.jit(jax.vmap(jax.grad(loss, (0, 1, 2), has_aux=True), (None, 0, None)))

    got = gradient(lambda X, y, **o: grouped(X, y, jnp.asarray(groups), num_groups=4, **o))
    wanted = gradient(lambda X, y, **o: by_masks(X, y, groups, **o))
    for a, b in zip(*(jax.tree.leaves(f(X, both, weights)) for f in (got, wanted)), strict=True):
        assert_close(a, b, 1e-8, axes=a.ndim - 1)


def test_the_gradient_of_a_long_table_adds_up_its_chunks(rng, x64):
    X, y, groups = table(rng, [7001] * 3)
    rows = np.argsort(groups).reshape(3, -1)

    def gradient(fit_of):
        return jax.jit(jax.grad(lambda X, y: jnp.sin(fit_of(X, y)).sum(), (0, 1)))(X, y)

    got = gradient(lambda X, y: grouped(X, y, jnp.asarray(groups), num_groups=3).coef)
    for a, b in zip(got, gradient(lambda X, y: by_qr(X[rows], y[rows])), strict=True):
        assert_close(a, b, 1e-10, axes=a.ndim)


@pytest.mark.parametrize(
    ("groups", "options", "error", "message"),
    [
        ([0, 1], {}, ValueError, r"groups must have shape \(3,\)"),
        ([[0, 1, 1]], {}, ValueError, "one label for each row"),
        ([0, "a", 1], {}, TypeError, "labels of one kind"),
        ([0.0, 1, 1], {"num_groups": 2}, TypeError, "integer codes"),
        ([0, 1, 1], {"num_groups": 2.0}, TypeError, "num_groups must be a Python integer"),
        (pd.Series([0, 1, 1])[::-1], {}, ValueError, "different indexes"),
    ],
)
def test_bad_groups(groups, options, error, message):
    with pytest.raises(error, match=message):
        grouped(pd.Series([1, 2, 3]), [1, 2, 4], groups, **options)


def test_traced_labels_need_num_groups():
    with pytest.raises(TypeError, match="needs num_groups"):
        jax.jit(lambda g: grouped(np.ones(3), np.ones(3), g).coef)(np.arange(3))
