"""The rows of one call as stored digests. Calls of any length share a few programs."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxols.boundary.meshes import gathered
from jaxols.boundary.programs import compiled
from jaxols.boundary.progress import with_bar
from jaxols.boundary.strided import Buffer, compact
from jaxols.boundary.transfer import (
    any_jax,
    any_traced,
    eager_scope,
    fresh,
    numpy_scope,
    on_one_cpu,
    placed_like,
    standard_promotion,
)
from jaxols.core import merging
from jaxols.core.derivatives.extra import sums_of_rows
from jaxols.core.eager import ONE_THREAD
from jaxols.core.engine import without_derivatives
from jaxols.core.loops import forms_for
from jaxols.core.merging import Stored
from jaxols.core.plan import PLANS, Plan
from jaxols.core.problem import Operands, Spec, posed
from jaxols.core.ragged.engine import digest_table
from jaxols.core.ragged.sources import HostSource, Source
from jaxols.core.ragged.tangent import Arguments
from jaxols.core.ragged.task import Groups, Task
from jaxols.core.solution import Solution, with_extra
from jaxols.core.threads import map_in_threads
from jaxols.front.call import Call
from jaxols.front.table import as_one_table

# The values in a piece, and its fewest rows, for each of the sizes that are compiled.
_PIECES = (1 << 15, 16), (1 << 18, 128), (1 << 21, 1024)


def digest_rows(call: Call) -> Stored:
    given = list(call.arrays.values())
    call = call.replaced(gathered(call.arrays)).laid_out()
    if any_traced(given) or not on_one_cpu(given):
        spec = call.specify()[0]
        rows = max(spec.n, spec.p + 2)
        rows = rows if any_traced(given) else 1 << (rows - 1).bit_length()
        with standard_promotion():
            return (call if rows == spec.n else _padded(call, rows)).run(_on_device)[0]

    def of_piece(piece: Call) -> Stored:
        stored, doubts = piece.run(functools.partial(_on_host, False))[0]
        return piece.run(functools.partial(_on_host, True))[0][0] if doubts.any() else stored

    with numpy_scope():
        parts = over_pieces(call.replaced(jax.tree.map(np.asarray, call.arrays)), of_piece)
        stored = jax.tree.map(np.asarray, functools.reduce(_merge_on_host, parts))
    return _placed(call, given, stored)


def digest_groups(call: Call, codes: Any, count: int) -> Stored:
    given = [*call.arrays.values(), codes]
    task, arguments, on_host = as_one_table(call, Groups(gathered(codes)), count)
    task = task._replace(options=task.options._replace(intercept=True))
    regressions = math.prod(call.specify()[0].batch_shape) * count
    if not on_host:
        return _groups_on_device(task, regressions, arguments)
    with numpy_scope():
        table, layout, ridge = arguments
        stored = digest_table(HostSource(task, table), layout, ridge)
        stored = jax.tree.map(lambda leaf: np.moveaxis(leaf[:regressions], 0, -1), stored)
    return _placed(call, given, stored)


def merged_across(stored: Stored, axes: tuple[str, ...]) -> Stored:
    """Inside `shard_map`: this device's digests with those of the others along the `axes`."""
    widest = stored.mean.dtype

    def with_plan(plan: Plan, stored: Stored) -> Stored:
        dtype = np.dtype(np.float64) if plan.float64 else widest
        with jax.enable_x64(dtype == np.float64), standard_promotion(), forms_for(cpu=plan.cpu):
            return Stored.of(merging.merge_across(plan, stored.load(dtype), axes), widest)

    return without_derivatives(with_plan, stored)


def second_sums(call: Call, solution: Solution) -> Any:
    """What the robust errors of a call of NumPy arrays need of its rows, given the fit of all."""

    def run(spec: Spec, buffers: Operands[Buffer]) -> Any:
        return _sums(spec, buffers, fresh(solution))

    return functools.reduce(added, over_pieces(call.laid_out(), lambda piece: piece.run(run)[0]))


def added[T](first: T, second: T) -> T:
    return jax.tree.map(np.add, first, second)


def with_robust_errors(spec: Spec, sums: Any, solution: Solution) -> Solution:
    with numpy_scope():
        extra = _finish(spec, *fresh((sums, solution)))
        return with_extra(solution, jax.tree.map(np.asarray, extra))


def over_pieces[T](call: Call, function: Callable[[Call], T]) -> Iterator[T]:
    """`function` of a laid-out call's rows, in order, in pieces of a few sizes, on threads."""
    spec = call.specify()[0]
    per_row = math.prod(spec.design_shape) * spec.k + math.prod(spec.batch_shape)
    # Merging takes as long as some tens of rows for each column.
    sizes = [max(values // per_row, rows * (spec.p + 2) // 8, rows) for values, rows in _PIECES]
    whole = spec.n // sizes[-1] * sizes[-1]
    size = max(s for s in sizes if s <= 2 * (spec.n - whole) or s == sizes[0])
    spans = [(start, sizes[-1], False) for start in range(0, whole, sizes[-1])]
    spans += [(start, size, True) for start in range(whole, max(spec.n, 1), size)]

    def of_span(span: tuple[int, int, bool]) -> tuple[int, T]:
        return min(span[1], spec.n - span[0]), function(_piece(call, *span))

    parts = map(of_span, spans) if len(spans) == 1 else map_in_threads(of_span, spans)
    return (part for _, part in with_bar(parts, "Rows", spec.n, lambda part: part[0]))


def _piece(call: Call, start: int, length: int, masked: bool) -> Call:
    """One that would pass the last row is moved back if it can be, and hides the rows it gains."""
    axis = call.arrays["ridge"].ndim
    first = max(min(start, call.arrays["y"].shape[axis] - length), 0)

    def cut(array: Any) -> np.ndarray:
        return compact(array[(*[slice(None)] * axis, slice(first, first + length))])

    piece = call.replaced({n: a if n == "ridge" else cut(a) for n, a in call.arrays.items()})
    return _padded(piece, length, start - first) if masked else piece


def _padded(call: Call, length: int, hidden: int = 0) -> Call:
    """With this many rows, and a mask that leaves out the new ones and the first `hidden`."""
    axis, arrays = call.arrays["ridge"].ndim, dict(call.arrays)
    real = arrays["y"].shape[axis]
    arrays["mask"] = (np.arange(real) >= hidden)[(None,) * axis] & arrays.get("mask", True)
    for name in arrays.keys() - {"ridge"} if real < length else ():
        widths = [(0, (length - real) * (a == axis)) for a in range(arrays[name].ndim)]
        arrays[name] = (jnp if any_jax([arrays[name]]) else np).pad(arrays[name], widths)
    return call.replaced(arrays)


def _placed(call: Call, given: list[Any], stored: Stored) -> Stored:
    if not call.in_jax:
        return stored
    with eager_scope():
        return placed_like(given, stored)


@compiled(static=2, regions=400, compiler_options=ONE_THREAD)
def _on_host(careful: bool, spec: Spec, buffers: Operands[Buffer]) -> tuple[Stored, Array]:
    with posed(spec, buffers, PLANS["core"]) as problem:
        digests, doubts = merging.digest(problem, careful)
        return Stored.of(digests, np.float64), doubts


@compiled(static=1, regions=600)
def _on_device(spec: Spec, buffers: Operands[Buffer]) -> Stored:
    widest = jax.dtypes.canonicalize_dtype(float)

    def with_plan(plan: Plan, buffers: Operands[Buffer]) -> Stored:
        with posed(spec, buffers, plan) as problem:
            return Stored.of(merging.digest(problem)[0], widest)

    return without_derivatives(with_plan, buffers)


@compiled(static=2, regions=1200)
def _groups_on_device(task: Task, regressions: int, arguments: Arguments) -> Stored:
    widest = jax.dtypes.canonicalize_dtype(float)

    def with_plan(plan: Plan, arguments: Arguments) -> Stored:
        table, layout, ridge = arguments
        with posed(*task.pose(table), plan):
            stored = digest_table(Source(task, plan, table), layout, ridge)
            return jax.tree.map(
                lambda a: jnp.moveaxis(a[:regressions], 0, -1).astype(widest), stored
            )

    return without_derivatives(with_plan, arguments)


@compiled(static=0, regions=100, compiler_options=ONE_THREAD)
def _merge_on_host(first: Stored, second: Stored) -> Stored:
    dtype = np.dtype(np.float64)
    with standard_promotion():
        return Stored.of(merging.merge(PLANS["core"], first.load(dtype), second.load(dtype)), dtype)


@compiled(static=1, regions=200, compiler_options=ONE_THREAD)
def _sums(spec: Spec, buffers: Operands[Buffer], solution: Solution) -> Any:
    with standard_promotion(), forms_for(cpu=True):
        return sums_of_rows(spec, buffers, solution)[0]


@compiled(static=1, regions=100)
def _finish(spec: Spec, sums: Any, solution: Solution) -> Any:
    assert spec.then is not None
    with standard_promotion():
        return spec.then.finish(spec, sums, solution)
