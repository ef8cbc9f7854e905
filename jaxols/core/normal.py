"""The fast route: the normal equations, with an estimate of what they cost each regression."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxols.core.constant import may_be_constant
from jaxols.core.elimination import allowed_growth, diagonal, eliminate
from jaxols.core.floats import is_moderate
from jaxols.core.loops import materialise, sums, total
from jaxols.core.moments import Moments, moments
from jaxols.core.problem import Problem
from jaxols.core.rank import TRUSTED, column_noise
from jaxols.core.rows import Frame
from jaxols.core.solution import Solution, assemble, mean_pair, pack
from jaxols.core.status import Note, Status, Todo, bit
from jaxols.core.survey import Survey, survey


def solve_normal(problem: Problem, items: Array) -> Solution:
    """Solve as if every design had full rank, and flag those that need more than that."""
    found = survey(problem, items)
    # Any used row is close enough to the mean to take an offset away.
    summed = moments(problem, items, Frame(found.anchor if problem.options.intercept else None))
    return solve_moments(problem, found, summed, problem.spec.n)


def solve_moments(problem: Problem, found: Survey, summed: Moments, rows: Array | int) -> Solution:
    """Small matrices have the items as their last axis, so that each operation is a vector one."""
    spec, options, k = problem.spec, problem.options, problem.spec.k
    cross, squares, error = summed
    sizes = _squared_norms(summed)[options.intercept :]
    weight, raw_sizes, anchor = found.weight, sizes[:k], found.anchor.T
    if options.intercept:
        weight, column_sums = cross[0, 0], cross[1:, 0]
        rest = column_sums / weight
        squares = squares - rest[k:] * column_sums[k:]
        cross = cross[1:, 1:] - rest[:, None] * column_sums[:k]
        raw_sizes = raw_sizes + weight * jnp.square(anchor[:k] + rest[:k])
    pivots, combination, explained = eliminated = eliminate(problem, cross, found.ridge)

    slopes = eliminated.solution
    noise = materialise(column_noise(problem, jnp.sqrt(raw_sizes), jnp.sqrt(sizes[:k])))
    # The larger the terms that cancel, the more the errors of the cross-products are magnified.
    cancelled, rounding, coef_size = sums(
        [
            jnp.square(combination) * (sizes[:k] + found.ridge),
            jnp.abs(combination) * noise,
            jnp.square(combination),
        ],
        1,
    )
    rss = squares - explained - jnp.where(found.ridge > 0, found.ridge * coef_size[k:], 0)
    growth, allowed = eliminated.growth(cancelled), allowed_growth(problem, error)
    sound = (growth < allowed) & is_moderate(sizes[:k]).all(0) & is_moderate(weight)
    sound &= (rounding[:k] < TRUSTED * jnp.sqrt(pivots)).all(0)

    limit = np.finfo(spec.dtype).max
    in_range = is_moderate(sizes[k:]) & (jnp.abs(slopes) < limit).all(1)
    terms, coef_size = cancelled[k:] + sizes[k:], cancelled[k:]
    if options.intercept:
        means = anchor + rest
        intercept = means[k:] - total(slopes * means[:k], 1)
        coef_size += weight * jnp.square(intercept)
        in_range &= jnp.abs(intercept) < limit
    # Coefficients far smaller than the outcome have few correct digits by any method.
    accurate = growth * jnp.sqrt(terms / rows) < allowed * jnp.sqrt(coef_size)
    if options.statistics:
        accurate &= terms < allowed * rss
    flags = bit(Todo.REFINE, ~accurate & (options.method == "auto"))
    flags = jnp.where(in_range, flags, int(Todo.FACTOR_OUTCOME))
    # An infinite square may be overflow, which the other route can cure. NaN cannot be.
    hopeless = jnp.isnan(sizes[:k]).any(0) | (found.status != 0)
    flags = jnp.where(sound | hopeless, flags, int(Todo.FACTOR_DESIGN))
    flags |= bit(Note.PENALISED, found.ridge > 0)
    flags |= may_be_constant(problem, found, materialise(jnp.sqrt(raw_sizes / weight)))
    unusable = hopeless | jnp.isnan(sizes[k:])
    flags |= jnp.where(found.status != 0, found.status, bit(Status.NON_FINITE, unusable))

    mean = mean_pair(anchor, rest) if options.intercept else None
    outcome = slopes, jnp.sqrt(jnp.maximum(rss, 0)), jnp.sqrt(jnp.maximum(squares, 0))
    design = pack(eliminated.inverse), jnp.zeros_like(pivots), jnp.sqrt(weight)
    return assemble(spec, found, design, outcome, mean, flags)


def _squared_norms(summed: Moments) -> Array:
    return jnp.concatenate([diagonal(summed.cross), summed.squares])
