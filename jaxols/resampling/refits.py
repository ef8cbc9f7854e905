"""Draws as ordinary fits with other counts, weights or outcomes. `X` is shared, and not copied."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxols.core.derivatives.point import Point
from jaxols.front.covariances import Errors
from jaxols.resampling.rows import take_rows
from jaxols.resampling.running import Tally, piece
from jaxols.resampling.sample import Sample
from jaxols.resampling.schemes import Block, Noise, Redrawing, Reweighting, Scheme
from jaxols.resampling.units import Units, along_last
from jaxols.statistics import middles
from jaxols.statistics.fit import Fit
from jaxols.statistics.sandwich import Sandwich

Measure = Callable[[Fit], Any]
"""From a batch of fits to arrays that have its axes first."""


def refits(
    sample: Sample, scheme: Scheme, errors: Errors, measure: Measure, usable: Any
) -> tuple[Callable[[Any], Tally], int]:
    """A function for `Runner.run` that measures each draw, and its chunks' width."""
    units, seed, xp = sample.units, sample.others["seed"], sample.xp
    dtype, shared = sample.solution.outcome.coef.dtype, sample.with_draw_axis()
    kind = errors.sandwich and errors.sandwich.kind
    in_order = isinstance(scheme, Block) and isinstance(kind, middles.NeweyWest)
    if isinstance(scheme, Block) and isinstance(kind, middles.Clustered):
        errors = errors._replace(sandwich=Sandwich(replace(kind, copies=True)))
    noise = sample.on_rows(_noise, scheme, units) if isinstance(scheme, Redrawing) else None
    rank = Fit(sample.solution, False, "classical").rank

    def changes(numbers: Any) -> dict[str, Any]:
        if noise is not None:
            return {"y": _outcomes(scheme, seed, numbers, units, noise, sample.arrays["y"])}
        if in_order:
            rows, mask = _rows(scheme, seed, numbers, units)
            by_row = {name: array for name, array in shared.items() if name != "ridge"}
            return take_rows(by_row, rows) | {"mask": mask}
        return _reweighted(scheme, dtype, seed, numbers, units, shared.get("weights"))

    def chunk(numbers: Any) -> Tally:
        fit = sample.refit(errors, **changes(numbers))
        valid = (usable[..., None] & (fit.rank == rank[..., None])) & ~xp.isnan(fit.rss)

        def by_draw(values: Any) -> Any:
            wanted = valid.reshape(valid.shape + (1,) * (values.ndim - valid.ndim))
            return xp.moveaxis(xp.where(wanted, xp.asarray(values), xp.nan), valid.ndim - 1, 0)

        return Tally(jax.tree.map(by_draw, measure(fit)))

    rows = sample.n * (sample.p + 2 if in_order else 1)
    # Each chunk is several calls from Python, so these are longer than those of a product.
    return chunk, sample.runner.width(sample.regressions * (rows + sample.p**2) // 4, 1024)


def each_fit(statistic: Callable[[Fit], Any], fit: Fit) -> Array:
    """A `Measure`, from a function of one unbatched fit."""
    if not fit.batch_shape:
        try:
            value = statistic(fit)
        except jax.errors.JAXTypeError as error:
            error.add_note("JAX traces the statistic, so write it with jax.numpy and without if.")
            raise
        try:
            return jnp.asarray(value).astype(fit.coef.dtype)
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"statistic must return one array of numbers, got {type(value).__name__}"
            ) from error
    size = len(fit)
    axes = jax.tree.map(lambda leaf: 0 if len(leaf) == size else None, fit)
    parts = jax.tree.map(lambda leaf: jnp.asarray(leaf if len(leaf) == size else leaf[0]), fit)
    return jax.vmap(partial(each_fit, statistic), (axes,))(parts)


def _noise(scheme: Redrawing, point: Point, units: Units) -> Noise:
    return scheme.noise(point, units)


@piece(static=1, regions=40)
def _outcomes(
    scheme: Redrawing, seed: Array, numbers: Array, units: Units, noise: Noise, y: Array
) -> Array:
    factors = scheme.factors(seed, numbers, units, noise.residual.dtype, noise.pool)  # type: ignore[arg-type]
    change = units.spread(factors) * noise.carrier[..., None, :] - noise.residual[..., None, :]
    return y[..., None, :] + change


@piece(static=2, regions=40)
def _reweighted(
    scheme: Reweighting,
    dtype: np.dtype,
    seed: Array,
    numbers: Array,
    units: Units,
    weights: Array | None,
) -> dict[str, Array]:
    factors = units.spread(scheme.factors(seed, numbers, units, dtype))
    if scheme.option == "weights" and weights is not None:
        factors = jnp.where(factors > 0, factors * weights, 0)
    return {scheme.option: factors > 0 if scheme.option == "mask" else factors}


@piece(static=1, regions=40)
def _rows(scheme: Block, seed: Array, numbers: Array, units: Units) -> tuple[Array, Array]:
    """The resamples' own rows in order, which Newey and West's errors need, and their mask."""
    order, _ = units.arranged()
    rows = along_last(order[..., None, :], scheme.picks(seed, numbers, units))
    return rows, units.exists[..., None, :]
