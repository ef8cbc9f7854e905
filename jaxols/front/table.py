"""A call whose regressions take their rows from one long table."""

import dataclasses
import math
from functools import partial
from itertools import dropwhile
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxols.boundary.lazy import Columns, EndToEnd
from jaxols.boundary.options import check_size
from jaxols.boundary.programs import compiled
from jaxols.boundary.strided import Buffer, Shape
from jaxols.boundary.transfer import (
    any_jax,
    any_traced,
    as_jax,
    eager_scope,
    fresh,
    numpy_scope,
    on_one_cpu,
    own_transfers,
    placed_like,
    standard_promotion,
)
from jaxols.core.loops import forms_for
from jaxols.core.plan import PLANS
from jaxols.core.problem import Operands, SecondPass, Spec, Unfinished
from jaxols.core.ragged.engine import end_to_end, solve, solve_table
from jaxols.core.ragged.second_pass import second_pass
from jaxols.core.ragged.sources import HostSource, Source
from jaxols.core.ragged.tangent import Arguments
from jaxols.core.ragged.task import Groups, Layout, Table, Task, rounded_up
from jaxols.core.solution import Solution, with_extra
from jaxols.front.call import Call
from jaxols.front.layout import arranged, arrangements
from jaxols.statistics.fit import Fit

_AFTER_THE_ROWS = {"X": 1, "codes": 1}


def fit_table(call: Call, layout: Layout, regressions: int, min_rows: int = 1) -> Fit:
    """The regressions become the last batch axis before any outcomes."""
    given = [*call.arrays.values(), *jax.tree.leaves(layout)]
    task, arguments, on_host = as_one_table(call, layout, regressions)
    (spec, many), task = call.specify(), task._replace(min_rows=min_rows)
    shape = (*spec.batch_shape, regressions)
    if on_host:
        with numpy_scope():
            solution = _shaped(shape, many, _solve_on_host(task, spec.then, *arguments))
        if call.in_jax:
            with eager_scope():
                solution = placed_like(given, solution)
        return call.result(solution, many)

    with own_transfers():
        table, layout, ridge = arguments
        solution = solve(task, (table._replace(codes=None), layout, ridge))
        if spec.then:
            solution = _with_second_pass(task, spec.then, table, layout, ridge, solution)
        return call.result(_shaped_on_device(shape, many, solution), many)


def as_one_table(call: Call, layout: Layout, regressions: int) -> tuple[Task, Arguments, bool]:
    """The batch end to end, and whether it is on the host."""
    given = [*call.arrays.values(), *jax.tree.leaves(layout)]
    call.in_jax |= any_jax(given)
    spec, _ = call.specify()
    task = Task(spec.options, spec.dtype, spec.count_dtype, spec.k, across=spec.across)
    shape = (*spec.batch_shape, regressions)
    check_size("The fits", math.prod(shape) * spec.values_of_a_fit)
    # Leading axes of length one are left to broadcasting, which keeps a shared table plain.
    arrays = {
        name: arranged(call.arrays[name], tuple(dropwhile(lambda axis: axis is None, order)))
        for name, order in arrangements({n: a.shape for n, a in call.arrays.items()}).items()
    }
    if not any_traced(given) and on_one_cpu(given):
        with numpy_scope():
            return (
                task,
                _joined_on_host(spec, shape, *jax.tree.map(_on_host, (arrays, layout))),
                True,
            )
    with own_transfers():
        buffers = {name: as_jax(array) for name, array in arrays.items()}
        # Under a transformation, the caller's program has its own shapes anyway.
        return task, _joined(spec, shape, not any_traced(given), buffers, fresh(layout)), False


def second_sums_of_groups(call: Call, codes: np.ndarray, solution: Solution) -> Any:
    """What robust errors need of these rows, given the fits of all rows of their groups."""
    spec, many = call.specify()
    assert spec.then is not None
    count = solution.outcome.flags.shape[0]
    task, (table, layout, ridge), _ = as_one_table(call, Groups(codes), count)

    def joined(leaf: Any) -> np.ndarray:
        # A table without rows has been given spare regressions.
        return np.resize(leaf.swapaxes(0, many), (len(ridge), *leaf.shape[1 + many :]))

    solution = jax.tree.map(joined, solution)
    with numpy_scope():
        sums = second_pass(HostSource(task, table), Unfinished(spec.then), layout, ridge, solution)
    return _shaped((*spec.batch_shape, count), many, sums)


def outcomes_last(solution: Solution) -> Solution:
    """From the batch axes (..., outcomes, groups)."""
    last = solution.outcome.flags.ndim - 1
    return jax.tree.map(lambda leaf: leaf.swapaxes(last - 1, last), solution)


def _on_host(array: Any) -> Any:
    return np.asarray(array) if isinstance(array, jax.Array) else array


def _joined_on_host(spec: Spec, shape: Shape, arrays: dict[str, Any], layout: Layout) -> Arguments:
    """The whole batch as one table, with none of its values copied."""
    batch = (*spec.batch_shape, spec.n)
    if not math.prod(batch) * shape[-1]:
        buffers = {name: Buffer(np.zeros(a.shape, a.dtype)) for name, a in arrays.items()}
        return jax.device_get(_joined(spec, shape, True, buffers, layout))
    ridge = np.broadcast_to(arrays.pop("ridge")[..., None].astype(np.float64), shape).reshape(-1)
    X = arrays["X"]
    if isinstance(X, np.ndarray) and X.ndim == 2 and X.flags.fnc:
        # As pandas and Polars give it. Whole rows would be gathered a value at a time.
        arrays["X"] = Columns(list(X.T), len(X), X.dtype)
    if spec.batch_shape:
        layout = _repeated(np, layout, shape)
        arrays = {n: EndToEnd(a, batch, _AFTER_THE_ROWS.get(n, 0)) for n, a in arrays.items()}
    return _table({name: Buffer(array) for name, array in arrays.items()}), layout, ridge


@compiled(static=3, regions=20)
@standard_promotion()
def _joined(
    spec: Spec, shape: Shape, round_up: bool, buffers: dict[str, Buffer], layout: Layout
) -> Arguments:
    """The whole batch as one table, with at least one row and one regression."""
    rows, regressions = math.prod(spec.batch_shape) * spec.n, math.prod(shape)

    def padded(array: Any, length: int, fill: int = 0) -> Any:
        extra = (rounded_up(length) if round_up else max(length, 1)) - length
        return jnp.pad(array, [(0, extra)] + [(0, 0)] * (array.ndim - 1), constant_values=fill)

    def join(name: str, array: Any) -> Any:
        rest = array.shape[array.ndim - _AFTER_THE_ROWS.get(name, 0) :]
        whole = jnp.broadcast_to(array, (*spec.batch_shape, spec.n, *rest))
        return padded(whole.reshape(rows, *rest), rows)

    ridge = jnp.broadcast_to(buffers.pop("ridge").data[..., None], shape).astype(float)
    table = {name: jax.tree.map(partial(join, name), part) for name, part in buffers.items()}
    layout = _repeated(jnp, layout, shape)
    if isinstance(layout, Groups):
        layout = Groups(padded(layout.codes, rows, -1))
    else:
        layout = jax.tree.map(partial(padded, length=rows), layout)
        layout = dataclasses.replace(layout, longest=rounded_up(layout.longest, 1))
    return _table(table), layout, padded(ridge.ravel(), regressions)


def _table(buffers: dict[str, Any]) -> Table:
    return Operands._make(map(buffers.get, Operands._fields))


def _repeated(xp: Any, layout: Layout, shape: Shape) -> Layout:
    times = math.prod(shape[:-1])
    spread = jax.tree.map(lambda leaf: xp.broadcast_to(leaf, (times, len(leaf))), layout)
    return end_to_end(spread, shape[-1], xp)


def _solve_on_host(
    task: Task, then: SecondPass | None, table: Table, layout: Layout, ridge: Any
) -> Solution:
    solution = solve_table(HostSource(task, table._replace(codes=None)), layout, ridge)
    if then is None:
        return solution
    return with_extra(solution, second_pass(HostSource(task, table), then, layout, ridge, solution))


@compiled(static=2, regions=1500)
@standard_promotion()
def _with_second_pass(
    task: Task, then: SecondPass, table: Table, layout: Layout, ridge: Any, solution: Solution
) -> Solution:
    source = Source(task, PLANS["plain"], table)
    if not task.across:
        return with_extra(solution, second_pass(source, then, layout, ridge, solution))
    sums = jax.lax.psum(second_pass(source, Unfinished(then), layout, ridge, solution), task.across)
    with forms_for(cpu=False):
        return with_extra(solution, then.finish(task.pose(table)[0], sums, solution))


def _shaped(shape: Shape, many: bool, solution: Solution) -> Solution:
    def unfold(leaf: Any) -> Any:
        leaf = leaf[: math.prod(shape)].reshape(shape + leaf.shape[1:])
        return leaf.swapaxes(len(shape) - 2, len(shape) - 1) if many else leaf

    return jax.tree.map(unfold, solution)


_shaped_on_device = compiled(static=2, regions=20)(_shaped)
