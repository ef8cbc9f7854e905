"""JAX arrays that are spread over a mesh. Each device fits its own regressions, or digests its own
rows and exchanges the digests."""

import math
from collections.abc import Callable, Hashable
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

from jaxols.boundary.meshes import gathered
from jaxols.boundary.options import Options
from jaxols.boundary.programs import compiled
from jaxols.boundary.strided import Shape
from jaxols.boundary.transfer import any_traced, own_transfers
from jaxols.core.solution import Solution
from jaxols.front.call import Call
from jaxols.front.covariances import Errors
from jaxols.statistics.sandwich import Sandwich

type Names = tuple[str, ...]
type Split = tuple[Names, ...]
"""For each batch axis and then the rows, the axes of the mesh that it is spread over."""


def mesh_of(arrays: Any) -> Any:
    """The mesh that one of them is spread over, or `None`."""
    for array in arrays:
        sharding = _sharding(array)
        if sharding is None or sharding.mesh.size < 2:
            continue
        if not sharding.mesh.manual_axes:
            return sharding.mesh
        if jax.typeof(array).manual_axis_type.varying:
            raise TypeError(
                "Inside shard_map, jaxols needs check_vma=False. Or pass it the sharded arrays "
                "directly, and it will do the mapping."
            )
    return None


@own_transfers()
def on_shards(
    call: Call,
    mesh: Any,
    solve: Callable[..., Solution],
    static: Hashable,
    rows_merge: bool,
    **by_row: Any,
) -> Solution:
    """`solve(static, call, **by_row)` on each device, for a call that is laid out.

    Where it takes arrays `by_row`, which have no batch axes, its solution has one more axis.
    Unless `rows_merge`, every device gets all rows of its regressions.
    """
    spec = call.specify()[0]
    shapes = spec.batch_shape if by_row else spec.design_shape, spec.batch_shape
    return _spread(call, mesh, solve, static, rows_merge, shapes, by_row)


@own_transfers()
def on_shards_of_rows[T](
    call: Call, mesh: Any, function: Callable[..., T], static: Hashable, **by_row: Any
) -> T:
    """Likewise, where every device is to have the whole batch of results."""
    return _spread(call, mesh, function, static, True, None, by_row)


def _spread(
    call: Call,
    mesh: Any,
    solve: Callable[..., Any],
    static: Hashable,
    rows_merge: bool,
    shapes: tuple[Shape, Shape] | None,
    by_row: dict[str, Any],
) -> Any:
    spec = call.specify()[0]
    ndim = len(spec.batch_shape)
    arrays = call.arrays | {name: array[(None,) * ndim] for name, array in by_row.items()}
    *batch, rows = _split(mesh, arrays, (*spec.batch_shape, spec.n))
    # Fewer rows than a triangle has are cheaper to send than it is.
    rows_merge &= spec.n // math.prod(mesh.shape[name] for name in rows) >= spec.p + 2
    split = (*(names if shapes else () for names in batch), rows if rows_merge else ())
    if not any(split):
        return solve(static, call, **gathered(by_row))
    fixed = solve, static, call.options, call.errors.sandwich, mesh, split, shapes, tuple(by_row)
    return _mapped(*fixed, arrays)


def _sharding(array: Any) -> NamedSharding | None:
    if not isinstance(array, jax.Array):
        return None
    sharding = (jax.typeof(array) if any_traced([array]) else array).sharding
    return sharding if isinstance(sharding, NamedSharding) else None


def _split(mesh: Any, arrays: dict[str, Any], shape: tuple[int, ...]) -> Split:
    split: list[Names] = [()] * len(shape)
    for sharding in filter(None, map(_sharding, arrays.values())):
        for axis, entry in enumerate(tuple(sharding.spec)[: len(shape)]):
            names = (entry,) if isinstance(entry, str) else entry or ()
            if not split[axis] and not set(names) & set(sum(split, ())):
                split[axis] = tuple(names)
    if any(split) or not mesh.auto_axes or not any_traced(arrays.values()):
        return tuple(split)
    # A trace does not say how the compiler will place an array, so take the likeliest way.
    devices = math.prod(mesh.shape[name] for name in mesh.auto_axes)
    lengths = [*enumerate(arrays["X"].shape[: len(shape)]), *enumerate(shape)]
    for axis in [axis for axis, length in lengths if length % devices == 0][:1]:
        split[axis] = tuple(mesh.auto_axes)
    return tuple(split)


def _partition(split: Split, shape: tuple[int, ...]) -> PartitionSpec:
    pairs = zip(split, shape, strict=False)
    return PartitionSpec(*(names if names and length != 1 else None for names, length in pairs))


@compiled(static=8, regions=1500)
def _mapped(
    solve: Callable[..., Solution],
    static: Hashable,
    options: Options,
    sandwich: Sandwich | None,
    mesh: Any,
    split: Split,
    shapes: tuple[Shape, Shape] | None,
    by_row: Names,
    arrays: dict[str, Any],
) -> Solution:
    def on_one(arrays: dict[str, Any]) -> Solution:
        others = {name: arrays.pop(name).ravel() for name in by_row}
        call = Call.checked(options, Errors("", sandwich), arrays, across=split[-1])
        return solve(static, call, **others)

    specs = {name: _partition(split, array.shape) for name, array in arrays.items()}
    if mesh.explicit_axes:
        explicit = tuple(tuple(n for n in names if n in mesh.explicit_axes) for names in split)
        arrays = {
            name: jax.sharding.reshard(
                array, NamedSharding(mesh, _partition(explicit, array.shape))
            )
            for name, array in arrays.items()
        }
    results: Any = (
        Solution._make(_partition(split, s) for s in shapes) if shapes else PartitionSpec()
    )
    mapped = jax.shard_map(on_one, mesh=mesh, in_specs=(specs,), out_specs=results, check_vma=False)
    return mapped(arrays)
