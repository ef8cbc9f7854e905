"""A problem as whole arrays that are safe to differentiate."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxols.boundary.strided import Buffer
from jaxols.boundary.wide import Wide, whole
from jaxols.core.derivatives.products import finite
from jaxols.core.floats import Pair
from jaxols.core.problem import Operands, Spec
from jaxols.core.solution import Solution


class Data(NamedTuple):
    """Every value is finite. Rows that can never count are zero, but those of weight zero stay."""

    X: Array
    """Less the means in the solution, as is `y`."""
    y: Array
    weight: Array | None
    ridge: Array
    present: Array | None
    """The rows of `y` that stay."""
    counts: Array | None = None

    def weigh(self, values: Array) -> Array:
        return values if self.weight is None else values * self.weight

    def keep(self, values: Array) -> Array:
        return values if self.present is None else jnp.where(self.present, values, 0)

    @property
    def weight_or_one(self) -> Array:
        return self.weigh(jnp.ones(self.X.shape[:-1], self.X.dtype))


def read_data(spec: Spec, buffers: Operands[Buffer], solution: Solution) -> Data:
    def read(name: str) -> Wide:
        return whole(getattr(buffers, name), getattr(spec.views, name)).astype(spec.dtype)

    design, outcome = solution
    X, y = _less(read("X"), design.centre, -2), _less(read("y"), outcome.level, -1)
    ridge = finite(read("ridge").high)
    given = [name for name in Operands._fields[3:-1] if getattr(buffers, name) is not None]
    if not (given or spec.options.drop_missing):
        return Data(finite(X), finite(y), None, ridge, None)

    weight, stays = jnp.ones((), spec.dtype), jnp.isfinite(X).all(-1)
    counts = None
    for name in given:
        factor = finite(read(name).high)
        if name != "weights":
            factor = lax.stop_gradient(factor)
            stays &= factor != 0
        weight, counts = weight * factor, factor if name == "counts" else counts
    present = stays & jnp.isfinite(y)
    stays = spec.for_any_outcome(present)
    X, y = jnp.where(stays[..., None], X, 0), jnp.where(present, y, 0)
    return Data(X, y, jnp.where(stays, weight, 0), ridge, present, counts)


def _less(values: Wide, mean: Pair | None, row_axis: int) -> Array:
    if mean is None:
        return values.high
    return values.less(*(jnp.expand_dims(part, row_axis) for part in mean))
