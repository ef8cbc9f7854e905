"""`diagnose`."""

import math
from collections.abc import Iterable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxols.boundary.inputs import column_names
from jaxols.boundary.options import Method, Missing, check_options, check_size
from jaxols.boundary.programs import compiled
from jaxols.boundary.strided import Buffer
from jaxols.boundary.transfer import (
    eager_scope,
    fresh,
    own_transfers,
    placed_like,
    standard_promotion,
)
from jaxols.boundary.wide import whole
from jaxols.core.derivatives.extra import all_rows
from jaxols.core.derivatives.point import Point
from jaxols.core.loops import forms_for, materialise
from jaxols.core.problem import Operands, Spec
from jaxols.core.solution import Solution, with_extra
from jaxols.core.threads import cache_sized, solve_shares
from jaxols.front.call import Call
from jaxols.front.covariances import Covariance
from jaxols.statistics.collinearity import Columns, describe_columns
from jaxols.statistics.diagnostics import Diagnostics
from jaxols.statistics.influence import Kept, keep
from jaxols.statistics.prediction import Rows, predict
from jaxols.statistics.summary import names_of_columns

Parts = tuple[Array, Array, Kept, Columns]


def diagnose(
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
    names: Iterable[object] | None = None,
) -> Diagnostics:
    """Fit as `ols` does, and keep what residuals, influence and collinearity are read from.

    No regression is refitted, and no n x n matrix is formed. The fit itself is `.fit`. `names`
    labels the columns of `X` in plots; a table has its own.

    Example:
        >>> checks = diagnose([0, 1, 2, 3, 4], [2, 3, 7, 8, 10])
        >>> checks.leverage.round(6)
        array([0.6, 0.3, 0.2, 0.3, 0.6])
    """
    options = check_options(intercept, missing, method, statistics=True)
    call = Call(options, X, y, ridge, cov, weights=weights, counts=counts, mask=mask)
    spec = call.specify()[0]
    each_row = math.prod(spec.design_shape) * (spec.p + 1) + 3 * math.prod(spec.batch_shape)
    check_size("The diagnostics", spec.n * each_row)
    fit = call.fit()
    (fitted, residuals, rows, columns), _ = call.run(
        partial(_keep, fresh(with_extra(fit._solution, None)))
    )
    names = names_of_columns(fit, column_names(X) if names is None else names)
    return Diagnostics(fit, fitted, residuals, rows, columns, names)


def _keep(solution: Solution, spec: Spec, buffers: Operands[Buffer]) -> Parts:
    spec, buffers = spec.first, buffers._replace(codes=None)
    leaves = jax.tree.leaves((buffers, solution))
    shares = cache_sized(spec.design_shape, spec.values, leaves)
    if shares is None:
        with own_transfers():
            return _of_rows(False, spec, buffers, solution)
    with eager_scope():
        on_host = jax.tree.map(np.asarray, solution)
        joined = solve_shares(partial(_of_rows, True), spec, buffers, shares, on_host)
        return placed_like(leaves, joined)


@compiled(static=2, regions=250)
def _of_rows(on_cpu: bool, spec: Spec, buffers: Operands[Buffer], solution: Solution) -> Parts:
    with standard_promotion(), forms_for(cpu=on_cpu):
        point = Point(spec, buffers, solution, only_dual=False)
        x, present = materialise(point.data.X.mT), point.data.present
        whitened = all_rows(point, x)
        X, y = (
            whole(buffer, view).astype(spec.dtype)
            for buffer, view in ((buffers.X, spec.views.X), (buffers.y, spec.views.y))
        )
        fitted, residuals = (predict(solution, False, Rows(X, given, None)) for given in (None, y))
        if present is not None:
            fitted, residuals = (jnp.where(present, v, jnp.nan) for v in (fitted, residuals))
        columns = describe_columns(x, point.data.weight)
        return fitted, residuals, keep(whitened), columns
