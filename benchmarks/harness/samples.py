"""Data of random shapes, with the flaws that real data has."""

from typing import Any, Literal, NamedTuple

import numpy as np

type Family = Literal["batch", "one", "outcomes", "wide", "long", "resampled"]

KINDS = "plain", "correlated", "dummies", "near-perfect", "missing", "fortran", "strided"


class Sample(NamedTuple):
    """`X` is (batch, n, k) in the families "batch" and "wide", and (n, k) in the others."""

    X: Any
    y: Any
    weights: Any
    counts: Any
    mask: Any
    codes: Any
    """(n,): clusters or groups."""


class Settings(NamedTuple):
    """What a call needs beside its arrays."""

    missing: Any
    groups: int
    window: int
    draws: int


def draw(
    family: Family, kind: str, size: str, dtype: str, seed: int, share: float = 1.0
) -> tuple[Sample, Settings]:
    """A `share` scales the family's regressions, outcomes, rows or draws."""
    rng = np.random.default_rng(seed)

    def between(low: float, high: float) -> int:
        return round(np.exp(rng.uniform(np.log(low), np.log(high))))

    values = between(6e6, 2e7) if size == "large" else between(1e3, 1e4)
    widest = {"long": 10, "resampled": 20}.get(family, 120 if size == "large" else 8)
    k, batch, outcomes, draws = between(1, widest), (), (), 0
    n = between(10 * (k + 2), max(30 * (k + 2), min(values / 20 / k, 5000)))
    if family == "batch":
        batch = (max(round(share * values / (n * (k + 1))), 2),)
    elif family == "outcomes":
        outcomes = (max(round(share * values / n), 2),)
    elif family == "wide":
        n = between(5, 100 if size == "large" else 10)
        k = between(3 * n, 40 * n)
        batch = (max(round(share * values / (n * k)), 2),)
    elif family == "resampled":
        draws = max(round(share * 10 * values / (n * (k + 1))), 99)
    else:
        n = max(round(share * values / (2 * k + 4 if family == "long" else k + 1)), 30 * (k + 2))
    each = min(between(10 * (min(k, 10) + 2), 3000), n // 4)
    groups = n // each if family == "long" else max(round(n**0.5), 5)

    X = rng.standard_normal((*batch, n, k), np.float32).astype(dtype)
    if kind == "correlated":
        X = (X + 3 * X[..., :1]) * rng.uniform(0.1, 10, k).astype(dtype) + 50
    elif kind == "dummies":
        X[..., k // 2 :] = X[..., k // 2 :] > 0
    noise = rng.standard_normal((*batch, n, *outcomes), np.float32).astype(dtype)
    signal = 1 + X @ (rng.standard_normal(k) / k**0.5).astype(dtype)
    y = signal.reshape(signal.shape + (1,) * len(outcomes))
    y = y + noise * (1e-3 if kind == "near-perfect" else 1)
    if kind == "missing":
        X[rng.random(X.shape[:-1]) < 0.05, 0] = np.nan
    elif kind == "fortran":
        X, y = np.asfortranarray(X), np.asfortranarray(y)
    elif kind == "strided":
        X = np.concatenate([X, X[..., :2]], -1)[..., :k]
    rows = X.shape[:-1]
    by_row = rng.uniform(0.5, 2, rows).astype(dtype), rng.integers(1, 4, rows, np.int32)
    codes = rng.permutation(n).astype(np.int32) % groups
    sample = Sample(X, y, *by_row, rng.random(rows) < 0.9, codes)
    return sample, Settings("drop" if kind == "missing" else "propagate", groups, each, draws)
