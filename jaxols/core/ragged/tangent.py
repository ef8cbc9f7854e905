"""The tangent of every regression of a table, from that of its cross-products.

They are sums over the rows, so this takes as long for any window, and the rule is the usual one.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxols.boundary.programs import compiled
from jaxols.boundary.transfer import standard_promotion
from jaxols.core.derivatives.point import Fitted
from jaxols.core.derivatives.products import finite, matmul
from jaxols.core.derivatives.rule import Sums, from_sums
from jaxols.core.derivatives.slopes import units
from jaxols.core.loops import forms_for
from jaxols.core.merging import first_axis, last_axis
from jaxols.core.plan import PLANS
from jaxols.core.problem import Problem
from jaxols.core.ragged.pooled import Pooled, Terms, Totals
from jaxols.core.ragged.sources import Source
from jaxols.core.ragged.tally import Entries, entries
from jaxols.core.ragged.task import Groups, Layout, Table, Task, Windows
from jaxols.core.ragged.windows import Chunk, chunk_shape, cut, each_window
from jaxols.core.solution import Solution
from jaxols.core.status import Note, has

type Arguments = tuple[Table, Layout, Any]


@compiled(static=1, regions=500)
@partial(jax.checkpoint, static_argnums=0)
def tangent(
    task: Task, arguments: Arguments, solution: Solution, changes: dict[int, Array]
) -> Solution:
    """`changes` are those of some leaves of the `arguments`, by their positions."""
    structure: Any
    leaves, structure = jax.tree.flatten(arguments)

    def moved(values: dict[int, Array]) -> tuple[Sums, dict[str, Array]]:
        table, layout, ridge = structure.unflatten(values.get(i, a) for i, a in enumerate(leaves))
        totals = _pool(task, table, layout, _centre(point))
        return _sums(point, lax.psum(totals, task.across), finite(ridge))

    with standard_promotion(), forms_for(cpu=False):
        spec, _ = task.pose(jax.tree.map(lambda leaf: leaf[None], arguments[0]))
        point = Fitted(spec, solution, finite(arguments[2]).astype(task.dtype))
        return from_sums(point, *jax.jvp(moved, ({i: leaves[i] for i in changes},), (changes,))[1])


def _centre(point: Fitted) -> tuple[Array, Array]:
    """The means of [X y] as two floats, (k + 1, regressions), or zeros without an intercept."""
    design, outcome = point.solution
    if design.centre is None or outcome.level is None:
        return (jnp.zeros((point.spec.k + 1, len(point.ok)), point.slopes.dtype),) * 2
    high, low = (jnp.vstack([x.T, y]) for x, y in zip(design.centre, outcome.level, strict=True))
    return high, low


def _pool(task: Task, table: Table, layout: Layout, centre: tuple[Array, Array]) -> Totals:
    """About the `centre`."""
    anchor = lax.stop_gradient(centre[0])
    # JAX does not say what a derivative is compiled for, so take the likeliest device.
    source = Source(task, PLANS["cpu" if jax.default_backend() == "cpu" else "plain"], table)
    if isinstance(layout, Groups):
        pooled = Pooled(_of_groups(source, layout, anchor), anchor)
    else:
        pooled = _of_windows(source, layout)
    return pooled._replace(anchor=pooled.anchor - centre[0]).about(centre[1]).totals


def _of_groups(source: Source, groups: Groups, anchor: Array) -> Totals:
    """A chunk of rows at a time, since all their products would be many times the table."""
    total, width = anchor.shape[1], source.width(source.rows, 4 * (source.task.k + 2) ** 2)

    def by_chunk(leaf: Array, fill: int = 0) -> Array:
        widths = [(0, -len(leaf) % width)] + [(0, 0)] * (leaf.ndim - 1)
        return jnp.pad(leaf, widths, constant_values=fill).reshape(-1, width, *leaf.shape[1:])

    def of_rows(table: Table, codes: Array) -> Totals:
        own = anchor.T.take(codes, 0, mode="clip").T
        return first_axis(Totals.of(Terms.of(_entries(source.task, table), own)))

    @jax.checkpoint
    def add(sums: Totals, chunk: tuple[Table, Array]) -> tuple[Totals, None]:
        def scatter(whole: Array, part: Array) -> Array:
            return whole.at[chunk[1]].add(part, mode="drop", wrap_negative_indices=False)

        return jax.tree.map(scatter, sums, of_rows(*chunk)), None

    chunks = jax.tree.map(by_chunk, source.table), by_chunk(groups.codes, -1)
    shapes = jax.eval_shape(of_rows, *jax.tree.map(lambda leaf: leaf[0], chunks))
    zeros = jax.tree.map(lambda part: jnp.zeros((total, *part.shape[1:]), part.dtype), shapes)
    return last_axis(lax.scan(add, zeros, chunks)[0])


def _of_windows(source: Source, windows: Windows) -> Pooled:
    """All chunks are cut first. Inside the loop, each would send back a gradient for every row."""
    total, (before, width) = source.rows, chunk_shape(source, windows.longest)
    rows = jnp.arange(0, total, width)[:, None] + jnp.arange(-before, width)
    chunks = jax.vmap(lambda rows: cut(source, windows, jnp.zeros(total), rows, width))(rows)

    @jax.checkpoint
    def of_chunk(chunk: Chunk) -> Pooled:
        own = _entries(source.task, chunk.table, chunk.clock)
        return each_window(chunk, (own, own), Pooled.of, lambda window, _: first_axis(window))

    pooled = lax.map(of_chunk, chunks)
    return last_axis(jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2)[:total], pooled))


def _entries(task: Task, table: Table, clock: Any = None) -> Entries:
    """A finite row of weight zero keeps its values, so that its weight has a derivative."""
    plain = PLANS["plain"]
    rows = entries(Problem(*task.pose(table), plain), clock)
    if table.weights is None:
        return rows
    free = entries(Problem(*task.pose(table._replace(weights=None)), plain), clock)
    weights = finite(table.weights.data).astype(task.dtype)
    weights = jnp.where(weights >= 0, weights, 0)
    logs = free.weight * jnp.log(jnp.where(weights > 0, weights, 1))
    tally = rows.tally._replace(log_weight=logs)
    return Entries(tally, free.values, weights * free.weight, rows.clock)


def _sums(point: Fitted, totals: Totals, ridge: Array) -> tuple[Sums, dict[str, Array]]:
    slopes, T, products = point.slopes, point.whitener, jnp.moveaxis(totals.products, -1, 0)
    weight, sums, squares = products[:, 0, 0], products[:, 0, 1:], products[:, 1:, 1:]
    to_residual = jnp.concatenate([-slopes, jnp.ones_like(weight)[:, None]], 1)
    with_residual = (squares * to_residual[:, None]).sum(-1)
    tss = squares[:, -1, -1]
    if not point.spec.options.intercept:
        own_constant = has(point.solution.outcome.flags, Note.CENTRED) & (weight > 0)
        tss -= jnp.where(
            own_constant, jnp.square(sums[:, -1]) / jnp.where(own_constant, weight, 1), 0
        )
    penalised = squares[:, :-1, :-1] + ridge[:, None, None] * jnp.eye(T.shape[-1], dtype=T.dtype)
    summed = Sums(
        weight=weight,
        x=sums[:, :-1],
        residual=(sums * to_residual).sum(-1),
        rss=(with_residual * to_residual).sum(-1),
        tss=tss,
        whitened=matmul(T.mT, matmul(penalised, T)),
        log_weight=totals.tally.log_weight,
    )
    return summed, {"gradient": (with_residual[:, :-1] - ridge[:, None] * slopes) / units(point)}
