"""Cross-validation from one pass over the rows.

The rows become a triangular factor for each tile of each fold. A fold's training factor merges the
tiles before it and those after, and its few rows stand in for the data at every penalty.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxols.core.derivatives.point import Point
from jaxols.core.factor import Factor, triangulate
from jaxols.core.floats import reciprocal_power_of_two
from jaxols.core.loops import CHAIN, LANES, ceil_div, largest, materialise, take, total
from jaxols.core.status import Status, has
from jaxols.front.arrays import lstsq
from jaxols.resampling.running import Tally, piece
from jaxols.resampling.sample import Sample
from jaxols.resampling.units import Units, along_last
from jaxols.statistics.directions import dropped

_TILE_VALUES, _MOST_VALUES = 1 << 16, 1 << 26


class _Cut(NamedTuple):
    outcomes: int
    """Those that share an item's design, folds and factors."""
    length: int
    tiles: int


class _Tiled(NamedTuple):
    """Items come first."""

    X: Array
    y: Array
    """(n, outcomes). Both are centred."""
    order: Array
    """The rows, fold by fold."""
    start: Array
    """(tiles + 1,): where in that order each tile starts, and then the end."""


class _Frame(NamedTuple):
    first: Array
    """(folds + 1,): each fold's first tile, and then the end."""
    kept: Array
    """False for the columns that the fit of all rows drops."""
    delicate: Array


class _Merged(NamedTuple):
    """Between any two tiles, the factors of those before, those after, and the fold so far."""

    factors: Factor
    pivots: Array
    """Of the kept columns in all rows."""


def applies(sample: Sample, folds: Units) -> bool:
    cut, p = _cut(sample, folds), sample.p
    values = sample.regressions // cut.outcomes * cut.tiles * (p + cut.outcomes) * (p + 1)
    return 0 < p <= sample.n and values <= _MOST_VALUES


def from_factors(sample: Sample, folds: Units, grid: Any) -> Tally:
    """Doubts (folds, grid, ...), and the squared errors (grid, ...) of the folds that have none."""
    cut, p, runner, batch = _cut(sample, folds), sample.p, sample.runner, sample.batch_shape
    intercept, items = int(sample.options.intercept), sample.regressions // cut.outcomes
    tiled, frame = sample.on_rows(_tile, cut, folds)

    def of_tiles(numbers: Any) -> Tally:
        return Tally(_factorise(p, cut.length, tiled, numbers))

    # A tile is swept once for each column, so a chunk must stay in cache.
    width = runner.width(
        items * cut.length * (p + cut.outcomes), max(_TILE_VALUES // (cut.length * (p + 1)), 1)
    )
    merged = _merge(p, runner.run("Factors", of_tiles, cut.tiles, width).each, frame)

    def of_folds(numbers: Any) -> Tally:
        training, X, y, doubts = _stand_ins(p, intercept, merged, frame, grid, numbers)
        slopes = lstsq(X, y, ridge=grid)
        return _held_out(p, batch, merged, frame, training, slopes, doubts, numbers)

    width = runner.width(items * len(grid) * (p + cut.outcomes) * (p + 1), 16)
    return runner.run("Folds", of_folds, folds.capacity, min(width, folds.capacity))


def _cut(sample: Sample, folds: Units) -> _Cut:
    shared = sample.many and sample.solution.design.nobs.shape[-1] == folds.size.shape[-1] == 1
    outcomes, p, n = sample.batch_shape[-1] if shared else 1, sample.p, sample.n
    length = min(ceil_div(n, folds.capacity), max(16 * (p + 1), _TILE_VALUES // (p + outcomes)))
    whole_vectors = 2 * CHAIN * LANES
    length = length // whole_vectors * whole_vectors if length > 4 * whole_vectors else length
    return _Cut(outcomes, length, n // length + folds.capacity)


def _tile(cut: _Cut, point: Point, folds: Units) -> tuple[_Tiled, _Frame]:
    (design, outcome), batch = point.solution, point.solution.outcome.flags.shape
    lead = batch if cut.outcomes == 1 else (*batch[:-1], 1)

    def by_item(values: Array) -> Array:
        rest = values.shape[len(batch) :]
        return jnp.broadcast_to(values, lead + rest).reshape(math.prod(lead), *rest)

    X, y = by_item(point.data.X), point.data.y.reshape(-1, cut.outcomes, point.spec.n).mT
    order, starts = map(by_item, folds.arranged())

    first = jnp.pad((-(-jnp.diff(starts) // cut.length)).cumsum(-1), ((0, 0), (1, 0)))
    tile = jnp.arange(cut.tiles + 1)
    owner = jax.vmap(lambda first: jnp.searchsorted(first[1:], tile, "right"))(first)
    start = along_last(starts, owner) + (tile - along_last(first, owner)) * cut.length
    kept = jnp.pad(~by_item(dropped(design)), ((0, 0), (0, cut.outcomes)), constant_values=True)
    delicate = has(outcome.flags, Status.ILL_CONDITIONED).reshape(-1, cut.outcomes).any(1)
    return _Tiled(X, y, order, jnp.minimum(start, starts[:, -1:])), _Frame(first, kept, delicate)


@piece(static=2, regions=60)
def _factorise(p: int, length: int, tiled: _Tiled, numbers: Array) -> Factor:
    """(tiles, items, ...)"""
    place = tiled.start[:, numbers, None] + jnp.arange(length)
    inside = (place < tiled.start[:, numbers + 1, None])[..., None]
    row = along_last(tiled.order[:, None], jnp.minimum(place, tiled.order.shape[1] - 1))
    X, y = (jax.vmap(take)(part, row) for part in (tiled.X, tiled.y))
    rows = jnp.concatenate([jnp.ones_like(y[..., : p - X.shape[-1]]), X, y], -1)
    return _triangulate(materialise(jnp.where(inside, rows, 0)).mT, p).swapaxes(0, 1)


@piece(static=1, regions=100)
def _merge(p: int, tiles: Factor, frame: _Frame) -> _Merged:
    def mark(first: Array) -> Array:
        return jnp.zeros(len(tiles), bool).at[first].set(True, mode="drop")

    def step(so_far: Factor, new: tuple[Factor, Factor, Array]) -> tuple[Factor, Factor]:
        forward, backward, opens = new
        so_far = so_far.at[2].set(jnp.where(opens[:, None, None], 0, so_far[2]))
        joined = jnp.concatenate([so_far, jnp.stack([forward, backward, forward])], -1)
        return (_triangulate(joined, p),) * 2

    none = jnp.zeros((3, *tiles.shape[1:]), tiles.dtype)
    whole, factors = lax.scan(step, none, (tiles, tiles[::-1], jax.vmap(mark)(frame.first).T))
    pivots = _pivots(_triangulate(jnp.where(frame.kept[..., None], whole[0], 0), p))
    return _Merged(jnp.concatenate([none[None], factors]), pivots)


@piece(static=2, regions=100)
def _stand_ins(
    p: int, intercept: int, merged: _Merged, frame: _Frame, grid: Array, numbers: Array
) -> tuple[Factor, Array, Array, Array]:
    """The training factors, the centred X and y in them, and doubts: (items, folds, grid, ...)."""
    before = _at(merged, 0, frame.first[:, numbers])
    after = _at(merged, 1, len(merged.factors) - 1 - frame.first[:, numbers + 1])
    joined = jnp.concatenate([before, after], -1)
    # Without a penalty, a column that all rows show to be collinear must stay out.
    both = _triangulate(jnp.stack([joined, jnp.where(frame.kept[:, None, :, None], joined, 0)]), p)
    training = jnp.where(grid[:, None, None] == 0, both[1, :, :, None], both[0, :, :, None])

    # Where a fold holds nearly all of a column, the rest is lost in the rounding of the whole.
    least = (1e-4 if joined.dtype == np.float64 else 1e-2) * merged.pivots[:, None, None]
    root = jnp.sqrt(grid.astype(joined.dtype))[:, None]
    lost = (jnp.hypot(_pivots(both[1])[:, :, None], root) < least).any(-1)
    X, y = (training[..., part, intercept:].mT for part in (slice(intercept, p), slice(p, None)))
    return training[..., 0], X, y, lost | (frame.delicate[:, None, None] & (grid == 0))


@piece(static=2, regions=40)
def _held_out(
    p: int,
    batch: tuple[int, ...],
    merged: _Merged,
    frame: _Frame,
    top: Array,
    slopes: Array,
    doubts: Array,
    numbers: Array,
) -> Tally:
    """`top` is the first row of the training factors, which gives any intercept."""
    coef = slopes
    if slopes.shape[-2] < p:
        level = (top[..., p:] - total(top[..., 1:p, None] * slopes, -2)) / top[..., :1]
        coef = jnp.concatenate([level[..., None, :], slopes], -2)
    ends = frame.first[:, numbers + 1]
    own = _at(merged, 2, ends)[:, :, None]
    errors = own[..., p:, :] - jnp.matmul(coef.mT, own[..., :p, :], precision="highest")
    real = ((numbers >= 0) & (ends > frame.first[:, numbers]))[..., None]
    squares = jnp.where((real & ~doubts)[..., None], jnp.square(errors).sum(-1), 0).sum(1)
    doubts = jnp.broadcast_to((real & doubts)[..., None], errors.shape[:-1])
    return Tally(
        jnp.moveaxis(doubts, 0, 2).reshape(*doubts.shape[1:3], *batch),
        squares.swapaxes(0, 1).reshape(-1, *batch),
    )


def _at(merged: _Merged, kind: int, places: Array) -> Factor:
    return merged.factors[places, kind, jnp.arange(len(places))[:, None]]


def _triangulate(columns: Array, p: int) -> Factor:
    scale = reciprocal_power_of_two(largest(jnp.abs(columns), -1))[..., None]
    factors = triangulate((columns * scale).reshape(-1, *columns.shape[-2:]), p)
    return factors.reshape(*columns.shape[:-1], p + 1) / scale


def _pivots(factor: Factor) -> Array:
    return jnp.diagonal(factor[..., :-1], axis1=-2, axis2=-1)
