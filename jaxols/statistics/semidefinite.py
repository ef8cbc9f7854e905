"""Small symmetric systems that may be singular."""

import math

import jax.numpy as jnp
from jax import Array

from jaxols.core.elimination import eliminate_singular


def solve_semidefinite(matrix: Array, vector: Array, floor: float) -> tuple[Array, Array]:
    """A solution, and a unit row for each direction in which `matrix` is not above `floor`.

    The other rows are zero. Leading axes broadcast.
    """
    p, batch = vector.shape[-1], jnp.broadcast_shapes(matrix.shape[:-2], vector.shape[:-1])
    parts = jnp.broadcast_to(matrix, (*batch, p, p)), jnp.broadcast_to(vector, (*batch, p))
    table = jnp.concatenate([parts[0], parts[1][..., None, :]], -2)
    table = jnp.moveaxis(table.reshape(math.prod(batch), p + 1, p), 0, -1)
    eliminated = eliminate_singular(table, jnp.asarray(floor, table.dtype))

    directions = eliminated.combination[:p]
    squares = jnp.square(directions).sum(1)
    null = eliminated.pivots <= floor * squares
    directions = jnp.where(null[:, None], directions / jnp.sqrt(squares)[:, None], 0)
    solution = eliminated.solution[0].T.reshape(*batch, p)
    return solution, jnp.moveaxis(directions, -1, 0).reshape(*batch, p, p)
