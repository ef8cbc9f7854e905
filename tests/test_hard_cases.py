"""Small inputs on which regression libraries go wrong in silence. The answers are exact."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

from jaxols import Status, ols
from tests.support import assert_failed

k = np.arange(5.0)
z = np.array([1.0, 0, 0, 1, 1])
Y = np.array([2.0, 3, 7, 8, 10])


def assert_base_slope(fit, unit=1.0, rtol=1e-12):
    assert fit.status == 0
    assert fit.rank == 2
    assert_allclose(fit.coef[1], 2.1 / unit, rtol=rtol)
    assert_allclose(fit.stderr[1], (19 / 300) ** 0.5 / unit, rtol=rtol)
    assert_allclose(fit.r2, 441 / 460, rtol=rtol)


def test_the_base_fit():
    fit = ols(k, Y)
    assert_base_slope(fit)
    assert_allclose(fit.coef, [1.8, 2.1], rtol=1e-13)
    assert_allclose(fit.stderr, [0.6164414003, 0.2516611478], rtol=1e-9)


@pytest.mark.parametrize("offset", [1.9e9, -1.9e9, 1.9e12])
def test_a_timestamp_is_not_taken_for_a_constant(offset):
    fit = ols(offset + k, Y)
    assert_base_slope(fit)
    assert_allclose(fit.coef[0], 1.8 - 2.1 * offset, rtol=1e-14)
    assert_allclose(fit.predict(offset + k), 1.8 + 2.1 * k, rtol=1e-13)


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_a_numpy_timestamp_survives_narrowing_to_float32(dtype):
    x = (1_900_000_000 + k).astype(dtype)
    fit = ols(x, jnp.asarray(Y))
    assert fit.coef.dtype == np.float32
    assert_base_slope(fit, rtol=1e-5)
    assert_allclose(fit.coef[0], -3989999998.2, rtol=1e-5)
    assert_allclose(fit.predict(x), 1.8 + 2.1 * k, rtol=1e-5)


def test_a_timestamp_in_jax_integers_survives():
    x = 1_900_000_000 + jnp.arange(5)
    fit = ols(x, jnp.asarray(Y))
    assert_base_slope(fit, rtol=1e-5)
    assert_allclose(fit.predict(x), 1.8 + 2.1 * k, rtol=1e-5)


def test_a_timestamp_as_the_outcome():
    assert_base_slope(ols(k, 1.9e9 + Y))
    assert_base_slope(ols(jnp.asarray(k), 1.9e9 + Y), rtol=1e-5)


@pytest.mark.parametrize("unit", [1, 1e10, 1e-30])
def test_columns_in_very_different_units(unit):
    fit = ols(np.column_stack([k / unit, z * unit]), Y)
    assert (fit.rank, fit.status) == (3, 0)
    assert_allclose(fit.coef, [101 / 55, 116 / 55 * unit, -1 / 11 / unit], rtol=1e-12)
    plain = ols(np.column_stack([k, z]), Y)
    assert_allclose(fit.coef / fit.stderr, plain.coef / plain.stderr, rtol=1e-12)


def test_collinear_up_to_rounding():
    fit = ols(np.column_stack([k / 10, k / 10 + 1000.3, z]), Y)
    assert_allclose(fit.coef, [101 / 55, 232 / 11, nan, -1 / 11], rtol=1e-11)
    assert (fit.rank, fit.df_resid, fit.status) == (3, 2, Status.RANK_DEFICIENT)


@pytest.mark.parametrize("method", ["auto", "qr"])
def test_float32_with_many_rows_keeps_a_nearly_collinear_column(method):
    a = np.tile(np.float32([1, -1, 1, -1]), 50_000)
    b = np.tile(np.float32([1, 1, -1, -1]), 50_000)
    u = a + b / 64
    fit = ols(np.column_stack([a, u]), 1 + 2 * a + 3 * u + a * b / 4, method=method)
    assert fit.coef.dtype == np.float32
    assert (fit.rank, fit.nobs, fit.status) == (3, 200_000, 0)
    assert_allclose(fit.coef, [1, 2, 3], rtol=1e-5)
    assert_allclose(fit.rss, 200_000 / 16, rtol=1e-5)


@pytest.mark.parametrize(
    ("dtype", "step"), [(np.int64, 3_000_000_000), (np.uint64, 2**62 - 2**20), (np.int8, 31)]
)
def test_integers_do_not_wrap(dtype, step):
    assert not jax.enable_x64.value
    x = np.arange(5, dtype=dtype) * dtype(step)
    assert_base_slope(ols(x, Y), unit=step)
    assert_base_slope(ols(x, jnp.asarray(Y)), unit=step, rtol=1e-5)


def test_one_bad_outcome_leaves_the_others_alone():
    fit = ols(k[:, None], np.column_stack([Y, np.full(5, nan), [2, inf, 7, 8, 10]]))
    assert_base_slope(fit[0])
    assert_failed(fit[1:], Status.NON_FINITE)


def test_rows_of_weight_zero_do_not_count():
    fit = ols(np.arange(7.0), [2, 3, 7, 8, 10, 50, nan], weights=[1, 2, 1, 2, 1, 0, 0])
    assert_allclose(fit.coef, [32 / 21, 13 / 6], rtol=1e-13)
    assert_allclose(fit.stderr, [0.632933398, 0.2647750368], rtol=1e-9)
    assert (fit.nobs, fit.df_resid, fit.status) == (5, 3, 0)


def test_a_constant_response_has_no_r2():
    fit = ols([0.1, 0.2, 0.4, 0.7, 0.9, 1.3, 2], [0.7] * 7)
    assert_array_equal(fit.coef, [0.7, 0])
    assert_array_equal(fit.stderr, [0, 0])
    assert np.isnan([fit.r2, fit.adj_r2]).all()


def test_the_axes_decide_how_a_square_response_is_read():
    x, y = np.arange(3.0), np.array([[1.0, 2, 4], [0, 3, 3], [5, 1, 0]])
    by_column = [[0, 2], [5 / 2, -1 / 2], [13 / 3, -2]]
    by_row = [[5 / 6, 3 / 2], [1 / 2, 3 / 2], [9 / 2, -5 / 2]]
    assert_allclose(ols(x[:, None], y).coef, by_column, atol=1e-13)
    assert_allclose(ols(x[None, :, None], y).coef, by_row, atol=1e-13)


def test_rows_that_do_not_line_up_are_an_error():
    with pytest.raises(ValueError, match="index"):
        ols(pd.DataFrame(k), pd.Series(Y)[::-1])
