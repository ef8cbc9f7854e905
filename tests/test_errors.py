"""A wrong shape, dtype or option raises at once, and names the argument and what came."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

import jaxols
from jaxols import lstsq, ols
from tests.support import B, K, N, regressions

X, y = np.ones((5, 2)), np.ones(5)
DATES = np.arange(5).astype("datetime64[D]")

BAD_ARRAYS = {
    "scalar X": ({"X": 1.0}, ValueError, r"X must have shape.*scalar"),
    "scalar y": ({"y": 1.0}, ValueError, r"y must have shape \(\.\.\., 5\).*got \(\)"),
    "short y": ({"y": y[:4]}, ValueError, r"y must have shape \(\.\.\., 5\).*got \(4,\)"),
    "rows never broadcast": ({"y": y[:1]}, ValueError, r"y must.*got \(1,\)"),
    "nor do those of X": ({"X": X[:1]}, ValueError, r"y must.*\(1, 2\).*got \(5,\)"),
    "batch of y": ({"y": np.ones((3, 5))}, ValueError, r"got \(3, 5\).*X\[None\]"),
    "y has more axes": ({"y": np.ones((3, 5, 1))}, ValueError, r"y has more axes.*X\[None\]"),
    "1-D X, 2-D y": ({"X": y, "y": X}, ValueError, r"y has more axes.*X\[:, None\]"),
    "batches differ": (
        {"X": np.ones((2, 5, 2)), "y": np.ones((3, 5))},
        ValueError,
        r"broadcast: X \(2,\), y \(3,\)",
    ),
    "short weights": ({"weights": y[:4]}, ValueError, r"weights must have shape.*got \(4,\)"),
    "scalar weights": ({"weights": 2.0}, ValueError, r"weights must have shape.*got \(\)"),
    "column of weights": ({"weights": y[:, None]}, ValueError, r"weights must.*got \(5, 1\)"),
    "short mask": ({"mask": [True]}, ValueError, r"mask must have shape.*got \(1,\)"),
    "mask of numbers": ({"mask": np.arange(5)}, TypeError, r"mask must be boolean.*int64"),
    "ridge's batch": (
        {"X": np.ones((3, 5, 2)), "ridge": [1.0, 2.0]},
        ValueError,
        r"broadcast: X \(3,\), ridge \(2,\)",
    ),
    "no ridge": ({"ridge": None}, TypeError, r"ridge must.*None"),
    "no y": ({"y": None}, TypeError, r"y must.*None"),
    "ragged": ({"X": [[1, 2], [3]]}, ValueError, r"X must be rectangular"),
    "complex": ({"y": y + 1j}, TypeError, r"y must hold real numbers.*complex128"),
    "complex JAX": ({"X": jnp.ones((5, 2), complex)}, TypeError, r"X must hold real.*complex64"),
    "complex objects": ({"y": (y + 1j).astype(object)}, TypeError, r"y must.*complex"),
    "text": ({"y": list("12345")}, TypeError, r"y must hold real numbers.*Convert text"),
    "dates": ({"X": DATES}, TypeError, r"X must hold real numbers.*datetime64.*days"),
    "sparse": ({"X": scipy.sparse.csr_array(X)}, TypeError, r"X must be a dense.*csr_array"),
    "dictionary": ({"X": {"a": y}}, TypeError, r"X must.*dict"),
    "records": ({"X": np.ones(5, [("a", float)])}, TypeError, r"X must hold real numbers"),
    "list of masked arrays": ({"X": list(np.ma.masked_equal(X, 1))}, TypeError, r"X.*ma\.stack"),
    "pandas text": ({"X": pd.DataFrame({"a": y, "b": list("12345")})}, TypeError, r"X must.*text"),
    "pandas categories": (
        {"X": pd.DataFrame({"g": pd.Categorical([1, 2, 1, 2, 3])})},
        TypeError,
        r"X must.*'g'.*dummy",
    ),
    "pandas dates": ({"X": pd.DataFrame({"t": DATES})}, TypeError, r"X must.*'t'.*days"),
    "Polars text": ({"X": pl.DataFrame({"a": y, "b": list("12345")})}, TypeError, r"X must.*text"),
    "Arrow dates": ({"X": pa.table({"a": y, "t": DATES})}, TypeError, r"X must.*'t'.*days"),
    "Polars dates": ({"X": pl.DataFrame({"a": y, "t": DATES})}, TypeError, r"X must.*'t'.*days"),
    "method": ({"method": "svd"}, ValueError, r"method must be 'auto' or 'qr'.*got 'svd'"),
    "unhashable method": ({"method": ["qr"]}, ValueError, r"method must be.*got \['qr'\]"),
}


@pytest.mark.parametrize("function", [ols, lstsq])
@pytest.mark.parametrize(("given", "error", "message"), BAD_ARRAYS.values(), ids=BAD_ARRAYS)
def test_bad_arguments(function, given, error, message):
    with pytest.raises(error, match=message):
        function(**{"X": X, "y": y, **given})


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({"intercept": "no"}, TypeError, r"intercept must be True or False, got 'no'"),
        ({"missing": "omit"}, ValueError, r"missing must be 'propagate' or 'drop', got 'omit'"),
        ({"cov": "robust"}, ValueError, r"cov must be 'classical'.*got 'robust'"),
        ({"counts": [1, 2]}, ValueError, r"counts must have shape \(\.\.\., 5\).*got \(2,\)"),
    ],
)
def test_bad_options_of_ols(given, error, message):
    with pytest.raises(error, match=message):
        ols(X, y, **given)


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({"X": np.ones((N, K + 1))}, ValueError, rf"X must.*n, {K}\).*no intercept column"),
        ({"X": np.ones(K)}, ValueError, rf"X must.*got \({K},\).*x\[None\]"),
        ({"X": 1.0}, ValueError, r"X must have shape"),
        ({"X": np.ones((B + 1, N, K))}, ValueError, rf"the fit \({B},\), X \({B + 1},\)"),
        ({"y": np.ones(N + 1)}, ValueError, rf"y must have shape \(\.\.\., {N}\)"),
        ({"y": np.ones((N, 1))}, ValueError, rf"y must have shape \(\.\.\., {N}\)"),
        ({"index": np.zeros(N)}, TypeError, r"index must hold integer codes, got float64"),
        ({"index": np.zeros(N, bool)}, TypeError, r"index must hold integer codes, got bool"),
        ({"index": 0}, ValueError, rf"index must have shape \(\.\.\., {N}\)"),
    ],
)
def test_bad_rows_for_a_fit(rng, given, error, message):
    fit = ols(*regressions(rng))
    with pytest.raises(error, match=message):
        fit.residuals(**{"X": np.ones((N, K)), "y": np.ones(N), **given})


def test_index_needs_a_batch(rng):
    X, y = regressions(rng, batch=())
    with pytest.raises(ValueError, match=r"index chooses from a batch.*\(\)"):
        ols(X, y).predict(X, index=np.zeros(N, int))


def huge(*shape):
    return np.broadcast_to(1.0, shape)


TOO_LARGE = {
    "batches that multiply": lambda: ols(huge(10**6, 1, 5, 2), huge(1, 10**6, 5)),
    "columns": lambda: ols(huge(10**6, 10**5), huge(10**6)),
    "groups": lambda: jaxols.grouped(X, y, [0, 0, 0, 1, 1], num_groups=10**10),
    "groups of a stream": lambda: jaxols.accumulate(X, y, [0, 0, 0, 1, 1], 10**10),
    "windows": lambda: jaxols.rolling(huge(10**6, 200), huge(10**6), 1000),
    "predictions": lambda: ols(X, y).predict(huge(10**6, 10**6, 2)),
    "traced predictions": lambda: jax.eval_shape(
        ols(X, y).predict, jax.ShapeDtypeStruct((10**6, 10**6, 2), "float32")
    ),
    "diagnostics": lambda: jaxols.diagnose(huge(10**5, 2), huge(10**5, 10**5)),
    "a compiled program": lambda: jax.eval_shape(
        ols,
        jax.ShapeDtypeStruct((10**5, 1, 5, 2), "float32"),
        jax.ShapeDtypeStruct((1, 10**5, 5), "float32"),
    ),
}


@pytest.mark.parametrize("case", TOO_LARGE)
def test_a_result_that_cannot_fit_is_refused_before_any_work(case):
    with pytest.raises(ValueError, match=r"would hold .* values, and the limit is 4,294,967,296"):
        TOO_LARGE[case]()
