"""Robust errors of rows that come in parts: sums over each part, given the fit of all."""

import functools
from typing import Any

import jax
import numpy as np

from jaxols.boundary.programs import compiled
from jaxols.boundary.strided import Buffer
from jaxols.boundary.transfer import fresh, numpy_scope, standard_promotion
from jaxols.core.derivatives.extra import sums_of_rows
from jaxols.core.eager import ONE_THREAD
from jaxols.core.loops import forms_for
from jaxols.core.problem import Operands, Spec
from jaxols.core.solution import Solution, with_extra
from jaxols.front.call import Call
from jaxols.front.pieces import over_pieces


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


@compiled(static=1, regions=200, compiler_options=ONE_THREAD)
def _sums(spec: Spec, buffers: Operands[Buffer], solution: Solution) -> Any:
    with standard_promotion(), forms_for(cpu=True):
        return sums_of_rows(spec, buffers, solution)[0]


@compiled(static=1, regions=100)
def _finish(spec: Spec, sums: Any, solution: Solution) -> Any:
    assert spec.then is not None
    with standard_promotion():
        return spec.then.finish(spec, sums, solution)
