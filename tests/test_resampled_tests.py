"""The wild cluster test and the permutation test against brute force, and their size."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from jaxols import permutation_test, wild_cluster_test
from jaxols.resampling import randomness
from tests.support import B, K, N, regressions, with_ones

CODES = np.arange(N) % 6


def restricted_residuals(A, y, term):
    others = np.delete(A, term, 1)
    return y - others @ np.linalg.lstsq(others, y)[0]


def wild_ts(X, y, codes, value, factors):
    """The observed t of the first slope, and that of each resample."""
    A = with_ones(X)
    residual = restricted_residuals(A, y - value * A[:, 1], 1)
    outcomes = [y, *(y + (v[codes] - 1) * residual for v in factors)]
    fits = [sm.OLS(y, A).fit(cov_type="cluster", cov_kwds={"groups": codes}) for y in outcomes]
    ts = np.array([(fit.params[1] - value) / fit.bse[1] for fit in fits])
    return ts[0], ts[1:]


def permuted_ts(X, Y, orders):
    """|t| of the first slope for each order and outcome, by Freedman and Lane's recipe."""
    A = with_ones(X)
    residual, inverse = restricted_residuals(A, Y, 1), np.linalg.pinv(A)
    outcomes = (Y - residual) + residual[np.array(orders)]
    coef = inverse @ outcomes
    sigma = np.sqrt(np.square(outcomes - A @ coef).sum(1) / (len(A) - A.shape[1]))
    return np.abs(coef[:, 1]) / sigma / np.linalg.norm(inverse[1])


def reaching(ts, observed):
    return (np.abs(ts) >= np.abs(observed) * (1 - 1e-9)).sum(0)


def test_few_clusters_are_enumerated(rng):
    X, y = regressions(rng)
    mask, value = np.ones((B, N), bool), np.array([1, 0.5, 1, 1, -1e9, 1])
    mask[1, CODES == 2], y[2, 0], mask[5] = False, np.nan, CODES == 0
    X[3], y[3] = X[3].round(3), y[3].round(3)
    offset = np.arange(B)[:, None, None] == 3
    test = wild_cluster_test(X + 1e7 * offset, y, CODES, term=1, value=value, key=0, mask=mask)
    assert test.exact.all()
    for i in 0, 1, 3:
        codes = np.unique(CODES[mask[i]], return_inverse=True)[1]
        signs = np.array([*itertools.product([1, -1], repeat=codes.max() + 1)])
        t, ts = wild_ts(X[i, mask[i]], y[i, mask[i]], codes, value[i], signs)
        assert_allclose(test.statistic[i], t, 1e-7)
        assert test.pvalue[i] == reaching(ts, t) / len(signs)
    assert_array_equal(test.pvalue[[2, 4, 5]], [np.nan, 2 / 64, np.nan])


@pytest.mark.parametrize("kind", ["rademacher", "webb"])
def test_random_wild_draws_count_the_data_as_one(rng, kind):
    X, y = regressions(rng, ())
    test = wild_cluster_test(X, y, CODES, term=1, value=1, key=3, draws=63, wild_weights=kind)
    with jax.enable_x64(True):
        factors = randomness.wild(kind, randomness.seed_of(3), jnp.arange(63), 6, np.dtype(float))
    t, ts = wild_ts(X, y, CODES, 1, np.asarray(factors))
    assert not test.exact
    assert test.pvalue == (1 + reaching(ts, t)) / 64


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_ties_count_despite_rounding_and_a_constant_outcome_is_ignored(dtype):
    x, y = np.array([[0, 0, 0, 1, 1, 1]]).T, np.array([0.1, 0.2, 0.7, 0.3, 0.7, 0.9])
    outcomes = np.stack([y, 0 * y, 1000 - y], -1)
    test = permutation_test(x.astype(dtype), outcomes.astype(dtype), term=1, key=0, draws=720)
    assert test.exact.all()
    assert_array_equal(test.pvalue, np.array([0.3, np.nan, 0.3], dtype))
    assert_array_equal(test.pvalue_fwer, test.pvalue)


@pytest.mark.parametrize("outcomes", [1, 5])
def test_permutations_within_blocks_are_enumerated(rng, outcomes):
    X, Y = regressions(rng, (), n=10, k=2, outcomes=outcomes)
    blocks, X[9] = np.array([*"abacbacbaz"]), np.nan
    test = permutation_test(X + 1e6, Y, term=1, key=0, blocks=blocks, missing="drop")
    members = [np.flatnonzero(blocks == block) for block in "abc"]
    orders = np.array(
        [sum(o, ()) for o in itertools.product(*map(itertools.permutations, members))]
    )
    ts = permuted_ts(X[:9], Y[:9], orders[:, np.argsort(orders[0])])
    assert len(ts) == 288
    assert_allclose(np.abs(test.statistic), ts[0], 1e-7)
    assert_array_equal(test.pvalue, reaching(ts, ts[0]) / 288)
    assert_array_equal(test.pvalue_fwer, reaching(ts.max(1, keepdims=True), ts[0]) / 288)


def test_random_permutations_are_uniform_and_shared_by_the_outcomes(rng):
    def orders(n, draws):
        bits = randomness.words(randomness.seed_of(3), jnp.arange(draws), n)
        return np.asarray(
            randomness.shuffled(jnp.arange(n) - randomness.below(bits, jnp.arange(n) + 1))
        )

    distinct, counts = np.unique(orders(4, 2400), axis=0, return_counts=True)
    assert_array_equal(distinct, [*itertools.permutations(range(4))])
    assert stats.chisquare(counts).pvalue > 0.01
    X, Y = rng.normal(size=(N, K)), rng.normal(size=(N, 5))
    ts = permuted_ts(X, Y, [np.arange(N), *orders(N, 199)])
    test = permutation_test(X, Y, term=1, key=3, draws=199)
    assert_array_equal(test.pvalue, reaching(ts, ts[0]) / 200)
    assert_array_equal(test.pvalue_fwer, reaching(ts.max(1, keepdims=True), ts[0]) / 200)
    assert permutation_test(X, Y[:, 0], term=1, key=3, draws=199).pvalue == test.pvalue[0]


def test_a_hypothesis_that_fits_exactly_is_not_rejected(rng):
    X, _ = regressions(rng, ())
    assert np.isnan(wild_cluster_test(X, 1 + X @ [0, 3, 1], CODES, term=1, key=0).pvalue)
    assert np.isnan(permutation_test(X, 1 + X @ [0, 3, 1], term=1, key=0).pvalue)


def test_ties_survive_an_offset_in_x():
    x, y = np.arange(1, 7) / 10, np.array([1, 3, 2, 2, 5, 4])
    ts = permuted_ts(x[:, None], y[:, None], [*itertools.permutations(range(6))])
    assert permutation_test(x + 1e6, y, term=1, key=0).pvalue == reaching(ts, ts[0]) / 720


def test_coarse_float32_data_is_taken_as_it_stands(rng):
    X, y = rng.normal(size=(N, K)).astype(np.float32), (1e5 + rng.normal(size=N)).astype(np.float32)
    narrow, wide = (permutation_test(X, y.astype(t), term=1, key=3) for t in (np.float32, float))
    assert_allclose(narrow.pvalue, wide.pvalue, atol=0.003)


def test_outcomes_that_lack_different_rows_still_share_each_permutation(rng):
    X, Y = regressions(rng, (), n=6, k=1, outcomes=2)
    Y[0, 0] = Y[2, 1] = Y[3, 1] = np.nan
    test, ts = permutation_test(X, Y, term=1, key=0, missing="drop"), []
    for y in Y.T:
        used, orders = ~np.isnan(y), np.array([*itertools.permutations(range(6))])
        walked = orders
        for _ in range(2):
            walked = np.where(used[walked], walked, np.take_along_axis(orders, walked, 1))
        ts.append(permuted_ts(X[used], y[used, None], (used.cumsum() - 1)[walked[:, used]]))
    ts = np.concatenate(ts, 1)
    assert_array_equal(test.pvalue, reaching(ts, ts[0]) / 720)
    assert_array_equal(test.pvalue_fwer, reaching(ts.max(1, keepdims=True), ts[0]) / 720)


def test_the_tests_hold_their_size(rng):
    ids = np.repeat(np.arange(12), np.arange(12) % 5 + 3)
    x = rng.normal(size=(2000, 12, 2))[:, ids] + rng.normal(size=(2000, len(ids), 2))
    shocks = rng.normal(size=(2000, 12))[:, ids]
    noise = rng.normal(size=x.shape[:2])
    wild = wild_cluster_test(
        x, x[..., 1] + shocks + noise * x[..., 0], ids, term=1, key=0, draws=199
    )
    skewed = x[..., 1] + np.exp(noise)
    permuted = permutation_test(x, skewed, term=1, key=0, draws=199)
    for test in wild, permuted:
        assert 0.035 < np.mean(test.pvalue <= 0.05) < 0.067


def test_under_jit_in_32_bits(rng):
    X, y = rng.normal(size=(N, K)), rng.normal(size=N)

    def run(X, y, codes, key):
        wild = wild_cluster_test(X, y, codes, term=1, key=key, draws=63)
        return wild, permutation_test(X, y, term=1, key=key, draws=199, blocks=codes)

    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        traced = jax.jit(run)(X, y, CODES, jax.random.key(3))
    for got, wanted in zip(*map(jax.tree.leaves, (traced, run(X, y, CODES, 3))), strict=True):
        assert_allclose(got, wanted, 1e-5)


def test_bad_arguments(rng):
    X, y = regressions(rng, ())
    with pytest.raises(ValueError, match="cannot be the intercept"):
        permutation_test(X, y, term=-4, key=0)
    with pytest.raises(ValueError, match="which has 4 entries; got 4"):
        wild_cluster_test(X, y, CODES, term=4, key=0)
    with pytest.raises(TypeError, match="term must be a Python integer"):
        permutation_test(X, y, term="x", key=0)
    with pytest.raises(ValueError, match="value must be a number"):
        wild_cluster_test(X, y, CODES, term=1, value=[0, 1], key=0)
