"""The row space of a rank-deficient design, in which the solution of least norm lies."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxols.core.derivatives.orthonormal import orthonormalise
from jaxols.core.derivatives.point import Point
from jaxols.core.loops import anywhere
from jaxols.core.minimum_norm import row_space
from jaxols.core.solution import triangle, whitener


def row_basis(point: Point, deficient: Array) -> Array:
    """Orthonormal rows (..., slots, k), some of them zero. All zero if no design is deficient."""
    design = point.solution.design

    def find() -> Array:
        # Read here, or the rows would be written out to be passed to this branch.
        data = point.read(point.buffers)
        stored = lax.stop_gradient(row_space(design))
        factors = triangle(design), whitener(design), data.X * data.weight_or_one[..., None], data.X
        measured = jnp.einsum("...st,...jt,...nj,...nk->...sk", *factors, precision="highest")
        measured = point.spec.summed(measured)
        # The stored rows are the more accurate, but only the measured ones move with the data.
        rows = stored + (measured - lax.stop_gradient(measured))
        return orthonormalise(jnp.where(deficient[..., None, None], rows, 0))

    found = jax.eval_shape(row_space, design)
    return lax.cond(anywhere(deficient), find, lambda: jnp.zeros(found.shape, found.dtype))
