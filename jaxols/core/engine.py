"""The core's entry point: one problem, eagerly or inside JAX's transformations."""

import dataclasses
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from jaxols.boundary.strided import Buffer, View
from jaxols.boundary.transfer import standard_promotion
from jaxols.core.ladder import Rung, climb, first_pass, outstanding, rungs
from jaxols.core.plan import PLANS, Plan
from jaxols.core.problem import Operands, Problem, Spec, working_dtype
from jaxols.core.solution import Solution
from jaxols.core.threads import share_out, solve_shares


def solve_on_cpu(spec: Spec, buffers: Operands[Buffer]) -> Solution:
    """Solve concrete arrays and wait for the result, whose leaves may be NumPy or JAX arrays."""
    shares = share_out(spec)
    if shares is None:
        return _ALL_CORES.solve(spec, buffers)
    placed = Operands._make(
        buffer and jax.device_put(buffer._replace(offset=None))._replace(offset=buffer.offset)
        for buffer in buffers
    )
    return solve_shares(_ONE_CORE.solve, spec, placed, shares)


class _Stepwise:
    """The ladder as separate programs, so that a step is compiled only once data needs it."""

    def __init__(self, plan: Plan, **options: Any) -> None:
        def first(spec: Spec, buffers: Operands[Buffer]) -> tuple[Solution, Array]:
            with _tracing(spec, plan):
                solution = first_pass(Problem(spec, buffers, plan))
                return solution, outstanding(solution)

        def extra(
            spec: Spec, rung: Rung, buffers: Operands[Buffer], solution: Solution
        ) -> tuple[Solution, Array]:
            with _tracing(spec, plan):
                solution = climb(Problem(spec, buffers, plan), rung, solution)
                return solution, outstanding(solution)

        # XLA prefers 256-bit vectors even where wider ones are faster.
        jit = partial(jax.jit, compiler_options={"xla_cpu_prefer_vector_width": 512, **options})
        self._first = jit(first, static_argnums=0)
        self._extra = jit(extra, static_argnums=(0, 1), donate_argnums=3)

    def solve(self, spec: Spec, buffers: Operands[Buffer]) -> Solution:
        solution, flags = self._first(spec, buffers)
        for rung in rungs(spec):
            if int(np.asarray(flags)) & rung.todo:
                solution, flags = self._extra(spec, rung, buffers, solution)
        return solution


_ALL_CORES = _Stepwise(PLANS["cpu"])
_ONE_CORE = _Stepwise(
    PLANS["core"],
    xla_disable_hlo_passes="cpu-parallel-task-assigner",
    xla_cpu_multi_thread_eigen=False,
)


@partial(jax.jit, static_argnums=0)
def solve(spec: Spec, buffers: Operands[Buffer]) -> Solution:
    """Solve JAX arrays in one program, for whichever device it is lowered."""

    @jax.custom_batching.custom_vmap
    def batched(buffers: Operands[Buffer]) -> Solution:
        cpu, gpu, tpu = (partial(solve_with, spec, PLANS[name]) for name in ("cpu", "gpu", "tpu"))
        return lax.platform_dependent(buffers, cpu=cpu, tpu=tpu, default=gpu)

    batched.def_vmap(partial(_add_batch_axis, spec))
    return batched(buffers)


def solve_with(spec: Spec, plan: Plan, buffers: Operands[Buffer]) -> Solution:
    with _tracing(spec, plan):
        problem = Problem(spec, buffers, plan)
        solution = first_pass(problem)
        for rung in rungs(spec):
            solution = climb(problem, rung, solution)
        return solution


@contextmanager
def _tracing(spec: Spec, plan: Plan) -> Iterator[None]:
    """The core's own rules for types, whatever the caller's are. They are local to the thread."""
    wide = working_dtype(spec, plan) == np.float64 or spec.count_dtype == np.int64
    with jax.enable_x64(wide), standard_promotion():
        yield


def _add_batch_axis(
    spec: Spec, size: int, mapped: list[Any], buffers: Operands[Buffer]
) -> tuple[Solution, Solution]:
    """`vmap` as one more batch axis. Mapping the loops would run every step on every regression."""

    def extend(view: View, buffer: Buffer, is_mapped: Buffer) -> View:
        if not is_mapped.data:
            return View((1, *view.shape), (0, *view.strides))
        return View.of((size, *view.shape), (math.prod(buffer.data.shape[1:]), *view.strides))

    parts = zip(spec.views, buffers, mapped[0], strict=True)
    views = Operands._make(None if part[0] is None else extend(*part) for part in parts)
    solution = solve(dataclasses.replace(spec, views=views), buffers)
    is_mapped = jax.tree.map(lambda leaf: len(leaf) == size, solution)
    return jax.tree.map(lambda leaf, m: leaf if m else leaf[0], solution, is_mapped), is_mapped
