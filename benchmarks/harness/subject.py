"""The call that the benchmarks are about."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jaxols
from harness.libraries import Library
from harness.problems import Problem


def read(fit: jaxols.Fit) -> tuple[Any, Any, Any]:
    """Statistics are computed when they are read, so reading them is part of the work."""
    return fit.coef, fit.sigma2_mle, fit.r2


def fit_and_read(
    X: Any, y: Any, weights: Any = None, *, intercept: bool = False, **options: Any
) -> tuple[Any, Any, Any]:
    return read(jaxols.ols(X, y, weights=weights, intercept=intercept, **options))


def ols_call(problem: Problem, library: Library, **options: Any) -> Callable[[], Any]:
    fit = partial(fit_and_read, intercept=problem.intercept, ridge=problem.ridge, **options)
    return library.bind(fit, problem.X, problem.y, problem.weights)
