"""Moving solutions between the batch's axes and the (items, outcomes) that the steps work in."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from jaxols.boundary.strided import View
from jaxols.core.loops import take
from jaxols.core.problem import Problem
from jaxols.core.solution import Solution


def from_items(problem: Problem, solution: Solution) -> Solution:
    """The solutions of all items, with the batch axes first."""

    def per_design(leaf: Array) -> Array:
        return leaf[:: problem.blocks].reshape(problem.spec.design_shape + leaf.shape[1:])

    design, outcome = solution
    return Solution(jax.tree.map(per_design, design), outcomes_from_items(problem, outcome))


def outcomes_from_items[T](problem: Problem, tree: T) -> T:
    spec = problem.spec

    def per_outcome(leaf: Array) -> Array:
        ndim, rest = len(spec.batch_shape), leaf.shape[2:]
        leaf = leaf.reshape(problem.items // problem.blocks, problem.blocks * problem.block, *rest)
        overlap = problem.blocks * problem.block - problem.outcomes
        parts = leaf[:, : -problem.block], leaf[:, overlap - problem.block :]
        leaf = jnp.concatenate(parts, 1) if overlap else leaf
        leaf = leaf.reshape(spec.design_shape + spec.outcome_shape + rest)
        paired = [axis + side for axis in range(ndim) for side in (0, ndim)]
        return leaf.transpose(*paired, *range(2 * ndim, leaf.ndim)).reshape(spec.batch_shape + rest)

    return jax.tree.map(per_outcome, tree)


def of_items(problem: Problem, items: Array, whole: Solution) -> Solution:
    def read[T](part: T, at: Array) -> T:
        return jax.tree.map(lambda leaf: take(_flat(problem, leaf), at), part)

    at_design, at_outcome = _places(problem, items)
    return Solution(read(whole.design, at_design), read(whole.outcome, at_outcome))


def put_items(
    problem: Problem,
    items: Array,
    whole: Solution,
    new: Solution,
    designs: Array | None,
    outcomes: Array,
) -> Solution:
    """`whole` with the `new` solutions of `items`, for the designs and outcomes that are True."""

    def write[T](part: T, values: T, at: Array, where: Array) -> T:
        def put(leaf: Array, values: Array) -> Array:
            flat = _flat(problem, leaf)
            target = flat.at[jnp.where(where, at, len(flat))]
            return target.set(values, mode="drop", wrap_negative_indices=False).reshape(leaf.shape)

        return jax.tree.map(put, part, values)

    at_design, at_outcome = _places(problem, items)
    design = (
        whole.design if designs is None else write(whole.design, new.design, at_design, designs)
    )
    return Solution(design, write(whole.outcome, new.outcome, at_outcome, outcomes))


def _places(problem: Problem, items: Array) -> tuple[Array, Array]:
    design, batch = View.of(problem.spec.design_shape), View.of(problem.spec.batch_shape)
    return problem.locate(items, design), problem.locate_outcomes(items, batch)


def _flat(problem: Problem, leaf: Array) -> Array:
    ndim = len(problem.spec.batch_shape)
    return leaf.reshape(math.prod(leaf.shape[:ndim]), *leaf.shape[ndim:])
