"""The bootstrap against literal refits of the same resamples, and SciPy's intervals."""

import _thread
import io
import itertools
import signal
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from jaxols import HAC, Block, Cluster, bootstrap, lm
from jaxols.boundary import progress
from jaxols.resampling import randomness, running, schemes
from jaxols.resampling.units import Units
from tests.support import (
    B,
    K,
    M,
    N,
    Terminal,
    assert_close,
    conditioned,
    exact_fit,
    regressions,
    with_ones,
)

DRAWS, KEY = 12, 7
CLUSTERS = np.array([*"qrqsstutuvvqwrstuvwwqrs"])
CODES = pd.factorize(CLUSTERS)[0]


def picks(size, length=1, draws=DRAWS):
    """The units of each resample."""
    with jax.enable_x64(True):
        bits = randomness.words(randomness.seed_of(KEY), jnp.arange(draws), -(-size // length))
    starts = np.asarray(bits, np.int64) * (size - length + 1) >> 32
    return (starts[..., None] + np.arange(length)).reshape(draws, -1)[:, :size]


def factors(scheme, size, *pool):
    units, seed = Units(None, jnp.array(size), size), randomness.seed_of(KEY)
    with jax.enable_x64(True):
        return np.asarray(scheme.factors(seed, jnp.arange(DRAWS), units, np.dtype(float), *pool))


def literal(X, y, scheme, weights=None, codes=None):
    """Each resample as the (rows, outcome, weights) that a loop would fit."""
    every = np.arange(len(y))
    weights, codes = (
        np.ones(len(y)) if weights is None else weights,
        every if codes is None else codes,
    )
    size = codes.max() + 1
    if scheme == "pairs" or isinstance(scheme, Block):
        drawn = picks(size, getattr(scheme, "length", 1))
        rows = [np.concatenate([every[codes == unit] for unit in units]) for units in drawn]
        return [(r, y[r], weights[r]) for r in rows]
    if scheme == "bayesian":
        return [(every, y, weights * w[codes]) for w in factors(schemes.Bayesian(), size)]
    centred = X - X.mean(0), y - y.mean()
    residual = centred[1] - with_ones(centred[0]) @ exact_fit(*centred, weights=weights).coef
    if scheme == "wild":
        errors = factors(schemes.Wild("rademacher"), size, None)[:, codes] * residual
    else:
        pool = residual * np.sqrt(weights)
        pool = (pool - pool.mean()) * np.sqrt(size / (size - X.shape[1] - 1))
        errors = pool[picks(size)] / np.sqrt(weights)
    return [(every, y + (error - residual), weights) for error in errors]


def refitted(X, y, scheme, weights=None, codes=None, name="coef", **options):
    resamples = literal(X, y, scheme, weights, codes)
    return np.array(
        [getattr(exact_fit(X[r], y, weights=w, **options), name) for r, y, w in resamples]
    )


def coef_and_r2(fit):
    return jnp.append(fit.coef, fit.r2)


@pytest.fixture
def hard(rng):
    """Plain, ill-conditioned, offset, scaled, with an outlier in y, and with one in X."""
    X, y = regressions(rng)
    X[1] = conditioned(rng, N, K, 1e6)
    X[2], y[2] = X[2] + 1e9, y[2] + 1e5
    X[3], y[3] = X[3] * [1e-150, 1, 1e150], y[3] * 1e100
    y[4, 5], X[5, 3, 1] = 1e12, 1e9
    return X, y


@pytest.mark.parametrize("scheme", ["pairs", "bayesian", "residual", "wild", Block(4)], ids=str)
def test_each_scheme_equals_literal_refits_of_the_used_rows(rng, hard, scheme):
    X, y = hard
    weights = rng.uniform(0.5, 2, (B, N))
    weights[:, 10], weights[0, :3], X[:, 10] = 0, 0, np.nan
    options = {"key": KEY, "draws": DRAWS, "scheme": scheme, "weights": weights}
    quick, slow = bootstrap(X, y, **options), bootstrap(X, y, statistic=coef_and_r2, **options)
    assert quick.draws.shape == (DRAWS, B, K + 1)
    assert_array_equal(quick.n_valid, DRAWS)
    for i, tolerance in enumerate([1e-12, 1e-8, 1e-9, 1e-12, 1e-12, 1e-12]):
        data = X[i, weights[i] > 0], y[i, weights[i] > 0], scheme, weights[i, weights[i] > 0]
        unit = [1, 1e-150, 1, 1e150] if i == 3 else [1e-9, 1, 1, 1] if i == 2 else 1
        for result in quick, slow:
            assert_close(
                result.draws[:, i, :4] * unit, refitted(*data) * unit, tolerance, 1, str(i)
            )
        assert_allclose(slow.draws[:, i, 4], refitted(*data, name="r2"), atol=tolerance)


def test_many_outcomes_share_their_draws_and_a_bad_one_harms_no_other(rng):
    X, y = regressions(rng, (), outcomes=M)
    y[4, 1], y[:, 2] = np.nan, 5
    X[:, :2] = X[:, :2].round(0)
    X[:, 2] = X[:, 0] - X[:, 1]
    result = bootstrap(X, y, key=KEY, draws=DRAWS)
    assert_array_equal(result.n_valid, [DRAWS, 0, DRAWS, DRAWS])
    for j in 0, 3:
        assert_close(result.draws[:, j], refitted(X, y[:, j], "pairs", dropped=[2]), axes=1)
    assert_array_equal(result.conf_int()[2], [[5, 5], [0, 0], [0, 0], [np.nan] * 2])
    assert np.isnan(result.stderr[1]).all()
    assert_array_equal(result[3].draws, result.draws[:, 3])


def test_counts_are_repeated_rows_and_ridge_is_kept(rng):
    X, y = regressions(rng, ())
    counts = np.array([2, 0, 3, *[1] * (N - 3)])
    rows = np.repeat(np.arange(N), counts)
    result = bootstrap(X, y, key=KEY, draws=DRAWS, counts=counts, ridge=3)
    assert_close(result.draws, refitted(X[rows], y[rows], "pairs", ridge=3), axes=1)


@pytest.mark.parametrize("scheme", ["pairs", "wild"])
def test_clusters_stay_whole(rng, scheme):
    X, y = regressions(rng, ())
    result = bootstrap(X, y, key=KEY, draws=DRAWS, scheme=scheme, clusters=CLUSTERS)
    assert_close(result.draws, refitted(X, y, scheme, codes=CODES), axes=1)


@pytest.mark.parametrize("kind", ["HC1", "jackknife", "HAC"])
def test_errors_are_those_of_the_resample_as_a_table_of_its_own(rng, kind):
    X, y = regressions(rng, ())
    cov, scheme = (HAC(2), Block(4)) if kind == "HAC" else (Cluster(CLUSTERS, kind=kind), "pairs")
    options = {"key": KEY, "draws": DRAWS, "cov": cov, "scheme": scheme}
    result = bootstrap(X, y, interval="studentized", **options)

    def estimates(rows, ids):
        A, model = with_ones(X[rows]), sm.OLS(y[rows], with_ones(X[rows]))
        if kind == "HAC":
            return model.fit().params, model.fit(cov_type=kind, cov_kwds={"maxlags": 2}).bse
        fit = model.fit(cov_type="cluster", cov_kwds={"groups": ids})
        moves = [np.linalg.lstsq(A[ids != g], y[rows][ids != g])[0] - fit.params for g in range(7)]
        return fit.params, fit.bse if kind == "HC1" else np.sqrt(np.square(moves).sum(0) * 6 / 7)

    rows = [rows for rows, _, _ in literal(X, y, scheme, codes=None if kind == "HAC" else CODES)]
    ids = [np.repeat(np.arange(7), np.bincount(CODES)[units]) for units in picks(7)]
    coef, stderr = np.array(list(map(estimates, rows, ids))).swapaxes(0, 1)
    estimate, error = estimates(np.arange(N), CODES)
    pivots = np.quantile((coef - estimate) / stderr, [0.9, 0.1], axis=0)
    assert_close(result.conf_int(0.8), (estimate - error * pivots).T, 1e-9, 1)


@pytest.mark.parametrize("interval", ["percentile", "basic", "bca"])
def test_intervals_are_scipys(rng, interval):
    X, y = regressions(rng, ())
    result = bootstrap(X, np.exp(y), key=KEY, draws=999, interval=interval)

    def slope(rows):
        return np.linalg.lstsq(with_ones(X[rows]), np.exp(y[rows]))[0][1]

    class Same:
        bootstrap_distribution = result.draws[:, 1]

    theirs = stats.bootstrap(
        [np.arange(N)], slope, n_resamples=0, bootstrap_result=Same, method=interval,
        confidence_level=0.9, vectorized=False,
    )  # fmt: skip
    assert_allclose(result.conf_int(0.9)[1], theirs.confidence_interval, 1e-10)
    assert_allclose(result.stderr[1], theirs.standard_error, 1e-12)


def test_draws_that_tie_with_the_estimate_do_so_despite_rounding(rng):
    X, y = regressions(rng, ())
    outcomes = y[:, None] + np.arange(M)
    bounds = bootstrap(X, outcomes, key=KEY, clusters=CODES % 4, interval="bca").conf_int()
    assert_allclose(bounds[:, 1], bounds[[0] * M, 1], 1e-12)


def test_a_draw_without_a_standard_error_is_not_valid_for_a_studentized_interval(rng):
    options = {"key": KEY, "draws": 200, "cov": Cluster(CODES % 3), "interval": "studentized"}
    one_cluster = np.ptp(picks(3, draws=200), axis=1) == 0
    assert bootstrap(*regressions(rng, ()), **options).n_valid == (~one_cluster).sum() < 200


def test_equal_masks_are_still_a_batch(rng):
    X, y = regressions(rng, ())
    result = bootstrap(X, y, key=KEY, draws=DRAWS, mask=np.ones((M, N), bool))
    assert_close(result.draws, np.stack([refitted(X, y, "pairs")] * M, 1), axes=1)


def test_degenerate_resamples_are_nan_and_not_counted():
    x, y = np.array([0, 0, 0, 1.0]), np.array([1, 2, 3, 7.0])
    result, rows = bootstrap(x, y, key=KEY, draws=4000), picks(4, draws=4000)
    constant = np.ptp(x[rows], axis=1) == 0
    assert len({tuple(draw) for draw in rows[constant]}) == 82
    assert_array_equal(np.isnan(result.draws), constant[:, None] & [True, True])
    assert result.n_valid == (~constant).sum()
    slopes = dict(zip(map(tuple, rows[~constant]), result.draws[~constant, 1], strict=True))
    assert len(slopes) == 174
    assert_allclose([np.mean([*slopes.values()]), np.std([*slopes.values()])], [5, 0.5360562674])
    assert_allclose(result.conf_int()[1], [4, 6])


def test_the_key_alone_decides_the_draws(rng, monkeypatch):
    X, y = regressions(rng, ())
    draws = bootstrap(X, y, key=KEY, draws=10_000).draws
    assert len(np.unique(draws[:, 0])) == 10_000
    for key in KEY, np.array(KEY), jax.random.key(KEY), jax.random.PRNGKey(KEY):
        assert_array_equal(bootstrap(X, y, key=key, draws=1000).draws, draws[:1000])
    assert not np.isin(bootstrap(X, y, key=KEY + 2**32, draws=1000).draws, draws).any()
    monkeypatch.setattr(running, "_CHUNKS", [(16, 1 << 20)])
    assert_close(bootstrap(X, y, key=KEY, draws=1000).draws, draws[:1000], axes=1)


def test_under_jit_in_32_bits(rng):
    X, y = regressions(rng, ())
    X[:, 2] = CODES == 2

    def run(X, y, key, clusters):
        return bootstrap(X, y, key=key, draws=300, clusters=clusters, interval="bca")

    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        traced = jax.jit(run)(X, y, KEY, CODES)
    wanted = run(X, y, KEY, CLUSTERS)
    assert traced.draws.dtype == np.float32
    assert 0 < traced.n_valid == wanted.n_valid < 300
    assert_close(traced.draws, wanted.draws, 1e-4, 1)
    assert_close(traced.stderr, wanted.stderr, 1e-4)
    assert_close(traced.conf_int(0.8), wanted.conf_int(0.8), 0.05, 1)


def test_the_random_numbers_have_their_distributions():
    seed, numbers, dtype = randomness.seed_of(KEY), jnp.arange(4000), np.dtype(np.float32)
    for kind, values, skew in ("rademacher", 2, 0), ("mammen", 2, 1), ("webb", 6, 0):
        drawn = np.asarray(randomness.wild(kind, seed, numbers, 70, dtype), np.float64)
        assert len(np.unique(drawn)) == values
        assert_allclose([(drawn**power).mean() for power in (1, 2, 3)], [0, 1, skew], atol=0.02)
        assert np.abs(np.corrcoef(drawn.T) - np.eye(70)).max() < 0.08
    weights = schemes.Bayesian().factors(seed, numbers, Units(None, jnp.array(5), 7), dtype)
    assert stats.kstest(weights[:, 0] / 5, stats.beta(1, 4).cdf).pvalue > 0.01
    assert stats.chisquare(np.bincount(picks(N, draws=4000).ravel())).pvalue > 0.01


@pytest.mark.parametrize("clustered", [False, True])
def test_intervals_cover_when_errors_are_unequal_or_clustered(rng, clustered):
    x, ids = rng.normal(size=(400, 160, 1)), np.arange(160) // 4
    errors = rng.normal(size=(400, 160)) * np.abs(x[..., 0]) ** 0.5
    if clustered:
        x += rng.normal(size=(400, 40, 1))[:, ids]
        errors += 2 * rng.normal(size=(400, 40))[:, ids]
    cov = Cluster(ids) if clustered else "HC1"
    result = bootstrap(x, x[..., 0] + errors, key=KEY, draws=199, cov=cov, interval="studentized")
    low, high = result.conf_int(0.9)[:, 1].T
    assert 0.855 < np.mean((low < 1) & (high > 1)) < 0.945


def test_a_model_resamples_each_group_alone(rng):
    X, y = regressions(rng, (), n=N + 12, k=1)
    data = pd.DataFrame({"x": X[:, 0], "y": y, "g": rng.permutation([*"b" * N, *"a" * 12])})
    data.loc[data.index[data.g == "a"][3], "x"] = np.nan
    result = lm("y ~ x", data, by="g").bootstrap(key=KEY, draws=DRAWS)
    table = result.tidy(0.8)
    assert list(table.iloc[3, [0, 1, -1]]) == ["b", "x", DRAWS]
    for number, (_, rows) in enumerate(data.dropna().groupby("g")):
        draws = refitted(rows[["x"]].to_numpy(), rows.y.to_numpy(), "pairs")
        assert_close(result[number].draws, draws, axes=1)
        wanted = np.array([draws.std(0, ddof=1), *np.quantile(draws, [0.1, 0.9], axis=0)]).T
        assert_allclose(table[["std_error", "conf_low", "conf_high"]][2 * number :][:2], wanted)


def test_a_model_names_its_clusters_and_its_statistic(rng):
    X, y = regressions(rng, ())
    model = lm("y ~ a + b + c", pd.DataFrame(X, columns=[*"abc"]).assign(y=y, firm=CLUSTERS))
    result = model.bootstrap(key=KEY, draws=DRAWS, clusters="firm", statistic=lambda fit: fit.r2)
    assert_allclose(result.draws, refitted(X, y, "pairs", codes=CODES, name="r2"))
    assert list(result.tidy(names=["R²"]).iloc[0, :2]) == ["R²", pytest.approx(model.fit.r2)]


@pytest.mark.parametrize(
    ("stream", "wanted", "shown"),
    [(Terminal, True, True), (Terminal, False, False), (io.StringIO, True, False)],
)
def test_slow_work_shows_a_bar_on_a_terminal(rng, monkeypatch, stream, wanted, shown):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", stream())
    bootstrap(*regressions(rng, ()), key=KEY, progress=wanted)
    assert ("Bootstrap" in sys.stderr.getvalue()) == shown


def test_ctrl_c_stops_the_work():
    calls = itertools.count()

    def chunk(numbers):
        if next(calls) == 3:
            _thread.interrupt_main()
        return running.Tally(total=numbers.sum())

    # A process that was started in the background ignores the signal.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            running.Runner("host", False).run("", chunk, 10_000, 1)
    finally:
        signal.signal(signal.SIGINT, before)
    assert next(calls) < 1000


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"key": None}, TypeError, "key must be an integer or one JAX key"),
        ({"key": -1}, ValueError, "key must be between"),
        ({"draws": 0}, ValueError, "draws must be at least 1"),
        ({"draws": 10**9}, ValueError, "limit is 1,073,741,824"),
        ({"scheme": "block"}, ValueError, r"or jaxols.Block\(length\)"),
        ({"scheme": Block(N)}, ValueError, "shorter than the 23 rows"),
        ({"scheme": "residual", "clusters": CODES}, ValueError, "cannot keep clusters whole"),
        ({"wild_weights": "webb"}, ValueError, 'needs scheme="wild"'),
        ({"clusters": CODES[1:]}, ValueError, "clusters must have a label for each of the 23"),
        ({"clusters": CODES // 2, "cov": Cluster(CODES)}, ValueError, "leave clusters out"),
        ({"cov": Cluster(CODES, CODES)}, ValueError, "Two-way"),
        ({"interval": "studentized", "statistic": abs}, ValueError, "for coef alone"),
        ({"statistic": lambda fit: {"r2": fit.r2}}, TypeError, "one array of numbers, got dict"),
        ({"counts": np.full(N, 10**9)}, ValueError, "counts add up to 23,000,000,000"),
    ],
)
def test_bad_arguments(rng, options, error, message):
    with pytest.raises(error, match=message):
        bootstrap(*regressions(rng, ()), **{"key": KEY} | options)
