"""Running `Spec.then` over the rows, a cache-sized tile at a time."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxols.core.items import of_items, outcomes_from_items
from jaxols.core.loops import LANES, ceil_div, in_chunks, materialise
from jaxols.core.problem import Problem, Spec
from jaxols.core.rows import read, read_codes
from jaxols.core.solution import Solution, cast, slopes_of, whitener
from jaxols.core.whitened import Whitened, combine, whiten


def second_pass(problem: Problem, solution: Solution) -> Any:
    """`Outcome.extra`, with the batch axes first."""
    spec, task = problem.spec, problem.spec.then
    assert task is not None
    if spec.void:
        return task.finish(spec, task.add_up(spec, _no_rows(spec, solution)), solution)
    least, values = task.cost(spec)
    room = problem.plan.tile_bytes // (problem.dtype.itemsize * (spec.p + values * problem.block))
    segments = ceil_div(spec.n, max(least, room, 1024))
    length = spec.n if segments == 1 else LANES * ceil_div(spec.n, segments * LANES)
    segments = ceil_div(spec.n, length)

    def step(items: Array) -> Any:
        design, outcome = part = cast(of_items(problem, items, solution), problem.dtype)
        matrix = materialise(whitener(design))

        def add_up(number: Array) -> Any:
            first = jnp.full_like(items, number * length)[:, None]
            return task.add_up(spec, _rows(problem, items, first, length, part, matrix))

        def add(number: Array, sums: Any) -> Any:
            return jax.tree.map(jnp.add, sums, add_up(number))

        if segments == 1:
            sums = add_up(jnp.zeros((), int))
        else:
            zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(add_up, 0))
            sums = lax.fori_loop(0, segments, add, zeros)
        shared = jax.tree.map(lambda leaf: leaf[:, None], design)
        return cast(task.finish(spec, sums, Solution(shared, outcome)), spec.dtype)

    return outcomes_from_items(problem, in_chunks(step, problem.items, room // length))


def _no_rows(spec: Spec, solution: Solution) -> Whitened:
    def unused(*shape: int, dtype: Any = spec.dtype) -> Array:
        return jnp.zeros((*spec.batch_shape, *shape, 1), dtype)

    columns = whitener(solution.design).shape[-1] + spec.options.intercept
    codes = unused(spec.views.codes.shape[-1], dtype=jnp.int32) if spec.views.codes else None
    return Whitened(unused(columns), unused(), unused(), None, codes)


def _rows(
    problem: Problem, items: Array, first: Array, length: int, part: Solution, matrix: Array
) -> Whitened:
    """With the leading axes (items, outcomes)."""
    design, outcome = part
    tile = read(problem, items, first, length, exact=problem.spec.n % length == 0)
    x, y = tile.x.minus(jnp.zeros(())), tile.y.minus(jnp.zeros(()))
    if design.centre is not None and outcome.level is not None:
        x = tile.x.less(*(mean[:, None, None] for mean in design.centre))
        y = tile.y.less(*(mean[:, None, None] for mean in outcome.level))
    x, y = materialise(tile.keep(x)[:, 0].mT), tile.keep(y)[:, 0].mT

    residual = y - combine(slopes_of(part, design.slack[:, None] == 0).mT, x)
    size = outcome.residual_norm[..., None]
    residual = materialise(residual * jnp.where(size > 0, 1 / size, 0))
    root_weight = design.root_weight if problem.options.intercept else None
    weight = tile.weight
    if weight is None and tile.used is not None:
        weight = tile.used.astype(problem.dtype)
    counts = None if tile.counts is None else tile.keep(tile.counts, 1)
    codes = read_codes(problem, items, tile)
    q = materialise(whiten(x, matrix, root_weight))[:, None]
    return Whitened(q, residual, weight, counts, None if codes is None else codes[:, None])
