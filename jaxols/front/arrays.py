"""`ols` and `lstsq`."""

from typing import Any

import numpy as np

from jaxols.boundary.inputs import Values
from jaxols.boundary.options import Method, Missing, check_options
from jaxols.front.call import Call
from jaxols.front.covariances import Covariance
from jaxols.front.placement import solve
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
    cov: Covariance = "classical",
) -> Fit:
    """Fit one linear regression, or a batch of them, as R's `lm` would.

    A regression that fails raises nothing and leaves the others alone: see `Fit.status`. Of
    collinear columns the later one is dropped, and its coefficient is NaN.

    Arrays may be sharded JAX arrays, Dask arrays, or NumPy arrays that are mapped from a file.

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
        cov: The covariance behind standard errors, tests and intervals: `"classical"`, `"HC0"` to
            `"HC3"` for unequal variances, a `Cluster`, or a `HAC` for a time series.

    Returns:
        A `Fit` of JAX arrays if any argument is a JAX array, and of NumPy arrays otherwise.

    Example:
        >>> fit = ols([0, 1, 2, 3, 4], [2, 3, 7, 8, 10])
        >>> fit.coef.round(6), fit.stderr.round(4)
        (array([1.8, 2.1]), array([0.6164, 0.2517]))
    """
    options = check_options(intercept, missing, method, statistics=True)
    call = Call(options, X, y, ridge, cov, dask=True, weights=weights, counts=counts, mask=mask)
    return call.result(*solve(call))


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
    solution, many = solve(Call(options, X, y, ridge, dask=True, weights=weights, mask=mask))
    coef = solution.outcome.coef.mT if many else solution.outcome.coef
    return coef.copy() if isinstance(coef, np.ndarray) else coef
