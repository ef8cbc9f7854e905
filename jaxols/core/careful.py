"""The route for any input: rescale, centre, factorise, and decide the rank."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxols.core.centred import Centred, centred_factor, column_norms
from jaxols.core.constant import may_be_constant
from jaxols.core.floats import is_moderate
from jaxols.core.loops import largest, total
from jaxols.core.problem import Problem
from jaxols.core.rank import TRUSTED, Revealed, column_noise, reveal
from jaxols.core.solution import Solution, as_slack, assemble, pack
from jaxols.core.status import Note, Status, Todo, bit
from jaxols.core.survey import Survey, survey


def solve_carefully(problem: Problem, items: Array) -> Solution:
    found = survey(problem, items)
    return solve_centred(problem, found, centred_factor(problem, items, found))


def solve_centred(problem: Problem, found: Survey, centred: Centred) -> Solution:
    spec, options, k = problem.spec, problem.options, problem.spec.k
    columns, unit, means, root_weight, shifted_norms, finite, error = centred
    rows, penalised = columns.shape[1], found.ridge > 0

    norms = column_norms(columns)
    raw_norms = norms[:k]
    if options.intercept:
        raw_norms = jnp.hypot(raw_norms, means[0][:k] * unit[:k] * root_weight)
    noise = column_noise(problem, raw_norms, shifted_norms[:k])
    noise = jnp.maximum(noise, 2 * error * shifted_norms[:k])
    if not spec.wide:
        # A penalty is one more row for each column.
        penalty = jnp.where(penalised, jnp.sqrt(found.ridge) * unit[:k], 0)
        diagonal = jnp.eye(len(columns), k, dtype=bool)[..., None]
        columns = jnp.concatenate([columns, jnp.where(diagonal, penalty, 0)], 1)
    revealed = reveal(columns, noise, min(spec.n, k), penalised & (not spec.wide))
    kept, left = revealed.kept, column_norms(revealed.remainder)
    residual_norm = column_norms(revealed.remainder[k:, :rows])
    slopes, inverse = _in_users_units(revealed, norms, left, unit)

    doubt = largest(jnp.where(kept, revealed.noise[:k] / left[:k], 0), 0)
    # The error of normal equations is the square of what their factor's error suggests.
    flags = bit(Status.ILL_CONDITIONED, doubt > (4 * TRUSTED if error else TRUSTED))
    if not options.statistics:
        flags |= bit(Todo.MINIMISE_NORM, ~kept.all(0))
    if spec.wide:
        fits_exactly = (kept.sum(0) == found.nobs) & (not options.statistics)
        flags = jnp.where(penalised | fits_exactly, bit(Todo.SOLVE_DUAL, True), flags)
        kept |= penalised
    elif not error:
        terms = norms + total(jnp.abs(revealed.combination) * revealed.by_slot(norms), 1)
        coarse = 8 * problem.eps * terms > problem.tolerance * jnp.concatenate(
            [left[:k], residual_norm]
        )
        coarse = (coarse[:k] & kept).any(0) | (coarse[k:] & options.statistics)
        # Polishing works in the user's units.
        moderate = is_moderate(jnp.square(unit))
        moderate = moderate[:k].all(0) & moderate[k:] & is_moderate(found.weight)
        flags |= bit(Todo.POLISH, coarse & moderate)
    flags |= bit(Note.PENALISED, penalised)
    flags |= may_be_constant(problem, found, raw_norms / unit[:k] / root_weight)
    intercept = means[0][k:] - total(slopes * means[0][:k], 1)
    limit = np.finfo(spec.dtype).max
    in_range = (jnp.abs(slopes) <= limit).all(1) & (jnp.abs(intercept) <= limit)
    usable = finite[:k].all(0) & finite[k:] & in_range
    flags |= jnp.where(found.status != 0, found.status, bit(Status.NON_FINITE, ~usable))

    slack = as_slack(jnp.nan_to_num(revealed.noise[:k] / unit[:k]))
    design = pack(inverse), jnp.where(kept, 0, slack), root_weight
    outcome = slopes, residual_norm / unit[k:], norms[k:] / unit[k:]
    return assemble(spec, found, design, outcome, means if options.intercept else None, flags)


def _in_users_units(
    revealed: Revealed, norms: Array, left: Array, unit: Array
) -> tuple[Array, Array]:
    """The slopes (outcomes, k, items), and the matrix of `Design.inverse` (slots, k, items)."""
    combination, kept = revealed.combination, revealed.kept
    k, slot_unit = len(kept), revealed.by_slot(unit)
    slot = jnp.cumsum(kept, 0) - 1

    def as_coefficients(combination: Array, unit: Array) -> Array:
        return jnp.where(combination == 0, 0, combination * slot_unit / unit[:, None])

    def in_own_slots(values: Array) -> Array:
        return jnp.where(kept, jnp.take_along_axis(values, slot[None], 1, mode="clip"), 0)

    slopes = in_own_slots(as_coefficients(combination[k:], unit[k:]))

    own_slot = slot[:, None] == jnp.arange(combination.shape[1])[:, None]
    inverse = (own_slot - combination[:k]) / left[:k, None] * slot_unit
    # A dependence leaves specks on unrelated columns, which a change of units can make huge.
    speck = 4 * jnp.abs(combination[:k]) * revealed.by_slot(norms) <= revealed.noise[:k, None]
    dependence = as_coefficients(jnp.where(speck, 0, combination[:k]), unit[:k])
    matrix = jnp.where(kept[:, None], inverse, dependence)
    return slopes, (in_own_slots(matrix) if matrix.shape[1] == k else matrix).swapaxes(0, 1)
