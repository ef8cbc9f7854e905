"""The second pass on whole arrays, where JAX can differentiate it."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxols.boundary.programs import compiled
from jaxols.boundary.strided import Buffer
from jaxols.boundary.transfer import standard_promotion
from jaxols.boundary.wide import whole
from jaxols.core.derivatives.point import Point
from jaxols.core.derivatives.rule import only_where
from jaxols.core.loops import forms_for, materialise
from jaxols.core.problem import Operands, Spec
from jaxols.core.solution import Solution
from jaxols.core.status import FAILED, has
from jaxols.core.whitened import Whitened, whiten


def all_rows(point: Point, x: Array) -> Whitened:
    """From `x = point.data.X.mT`. A finite row of weight zero stays, for its derivative."""
    spec, data, size = point.spec, point.data, point.solution.outcome.residual_norm[..., None]
    root_weight = jnp.sqrt(point.weight) if spec.options.intercept else None
    residual = jnp.where(size > 0, point.residuals(data), 0) / jnp.where(size > 0, size, 1)
    counts = None if data.counts is None else jnp.maximum(data.counts, 1)
    codes = None
    if point.buffers.codes is not None and spec.views.codes is not None:
        codes = whole(point.buffers.codes, spec.views.codes).high.mT
    q = whiten(x, point.whitener, root_weight)
    return Whitened(q, residual, data.weight, counts, codes)


def sums_of_rows(spec: Spec, buffers: Operands[Buffer], solution: Solution) -> tuple[Any, Point]:
    assert spec.then is not None
    point = Point(spec, buffers, solution, only_dual=False)
    return spec.then.add_up(spec, all_rows(point, materialise(point.data.X.mT))), point


def on_whole_arrays(spec: Spec, buffers: Operands[Buffer], solution: Solution) -> Any:
    assert spec.then is not None
    sums, point = sums_of_rows(spec, buffers, solution)
    return spec.then.finish(spec, spec.summed(sums), point.solution)


@compiled(static=1, regions=500)
@partial(jax.checkpoint, static_argnums=0)
def extra_tangent(
    spec: Spec,
    buffers: Operands[Buffer],
    solution: Solution,
    changes: dict[str, Array],
    moved: Solution,
) -> Any:
    """How `Outcome.extra` moves, when some operands have `changes` and the solution has `moved`."""
    structure: Any
    leaves, structure = jax.tree.flatten(solution)
    tangents = {i: t for i, t in enumerate(structure.flatten_up_to(moved)) if t is not None}

    def extra(values: dict[str, Array], moving: dict[int, Array]) -> Any:
        operands = buffers._replace(
            **{name: getattr(buffers, name)._replace(data=value) for name, value in values.items()}
        )
        at = structure.unflatten(moving.get(i, leaf) for i, leaf in enumerate(leaves))
        return on_whole_arrays(spec, operands, at)

    values = {name: getattr(buffers, name).data for name in changes}
    with standard_promotion(), forms_for(cpu=False):
        result, change = jax.jvp(
            extra, (values, {i: leaves[i] for i in tangents}), (changes, tangents)
        )
        change = jax.tree.map(lambda t: None if t.dtype == jax.dtypes.float0 else t, change)
        return only_where(~has(solution.outcome.flags, FAILED), change, result)
