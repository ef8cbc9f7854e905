"""Running a `SecondPass` over each regression's own rows, in batches of similar lengths.

It is plain JAX, so derivatives follow from those of the solution.
"""

import dataclasses
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp

from jaxols.boundary.labels import rank
from jaxols.boundary.strided import Buffer
from jaxols.boundary.transfer import standard_promotion
from jaxols.core.derivatives.extra import on_whole_arrays
from jaxols.core.loops import ceil_div, forms_for
from jaxols.core.plan import Plan
from jaxols.core.problem import SecondPass
from jaxols.core.ragged.sources import Source, Step
from jaxols.core.ragged.spans import Padded, gather, size_classes
from jaxols.core.ragged.task import Layout, Task, Windows, rounded_up
from jaxols.core.solution import Solution, cast


def second_pass(source: Source, then: Any, layout: Layout, ridge: Any, solution: Solution) -> Any:
    """`Outcome.extra`."""
    xp, total, step = source.xp, len(ridge), _step(then)
    spans = layout.spans(xp, total)

    def run_class(low: int, high: int, most: int, extra: Any) -> Any:
        ends = ((spans.length >= low) & (spans.length <= high)).cumsum()
        length = max(high, source.task.p)
        width = source.width(most, length * (source.task.p + 2))

        def one_round(first: Any, _: None) -> tuple[None, Any, Any]:
            owner = xp.searchsorted(ends, first + xp.arange(width), "right")
            rows = gather(source, spans, owner, 0, length)
            return None, owner, source.run(step, rows, *source.take((ridge, solution), owner))

        return source.collect(one_round, ends, width, total, extra, ceil_div(most, width))

    if isinstance(layout, Windows) and xp is jnp:
        return run_class(0, layout.longest, total, None)
    extra, longest = None, layout.longest if isinstance(layout, Windows) else source.rows
    for low, high in size_classes(longest):
        most = total if isinstance(layout, Windows) else min(total, source.rows // max(low, 1))
        extra = run_class(low, min(high, rounded_up(longest, 16)), most if low else total, extra)
    return extra


@cache
def _step(then: SecondPass) -> Step:
    def step(task: Task, plan: Plan, rows: Padded, ridge: jax.Array, solution: Solution) -> Any:
        table, length = rows.weighted(), rows.table.y.data.shape[1]
        if table.codes is not None:
            # A regression has no more clusters than rows.
            codes = table.codes.data.mT
            table = table._replace(codes=Buffer(rank(codes < 0, codes).mT))
        spec, buffers = task.pose(table, ridge)
        spec = dataclasses.replace(spec, then=then.at_most(length))
        with standard_promotion(), forms_for(cpu=plan.cpu):
            return cast(on_whole_arrays(spec, buffers, solution), task.dtype)

    return jax.checkpoint(step, static_argnums=(0, 1))
