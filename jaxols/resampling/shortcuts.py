"""The coefficients of a chunk of draws, from one matrix product with sums over the units.

In whitened coordinates most resamples are nearly orthonormal, and each is a small step from the
fit of all rows. So normal equations lose nothing here, and the few that would are flagged.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxols.core.derivatives.extra import all_rows
from jaxols.core.derivatives.point import Point
from jaxols.core.elimination import diagonal, eliminate_singular
from jaxols.core.floats import norm
from jaxols.core.loops import FOR_CPU, in_chunks, materialise, take, total
from jaxols.core.moments import triangle_places
from jaxols.core.solution import Solution
from jaxols.core.status import Status, has
from jaxols.resampling.running import Tally, piece
from jaxols.resampling.sample import Sample
from jaxols.resampling.schemes import Redrawing, Reweighting, Scheme
from jaxols.resampling.units import Units
from jaxols.statistics.directions import dropped, root

_MOST_PRODUCTS, _NEAR_VALUES = 1 << 27, 1 << 14


class Sums(NamedTuple):
    """Over each unit's rows: (..., units, any)."""

    columns: list[Array]
    """q times the residual. For weights, the lower triangle of q q' comes before it, and y² and
    y times the first of q after. They are one array unless outcomes share the triangle."""
    pool: Array | None = None


def applies(sample: Sample, scheme: Scheme) -> bool:
    p = sample.p
    pairs = p * (p + 1) // 2 if isinstance(scheme, Reweighting) else 0
    products = sample.n * (sample.designs * pairs + sample.regressions * (p + 2))
    return not sample.penalised and 0 < p <= sample.n and products <= _MOST_PRODUCTS


def shortcut(sample: Sample, scheme: Scheme, usable: Any) -> tuple[Callable[[Any], Tally], int]:
    """A function for `Runner.run` that gives coefficients and doubts, and its chunks' width."""
    units, seed, solution = sample.units, sample.others["seed"], sample.solution
    sums = sample.on_rows(_sums, scheme, units)
    each = units.size.size if sums.pool is None else sample.regressions
    width = sample.runner.width(each * units.capacity + sample.regressions * (sample.p + 1) ** 2)

    def chunk(numbers: Any) -> Tally:
        return Tally(_coefficients(scheme, seed, numbers, units, sums, solution, usable))

    return chunk, width


def _sums(scheme: Scheme, point: Point, units: Units) -> Sums:
    rows = all_rows(point, materialise(point.data.X.mT))
    q = materialise(rows.q)

    def add_up(columns: Array) -> Array:
        return units.add_up(columns if rows.weight is None else columns * rows.weight[..., None, :])

    if isinstance(scheme, Redrawing):
        _, carrier, pool = scheme.noise(point, units)
        return Sums([add_up(q * carrier[..., None, :])], pool)
    size = norm(point.data.y * jnp.sqrt(point.data.weight_or_one), -1)[..., None]
    y = jnp.where(size > 0, point.data.y / size, 0)
    scores = q * rows.residual[..., None, :]
    spread = jnp.stack([y * y, y * q[..., 0, :]], -2)
    first, second = np.tril_indices(q.shape[-2])
    parts = [q[..., first, :] * q[..., second, :], jnp.concatenate([scores, spread], -2)]
    if q.shape[:-2] == scores.shape[:-2]:
        parts = [jnp.concatenate(parts, -2)]
    return Sums(list(map(add_up, parts)))


@piece(static=1, regions=120)
def _coefficients(
    scheme: Scheme,
    seed: Array,
    numbers: Array,
    units: Units,
    sums: Sums,
    solution: Solution,
    usable: Array,
) -> tuple[Array, Array]:
    design, outcome = solution
    pool: Any = [sums.pool] if isinstance(scheme, Redrawing) else []

    def factors_of(places: Array) -> Array:
        some = scheme.factors(seed, take(numbers, places), units, outcome.coef.dtype, *pool)
        return jnp.moveaxis(some, -2, 0)

    # Counting draws wants them in the nearest cache, while the product wants many at once.
    few = max(_NEAR_VALUES // units.capacity, 1) if FOR_CPU.get() else len(numbers)
    alone = units.size.size == 1 and (sums.pool is None or sums.pool.size == units.capacity)
    factors = in_chunks(factors_of, len(numbers), 1 << few.bit_length() if alone else len(numbers))
    factors = materialise(jnp.moveaxis(factors, 0, -2))
    weighed = [_weighed(factors, part) for part in sums.columns]
    step, trusted = weighed[0], jnp.ones(len(numbers), bool)
    if isinstance(scheme, Reweighting):
        step, trusted = _solve(weighed, solution)
        step *= outcome.residual_norm[..., None]
    matrix = jnp.moveaxis(root(design), -1, 0)
    coef = outcome.coef[..., None] + total(matrix[..., None] * step[..., None, :], 0)
    trusted &= ~has(outcome.flags, Status.ILL_CONDITIONED)[..., None]
    doubts = (usable[..., None] & ~trusted).reshape(-1, len(numbers)).any(0)
    return jnp.moveaxis(jnp.where(usable[..., None, None], coef, jnp.nan), -1, 0), doubts


def _weighed(factors: Array, sums: Array) -> Array:
    """(any, ..., draws)"""
    product = jnp.einsum("...du,...uc->...dc", factors, sums, precision="highest")
    return materialise(jnp.moveaxis(product, -1, 0))


def _solve(weighed: list[Array], solution: Solution) -> tuple[Array, Array]:
    """Each draw's step in whitened coordinates, and whether it keeps the accuracy promise."""
    p = solution.outcome.coef.shape[-1]
    packed, right = weighed[0][: p * (p + 1) // 2], weighed[-1][-p - 2 :]
    shape = jnp.broadcast_shapes(packed.shape[1:], right.shape[1:])
    absent = jnp.moveaxis(dropped(solution.design), -1, 0)[..., None]
    eye = jnp.eye(p, dtype=bool).reshape(p, p, *[1] * len(shape))
    cross = jnp.where(eye & absent, 1, take(packed, triangle_places(p)))
    parts = jnp.broadcast_to(cross, (p, p, *shape)), jnp.broadcast_to(right[:p], (1, p, *shape))
    table = materialise(jnp.concatenate(parts).reshape(p + 1, p, math.prod(shape)))
    eliminated = eliminate_singular(table, jnp.zeros((), table.dtype))

    # A step also cancels digits if the resample lacks an outlier that the first fit was pulled by.
    allowed = 250 if table.dtype == np.float64 else 10
    growth = eliminated.growth(jnp.maximum(diagonal(table), 1)).reshape(shape)
    spread = right[p] - (0 if solution.design.centre is None else right[p + 1] ** 2 / packed[0])
    constant = (solution.outcome.total_norm == 0)[..., None]
    trusted = (growth <= allowed) & (constant | (spread * allowed**2 >= 1))
    return eliminated.solution.reshape(p, *shape), trusted
