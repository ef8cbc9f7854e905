"""The form of an accumulator, and the programs that merge and solve one of that form."""

import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxols.boundary.options import Options
from jaxols.boundary.programs import compiled
from jaxols.boundary.strided import Buffer, Shape, View
from jaxols.boundary.transfer import any_jax, fresh, numpy_scope, own_transfers
from jaxols.core import merging
from jaxols.core.engine import without_derivatives
from jaxols.core.merging import Stored
from jaxols.core.plan import PLANS, Plan
from jaxols.core.problem import Operands, Problem, Spec, posed
from jaxols.core.solution import Solution
from jaxols.front.table import outcomes_last


class Form(NamedTuple):
    """What accumulators must have in common to merge. With groups, those are the last axis."""

    options: Options
    k: int
    batch_shape: Shape
    design_shape: Shape
    many: bool
    num_groups: int | None = None
    names: tuple[tuple[Hashable, ...], ...] = ((), ())
    """Of the columns of `X` and of `y`, if they came in tables."""


def check_alike(first: Form, second: Form) -> None:
    meanings = {
        "options": "intercept or missing",
        "k": "number of columns",
        "num_groups": "num_groups",
        "many": "axis of outcomes",
        "batch_shape": "batch shape",
    }
    for name, meaning in meanings.items():
        a, b = getattr(first, name), getattr(second, name)
        if a != b:
            shown = "" if name in ("options", "many") else f": {a} and {b}"
            raise ValueError(f"These rows differ from the earlier ones in their {meaning}{shown}")
    for own, new in zip(first.names, second.names, strict=True):
        if any(a != b and b in own for a, b in zip(own, new, strict=False)):
            raise ValueError(f"The columns {list(own)} have come in another order: {list(new)}")
    if first.design_shape != second.design_shape:
        raise ValueError(
            "The regressions share their design and weights in one chunk, but not in the other. "
            'Give each argument the same batch axes every time, or pass missing="drop".'
        )


def run_step(step: Callable[..., Any], form: Form, dtype: np.dtype, *arrays: Any) -> Any:
    form = form._replace(names=())
    if any_jax(jax.tree.leaves(arrays)):
        with own_transfers():
            return _with_plan(step, form, dtype, False, *fresh(arrays))
    with numpy_scope():
        return jax.tree.map(np.asarray, _with_plan(step, form, dtype, True, *fresh(arrays)))


@compiled(static=4, regions=300)
def _with_plan(
    step: Callable[..., Any], form: Form, dtype: np.dtype, on_host: bool, *arrays: Any
) -> Any:
    widest, whole = (jax.dtypes.canonicalize_dtype(kind) for kind in (float, int))
    dtype = jax.dtypes.canonicalize_dtype(dtype)

    def with_plan(plan: Plan, arrays: tuple[Any, ...]) -> Any:
        with posed(*_stand_in(form, dtype, whole), plan) as problem:
            return step(problem, form, widest, *arrays)

    return with_plan(PLANS["cpu"], arrays) if on_host else without_derivatives(with_plan, arrays)


def _stand_in(form: Form, dtype: np.dtype, count_dtype: np.dtype) -> tuple[Spec, Operands[Buffer]]:
    """A problem that has the accumulator's shapes, and no values."""
    n, designs = form.k + 2, form.design_shape
    shapes = (*designs, n, form.k), (*form.batch_shape, n), designs
    views = Operands(*(View(shape, (0,) * len(shape)) for shape in shapes))
    options = form.options._replace(drop_missing=False)
    return Spec(views, options, dtype, count_dtype), Operands(*[Buffer(np.zeros(1))] * 3)


def merged(
    problem: Problem, _: Form, widest: np.dtype, first: Stored, second: Stored, *roundings: Array
) -> tuple[Stored, Array]:
    both = merging.merge(problem.plan, first.load(problem.dtype), second.load(problem.dtype))
    return Stored.of(both, widest), jnp.maximum(*roundings)


def solved(
    problem: Problem, form: Form, _: np.dtype, stored: Stored, rounding: Array, ridge: Array
) -> Solution:
    problem.data_eps = jnp.maximum(rounding, float(np.finfo(stored.mean.dtype).eps) ** 2)
    ridge = jnp.broadcast_to(ridge, form.design_shape).reshape(math.prod(form.design_shape))
    solution = merging.solve(problem, stored.load(problem.dtype), ridge)
    return outcomes_last(solution) if form.many and form.num_groups else solution
