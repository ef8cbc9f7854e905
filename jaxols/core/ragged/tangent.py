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
from jaxols.core.plan import PLANS
from jaxols.core.problem import Problem
from jaxols.core.ragged.pooled import Pooled, Terms, Totals
from jaxols.core.ragged.sources import Source
from jaxols.core.ragged.tally import Entries, entries
from jaxols.core.ragged.task import Groups, Layout, Table, Task
from jaxols.core.ragged.windows import cut, each_window, whole_lanes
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
    total = anchor.shape[1]
    if isinstance(layout, Groups):
        rows = _entries(task, table)
        each = Totals.of(Terms.of(rows, anchor.take(layout.codes, 1, mode="clip")))
        add_up = partial(jax.ops.segment_sum, segment_ids=layout.codes, num_segments=total)
        pooled = Pooled(jax.tree.map(lambda part: add_up(part.T).T, each), anchor)
    else:
        width, source = whole_lanes(total), Source(task, PLANS["plain"], table)
        chunk = cut(source, layout, jnp.zeros(total), jnp.arange(width), width)
        rows = _entries(task, chunk.table, chunk.clock)
        pooled = each_window(
            chunk, (rows, rows), Pooled.of, lambda w, _: jax.tree.map(jnp.transpose, w)
        )
        pooled = jax.tree.map(lambda leaf: leaf[:total].T, pooled)
    return pooled._replace(anchor=pooled.anchor - centre[0]).about(centre[1]).totals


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
