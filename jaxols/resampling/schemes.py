"""How each kind of bootstrap makes its draws. Results are (..., draws, units)."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxols.boundary.options import check_count
from jaxols.core.derivatives.point import Point
from jaxols.core.loops import ceil_div, materialise
from jaxols.resampling import randomness
from jaxols.resampling.randomness import WildWeights
from jaxols.resampling.units import Units, along_last
from jaxols.statistics import scalars

MOST_LEFT_OUT = 10_000


@jax.tree_util.register_static
@dataclass(frozen=True)
class Block:
    """The moving-block bootstrap of a time series (Künsch, 1989), for `scheme=`.

    A resample joins runs of consecutive used rows that start anywhere, and is cut to size.

    Args:
        length: The rows in a run. It should exceed the reach of the dependence.
    """

    length: int
    option: ClassVar[str] = "counts"

    def __post_init__(self) -> None:
        check_count("length", self.length, 1)

    def picks(self, seed: Array, numbers: Array, units: Units) -> Array:
        """The unit in each place. Only the first `units.size` places count."""
        length, capacity = int(self.length), units.capacity
        bits = randomness.words(seed, numbers, ceil_div(capacity, length))
        starts = randomness.below(bits, jnp.maximum(units.size - length, 0)[..., None, None] + 1)
        runs = starts[..., None] + jnp.arange(length, dtype=jnp.int32)
        return runs.reshape(*starts.shape[:-1], -1)[..., :capacity]

    def factors(self, seed: Array, numbers: Array, units: Units, dtype: np.dtype) -> Array:
        picks = self.picks(seed, numbers, units)
        *lead, capacity = picks.shape
        index = jnp.int32 if picks.size < 2**31 else int
        place = picks + capacity * jnp.arange(math.prod(lead), dtype=index).reshape(*lead, 1)
        ones: Any = 1
        if units.codes is not None:
            ones = jnp.broadcast_to(units.exists[..., None, :], picks.shape).astype(dtype).ravel()
        slots = jnp.zeros(picks.size, dtype).at[materialise(place).ravel()]
        tally = slots.add(ones, mode="promise_in_bounds", wrap_negative_indices=False)
        return tally.reshape(picks.shape)


PAIRS = Block(1)


@dataclass(frozen=True)
class Bayesian:
    """Dirichlet weights (Rubin, 1981), with mean one."""

    option: ClassVar[str] = "weights"

    def factors(self, seed: Array, numbers: Array, units: Units, dtype: np.dtype) -> Array:
        gaps = randomness.exponential(randomness.words(seed, numbers, units.capacity), dtype)
        gaps = jnp.where(units.exists[..., None, :], materialise(gaps), 0)
        return gaps * (units.size[..., None, None].astype(dtype) / gaps.sum(-1, keepdims=True))


@dataclass(frozen=True)
class LeaveOut:
    """The jackknife: draw i lacks run i. Past `MOST_LEFT_OUT` runs, a draw lacks several."""

    length: int
    option: ClassVar[str] = "mask"

    def count(self, size: Array | int) -> Array | int:
        runs = -(-size // self.length)
        return runs - (runs > MOST_LEFT_OUT) * (runs - MOST_LEFT_OUT)

    def factors(self, seed: Array, numbers: Array, units: Units, dtype: np.dtype) -> Array:
        run = jnp.arange(units.capacity, dtype=jnp.int32) // self.length % MOST_LEFT_OUT
        return (units.exists[..., None, :] & (run != numbers[:, None])).astype(dtype)


class Noise(NamedTuple):
    """A draw's outcome is `y - residual + carrier * factor`, with the factor of the row's unit."""

    residual: Array
    carrier: Array
    pool: Array | None = None


@dataclass(frozen=True)
class Wild:
    weights: WildWeights

    def noise(self, point: Point, units: Units) -> Noise:
        residual = point.residuals(point.data)
        return Noise(residual, residual)

    def factors(
        self, seed: Array, numbers: Array, units: Units, dtype: np.dtype, pool: None
    ) -> Array:
        values = randomness.wild(self.weights, seed, numbers, units.capacity, dtype)
        return values[(None,) * units.size.ndim]


@dataclass(frozen=True)
class Residual:
    """With weights, it is the residuals times their roots that are alike."""

    def noise(self, point: Point, units: Units) -> Noise:
        residual, weight = point.residuals(point.data), point.data.weight_or_one
        nobs, df = (
            count(jnp, point.solution).astype(residual.dtype)[..., None]
            for count in (scalars.nobs, scalars.df_resid)
        )
        pool = units.add_up((residual * jnp.sqrt(weight))[..., None, :])[..., 0]
        pool = (pool - pool.sum(-1, keepdims=True) / nobs) * jnp.sqrt(nobs / df)
        return Noise(residual, jnp.where(weight > 0, lax.rsqrt(weight), 0), pool)

    def factors(
        self, seed: Array, numbers: Array, units: Units, dtype: np.dtype, pool: Array
    ) -> Array:
        return along_last(pool[..., None, :], PAIRS.picks(seed, numbers, units))


Reweighting = Block | Bayesian | LeaveOut
Redrawing = Wild | Residual
Scheme = Reweighting | Redrawing
