"""`permutation_test`."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxols.boundary.inputs import Values, check_indexes
from jaxols.boundary.options import Missing, check_options
from jaxols.boundary.transfer import own_transfers, standard_promotion
from jaxols.core.derivatives.point import Point
from jaxols.core.loops import anywhere, materialise, total
from jaxols.core.status import Note, has
from jaxols.core.whitened import combine
from jaxols.front.call import Call
from jaxols.resampling import randomness
from jaxols.resampling.null import Null, check_term, loop_count, pvalue, restrict
from jaxols.resampling.rows import Labels
from jaxols.resampling.running import Tally, piece
from jaxols.resampling.sample import Sample
from jaxols.resampling.units import Units, along_last, number_units
from jaxols.statistics import inference, scalars


class PermutationTest(NamedTuple):
    """The result of `permutation_test`. Each field has the batch axes."""

    statistic: Values
    """The classical t."""
    pvalue: Values
    """Two-sided."""
    pvalue_fwer: Values
    """Against the largest |t| of all outcomes, which bounds the chance of any false finding."""
    exact: Values
    """Whether every permutation was tried."""


class _Shuffle(NamedTuple):
    """The rows are in the order of their blocks. Row i changes places with one of `choices[i]`."""

    choices: Array
    """(..., n): the rows of its block up to itself."""
    exact: Array
    cases: Array
    own: Array | None
    """The rows of each outcome, if they differ."""


class _Rows(NamedTuple):
    q: Array
    """(..., k, n). The intercept's column is left out, since no order changes a sum."""
    direction: Array
    residual: Array
    df: Array
    least: Array
    """The t² that ties with the observed one, and NaN if there is none."""


@own_transfers()
@standard_promotion()
def permutation_test(
    X: Any,
    y: Any,
    *,
    term: int,
    key: Any,
    draws: int = 9999,
    blocks: Any = None,
    intercept: bool = True,
    mask: Any = None,
    missing: Missing = "propagate",
    progress: bool = True,
) -> PermutationTest:
    """Test `coef[term] == 0` by permuting the residuals of the model without that term.

    This is Freedman and Lane's (1983) test on |t|. Ties with the observed statistic count, and all
    outcomes share their permutations. The other arguments are those of `bootstrap`.

    Args:
        term: A position in `coef`, but not the intercept's.
        draws: Every permutation is tried if they are no more than this.
        blocks: A label for each row, `(..., n)`. Rows then change places only within their block.

    Example:
        >>> test = permutation_test([0, 0, 0, 1, 1, 1], [1, 2, 7, 3, 7, 9], term=1, key=0)
        >>> print(test.pvalue, test.exact)
        0.3 True
    """
    count, seed = randomness.check_draws(draws), randomness.seed_of(key)
    check_indexes({"X": X, "y": y, "mask": mask, "blocks": getattr(blocks, "ids", blocks)})
    call = Call(check_options(intercept, missing, "auto", statistics=True), X, y, 0.0, mask=mask)
    labels = None if blocks is None else Labels.of("blocks", blocks)
    sample = Sample(call, progress, labels, seed=seed)
    place = check_term(term, sample.p)
    if intercept and place == 0:
        raise ValueError("No permutation changes the mean, so term cannot be the intercept")
    xp, seed, many = sample.xp, sample.others["seed"], sample.many

    units, mask = sample.units, sample.arrays.get("mask")
    own = mask if many and mask is not None and mask.shape[-2] > 1 else None
    if own is not None:
        units = number_units(sample.capacity, own.any(-2, keepdims=True), sample.labels)
    statistic, rows, shuffle = sample.on_rows(
        _prepare, blocks is not None, units, own, np.int32(place), np.int32(count)
    )

    def chunk(numbers: Any) -> Tally:
        return Tally(total=_reached(many, seed, numbers, rows, shuffle))

    gathered = (
        min(rows.q.size, rows.residual.size) + 2 * (shuffle.choices if own is None else own).size
    )
    width = sample.runner.width(gathered + sample.regressions * sample.p)
    todo = loop_count(xp, shuffle.cases, count)
    reached = sample.runner.run("Permutations", chunk, todo, width).total
    alone, together = (pvalue(xp, r, shuffle.cases, shuffle.exact, statistic) for r in reached)
    exact = xp.broadcast_to(shuffle.exact, sample.batch_shape).copy()
    return sample.returned(PermutationTest(statistic, alone, together, exact))


def _prepare(
    blocked: bool, point: Point, units: Units, own: Array | None, term: Array, draws: Array
) -> tuple[Array, _Rows, _Shuffle]:
    null, outcome = restrict(point, term, 0.0), point.solution.outcome
    q, residual = combine(point.whitener, materialise(point.data.X.mT)), null.residual
    place = jnp.arange(point.spec.n, dtype=jnp.int32)
    start, used = jnp.zeros((*units.size.shape, 1), jnp.int32), units.size[..., None]
    if units.codes is not None:
        order, starts = units.arranged()
        q, residual = along_last(q, order[..., None, :]), along_last(residual, order)
        own, used = None if own is None else along_last(own, order), starts[..., -1:]
        if blocked:
            start = along_last(starts, jnp.maximum(along_last(units.codes, order), 0))
    choices = jnp.where(place < used, place - start + 1, 1)
    few = jnp.log2(choices.astype(jnp.float32)).sum(-1) < math.log2(2 * randomness.MOST_DRAWS)
    cases = choices.prod(-1, jnp.int32)
    exact = few & (cases <= draws)

    statistic = null.defined(jnp.take(inference.tvalues(point.given), term, -1))
    if outcome.constant is not None:
        is_intercept = has(outcome.flags, Note.CENTRED) & (outcome.constant == term)
        statistic = jnp.where(is_intercept, jnp.nan, statistic)
    q, residual = materialise(q), materialise(residual)
    direction = null.direction[..., point.spec.options.intercept :]
    along, rest = _split(direction, total(q * residual[..., None, :], -1)[..., None, :])
    correlation = (jnp.abs(along) * lax.rsqrt(along * along + rest))[..., 0]
    square = jnp.square(jnp.maximum(correlation - _tolerance(point, null), 0))
    df = scalars.df_resid(jnp, point.solution).astype(q.dtype)
    least = jnp.where(jnp.isnan(statistic), jnp.nan, df * square / (1 - square))
    rows = _Rows(q, direction, residual, df, least)
    return statistic, rows, _Shuffle(choices, exact, jnp.where(exact, cases, draws), own)


def _tolerance(point: Point, null: Null) -> Array:
    """How far apart two partial correlations may be that tie on paper."""
    design, eps = point.solution.design, float(np.finfo(null.rounding.dtype).eps)
    rounding = 8 * null.rounding
    if design.centre is not None:
        rounding += 4 * eps * design.root_weight * jnp.abs(design.centre[0] * null.slopes).sum(-1)
    # Data with so few digits that it would move t by more than this is taken as it stands.
    return max(16 * eps, 1e-12) + jnp.minimum(rounding, 2e-3) / design.root_weight


def _split(direction: Array, explained: Array) -> tuple[Array, Array]:
    """Of a unit outcome with these coordinates (..., draws, k): the tested one, and its RSS."""
    along = total(explained * direction[..., None, :], -1)
    rest = 1 - total(jnp.square(explained), -1)
    return along, jnp.maximum(rest, np.finfo(rest.dtype).eps)


def _permutations(seed: Array, numbers: Array, shuffle: _Shuffle) -> Array:
    """(..., draws, n). An enumeration reads the draw's number in the bases `choices`."""
    choices = shuffle.choices[..., None, :]
    n = choices.shape[-1]
    random = randomness.below(randomness.words(seed, numbers, n), choices)

    def enumerated() -> Array:
        unit = jnp.maximum(jnp.cumprod(choices, -1, jnp.int32) // choices, 1)
        digits = jnp.maximum(numbers, 0)[:, None] // unit % choices
        return jnp.where(shuffle.exact[..., None, None], digits, random)

    steps = lax.cond(anywhere(shuffle.exact), enumerated, lambda: random)
    order = randomness.shuffled(jnp.arange(n, dtype=jnp.int32) - steps)
    return order if shuffle.own is None else _closed_up(order, shuffle.own[..., None, :])


def _closed_up(order: Array, own: Array) -> Array:
    """Each outcome's permutation, from cycles that pass over the rows that it lacks."""

    def lands(order: Array) -> Array:
        return along_last(own, order)

    return lax.while_loop(
        lambda order: (own & ~lands(order)).any(),
        lambda order: jnp.where(lands(order), order, along_last(order, order)),
        jnp.broadcast_to(order, jnp.broadcast_shapes(order.shape, own.shape)),
    )


@piece(static=1, regions=100)
def _reached(
    many: bool, seed: Array, numbers: Array, rows: _Rows, shuffle: _Shuffle
) -> tuple[Array, ...]:
    order = _permutations(seed, numbers, shuffle)
    if rows.residual.size <= rows.q.size:
        moved = materialise(along_last(rows.residual[..., None, :], order))
        explained = jnp.einsum("...dn,...kn->...dk", moved, rows.q, precision="highest")
    else:
        # Moving the design's rows back gives the same sums, with one product for all outcomes.
        place = jnp.broadcast_to(jnp.arange(order.shape[-1], dtype=jnp.int32), order.shape)
        back = jnp.put_along_axis(place, order, place, -1, inplace=False, mode="promise_in_bounds")
        moved = materialise(along_last(rows.q[..., None, :], back[..., None, :, :]))
        explained = jnp.einsum("...kdn,...n->...kd", moved, rows.residual, precision="highest").mT
    along, rest = _split(rows.direction, explained)
    least = rows.least[..., None]
    squares = materialise(jnp.where(jnp.isnan(least), 0, rows.df[..., None] * along * along / rest))
    wanted = (numbers >= 0) & (numbers < shuffle.cases[..., None])
    largest = squares.max(-2, keepdims=True) if many else squares
    return tuple((wanted & (t >= least)).sum(-1, jnp.int32) for t in (squares, largest))
