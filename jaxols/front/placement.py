"""Solving a call where its arrays lie: in memory, on disk, on a mesh, or in Dask's blocks."""

from jaxols.boundary.inputs import is_dask
from jaxols.core.problem import Spec
from jaxols.core.solution import Solution
from jaxols.core.threads import SLOW_VALUES, share_out
from jaxols.front.accumulator import of_call, solution_of
from jaxols.front.blocks import solve_blocks
from jaxols.front.call import Call
from jaxols.front.second_sums import second_sums, with_robust_errors
from jaxols.front.sharded import mesh_of, on_shards

# Past this many columns, merging the pieces would take longer than making them.
_MOST_STREAMED = 128
# Past this many rows, whole regressions are too coarse a step to count or to interrupt.
_LONG = 1 << 22


def solve(call: Call) -> tuple[Solution, bool]:
    """As `Call.solve`."""
    arrays = call.arrays.values()
    if any(map(is_dask, arrays)):
        if call.in_jax:
            raise TypeError("Dask arrays go with NumPy arrays, and not with JAX's")
        return solve_blocks(call.laid_out()), call.specify()[1]
    if call.in_jax:
        if (mesh := mesh_of(arrays)) is None:
            return call.solve()
        spec, many = call.specify()
        return on_shards(call.laid_out(), mesh, _on_one_device, None, _rows_merge(spec)), many
    if call.arrays["X"].size + call.arrays["y"].size >= SLOW_VALUES:
        spec, many = call.specify()
        is_long = spec.n >= _LONG or share_out(spec) is None
        if is_long and spec.k <= _MOST_STREAMED and _rows_merge(spec):
            return _streamed(call.laid_out()), many
    return call.solve()


def _rows_merge(spec: Spec) -> bool:
    return not (spec.wide or spec.void) and (spec.then is None or spec.then.cost(spec)[0] < spec.n)


def _on_one_device(_: None, call: Call) -> Solution:
    return call.solve()[0]


def _streamed(call: Call) -> Solution:
    """One pass in the order of the rows, which suits a disk, and one more for robust errors."""
    solution = solution_of(of_call(call.without_errors()), call.arrays["ridge"])
    if call.errors.sandwich is None:
        return solution
    return with_robust_errors(call.specify()[0], second_sums(call, solution), solution)
