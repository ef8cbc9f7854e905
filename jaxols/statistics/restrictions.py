"""Checking the arguments of `Fit.wald_test`."""

from typing import Any

import numpy as np

from jaxols.boundary.inputs import Values, accept
from jaxols.boundary.options import check_broadcast
from jaxols.boundary.transfer import any_jax
from jaxols.core.solution import Solution


def check_restrictions(solution: Solution, R: Any, q: Any) -> tuple[Values, Values]:
    """The arguments of `Fit.wald_test`, with `R` a matrix. NumPy's integers become floats."""
    *batch, p = solution.outcome.coef.shape
    R, q = (
        values
        if any_jax([values])
        else np.where(False if hidden is None else hidden, np.nan, values.astype(np.float64))
        for values, hidden in accept({"R": R, "q": q}).values()
    )
    if R.shape[-1:] != (p,) or not R.shape[-2:][0]:
        raise ValueError(
            f"R must have shape (..., r, {p}), with a row for each restriction and a column for "
            f"each coefficient, any intercept first; got {R.shape}"
        )
    R = R[None] if R.ndim == 1 else R
    if q.shape[-1:] not in ((), R.shape[-2:-1]):
        raise ValueError(f"q must be a number or have shape (..., {R.shape[-2]}); got {q.shape}")
    check_broadcast({"the fit": tuple(batch), "R": R.shape[:-2], "q": q.shape[:-1]})
    if isinstance(R, np.ndarray) and R.ndim == 2 and np.isfinite(R).all():
        rows = R[R.any(1)][:, R.any(0)]
        rows = rows / np.abs(rows).max(0, initial=0)
        if np.linalg.matrix_rank(rows / np.abs(rows).max(1, keepdims=True, initial=0)) < len(rows):
            raise ValueError("Some rows of R follow from the others. Leave those out.")
    return R, q
