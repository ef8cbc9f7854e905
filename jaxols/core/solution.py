"""What the core keeps of each regression: enough for every statistic, and nothing row-sized."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxols.boundary.transfer import on_device
from jaxols.core.floats import Pair, leading_bits, two_sum
from jaxols.core.loops import materialise, sums, take
from jaxols.core.problem import Spec
from jaxols.core.status import DESIGN_WORK, FAILED, TODO, Note, Status, bit, has
from jaxols.core.survey import Survey

_SLACK_OF_ONE = 2048


class Design(NamedTuple):
    """What all outcomes of a design share. Its batch axes have length one where they do.

    With an intercept, "columns" are the columns of X less their weighted means.
    """

    inverse: Array
    """The upper triangle, row by row, of a (min(n, k), k) matrix.

    Each kept column has a row, its *slot*: its own if the matrix is square, and else the next free
    one. In the kept columns the matrix is the inverse of the triangular factor R. In a dropped
    column it holds the coefficients of that column on the kept ones. Under `Note.DUAL` it holds the
    inverse factor of the rows instead: see `pack_dual`.
    """
    slack: Array
    """Zero for a kept column. For a dropped one, `as_slack` of the norm put down to rounding."""
    nobs: Array
    root_weight: Array
    """The root of the sum of the weights."""
    centre: Pair | None
    """The weighted means of X, as the sum of two floats. `None` without an intercept."""
    log_weight: Array | None = None
    """The sum of the logarithms of the precisions, if there are any."""


class Outcome(NamedTuple):
    coef: Array
    residual_norm: Array
    """The root of RSS, which is finite even where RSS is not.

    At zero a root has no derivative, so there this has the derivatives of RSS itself.
    """
    total_norm: Array
    """The root of the sum of squares that R² compares RSS with."""
    level: Pair | None
    """The weighted mean of y, like `Design.centre`."""
    flags: Array
    """Bits of `Status`, `Note` and `Todo`."""
    constant: Array | None = None
    """Under `Note.CENTRED` without an intercept, the first column of X that is a constant."""
    extra: Any = None
    """The result of `Spec.then`."""


class Solution(NamedTuple):
    design: Design
    outcome: Outcome

    def finished(self) -> "Solution":
        """With no work left flagged."""
        return Solution(self.design, self.outcome._replace(flags=self.outcome.flags & ~TODO))


def as_slack(norm: Array) -> Array:
    """A positive logarithm, which stays positive when a `Fit` narrows to float32."""
    info = np.finfo(norm.dtype)
    return _SLACK_OF_ONE + jnp.log2(jnp.clip(norm, info.tiny, info.max))


def from_slack(slack: Array) -> Array:
    return jnp.exp2(slack - _SLACK_OF_ONE)


def pack(matrix: Array) -> Array:
    """`Design.inverse`, from a matrix in the first two axes. The packed axis comes first."""
    rows, columns = np.triu_indices(matrix.shape[0], m=matrix.shape[1])
    flat = matrix.reshape(matrix.shape[0] * matrix.shape[1], *matrix.shape[2:])
    return take(flat, on_device((rows * matrix.shape[1] + columns).astype(np.int32)))


def pack_dual(triangle: Array, k: int) -> Array:
    """`pack` for `Note.DUAL`: the (n, n) triangle, and zeros to the length of an (n, k) one."""
    n = len(triangle)
    return jnp.pad(pack(triangle), ((0, n * (k - n)), (0, 0)))


def unpack_dual(design: Design, n: int) -> Array:
    square = design._replace(inverse=design.inverse[..., : n * (n + 1) // 2])
    return unpack(square._replace(slack=design.slack[..., :n]))


def unpack(design: Design) -> Array:
    """`Design.inverse` as a matrix in the last two axes."""
    k, size = design.slack.shape[-1], design.inverse.shape[-1]
    slots = int(np.searchsorted(np.cumsum(np.arange(k, 0, -1)), size, side="right"))
    if size == 0:
        return jnp.zeros((*design.slack.shape[:-1], slots, k), design.inverse.dtype)
    row, column = jnp.arange(slots)[:, None], jnp.arange(k)
    place = row * k - row * (row + 1) // 2 + jnp.maximum(column, row)
    # Unlike plain indexing, this keeps the batch axes first in memory, and so can be fused.
    place = place.reshape((1,) * (design.inverse.ndim - 1) + (slots * k,))
    values = jnp.take_along_axis(design.inverse, place, -1, mode="promise_in_bounds")
    return jnp.where(column >= row, values.reshape(*values.shape[:-1], slots, k), 0)


def repack(design: Design, triangle: Array) -> Array:
    """`Design.inverse` with this `triangle`, and zeros in the dropped columns."""
    matrix = by_column(design.slack == 0, triangle.mT).mT
    return jnp.moveaxis(pack(jnp.moveaxis(matrix, (-2, -1), (0, 1))), 0, -1)


def by_column(kept: Array, by_slot: Array) -> Array:
    """A row for each of the k columns from a row for each slot, with zeros for dropped columns."""
    slots, k = by_slot.shape[-2], kept.shape[-1]
    if slots == 0:
        return jnp.zeros((*by_slot.shape[:-2], k, by_slot.shape[-1]), by_slot.dtype)
    if slots < k:
        slot = jnp.cumsum(kept, -1) - 1
        by_slot = jnp.take_along_axis(by_slot, slot[..., None], -2, mode="clip")
    return jnp.where(kept[..., None], by_slot, 0)


def by_slot(kept: Array, slots: int, values: Array) -> Array:
    """The last axis of `values` by slot and not by column, with zeros for unused slots."""
    values = jnp.where(kept, values, 0)
    if slots == kept.shape[-1]:
        return values
    source = jnp.argsort(~kept, -1, stable=True)[..., :slots]
    return jnp.take_along_axis(values, source, -1, mode="promise_in_bounds")


def triangle(design: Design) -> Array:
    """The inverse of R: (slots, slots)."""
    matrix = unpack(design)
    return by_slot(design.slack[..., None, :] == 0, matrix.shape[-2], matrix)


def whitener(design: Design) -> Array:
    """T (k, slots), with T T' the inverse cross-product and zeros for dropped columns."""
    return by_column(design.slack == 0, triangle(design))


def slopes_of(solution: Solution, kept: Array) -> Array:
    """The coefficients of X's columns, with zero for the dropped ones."""
    coef = solution.outcome.coef
    return jnp.where(kept, coef[..., coef.shape[-1] - kept.shape[-1] :], 0)


def mean_pair(shift: Array, rest: Array) -> Pair:
    """`shift + rest` as two floats. The first fits in float32, so narrowing loses no digits."""
    rounded, error = two_sum(shift, rest)
    high = leading_bits(rounded, 24)
    return high, (rounded - high) + error


def assemble(
    spec: Spec,
    found: Survey,
    design: tuple[Array, Array, Array],
    outcome: tuple[Array, Array, Array],
    means: Pair | None,
    flags: Array,
) -> Solution:
    """`conclude` from the first three floats of each part, the means of [X y], and the flags."""
    k, (inverse, slack, root_weight) = spec.k, design
    centre = None if means is None else (means[0][:k], means[1][:k])
    level = None if means is None else (means[0][k:], means[1][k:])
    constant = jnp.zeros_like(flags) if spec.seeks_constant else None
    return conclude(
        spec,
        Solution(
            Design(inverse, slack, found.nobs, root_weight, centre, found.log_weight),
            Outcome(*outcome, level, flags, constant),
        ),
    )


def with_extra(solution: Solution, extra: Any) -> Solution:
    return Solution(solution.design, solution.outcome._replace(extra=extra))


def one_outcome(outcome: Outcome) -> Outcome:
    """Without the axis of outcomes that follows the items."""
    return jax.tree.map(lambda leaf: leaf[:, 0], outcome)


def items_last(solution: Solution) -> Solution:
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -1), solution)


def conclude(spec: Spec, solution: Solution) -> Solution:
    """Complete a solution of the centred columns, and round it to the dtype of the results.

    It comes with the items last, and with the slopes alone in `coef`, zero for dropped columns.
    It leaves with the items first, and then the outcomes.
    """
    design, outcome = solution
    coef, flags, dropped = outcome.coef, outcome.flags, design.slack > 0
    rank = spec.p - dropped.sum(0)
    flags |= bit(Status.RANK_DEFICIENT, rank < spec.p)
    saturated = (design.nobs <= rank) & ~has(flags, Note.PENALISED)
    flags |= bit(Status.NO_DEGREES_OF_FREEDOM, saturated)
    if design.centre is not None and outcome.level is not None:
        high, low = sums([part * coef for part in design.centre], 1)
        intercept = (outcome.level[0] - high) + (outcome.level[1] - low)
        coef = jnp.concatenate([intercept[:, None], coef], 1)
        dropped = jnp.pad(dropped, ((1, 0), (0, 0)))
        flags |= int(Note.CENTRED)

    failed = has(flags, FAILED)
    outcome = outcome._replace(
        coef=jnp.where(failed[:, None] | (dropped & spec.options.statistics), jnp.nan, coef),
        residual_norm=jnp.where(failed, jnp.nan, jnp.where(saturated, 0, outcome.residual_norm)),
        flags=jnp.where(failed, flags & (FAILED | DESIGN_WORK), flags),
    )
    design = design._replace(nobs=design.nobs.astype(spec.count_dtype))
    rounded = cast(Solution(design, outcome), spec.dtype)
    return jax.tree.map(_items_first, rounded)


def _items_first(leaf: Array) -> Array:
    # Fused with the transposition, the arithmetic that makes a leaf would not be vectorised.
    return jnp.moveaxis(materialise(leaf) if leaf.size > leaf.shape[-1] else leaf, -1, 0)


def cast[T](tree: T, dtype: np.dtype) -> T:
    def convert(leaf: Array) -> Array:
        return leaf.astype(dtype) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf

    return jax.tree.map(convert, tree)
