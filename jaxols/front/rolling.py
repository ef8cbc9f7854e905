"""`rolling`."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxols.boundary.options import Method, Missing, check_count, check_options
from jaxols.boundary.transfer import own_transfers
from jaxols.core.ragged.task import Clock, Windows
from jaxols.front.call import Call
from jaxols.front.covariances import Covariance
from jaxols.front.table import fit_table
from jaxols.statistics.fit import Fit


def rolling(
    X: Any,
    y: Any,
    window: int | None,
    *,
    min_periods: int | None = None,
    halflife: Any = None,
    intercept: bool = True,
    weights: Any = None,
    counts: Any = None,
    mask: Any = None,
    missing: Missing = "propagate",
    ridge: Any = 0.0,
    method: Method = "auto",
    cov: Covariance = "classical",
) -> Fit:
    """Fit a regression to the rows that end at each row, as `ols` would to those rows alone.

    With classical errors the time does not depend on the window. Robust errors take a pass over
    each one. The other arguments are those of `ols`.

    Args:
        window: How many positions each window covers, or `None` for all so far.
        min_periods: A window with fewer usable rows is NaN and `EMPTY`. By default `window`, or
            the number of coefficients if that is `None`.
        halflife: Multiplies the weight of a row by `0.5 ** (age / halflife)`. Such weights are not
            precisions, so classical errors and tests are NaN; robust ones hold.

    Returns:
        A `Fit` with the batch shape `(..., n)`, or `(..., n, m)` for `m` outcomes.

    Example:
        >>> rolling([0, 1, 2, 3], [1, 3, 5, 10], 2).coef[:, 1].round(6)
        array([nan,  2.,  2.,  5.])
    """
    options = check_options(intercept, missing, method, statistics=True)
    call = Call(options, X, y, ridge, cov, weights=weights, counts=counts, mask=mask)
    spec, _ = call.specify()
    window = None if window is None else check_count("window", window, 1)
    position = np.arange(spec.n, dtype=np.int32 if spec.n < 2**31 else np.int64)
    windows = of_rows(position, window, None if halflife is None else clock(position, halflife))
    return fit_table(call, windows, spec.n, least_rows(min_periods, window, spec.p))


def of_rows(position: np.ndarray, window: int | None, clock: Clock | None) -> Windows:
    """For series that lie end to end, given the `position` of each row in its own."""
    longest, row = int(position.max(initial=0)) + 1, np.arange(len(position), dtype=position.dtype)
    if window is None or window >= longest:
        return Windows(position + 1, row - position, clock, longest, slides=False)
    count = np.minimum(position + 1, window)
    return Windows(count, row - position % window, clock, window, slides=True)


def clock(time: np.ndarray, halflife: Any) -> Clock:
    """A traced `halflife` is not checked."""
    kind = (halflife if isinstance(halflife, jax.Array) else np.asarray(halflife)).dtype.kind
    if np.ndim(halflife) or kind not in "fiu":
        raise TypeError(f"halflife must be one positive number, got {halflife!r}")
    if isinstance(halflife, jax.Array):
        with own_transfers():
            return Clock(time, jnp.broadcast_to(-math.log(2) / halflife, time.shape))
    if not halflife > 0:
        raise ValueError(f"halflife must be positive, got {halflife!r}")
    return Clock(time, np.broadcast_to(-math.log(2) / float(halflife), time.shape))


def least_rows(min_periods: int | None, window: int | None, p: int) -> int:
    if min_periods is None:
        return max(p, 1) if window is None else window
    if window is not None and check_count("min_periods", min_periods, 0) > window:
        raise ValueError(f"min_periods must be at most the window, {window}; got {min_periods}")
    return max(check_count("min_periods", min_periods, 0), 1)
