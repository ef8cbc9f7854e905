"""`lm`."""

import inspect
import warnings
from collections import ChainMap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from jaxols.boundary.inputs import is_dask
from jaxols.boundary.options import Method
from jaxols.front.covariances import Covariance

if TYPE_CHECKING:
    from jaxols.frames.model import Model


class FitWarning(UserWarning):
    """Some regressions of a call to `lm` have a status other than ok."""


def lm(
    formula: str,
    data: Any,
    *,
    by: str | Sequence[str] | None = None,
    window: Any = None,
    order_by: str | None = None,
    min_periods: int | None = None,
    halflife: Any = None,
    weights: str | None = None,
    counts: str | None = None,
    ridge: float = 0.0,
    method: Method = "auto",
    cov: Covariance = "classical",
) -> "Model":
    """Fit a formula to a table: once, for each group, or for each window. Needs the `frames` extra.

    **A formula is Python code, and is run.** Never pass one from a source that you do not trust.
    Column names and cell values are never run.

    Rows with a missing value are dropped. A regression that fails raises nothing: one `FitWarning`
    counts them, and `glance()` says why.

    Args:
        formula: Such as `"y ~ x + log(z) + C(g)"`, or `"y1 + y2 ~ x"` for several outcomes.
            Expressions may use the caller's variables and functions.
        data: A pandas, Polars or PyArrow table, and results come in the same library. Or a Dask
            frame, which is fitted where it lies; results are then pandas'.
        by: The column or columns whose values make the groups. A missing key is a group too.
        window: A regression for each row, on a number of rows up to it, on a duration up to it
            such as `"90d"`, or on all of them (`"expanding"`). Windows stay within their group.
        order_by: The column that orders the rows, for windows, `lag` and `HAC`.
        min_periods: As in `rolling`. For a duration it defaults to the number of coefficients.
        halflife: As in `rolling`, in rows or as a duration. Alone, it makes the windows expand.
        weights, counts: Names of columns. They, `ridge` and `method` mean what they do in `ols`.
        cov: As in `ols`. A `Cluster` holds the names of columns.

    Example:
        >>> import pandas as pd
        >>> data = pd.DataFrame({"g": [*"aaabbb"], "x": [0, 1, 2] * 2, "y": [2, 3, 7, 8, 10, 15]})
        >>> lm("y ~ x", data, by="g").tidy()[["g", "term", "estimate"]]
           g       term  estimate
        0  a  Intercept       1.5
        1  a          x       2.5
        2  b  Intercept       7.5
        3  b          x       3.5
    """
    try:
        from jaxols.frames.model import Model
        from jaxols.frames.partitioned import fit_partitions
        from jaxols.frames.setup import Request, Setup
        from jaxols.frames.table import Table
    except ImportError as error:
        raise ImportError(
            f'jaxols.lm needs {error.name}: pip install ".[frames]" in a clone of jaxols'
        ) from error
    caller = inspect.currentframe().f_back  # type: ignore[union-attr]
    variables = ChainMap(dict(caller.f_locals), caller.f_globals) if caller else {}
    request = Request(
        by, window, order_by, min_periods, halflife, weights, counts, ridge, method, cov
    )
    if is_dask(data):
        model = fit_partitions(formula, data, request, variables)
    else:
        parsed = request.formula(formula, Table("data", data).frame.columns, variables)
        setup = Setup(parsed, data, request)
        model = Model(setup, *setup.fit())
    if trouble := model.trouble():
        warnings.warn(trouble, FitWarning, stacklevel=2)
    return model
