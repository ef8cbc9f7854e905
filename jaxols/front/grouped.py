"""`grouped`."""

from typing import Any

from jaxols.boundary.inputs import check_indexes
from jaxols.boundary.labels import as_codes, check_concrete, encode_in_order
from jaxols.boundary.options import Method, Missing, check_count, check_options
from jaxols.boundary.transfer import any_jax, own_transfers, standard_promotion
from jaxols.core.ragged.task import Groups
from jaxols.core.solution import Solution
from jaxols.front.call import Call
from jaxols.front.covariances import Covariance
from jaxols.front.sharded import mesh_of, on_shards
from jaxols.front.table import fit_table, outcomes_last
from jaxols.statistics.fit import Fit
from jaxols.statistics.middles import Heteroskedastic


def grouped(
    X: Any,
    y: Any,
    groups: Any,
    *,
    num_groups: int | None = None,
    intercept: bool = True,
    weights: Any = None,
    counts: Any = None,
    mask: Any = None,
    missing: Missing = "propagate",
    ridge: Any = 0.0,
    method: Method = "auto",
    cov: Covariance = "classical",
) -> Fit:
    """Fit a regression to each group of rows, as `ols` would to those rows alone.

    Rows may come in any order, and groups in any mix of sizes. The other arguments are those of
    `ols`, and any batch axes that they have come before the axis of groups.

    Args:
        groups: A label of any kind for each row, `(n,)`. The fits are in the order of
            `numpy.unique(groups)`. Rows without a label make one more group, the last.
        num_groups: Declares the labels to be integer codes, as `jit` needs. Fit g is then that of
            code g, and a row whose code is negative or too large is left out.

    Returns:
        A `Fit` with the batch shape `(..., G)`, or `(..., G, m)` for `m` outcomes.

    Example:
        >>> grouped([0, 1, 0, 1, 2], [5, 4, 1, 3, 5], ["b", "b", "a", "a", "a"]).coef.round(6)
        array([[ 1.,  2.],
               [ 5., -1.]])
    """
    options = check_options(intercept, missing, method, statistics=True)
    check_indexes(
        {"X": X, "y": y, "weights": weights, "counts": counts, "mask": mask, "groups": groups}
    )
    call = Call(options, X, y, ridge, cov, weights=weights, counts=counts, mask=mask)
    codes, count = group_codes(call, groups, num_groups)
    if (mesh := mesh_of([*call.arrays.values(), codes])) is None:
        return fit_table(call, Groups(codes), count)
    sandwich, many = call.errors.sandwich, call.specify()[1]
    rows_merge = sandwich is None or isinstance(sandwich.kind, Heteroskedastic)
    solution = on_shards(call.laid_out(), mesh, _on_one_device, count, rows_merge, groups=codes)
    return call.result(outcomes_last(solution) if many else solution, many)


def _on_one_device(count: int, call: Call, groups: Any) -> Solution:
    return fit_table(call, Groups(groups), count)._solution


def group_codes(call: Call, groups: Any, num_groups: int | None) -> tuple[Any, int]:
    codes: Any
    if num_groups is None:
        check_concrete("groups", groups, "grouped needs num_groups")
        codes, count = encode_in_order("groups", groups)
    else:
        count = check_count("num_groups", num_groups, 0)
        with own_transfers(), standard_promotion():
            codes = as_codes("groups", groups, count, "num_groups")
    n = call.specify()[0].n
    if codes.shape != (n,):
        raise ValueError(f"groups must have shape ({n},) to match the rows of X; got {codes.shape}")
    call.in_jax |= any_jax([groups])
    return codes, count
