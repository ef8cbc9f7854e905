"""Data, independent answers and measures of error that the tests share.

Each new shape, dtype or option compiles a program. Tests therefore keep to the shapes named here
where they can, and put their variety in the batch.
"""

import decimal
import io
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import scipy.linalg

B, N, K, M = 6, 23, 3, 4
"""The usual batch, rows, columns and outcomes. No two are equal, so a swapped axis shows."""

STATISTICS = (
    *("coef", "stderr", "cov", "rss", "sigma2_mle", "sigma2", "sigma", "r2", "adj_r2"),
    *("nobs", "rank", "df_resid"),
)
ESTIMATES = STATISTICS[:9]

_REFERENCE = Path(__file__).resolve().parents[2] / "shared" / "reference"


# Data


def regressions(rng, batch=(B,), n=N, k=K, outcomes=None, dtype=np.float64):
    """Well-conditioned `X` and `y`, with a real intercept, real slopes and real noise."""
    X = rng.normal(size=(*batch, n, k)) + rng.normal(size=(*batch, 1, k)) / 2
    slopes = rng.uniform(0.5, 2, size=(*batch, k, outcomes or 1)) / np.sqrt(max(k, 1))
    y = 3 + X @ slopes + rng.normal(size=(*batch, n, outcomes or 1))
    return X.astype(dtype), (y if outcomes else y[..., 0]).astype(dtype)


def conditioned(rng, n, k, condition):
    """An (n, k) design whose singular values fall evenly, in logarithms, by `condition`."""
    left = np.linalg.qr(rng.normal(size=(n, k)))[0]
    right = np.linalg.qr(rng.normal(size=(k, k)))[0]
    return np.sqrt(n) * (left * np.geomspace(1, 1 / condition, k)) @ right


def with_ones(X):
    return np.concatenate([np.ones_like(X, shape=(*X.shape[:-1], 1)), X], -1)


class Terminal(io.StringIO):
    def isatty(self):
        return True


def reference_json(name):
    return json.loads(reference_file(name).read_text())


def reference_table(name):
    """A CSV file of the reference data, as a structured array."""
    return np.genfromtxt(reference_file(name), delimiter=",", names=True)


def reference_file(name):
    if not _REFERENCE.is_dir():
        pytest.skip("the reference data (../shared/reference) is not beside this checkout")
    return _REFERENCE / name


# Independent answers


class Answer(NamedTuple):
    """What a `Fit` should say, under the same names."""

    coef: np.ndarray
    stderr: np.ndarray
    cov: np.ndarray
    rss: float
    sigma2_mle: float
    sigma2: float
    sigma: float
    r2: float
    adj_r2: float
    nobs: int
    rank: int
    df_resid: int


def exact_fit(X, y, *, intercept=True, weights=None, ridge=0.0, dropped=()):
    """One regression by the normal equations in 120 digits, which no float64 data can exhaust.

    Rows of weight zero are left out, and so are the columns of `X` numbered in `dropped`.
    """
    weights = np.ones(len(y)) if weights is None else np.asarray(weights)
    used = weights != 0
    X, y = np.asarray(X, np.float64)[used], np.asarray(y, np.float64)[used]
    kept = np.array([True] * intercept + [j not in dropped for j in range(X.shape[1])], bool)
    A = (with_ones(X) if intercept else X)[:, kept]
    centred = intercept or ((A[0] == A).all(0) & (A[0] != 0)).any()
    (n, p), nan = A.shape, decimal.Decimal("NaN")

    with decimal.localcontext(prec=120, traps=[]):
        A, y, w = _decimals(A), _decimals(y), _decimals(weights[used])
        penalty = np.diag(_decimals([0] * intercept + [ridge] * (p - intercept)))
        inverse = _invert((A.T * w) @ A + penalty)
        coef = inverse @ ((A.T * w) @ y)
        rss = w @ (y - A @ coef) ** 2
        mean = (w @ y) / w.sum() if centred else 0
        unexplained = rss / (w @ (y - mean) ** 2)
        df = n - p if n > p and not ridge else nan
        cov = rss / df * inverse
        stderr = [variance.sqrt() for variance in np.diagonal(cov)]
        adjusted = 1 - unexplained * (n - int(centred)) / df
        scalars = rss, rss / n, rss / df, (rss / df).sqrt(), 1 - unexplained, adjusted

    vectors, matrix = np.full((2, len(kept)), np.nan), np.full((len(kept),) * 2, np.nan)
    vectors[:, kept] = np.array([coef, stderr], np.float64)
    matrix[np.ix_(kept, kept)] = cov.astype(np.float64)
    return Answer(*vectors, matrix, *map(float, scalars), n, p, max(n - p, 0))


def _decimals(values):
    return np.frompyfunc(decimal.Decimal, 1, 1)(np.asarray(values, np.float64).astype(object))


def _invert(matrix):
    """Gauss-Jordan elimination, which needs no pivoting on a positive definite matrix."""
    p = len(matrix)
    table = np.concatenate([matrix, _decimals(np.eye(p))], 1)
    for j in range(p):
        row = table[j] / table[j, j]
        table -= np.outer(table[:, j], row)
        table[j] = row
    return table[:, p:]


def stacked(answers, batch_shape=None):
    """A list of answers as one, with the batch axes first."""
    fields = [np.array(field) for field in zip(*answers, strict=True)]
    batch = (len(answers),) if batch_shape is None else batch_shape
    return Answer(*(field.reshape(batch + field.shape[1:]) for field in fields))


def exact_fits(X, y, *, weights=1.0, ridge=0.0, **options):
    """`exact_fit` of each member of a batch. `y` is (..., n), and batch axes broadcast."""
    X, y, n = np.asarray(X), np.asarray(y), np.shape(y)[-1]
    batch = np.broadcast_shapes(X.shape[:-2], y.shape[:-1], np.shape(weights)[:-1], np.shape(ridge))
    X, ridge = np.broadcast_to(X, batch + X.shape[-2:]), np.broadcast_to(ridge, batch)
    y, weights = (np.broadcast_to(part, (*batch, n)) for part in (y, weights))
    answers = [
        exact_fit(X[i], y[i], weights=weights[i], ridge=ridge[i], **options)
        for i in np.ndindex(batch)
    ]
    return stacked(answers, batch)


def numpy_fits(X, y, *, intercept=True):
    """An `Answer` by NumPy's QR in float64, for well-conditioned data too large for `exact_fit`."""
    X, y = np.asarray(X, np.float64), np.asarray(y, np.float64)
    A = with_ones(X) if intercept else X
    (n, p), (q, r) = A.shape[-2:], np.linalg.qr(A)
    root = np.linalg.inv(r)
    coef = (root @ (q.mT @ y[..., None]))[..., 0]
    rss = np.square(y - (A @ coef[..., None])[..., 0]).sum(-1)
    unexplained = rss / np.square(y - intercept * y.mean(-1, keepdims=True)).sum(-1)
    sigma2 = rss / (n - p)
    cov = sigma2[..., None, None] * (root @ root.mT)
    quality = 1 - unexplained, 1 - unexplained * (n - intercept) / (n - p)
    counts = (np.full(rss.shape, count) for count in (n, p, n - p))
    stderr = np.sqrt(np.diagonal(cov, axis1=-2, axis2=-1))
    return Answer(coef, stderr, cov, rss, rss / n, sigma2, np.sqrt(sigma2), *quality, *counts)


# Comparisons


def assert_close(got, wanted, tolerance=1e-11, axes=0, name=""):
    """Equal in shape and NaNs, and within `tolerance` of the largest value in the last `axes`."""
    got, wanted = np.asarray(got, np.float64), np.asarray(wanted, np.float64)
    assert got.shape == wanted.shape, name
    size = np.where(np.isfinite(wanted), np.abs(wanted), 0)
    size = size.max(tuple(range(-axes, 0)), keepdims=True, initial=0)
    size = np.where(size > 0, size, 1)
    np.testing.assert_allclose(got / size, wanted / size, rtol=0, atol=tolerance, err_msg=name)


def assert_fit(fit, wanted, tolerance=1e-11, names=STATISTICS):
    """Compare the statistics of a `Fit` with those of an `Answer`, or of another `Fit`."""
    for name in names:
        got, right = np.asarray(getattr(fit, name)), np.asarray(getattr(wanted, name))
        if name in ("nobs", "rank", "df_resid", "status"):
            assert got.shape == right.shape, name
            np.testing.assert_array_equal(got, right, err_msg=name)
        elif name in ("r2", "adj_r2"):
            assert got.shape == right.shape, name
            np.testing.assert_allclose(got, right, rtol=tolerance, atol=tolerance, err_msg=name)
        else:
            assert_close(
                got, right, tolerance, {"coef": 1, "stderr": 1, "cov": 2}.get(name, 0), name
            )


def assert_failed(fit, status):
    """Every regression of `fit` has exactly this status, and no estimate."""
    np.testing.assert_array_equal(fit.status, int(status))
    np.testing.assert_array_equal(fit.rank, 0)
    assert not np.any(fit.ok)
    for name in ESTIMATES:
        assert np.isnan(getattr(fit, name)).all(), name


# The accuracy promise


def promise_ratios(X, y, coef, stderr=None, rss=None, *, intercept=True, weights=None):
    """For one regression, the error of each given result over what the accuracy promise allows.

    The promise: the normwise relative error, with columns scaled to unit norm, is at most ten
    times the worst of LAPACK's Householder QR over ten row orders, or 1e-12 (1e-5 in float32).
    `rss` may also err by `(10 eps |y|)²`, and `stderr` by what follows from that.
    """
    dtype = np.asarray(coef).dtype
    A = np.column_stack([with_ones(X) if intercept else X, y]).astype(np.float64)
    if weights is not None:
        A = A[weights != 0] * np.sqrt(weights[weights != 0, None], dtype=np.float64)
    exact = exact_fit(X, y, intercept=intercept, weights=weights)
    norms = np.array([scipy.linalg.norm(column) for column in A.T])
    # Everything is compared in units where each column of [X y] has norm one.
    unit = norms[:-1] / norms[-1]
    residual = exact.sigma / norms[-1] * np.sqrt(exact.df_resid)
    right = {"coef": exact.coef * unit, "stderr": exact.stderr * unit, "rss": residual**2}

    def error(name, value):
        return np.linalg.norm(value - right[name])

    # Powers of two change none of LAPACK's digits, and keep its float32 results in range.
    powers = 2.0 ** -np.round(np.log2(norms))
    orders = np.random.default_rng(0).permuted(np.tile(np.arange(len(A)), (10, 1)), axis=1)
    scaled, rest = (A * powers).astype(dtype), norms * powers
    peers = [_householder(scaled[order], rest) for order in orders]

    floor = 1e-12 if dtype == np.float64 else 1e-5
    extra = (10 * float(np.finfo(dtype).eps)) ** 2
    allowed = {
        name: max(
            10 * max(error(name, peer[name]) for peer in peers), floor * np.linalg.norm(value)
        )
        for name, value in right.items()
    }
    allowed["rss"] += extra
    moved = max(
        np.sqrt(residual**2 + extra) - residual, residual - np.sqrt(max(residual**2 - extra, 0))
    )
    allowed["stderr"] += moved * peers[0]["stderr per residual"]

    ratios = {"coef": error("coef", np.asarray(coef, np.float64) * unit) / allowed["coef"]}
    if stderr is not None:
        ratios["stderr"] = (
            error("stderr", np.asarray(stderr, np.float64) * unit) / allowed["stderr"]
        )
    if rss is not None:
        ratios["rss"] = error("rss", float(rss) / norms[-1] / norms[-1]) / allowed["rss"]
    return ratios


def _householder(A, norms):
    """LAPACK's fit of the last column on the others, in A's dtype, in units of the `norms`."""
    n, p = A.shape[0], A.shape[1] - 1
    r = scipy.linalg.qr(A, mode="r")[0]
    coef = scipy.linalg.solve_triangular(r[:p, :p], r[:p, p])
    inverse = scipy.linalg.solve_triangular(r[:p, :p], np.eye(p, dtype=A.dtype))
    root = np.linalg.norm(inverse.astype(np.float64), axis=1) * norms[:p] / np.sqrt(n - p)
    residual = abs(float(r[p, p])) / norms[p]
    return {
        "coef": coef * norms[:p] / norms[p],
        "stderr": residual * root,
        "rss": residual**2,
        "stderr per residual": np.linalg.norm(root),
    }


def assert_promise(fit, X, y, *, intercept=True, weights=None, labels=None):
    """Each regression of a `Fit` keeps the accuracy promise. `y` is (..., n); `X` broadcasts."""
    batch = fit.batch_shape
    X, y = np.broadcast_to(X, batch + X.shape[-2:]), np.broadcast_to(y, batch + y.shape[-1:])
    coef, stderr, rss, sigma, df = (
        np.asarray(part) for part in (fit.coef, fit.stderr, fit.rss, fit.sigma, fit.df_resid)
    )
    broken = {}
    for i in np.ndindex(batch):
        w = None if weights is None else np.broadcast_to(weights, y.shape)[i]
        # An RSS outside the dtype's range has no digits to compare. Sigma stands for it in stderr.
        size = 2 * np.log2(max(float(sigma[i]) * np.sqrt(df[i]), 1e-320))
        in_range = (
            sigma[i] == 0 or np.finfo(rss.dtype).minexp + 8 < size < np.finfo(rss.dtype).maxexp
        )
        ratios = promise_ratios(
            X[i],
            y[i],
            coef[i],
            stderr[i],
            rss[i] if in_range else None,
            intercept=intercept,
            weights=w,
        )
        if not all(ratio <= 1 for ratio in ratios.values()):
            broken[i, labels and labels[i[0]]] = {k: f"{v:.3g}" for k, v in ratios.items()}
    assert not broken, "error over allowance:\n" + "\n".join(map(str, broken.items()))
