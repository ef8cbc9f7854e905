"""Seeded random regressions to time."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np


class Shape(NamedTuple):
    batch: int
    n: int
    k: int

    def __str__(self) -> str:
        return f"{self.batch}x{self.n}x{self.k}"

    def tiny(self) -> "Shape":
        """Nearly every shape has the same miniature, so that they share compiled programs."""
        n, k = (24, 3) if self.n >= self.k else (3, 24)
        return Shape(min(self.batch, 40), n, k)


CPU_SHAPES = (
    Shape(200_000, 32, 4),
    Shape(20_000, 256, 8),
    Shape(2_000, 1_000, 16),
    Shape(200, 2_048, 64),
)


@dataclass(frozen=True, eq=False)
class Problem:
    """A batch of regressions: `(batch, n, k)` and `(batch, n)`, or `(n, k)` and `(n, batch)`."""

    X: np.ndarray
    y: np.ndarray
    intercept: bool = False
    weights: np.ndarray | None = None
    ridge: float = 0.0

    @property
    def shares_design(self) -> bool:
        return self.X.ndim == 2

    def __len__(self) -> int:
        return self.y.shape[1 if self.shares_design else 0]

    def regression(self, i: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The design (with any intercept), outcome and weights of one member, in float64."""
        X, y = (self.X, self.y[:, i]) if self.shares_design else (self.X[i], self.y[i])
        weights = np.ones_like(y) if self.weights is None else self.weights[i]
        if self.intercept:
            X = np.column_stack([np.ones_like(y), X])
        return X.astype(np.float64), y.astype(np.float64), weights.astype(np.float64)


@lru_cache(maxsize=1)
def independent(shape: Shape, dtype: str) -> Problem:
    """Standard normal predictors, coefficients and noise."""
    batch, n, k = shape
    normal = np.random.default_rng(0).standard_normal
    X = normal((batch, n, k), dtype)
    return Problem(
        X, np.einsum("bnk,bk->bn", X, normal((batch, k), dtype)) + normal((batch, n), dtype)
    )


def many_outcomes(shape: Shape, dtype: str) -> Problem:
    """`shape.batch` outcomes on one design."""
    m, n, k = shape
    normal = np.random.default_rng(0).standard_normal
    X = normal((n, k), dtype)
    return Problem(X, X @ normal((k, m), dtype) + normal((n, m), dtype))


def with_intercept(problem: Problem) -> Problem:
    return replace(problem, intercept=True)


def with_weights(problem: Problem) -> Problem:
    weights = np.random.default_rng(1).uniform(0.5, 2, problem.y.shape)
    return replace(problem, weights=weights.astype(problem.y.dtype))


def with_ill_conditioned(problem: Problem) -> Problem:
    """In the first regression of every thousand, two columns agree to about half their digits."""
    X = problem.X.copy()
    gap = 1e-7 if X.dtype == np.float64 else 1e-4
    X[::1000, :, -1] = X[::1000, :, 0] + gap * X[::1000, :, -1]
    return replace(problem, X=X)


def with_correlated_columns(problem: Problem) -> Problem:
    """Like real data: far from centred, correlated at about 0.8, and fitted with an intercept."""
    common = np.random.default_rng(2).standard_normal(problem.y.shape, problem.y.dtype)
    return replace(problem, X=problem.X + (2 * common[..., None] + 50), intercept=True)
