"""What may be passed: lists, dtypes, data frames, masked arrays, and any layout in memory."""

from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from jaxols import ols
from tests.support import (
    ESTIMATES,
    K,
    M,
    N,
    assert_close,
    assert_fit,
    exact_fit,
    exact_fits,
    numpy_fits,
    regressions,
    with_ones,
)


def each(convert):
    return lambda values: np.frompyfunc(convert, 1, 1)(values)


CONTAINERS = {
    "list": np.ndarray.tolist,
    "list of rows": list,
    "objects": lambda values: values.astype(object),
    "decimals": each(Decimal),
    "fractions": each(Fraction),
    "long double": lambda values: values.astype(np.longdouble),
    "big-endian": lambda values: values.astype(">f8"),
    "nothing masked": np.ma.masked_invalid,
    "pandas": lambda values: (pd.DataFrame if values.ndim == 2 else pd.Series)(values),
    "pandas nullable": lambda values: CONTAINERS["pandas"](values).astype("Float64"),
    "pandas on Arrow": lambda values: CONTAINERS["pandas"](values).astype("float64[pyarrow]"),
    "Polars": lambda values: (pl.DataFrame if values.ndim == 2 else pl.Series)(values),
    "Arrow": lambda values: (
        pl.DataFrame(values).to_arrow() if values.ndim == 2 else pa.array(values)
    ),
}


@pytest.mark.parametrize("convert", CONTAINERS.values(), ids=CONTAINERS)
def test_any_container_of_numbers_gives_float64_numpy_results(rng, convert):
    X, y = regressions(rng, batch=())
    fit, wanted = ols(convert(X), convert(y)), exact_fit(X, y)
    assert_fit(fit, wanted)
    residuals = fit.residuals(convert(X), convert(y))
    assert_close(residuals, y - with_ones(X) @ wanted.coef, axes=1)
    for result in (fit.coef, fit.stderr, residuals):
        assert type(result) is np.ndarray
        assert result.dtype == np.float64


@pytest.mark.parametrize(
    ("x_dtype", "y_dtype", "result"),
    [
        (bool, np.uint8, np.float64),
        (np.float32, np.float64, np.float64),
        (np.int16, np.float32, np.float64),
        (np.float32, np.float32, np.float32),
        (np.float16, np.float16, np.float32),
    ],
)
def test_results_are_float64_unless_all_data_is_narrower(rng, x_dtype, y_dtype, result):
    X, y = rng.integers(0, 2, (N, K)).astype(x_dtype), rng.integers(0, 256, N).astype(y_dtype)
    fit = ols(X, y)
    assert_fit(fit, exact_fit(X, y), 1e-11 if result is np.float64 else 1e-5)
    assert {getattr(fit, name).dtype for name in ESTIMATES} == {np.dtype(result)}
    assert fit.predict(X).dtype == result


@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "Polars"])
def test_a_frame_of_mixed_columns_with_nulls(rng, library):
    X, y = regressions(rng, batch=())
    X[:, 0], X[:, 1] = rng.integers(2**40, 2**40 + 9, N), X[:, 1] > 0
    columns = {
        "a": [int(v) for v in X[:, 0]],
        "b": [bool(v) for v in X[:, 1]],
        "c": X[:, 2].tolist(),
    }
    columns["a"][2] = columns["b"][5] = columns["c"][7] = None
    frame = library.DataFrame(columns)
    frame = frame.convert_dtypes() if library is pd else frame
    complete = ~np.isin(np.arange(N), [2, 5, 7])
    assert_fit(ols(frame, y, missing="drop"), exact_fit(X, y, weights=complete))


@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "Polars"])
def test_an_integer_column_among_float32_ones_is_computed_in_float64(rng, library):
    X, y = regressions(rng, batch=(), dtype=np.float32)
    X[:, 0] = rng.integers(0, 9, N)
    frame = library.DataFrame({"a": X[:, 0].astype(np.int8), "b": X[:, 1], "c": X[:, 2]})
    assert_fit(ols(frame, y), exact_fit(X, y))


@pytest.mark.parametrize(
    "series",
    [
        lambda values: pd.Series(values, dtype="boolean"),
        lambda values: pd.Series(values, dtype=object),
        pl.Series,
        pa.array,
    ],
    ids=["pandas nullable", "pandas objects", "Polars", "Arrow"],
)
def test_a_boolean_column_may_hold_nulls(rng, series):
    x, y = rng.random(N) < 0.5, rng.normal(size=N)
    fit = ols(series([None, *x[1:].tolist()]), y, missing="drop")
    assert_fit(fit, exact_fit(x[1:, None], y[1:]))


@pytest.mark.parametrize("series", [pd.Series, lambda v: pd.Series(v, dtype="boolean"), pl.Series])
def test_a_boolean_series_is_a_mask(rng, series):
    X, y = regressions(rng, batch=())
    mask = rng.random(N) < 0.7
    assert_fit(ols(X, y, mask=series(mask)), exact_fit(X, y, weights=mask))


@pytest.mark.parametrize("name", ["y", "weights", "counts", "mask"])
def test_pandas_indexes_must_be_equal(rng, name):
    X, y = regressions(rng, batch=())
    given = {"y": pd.Series(y), name: pd.Series(np.ones(N, bool), index=np.arange(N)[::-1])}
    with pytest.raises(ValueError, match=f"{name} and X have different indexes"):
        ols(pd.DataFrame(X), **given)


def test_pandas_indexes_are_compared_without_a_pandas_design_and_on_new_rows(rng):
    X, y = regressions(rng, batch=())
    labelled = pd.Series(y, index=np.arange(N) + 7)
    with pytest.raises(ValueError, match="weights and y have different indexes"):
        ols(X, labelled, weights=pd.Series(np.ones(N)))
    fit = ols(pd.DataFrame(X, index=labelled.index), labelled)
    assert_fit(fit, exact_fit(X, y))
    with pytest.raises(ValueError, match="y and X have different indexes"):
        fit.residuals(pd.DataFrame(X), labelled)


def test_hidden_values_of_masked_arrays_leave_their_rows_out(rng):
    X, y = regressions(rng, outcomes=M)
    weights = rng.uniform(0.1, 10, X.shape[:2])
    masked = [np.ma.masked_where(rng.random(a.shape) < 0.07, a) for a in (X, y, weights)]
    for array in masked:
        array.data[array.mask] = -np.inf
    fit = ols(*masked[:2], weights=masked[2])
    used = (masked[2].filled(0) * ~masked[0].mask.any(-1))[:, None] * ~masked[1].mask.mT
    assert_fit(fit, exact_fits(X[:, None], y.mT, weights=used))
    hidden = masked[0].mask.any(-1, keepdims=True) | masked[1].mask
    assert_array_equal(np.isnan(fit.residuals(*masked[:2])), hidden)


def test_a_masked_predictor_and_a_masked_mask(rng):
    x, y, rows = rng.normal(size=N), rng.normal(size=N), np.arange(N)
    fit = ols(np.ma.masked_array(x, rows == 0), y, mask=np.ma.masked_array(rows != 1, rows == 2))
    assert_fit(fit, exact_fit(x[3:, None], y[3:]))


def _every_other(values):
    spaced = np.full((*values.shape[:-1], 2 * values.shape[-1] + 1), np.nan)
    spaced[..., 1::2] = values
    return spaced[..., 1::2]


def _read_only(values):
    values.flags.writeable = False
    return values


def _field_of_records(values):
    records = np.zeros(values.shape, [("flag", np.uint8), ("value", values.dtype)])
    records["value"] = values
    return records["value"]


def _windows(values):
    """Overlapping views of one series, which is how a rolling regression is often posed."""
    series = np.concatenate([values[0], values[1]])[: len(values) + values.shape[1] - 1]
    windows = np.lib.stride_tricks.sliding_window_view(series, values.shape[1], axis=0)
    return np.moveaxis(windows, -1, 1)


LAYOUTS = {
    "read-only": _read_only,
    "Fortran": np.asfortranarray,
    "strided": _every_other,
    "reversed": lambda values: np.flip(np.flip(values).copy()),
    "broadcast": lambda values: np.broadcast_to(values[0], values.shape),
    "unaligned": _field_of_records,
    "overlapping": _windows,
}


# Small arrays are copied. Those over 256 kB are read in place, through their strides.
@pytest.mark.parametrize(("batch", "n"), [(6, N), (41, 853)], ids=["small", "large"])
@pytest.mark.parametrize("arrange", LAYOUTS.values(), ids=LAYOUTS)
def test_any_layout_in_memory(rng, arrange, batch, n):
    X, y = map(arrange, regressions(rng, (batch,), n))
    before = X.copy(), y.copy()
    fit, wanted = ols(X, y), numpy_fits(X, y)
    assert_fit(fit, wanted)
    assert_close(fit.sse(X, y), wanted.rss)
    assert_array_equal(X, before[0])
    assert_array_equal(y, before[1])


def test_a_large_array_may_start_anywhere_in_a_cache_line(rng):
    X, y = regressions(rng, (41,), 853)
    wanted = numpy_fits(X, y).coef
    for start in range(9):
        moved = np.full(X.size + 16, np.nan)[start : start + X.size].reshape(X.shape)
        moved[...] = X
        assert_close(ols(moved, y).coef, wanted, axes=1)


def test_a_fit_does_not_change_with_its_inputs(rng):
    X, y = regressions(rng, (41,), 853)
    wanted, fit = numpy_fits(X, y), ols(X, y)
    X[...] = y[...] = np.nan
    assert_fit(fit, wanted)
