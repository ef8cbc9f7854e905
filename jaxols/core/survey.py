"""Cheap passes that learn about the rows before they are multiplied."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxols.core.floats import reciprocal_power_of_two, sum_of_logs
from jaxols.core.loops import CHAIN, largest, materialise, total
from jaxols.core.problem import Problem
from jaxols.core.rows import Cut, Frame, Tile, read, read_ridge, sweep
from jaxols.core.status import Status, bit

_SEGMENT = 2048


class Survey(NamedTuple):
    """What the weights and masks of some items amount to. Items are the first axis."""

    nobs: Array
    weight: Array
    """The sum of the weights."""
    heaviest: Array
    """The largest weight."""
    anchor: Array
    """The first used row of [X y]."""
    ridge: Array
    status: Any
    log_weight: Array | None


def survey(problem: Problem, items: Array) -> Survey:
    spec, buffers = problem.spec, problem.buffers
    log_weight = None
    if problem.selective:
        copied = spec.k + problem.block if problem.options.drop_missing else 1
        tally = partial(_tally, logs=spec.options.statistics and buffers.weights is not None)
        tallies, weights, logs = sweep(problem, items, Cut.of(spec.n, _SEGMENT), copied, tally)
        log_weight = None if logs is None else total(logs, 1)
        nobs, row = _count_and_first(tallies[0], tallies[1], saturate=buffers.counts is not None)
        weight, heaviest = total(weights[0], 1), largest(weights[1], 1)
        row = jnp.minimum(row, spec.n - 1)
    else:
        nobs, row = jnp.full_like(items, spec.n), jnp.zeros_like(items)
        weight, heaviest = nobs.astype(problem.dtype), jnp.ones(len(items), problem.dtype)
    tile = read(problem, items, row[:, None], 1)
    anchor = jnp.concatenate([tile.x.high, tile.y.high], -1)[:, 0, 0]
    found = Survey(nobs, weight, heaviest, anchor, read_ridge(problem, items), 0, log_weight)
    return assess(found, spec.count_dtype if buffers.counts is not None else None)


def assess(found: Survey, count_dtype: np.dtype | None) -> Survey:
    """Fill in the `status`. Counts of the user's must add up to a number of the `count_dtype`."""
    nobs = found.nobs
    bad = jnp.isnan(found.weight) | ~((found.ridge >= 0) & (found.ridge < jnp.inf))
    if count_dtype is not None:
        most = jnp.iinfo(count_dtype).max
        bad, nobs = bad | (nobs >= most), jnp.minimum(nobs, most)
    status = jnp.where(bad, bit(Status.BAD_WEIGHT, True), bit(Status.EMPTY, nobs == 0))
    return found._replace(nobs=nobs, status=status)


def _tally(tile: Tile, logs: bool) -> tuple[tuple[Array, ...], tuple[Array, Array], Array | None]:
    used = tile.used[:, 0] if tile.used is not None else jnp.bool_(True)
    each = 1 if tile.counts is None else jnp.maximum(tile.counts[:, 0].astype(int), 0)
    row = jnp.where(used, tile.row[:, 0], jnp.iinfo(tile.row.dtype).max)
    tally = _count_and_first(jnp.where(used, each, 0), row, saturate=tile.counts is not None)
    if tile.weight is None:
        weight = tally[0].astype(tile.x.high.dtype)
        return tally, (weight, jnp.ones_like(weight)), None
    weight, log_weight = tile.weight[:, 0], None
    if logs and tile.counts is not None:
        count = tile.counts[:, 0]
        log_weight = total(jnp.where(used, count * jnp.log(weight / count), 0), 1)
    elif logs:
        log_weight = sum_of_logs(jnp.where(used, weight, 1))
    return tally, (total(weight, 1), largest(weight, 1)), log_weight


def _count_and_first(count: Array, row: Array, *, saturate: bool) -> tuple[Array, ...]:
    """The sum of the counts and the least row. Counts of the user's must `saturate`, not wrap."""
    most = count.dtype.type(jnp.iinfo(count.dtype).max)

    def merge(a: tuple[Array, ...], b: tuple[Array, ...]) -> tuple[Array, ...]:
        room = lax.min(b[0], most - a[0]) if saturate else b[0]
        return a[0] + room, lax.min(a[1], b[1])

    start = count.dtype.type(0), row.dtype.type(jnp.iinfo(row.dtype).max)
    return lax.reduce((count, row), start, merge, (1,))


def safe_frame(problem: Problem, items: Array, found: Survey) -> tuple[Frame, Array]:
    """Coordinates in which nothing overflows, centred at the mean if there is an intercept.

    Also says which columns of [X y] are finite. Scales are powers of two, so they cost no digits.
    """
    spec = problem.spec

    def ranges(tile: Tile, heaviest: Array) -> tuple[Array, ...]:
        share = jnp.asarray(1 / spec.n, problem.dtype)
        if tile.weight is not None:
            share = (tile.weight / heaviest[:, None, None] / spec.n)[..., None]
        parts = [
            _span(tile.keep(v, jnp.inf), tile.keep(v, -jnp.inf), tile.keep(v * share), axes=(2,))
            for v in (tile.x.high, tile.y.high)
        ]
        parts = [_span(*(materialise(a) for a in part), axes=(1,)) for part in parts]
        shares = tile.keep(jnp.broadcast_to(share, (*tile.row.shape, 1))).sum((1, 2))
        return *(jnp.concatenate(pair, -1) for pair in zip(*parts, strict=True)), shares

    # Short runs of rows are vectorised across the columns.
    cut = Cut.of(
        spec.n, CHAIN, max(1, min(_SEGMENT, (1 << 15) // (spec.k + problem.block)) // CHAIN)
    )
    *parts, shares = sweep(problem, items, cut, 2, ranges, found.heaviest)
    lowest, highest, mean = _span(*parts, axes=(1,))
    mean /= shares.sum(1)

    weight_scale = reciprocal_power_of_two(jnp.sqrt(found.heaviest))
    penalty = jnp.sqrt(found.ridge) * weight_scale
    size = jnp.maximum(-lowest, highest)
    size = size.at[:, : spec.k].max(penalty[:, None])
    scale = reciprocal_power_of_two(size)
    # Clipping makes the mean of a constant column exact.
    shift = jnp.clip(mean, lowest, highest) * scale if problem.options.intercept else None
    return Frame(shift, scale, weight_scale), jnp.isfinite(mean)


def _span(*parts: Array, axes: tuple[int, ...]) -> tuple[Array, ...]:
    def merge(a: tuple[Array, ...], b: tuple[Array, ...]) -> tuple[Array, ...]:
        return jnp.where(a[0] < b[0], a[0], b[0]), jnp.where(a[1] > b[1], a[1], b[1]), a[2] + b[2]

    scalar = parts[0].dtype.type
    return lax.reduce(parts, (scalar(jnp.inf), scalar(-jnp.inf), scalar(0)), merge, axes)
