"""Dask arrays. Each block is digested where it lies, and the digests merge in a tree."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import jax
import numpy as np

from jaxols.boundary.inputs import is_dask
from jaxols.core.problem import Spec
from jaxols.core.solution import Solution
from jaxols.front.accumulator import Accumulator, of_call, solution_of
from jaxols.front.call import Call
from jaxols.front.covariances import Errors
from jaxols.front.second_sums import added, second_sums, with_robust_errors
from jaxols.statistics.middles import NeweyWest

_FAN_IN = 8


def solve_blocks(call: Call) -> Solution:
    """Of a call that is laid out, on whichever scheduler is active."""
    import dask

    spec, sandwich = call.specify()[0], call.errors.sandwich
    chunks = _common_chunks(call, spec)
    if len(chunks[-1]) > 1 and sandwich and isinstance(sandwich.kind, NeweyWest):
        raise ValueError("HAC needs each regression's rows in one block; rechunk them, or drop it")
    blocks = {name: _blocks(array, chunks) for name, array in call.arrays.items()}
    as_call = partial(_as_call, call.options, Errors("", sandwich), tuple(blocks))

    def arrays_at(place: tuple[int, ...]) -> list[Any]:
        return [
            part[tuple(i % n for i, n in zip(place, part.shape, strict=False))]
            for part in blocks.values()
        ]

    def solution_at(place: tuple[int, ...]) -> Any:
        parts = [arrays_at((*place, row)) for row in range(len(chunks[-1]))]
        if len(parts) == 1:
            return task(_solve, as_call)(*parts[0])
        merged = in_a_tree(Accumulator.merge, [task(_digest, as_call)(*part) for part in parts])
        solution = task(solution_of)(merged, parts[0][list(blocks).index("ridge")])
        if sandwich is None:
            return solution
        sums = in_a_tree(added, [task(_sums, as_call)(solution, *part) for part in parts])
        return task(with_robust_errors, spec)(sums, solution)

    places = list(np.ndindex(*map(len, chunks[:-1])))
    solutions = dask.compute(*map(solution_at, places))
    return _joined(spec, chunks, dict(zip(places, solutions, strict=True)))


def task(function: Callable[..., Any], *fixed: Any) -> Callable[..., Any]:
    """Dask would search the `fixed` arguments for collections, and rebuild them."""
    import dask

    return dask.delayed(partial(function, *fixed))


def in_a_tree(merge: Callable[[Any, Any], Any], parts: Sequence[Any]) -> Any:
    """The tree is fixed, so neither the scheduler nor a lost worker changes a bit of the answer."""
    while len(parts) > 1:
        starts = range(0, len(parts), _FAN_IN)
        parts = [task(_reduced, merge)(*parts[start : start + _FAN_IN]) for start in starts]
    return parts[0]


def _reduced(merge: Callable[[Any, Any], Any], *parts: Any) -> Any:
    return reduce(merge, parts)


def _common_chunks(call: Call, spec: Spec) -> list[tuple[int, ...]]:
    """For each batch axis and the rows, those of the first array that spans it: X's, if it does."""
    lazy: list[Any] = [array for array in call.arrays.values() if is_dask(array)]
    chunks = [
        next((a.chunks[axis] for a in lazy if a.shape[axis : axis + 1] == (length,)), (length,))
        for axis, length in enumerate((*spec.batch_shape, spec.n))
    ]
    # Only a wide design's own rows give its solution of least norm.
    return [*chunks[:-1], (spec.n,)] if spec.wide or spec.void else chunks


def _blocks(array: Any, chunks: list[tuple[int, ...]]) -> np.ndarray:
    import dask.array as da

    wanted = [c if n != 1 else (1,) for c, n in zip(chunks, array.shape, strict=False)]
    wanted += [(length,) for length in array.shape[len(wanted) :]]
    # Optimised one by one, arrays that have a common source would each read it.
    blocks = da.asarray(array).rechunk(tuple(wanted)).to_delayed(optimize_graph=False)
    return blocks.reshape(blocks.shape[: len(chunks)])


def _as_call(options: Any, errors: Errors, names: tuple[str, ...], *arrays: Any) -> Call:
    if any(map(np.ma.isMaskedArray, arrays)):
        raise TypeError("Dask's masked arrays are not supported; pass mask= instead")
    return Call.checked(options, errors, dict(zip(names, map(np.asarray, arrays), strict=True)))


def _solve(as_call: Callable[..., Call], *arrays: Any) -> Solution:
    return as_call(*arrays).solve()[0]


def _digest(as_call: Callable[..., Call], *arrays: Any) -> Accumulator:
    return of_call(as_call(*arrays).without_errors())


def _sums(as_call: Callable[..., Call], solution: Solution, *arrays: Any) -> Any:
    return second_sums(as_call(*arrays), solution)


def _joined(spec: Spec, chunks: list[tuple[int, ...]], parts: dict[Any, Solution]) -> Solution:
    starts, ndim = [np.cumsum([0, *sizes]) for sizes in chunks], len(spec.batch_shape)

    def join(shape: tuple[int, ...], *leaves: np.ndarray) -> np.ndarray:
        whole = np.empty(shape + leaves[0].shape[ndim:], leaves[0].dtype)
        for place, leaf in zip(parts, leaves, strict=True):
            spans = (slice(*starts[axis][i : i + 2]) for axis, i in enumerate(place))
            whole[(*(s if n != 1 else slice(1) for s, n in zip(spans, shape, strict=True)),)] = leaf
        return whole

    designs, outcomes = zip(*parts.values(), strict=True)
    return Solution(
        jax.tree.map(partial(join, spec.design_shape), *designs),
        jax.tree.map(partial(join, spec.batch_shape), *outcomes),
    )
