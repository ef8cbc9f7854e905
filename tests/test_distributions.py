"""Tail probabilities and quantiles, against mpmath."""

import jax
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from jaxols.statistics.distributions import log_chi2_tail, log_f_tail, log_t_tail, t_quantile

pytestmark = pytest.mark.usefixtures("x64")

DFS = [1, 2, 3, 4, 7, 16, 31, 64, 65, 247, 1000, 54_321, 10**7]
PROMISES = pytest.mark.parametrize(
    ("dtype", "tolerance"), [(np.float64, 1e-10), (np.float32, 1e-4)]
)


@np.vectorize
def exact_log_f_tail(f, df1, df2):
    """By the continued fraction of the incomplete beta function, in 60 digits."""
    with mpmath.workdps(60):
        f, a, b = mpmath.mpf(f), mpmath.mpf(float(df2)) / 2, mpmath.mpf(float(df1)) / 2
        x, rest = a / (a + b * f), b * f / (a + b * f)
        if x < (a + 1) / (a + b + 2):
            return float(mpmath.log(_incomplete_beta(a, b, x, rest)))
        return float(mpmath.log1p(-_incomplete_beta(b, a, rest, x)))


def _incomplete_beta(a, b, x, rest):
    c, d = 1, 1 / (1 - (a + b) * x / (a + 1))
    fraction, m = d, 0
    while abs(c * d - 1) > 1e-20 or not m:
        m += 1
        for top in m * (b - m) / (a + 2 * m - 1), -(a + m) * (a + b + m) / (a + 2 * m + 1):
            term = top * x / (a + 2 * m)
            c, d = 1 + term / c, 1 / (1 + term * d)
            fraction *= c * d
    return x**a * rest**b * fraction / (a * mpmath.beta(a, b))


def exact_log_t_tail(t, df):
    return exact_log_f_tail(np.frompyfunc(lambda t: mpmath.mpf(float(t)) ** 2, 1, 1)(t), 1, df)


def assert_tail(got, wanted, dtype, tolerance):
    """A relative error of p where it is a float, and of its logarithm beyond."""
    beyond = wanted < np.log(np.finfo(dtype).tiny)
    assert got.dtype == dtype
    assert_allclose(got[~beyond], wanted[~beyond], rtol=0, atol=tolerance)
    assert_allclose(got[beyond], wanted[beyond], rtol=tolerance / 50)


def test_the_reference_agrees_with_scipy():
    f, df1, df2 = np.array([0.3, 2.5, 40]), np.array([7, 2, 12]), np.array([3, 500, 41])
    assert_allclose(exact_log_f_tail(f, df1, df2), stats.f.logsf(f, df1, df2), rtol=1e-12)


@PROMISES
def test_t_tail(dtype, tolerance):
    huge = np.geomspace(100, np.finfo(dtype).max / 4, 12)
    # The normal tail leaves float32 near 13, and float64 near 37.
    t = np.r_[1e-30, 1e-9, 1e-3, np.linspace(0.1, 6, 14), 9, 12.4, 13, 13.3, 20, 35, 37, 37.6, huge]
    t, df = (a.astype(dtype) for a in np.meshgrid(t, DFS))
    assert_tail(jax.jit(log_t_tail)(-t, df), exact_log_t_tail(t, df), dtype, tolerance)


@PROMISES
def test_f_tail(dtype, tolerance):
    f = [1e-6, 0.3, 0.9, 1, 1.2, 1.7, 3, 6, 20, 170, 1e4, 1e12, 1e30]
    grid = np.meshgrid(f, [1, 2, 3, 8, 33, 256], [1, 2, 5, 58, 4000, 10**7])
    f, df1, df2 = (a.astype(dtype) for a in grid)
    got = jax.jit(log_f_tail, static_argnums=3)(f, df1, df2, 257)
    assert_tail(got, exact_log_f_tail(f.astype(float), df1, df2), dtype, tolerance)


@PROMISES
def test_chi2_tail(dtype, tolerance):
    x, df = (a.astype(dtype) for a in np.meshgrid([1e-4, 0.5, 3, 20, 160, 1300], [1, 2, 5, 64]))
    got = jax.jit(log_chi2_tail, static_argnums=2)(x, df, 64)
    assert_tail(got, stats.chi2.logsf(x.astype(float), df.astype(float)), dtype, tolerance)


@PROMISES
def test_t_quantile(dtype, tolerance):
    alpha = np.array([0.99, 0.5, 0.05, 1e-3, 1e-7, 1e-15], dtype)
    df = np.array([*DFS, 66, 90, 130], dtype)
    t = jax.jit(jax.vmap(t_quantile, (0, None)))(alpha, df)
    wanted = np.log(alpha, dtype=float)[:, None] + 0 * df
    assert_tail(exact_log_t_tail(np.asarray(t), df).astype(dtype), wanted, dtype, tolerance)


def test_the_ends():
    values, df = np.array([0, np.inf, np.nan]), np.full(3, 4.0)
    assert_array_equal(jax.jit(log_t_tail)(values, df), [0, -np.inf, np.nan])
    assert_array_equal(
        jax.jit(log_f_tail, static_argnums=3)(values, df, df, 4), [0, -np.inf, np.nan]
    )


def test_the_derivative_of_a_tail_is_the_density():
    x, df = np.array([1e-12, 0.3, 2, 9, 40]), np.array([3.0, 1, 50, 1e6, 1e6])
    slope = jax.jit(jax.grad(lambda t: log_t_tail(t, df).sum()))(x)
    wanted = -2 * np.exp(stats.t.logpdf(x, df) - exact_log_t_tail(x, df))
    assert_allclose(slope, wanted, rtol=1e-8)
    slope = jax.jit(jax.grad(lambda f: log_f_tail(f, 5.0, df, 5).sum()))(x)
    wanted = -np.exp(stats.f.logpdf(x, 5, df) - exact_log_f_tail(x, 5, df))
    assert_allclose(slope, wanted, rtol=1e-7, atol=1e-9)
