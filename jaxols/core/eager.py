"""Solving arrays that lie on the CPU now, with only the programs that their values need."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxols.boundary.programs import compiled
from jaxols.boundary.strided import Buffer
from jaxols.core.ladder import Rung, climb, first_pass, outstanding, rungs
from jaxols.core.plan import PLANS, Plan
from jaxols.core.problem import Operands, Spec, posed
from jaxols.core.second_pass import second_pass
from jaxols.core.solution import Solution, with_extra
from jaxols.core.status import TODO
from jaxols.core.threads import is_small, share_out, solve_shares

# XLA prefers 256-bit vectors even where wider ones are faster.
_WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}
ONE_THREAD = _WIDE_VECTORS | {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_multi_thread_eigen": False,
}
"""The compiler's options for a program that has one core to itself."""


def solve_on_cpu(spec: Spec, buffers: Operands[Buffer]) -> Solution:
    """Solve and wait for the result, whose leaves may be NumPy or JAX arrays."""
    if is_small(spec):
        return _ONE_CORE.solve(spec, buffers)
    shares = share_out(spec)
    if shares is None:
        return _ALL_CORES.solve(spec, buffers)
    return solve_shares(_ONE_CORE.solve, spec, buffers, shares)


class _Stepwise:
    """The ladder as separate programs, so that a step is compiled only once data needs it."""

    def __init__(self, plan: Plan, options: dict[str, Any] = _WIDE_VECTORS) -> None:
        def first(spec: Spec, buffers: Operands[Buffer]) -> tuple[Solution, Array]:
            with posed(spec, buffers, plan) as problem:
                solution = first_pass(problem)
                return solution, outstanding(solution)

        def extra(
            spec: Spec, rung: Rung, buffers: Operands[Buffer], solution: Solution
        ) -> tuple[Solution, Array]:
            with posed(spec, buffers, plan) as problem:
                solution = climb(problem, rung, solution)
                return solution, outstanding(solution)

        def second(spec: Spec, buffers: Operands[Buffer], solution: Solution) -> Any:
            with posed(spec, buffers, plan) as problem:
                return second_pass(problem, solution)

        self._first = compiled(static=1, regions=200, compiler_options=options)(first)
        self._extra = compiled(static=2, regions=450, donate_argnums=1, compiler_options=options)(
            extra
        )
        self._second = compiled(static=1, regions=200, compiler_options=options)(second)

    def solve(self, spec: Spec, buffers: Operands[Buffer]) -> Solution:
        if spec.then is None:
            return self._fit(spec, buffers)
        solution = self._fit(spec.first, buffers._replace(codes=None))
        return with_extra(solution, jax.block_until_ready(self._second(spec, buffers, solution)))

    def _fit(self, spec: Spec, buffers: Operands[Buffer]) -> Solution:
        solution, flags = self._first(spec, buffers)
        pending = int(np.asarray(flags))
        for rung in rungs(spec) if pending & TODO else ():
            if pending & rung.todo:
                solution, flags = self._extra(spec, rung, buffers, solution)
                pending = int(np.asarray(flags))
        return solution


_ALL_CORES = _Stepwise(PLANS["cpu"])
_ONE_CORE = _Stepwise(PLANS["core"], ONE_THREAD)
