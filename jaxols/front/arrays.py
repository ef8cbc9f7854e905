"""`ols` and `lstsq`."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxols.boundary.inputs import Input, Values, accept
from jaxols.boundary.options import Method, Missing, Options, check_choice, check_options
from jaxols.boundary.strided import Buffer, Shape, borrow
from jaxols.boundary.transfer import any_jax, as_jax, numpy_scope
from jaxols.core.eager import solve_on_cpu
from jaxols.core.engine import solve
from jaxols.core.problem import Operands
from jaxols.core.solution import Solution
from jaxols.front.layout import specify
from jaxols.statistics.fit import Fit


def ols(
    X: Any,
    y: Any,
    *,
    intercept: bool = True,
    weights: Any = None,
    counts: Any = None,
    mask: Any = None,
    missing: Missing = "propagate",
    ridge: Any = 0.0,
    method: Method = "auto",
    cov: str = "classical",
) -> Fit:
    """Fit one linear regression, or a batch of them, as R's `lm` would.

    A regression that fails raises nothing and leaves the others alone: see `Fit.status`. Of
    collinear columns the later one is dropped, and its coefficient is NaN.

    Args:
        X: The predictors, `(..., n, k)`, or `(n,)` for one. Leading axes are the batch, and
            broadcast against those of the other arguments.
        y: The outcome, `(..., n)`. With as many axes as `X` it is `(..., n, m)`, and the `m`
            outcomes become the last batch axis.
        intercept: Whether to add an intercept. It comes first in `coef`.
        weights: Precisions, `(..., n)`. A row of weight zero is left out, and may hold NaN.
        counts: How many times each row occurs, `(..., n)`.
        mask: True for the rows to use, `(..., n)`. The others may hold anything.
        missing: Whether a row with NaN makes its regression NaN (`"propagate"`), or is left out
            of it (`"drop"`).
        ridge: Minimise `RSS + ridge * |slopes|²`, `(...)`. Where it is positive no column is
            dropped, and all that needs degrees of freedom is NaN.
        method: `"auto"` gives each regression the fastest route that is as accurate as QR.
            `"qr"` always orthogonalises. `"cholesky"` keeps to the normal equations unless columns
            outnumber rows; their error grows with the square of the condition number.
        cov: The kind of standard errors. Only `"classical"` exists.

    Returns:
        A `Fit` of JAX arrays if any argument is a JAX array, and of NumPy arrays otherwise.

    Example:
        >>> fit = ols([0, 1, 2, 3, 4], [2, 3, 7, 8, 10])
        >>> fit.coef.round(6), fit.stderr.round(4)
        (array([1.8, 2.1]), array([0.6164, 0.2517]))
    """
    options = check_options(intercept, missing, method, statistics=True)
    check_choice("cov", cov, ("classical",))
    return Fit(*_solve(options, X, y, ridge, weights=weights, counts=counts, mask=mask))


def lstsq(
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    mask: Any = None,
    ridge: Any = 0.0,
    method: Method = "auto",
) -> Values:
    """The `b` that minimises `|y - X b|²`, for one problem or a batch.

    There is no intercept, and the arguments are otherwise those of `ols`. If columns are collinear
    or outnumber the rows, `b` is the solution of least norm. A problem that fails is NaN.

    Returns:
        The coefficients in NumPy's layout: `(..., k)`, or `(..., k, m)` for `m` outcomes.

    Example:
        >>> lstsq([[1, 1], [1, 2]], [3, 5]).round(6)
        array([1., 2.])
    """
    options = check_options(False, "propagate", method, statistics=False)
    solution, many = _solve(options, X, y, ridge, weights=weights, mask=mask)
    coef = solution.outcome.coef.mT if many else solution.outcome.coef
    return coef.copy() if isinstance(coef, np.ndarray) else coef


def _solve(options: Options, X: Any, y: Any, ridge: Any, **by_row: Any) -> tuple[Solution, bool]:
    given = {name: value for name, value in by_row.items() if value is not None}
    inputs = accept({"X": X, "y": y, "ridge": ridge, **given})
    arrays = _with_masks_applied(inputs)

    def prepare(parts: Mapping[str, tuple[Buffer, Shape | None]], x64: bool) -> tuple[Any, ...]:
        described = tuple((n, a.shape, parts[n][1], a.dtype) for n, a in arrays.items())
        spec, many = specify(described, options, x64)
        return spec, Operands(**{name: buffer for name, (buffer, _) in parts.items()}), many

    if any_jax(arrays.values()):
        parts = {name: (as_jax(array), None) for name, array in arrays.items()}
        spec, buffers, many = prepare(parts, jax.enable_x64.value)
        return solve(spec, buffers), many

    with numpy_scope():
        spec, buffers, many = prepare({n: borrow(np.asarray(a)) for n, a in arrays.items()}, True)
        return jax.tree.map(np.asarray, solve_on_cpu(spec, buffers)), many


def _with_masks_applied(inputs: dict[str, Input]) -> dict[str, Values]:
    """The arrays by name, with the hidden values of NumPy masked arrays turned into row masks."""
    arrays = {name: given.values for name, given in inputs.items()}
    if "mask" in arrays and arrays["mask"].dtype != bool:
        raise TypeError(
            f"mask must be boolean, True for the rows to use; got {arrays['mask'].dtype}. "
            "For a column of zeros and ones, pass mask == 1."
        )
    for name, (values, hidden) in inputs.items():
        if hidden is None:
            continue
        if name == "y":
            arrays["y_mask"] = ~hidden
        elif name == "X":
            arrays["x_mask"] = ~np.asarray(hidden.any(-1) if hidden.ndim > 1 else hidden)
        else:
            arrays[name] = np.where(hidden, np.nan if name == "ridge" else False, values)
    return arrays
