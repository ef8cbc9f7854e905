"""The rows of one call as stored digests."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxols.boundary.meshes import gathered
from jaxols.boundary.programs import compiled
from jaxols.boundary.strided import Buffer
from jaxols.boundary.transfer import (
    any_traced,
    eager_scope,
    numpy_scope,
    on_one_cpu,
    placed_like,
    standard_promotion,
)
from jaxols.core import merging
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
from jaxols.front.call import Call
from jaxols.front.pieces import over_pieces, padded
from jaxols.front.table import as_one_table


def digest_rows(call: Call) -> Stored:
    given = list(call.arrays.values())
    call = call.replaced(gathered(call.arrays)).laid_out()
    if any_traced(given) or not on_one_cpu(given):
        spec = call.specify()[0]
        rows = max(spec.n, spec.p + 2)
        rows = rows if any_traced(given) else 1 << (rows - 1).bit_length()
        with standard_promotion():
            return (call if rows == spec.n else padded(call, rows)).run(_on_device)[0]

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
