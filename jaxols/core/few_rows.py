"""The fast route for more columns than rows: the normal equations of the rows."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxols.core.constant import may_be_constant
from jaxols.core.elimination import allowed_growth, diagonal, eliminate
from jaxols.core.floats import is_moderate, norm, reciprocal_power_of_two
from jaxols.core.loops import largest, materialise, total
from jaxols.core.moments import product_error
from jaxols.core.problem import Problem
from jaxols.core.rows import Frame, read
from jaxols.core.solution import Solution, assemble, mean_pair, pack_dual
from jaxols.core.status import Note, Status, Todo, bit
from jaxols.core.survey import survey


def solve_few_rows(problem: Problem, items: Array) -> Solution:
    """The slopes Z'a, where (Z Z' + ridge) a = y and Z holds the weighted, centred rows.

    That is ridge regression, or without a penalty the solution of least norm. Flags the others,
    and those whose rows are nearly dependent.
    """
    spec, options, n, k = problem.spec, problem.options, problem.spec.n, problem.spec.k
    found = survey(problem, items)
    tile = read(problem, items, jnp.zeros_like(items)[:, None], n)
    frame = Frame(found.anchor if options.intercept else None)
    *ones, Z, y = (block[:, 0] for block in tile.columns(frame, options.intercept))
    mean = None
    if ones:
        rest = [total(ones[0] * part, 1) / found.weight[:, None] for part in (Z, y)]
        Z, y = Z - ones[0] * rest[0][:, None], y - ones[0] * rest[1][:, None]
        mean = mean_pair(found.anchor.T, jnp.concatenate(rest, 1).T)
    Z, y = materialise(Z), y.T
    gram = jnp.einsum("sik,sjk->ijs", Z, Z, precision="highest")
    if ones:
        # Centring makes the rows dependent, in a direction that no outcome has a part in.
        direction = ones[0][..., 0].T / jnp.sqrt(found.weight)
        gram += total(diagonal(gram), 0) / found.nobs * direction[:, None] * direction
    ridge = found.ridge if tile.used is None else jnp.where(tile.used[:, 0].T, found.ridge, 1)
    sizes, scale = diagonal(gram) + ridge, reciprocal_power_of_two(largest(jnp.abs(y), 1))
    eliminated = eliminate(problem, jnp.concatenate([gram, y * scale[:, None]]), ridge)

    a = eliminated.solution
    slopes = jnp.einsum("mns,snk->mks", a, Z, precision="highest") / scale[:, None]
    growth = eliminated.growth(total(jnp.square(eliminated.combination) * sizes, 1))
    sound = growth < allowed_growth(problem, product_error(problem, k))
    sound &= is_moderate(sizes).all(0) & ((found.ridge > 0) | (not options.statistics))
    size = largest(jnp.abs(slopes), 1)
    if mean is not None:
        size += jnp.abs(mean[0][k:] - total(slopes * mean[0][:k], 1))
    flags = bit(Status.NON_FINITE, ~(jnp.isfinite(y).all(1) & (size < np.finfo(spec.dtype).max)))
    flags = jnp.where(sound, flags | int(Note.DUAL), int(Todo.FACTOR_DESIGN))
    flags = jnp.where(found.status != 0, found.status, flags | bit(Note.PENALISED, found.ridge > 0))
    flags |= may_be_constant(problem, found, jnp.sqrt(total(jnp.square(Z), 1).T / found.weight))

    inverse, slack = pack_dual(eliminated.inverse, k), jnp.zeros((k, len(items)), problem.dtype)
    design = inverse, slack, jnp.sqrt(found.weight)
    outcome = slopes, norm(found.ridge * a, 1) / scale, norm(y, 1)
    return assemble(spec, found, design, outcome, mean, flags)
