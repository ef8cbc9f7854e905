"""Checking the answers that are timed, on a sample, against LAPACK's SVD in float64.

The tolerances catch a wrong answer or a lower precision. Fine accuracy is the tests' business.
"""

from typing import Any

import numpy as np
import scipy.linalg

from harness.problems import Problem

_SAMPLE_SIZE = 5
_TOLERANCE = {"float64": 1e-10, "float32": 1e-4}


def check_coefficients(problem: Problem, coef: Any) -> None:
    """`coef` is `(batch, p)`."""
    for i in _sample(problem):
        expected, tolerance = _solve(problem, i)
        _compare(f"coef[{i}]", coef[i], expected, tolerance)


def check_fit(problem: Problem, answer: tuple[Any, Any, Any]) -> None:
    """`answer` is `coef`, `sigma2_mle` and `r2`, with any batch axes."""
    coef, sigma2_mle, r2 = (np.reshape(np.asarray(part), (len(problem), -1)) for part in answer)
    for i in _sample(problem):
        X, y, weights = problem.regression(i)
        expected, tolerance = _solve(problem, i)
        rss = weights @ (y - X @ expected) ** 2
        centre = np.average(y, weights=weights) if problem.intercept else 0
        _compare(f"coef[{i}]", coef[i], expected, tolerance)
        _compare(f"sigma2_mle[{i}]", sigma2_mle[i], rss / len(y), tolerance)
        _compare(f"r2[{i}]", r2[i], 1 - rss / (weights @ (y - centre) ** 2), tolerance, scale=1)


def check_gradients(problem: Problem, answer: tuple[Any, tuple[Any, Any]]) -> None:
    """`answer` is the value of `|coef|² / 2`, and its gradients for `X` and `y` (unweighted)."""
    _, (dX, dy) = answer
    for i in _sample(problem):
        X, y, _ = problem.regression(i)
        coef, tolerance = _solve(problem, i)
        adjoint = np.linalg.solve(X.T @ X + problem.ridge * np.eye(len(coef)), coef)
        expected_dy = X @ adjoint
        expected_dX = np.outer(y - X @ coef, adjoint) - np.outer(expected_dy, coef)
        _compare(f"dX[{i}]", dX[i], expected_dX, tolerance)
        _compare(f"dy[{i}]", dy[i], expected_dy, tolerance)


def _sample(problem: Problem) -> list[int]:
    """Evenly spaced, with both ends: that is where chunking goes wrong."""
    return np.unique(np.linspace(0, len(problem) - 1, _SAMPLE_SIZE, dtype=int)).tolist()


def _solve(problem: Problem, i: int) -> tuple[np.ndarray, float]:
    """The coefficients of one regression, and the relative error that its conditioning excuses."""
    X, y, weights = problem.regression(i)
    root = np.sqrt(weights)
    U, s, Vt = scipy.linalg.svd(X * root[:, None], full_matrices=False)
    coef = Vt.T @ (s / (s**2 + problem.ridge) * (U.T @ (y * root)))
    dtype = problem.X.dtype
    return coef, _TOLERANCE[dtype.name] + 100 * s[0] / s[-1] * np.finfo(dtype).eps


def _compare(
    name: str, actual: Any, expected: np.ndarray, tolerance: float, scale: float | None = None
) -> None:
    error = np.linalg.norm(np.asarray(actual) - expected) / (scale or np.linalg.norm(expected))
    if not error <= tolerance:
        raise AssertionError(f"{name} is off by {error:.1e}, more than {tolerance:.1e}")
