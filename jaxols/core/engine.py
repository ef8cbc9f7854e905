"""The core's entry point for JAX arrays: eagerly, or inside any of JAX's transformations."""

import dataclasses
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero, zero_from_primal

from jaxols.boundary.meshes import on_each_device
from jaxols.boundary.programs import compiled
from jaxols.boundary.strided import Buffer, View
from jaxols.boundary.transfer import (
    any_traced,
    eager_scope,
    on_device,
    on_one_cpu,
    placed_like,
    standard_promotion,
)
from jaxols.core import merging
from jaxols.core.derivatives.extra import extra_tangent, on_whole_arrays
from jaxols.core.derivatives.rule import tangent
from jaxols.core.eager import solve_on_cpu
from jaxols.core.ladder import climb_all, first_pass
from jaxols.core.loops import forms_for
from jaxols.core.plan import PLANS, Plan
from jaxols.core.problem import Operands, Spec, posed
from jaxols.core.rows import read_ridge
from jaxols.core.second_pass import second_pass
from jaxols.core.solution import Solution, with_extra


def solve(spec: Spec, buffers: Operands[Buffer]) -> Solution:
    traced = any_traced(jax.tree.leaves(buffers))
    return (_differentiable if traced else _solve)(spec, buffers)


def solve_with(spec: Spec, plan: Plan, buffers: Operands[Buffer]) -> Solution:
    """The whole ladder as one traced computation."""
    with posed(spec, buffers, plan) as problem:
        if spec.across:
            own = merging.digest(problem)[0]
            whole = problem.in_one_block()
            ridge = read_ridge(whole, jnp.arange(whole.items))
            return merging.solve(problem, merging.merge_across(plan, own, spec.across), ridge)
        solution = climb_all(problem, first_pass(problem))
        return with_extra(solution, second_pass(problem, solution)) if spec.then else solution


def _solve(spec: Spec, buffers: Operands[Buffer]) -> Solution:
    arrays = jax.tree.leaves(buffers)
    if any_traced(arrays):
        batched = jax.custom_batching.custom_vmap(partial(_for_any_device, spec))
        batched.def_vmap(partial(_add_batch_axis, spec))
        return batched(buffers)
    with eager_scope():
        if on_one_cpu(arrays):
            return placed_like(arrays, solve_on_cpu(spec, buffers))
        return _for_any_device(spec, buffers)


@compiled(static=1, regions=900)
def _for_any_device(spec: Spec, buffers: Operands[Buffer]) -> Solution:
    if not (spec.across and spec.then):
        return on_any_device(partial(solve_with, spec), buffers)
    solution = _for_any_device(spec.first, buffers._replace(codes=None))
    with standard_promotion(), forms_for(cpu=False):
        return with_extra(solution, on_whole_arrays(spec, buffers, solution))


def on_any_device[T, R](function: Callable[[Plan, T], R], arguments: T) -> R:
    """`function` with the plan of whichever device the program is compiled for."""
    plans = {"cpu": PLANS["cpu"], "tpu": PLANS["tpu"], "default": PLANS["gpu"]}
    return lax.platform_dependent(
        arguments, **{name: partial(function, plan) for name, plan in plans.items()}
    )


def without_derivatives[T, R](function: Callable[[Plan, T], R], arguments: T) -> R:
    """`on_any_device`, for an accumulator. `vmap` would retrace its 64-bit steps in 32 bits."""

    def refuse(*_: Any) -> Any:
        raise TypeError("An accumulator has no derivatives; differentiate ols on sharded arrays")

    one_by_one = jax.custom_jvp(
        jax.custom_batching.sequential_vmap(partial(on_any_device, function))
    )
    one_by_one.defjvp(refuse)
    return one_by_one(arguments)


@on_each_device
def _add_batch_axis(
    spec: Spec, size: int, mapped: list[Any], buffers: Operands[Buffer]
) -> tuple[Solution, Solution]:
    """`vmap` as one more batch axis. Mapping the loops would run every step on every regression."""

    def extend(view: View, buffer: Buffer, is_mapped: Buffer) -> View:
        if not is_mapped.data:
            return View((1, *view.shape), (0, *view.strides))
        return View.of((size, *view.shape), (math.prod(buffer.data.shape[1:]), *view.strides))

    views = jax.tree.map(extend, spec.views, buffers, mapped[0])
    solution = _solve(dataclasses.replace(spec, views=views), buffers)
    is_mapped = jax.tree.map(lambda leaf: len(leaf) == size, solution)
    return jax.tree.map(lambda leaf, m: leaf if m else leaf[0], solution, is_mapped), is_mapped


def _solve_jvp(spec: Spec, primals: tuple[Any], tangents: tuple[Any]) -> tuple[Solution, Solution]:
    buffers = jax.tree.map(on_device, primals[0])
    solution = solve(spec, buffers)
    still = zero_from_primal(solution, symbolic_zeros=True)
    changes = {
        name: change.data
        for name in ("X", "y", "weights", "ridge")
        if (change := getattr(tangents[0], name))
        and not isinstance(change.data, SymbolicZero)
        and change.data.dtype != jax.dtypes.float0
    }
    if spec.void or not changes:
        return solution, still
    fitted = with_extra(solution, None)
    moved = tangent(spec.first, buffers._replace(codes=None), fitted, changes)
    if spec.then:
        moved = with_extra(moved, extra_tangent(spec, buffers, fitted, changes, moved))
    return solution, jax.tree.map(lambda zero, leaf: zero if leaf is None else leaf, still, moved)


_differentiable = jax.custom_jvp(_solve, nondiff_argnums=(0,))
_differentiable.defjvp(_solve_jvp, symbolic_zeros=True)
