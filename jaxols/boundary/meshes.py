"""Arrays whose types say how they are spread over a mesh, which JAX then checks at every step."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import wraps
from typing import Any

import jax
import jax.numpy as jnp


def is_on_a_mesh(array: Any) -> bool:
    """Whether it spans several devices, and is not one device's part inside `shard_map`."""
    mesh = jax.typeof(array).sharding.mesh
    return mesh.size > 1 and not mesh.are_all_axes_manual


def devices_of(values: Iterable[Any]) -> int:
    """Over how many devices a result of these values can be spread."""
    arrays = (value for value in values if isinstance(value, jax.Array) and is_on_a_mesh(value))
    return max((jax.typeof(array).sharding.mesh.size for array in arrays), default=1)


def explicit_sharding(leaf: Any) -> Any:
    """`None` unless its type has an axis that is spread."""
    if not isinstance(leaf, jax.Array):
        return None
    sharding = jax.typeof(leaf).sharding
    return sharding if any(sharding.spec) else None


def gathered[T](tree: T) -> T:
    """With every device holding all of each array."""

    def gather(leaf: Any) -> Any:
        placed = explicit_sharding(leaf)
        return jax.sharding.reshard(leaf, placed.update(spec=jax.P())) if placed else leaf

    return jax.tree.map(gather, tree)


def on_their_mesh(function: Callable[..., Any], fixed: tuple[Any, ...], *arrays: Any) -> Any:
    """Trace a function so that the arrays that it makes are on its arguments' mesh, if any."""
    meshes = (jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(arrays))
    mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
    with nullcontext() if mesh is None else jax.sharding.use_abstract_mesh(mesh):
        return function(*fixed, *arrays)


def empty(shape: tuple[int, ...], dtype: Any) -> jax.Array:
    """Unlike `jnp.zeros`, `jnp.empty` does not put itself on the current mesh."""
    on_a_mesh = jax.sharding.get_abstract_mesh().explicit_axes
    return jnp.empty(shape, dtype, out_sharding=jax.P() if on_a_mesh else None)


def left_to_the_compiler(function: Callable[..., jax.Array], *arguments: Any) -> jax.Array:
    """`function(*arguments)`, spread along the axes that it seems to share with the first."""
    spread = [leaf for leaf in jax.tree.leaves(arguments) if explicit_sharding(leaf)]
    if not spread:
        return function(*arguments)
    first = explicit_sharding(spread[0])

    def placed(*spec: Any) -> Callable[..., jax.Array]:
        return jax.sharding.auto_axes(function, out_sharding=first.update(spec=jax.P(*spec)))

    shape = jax.eval_shape(placed(), *arguments).shape
    waiting = [pair for pair in zip(spread[0].shape, first.spec, strict=True) if pair[1]]
    spec = [waiting.pop(0)[1] if waiting and waiting[0][0] == n else None for n in shape]
    return placed(*spec)(*arguments)


def on_each_device(rule: Callable[..., tuple[Any, Any]]) -> Callable[..., tuple[Any, Any]]:
    """For a rule of `custom_vmap`: if the mapped axis is spread, each device maps its own part."""

    @wraps(rule)
    def spread_rule(static: Any, size: int, mapped: list[Any], arguments: Any) -> tuple[Any, Any]:
        placed = next(filter(None, map(explicit_sharding, jax.tree.leaves(arguments))), None)
        if placed is None:
            return rule(static, size, mapped, arguments)
        along = jax.P(placed.spec[0])
        (own,) = placed.update(spec=along).shard_shape((size,))

        def spread_out(leaf: jax.Array, is_mapped: bool) -> jax.Array:
            return leaf if is_mapped else jnp.broadcast_to(leaf, (own, *leaf.shape))

        results = jax.shard_map(
            lambda part: jax.tree.map(spread_out, *rule(static, own, mapped, part)),
            mesh=placed.mesh,
            in_specs=(jax.tree.map(lambda is_mapped: along if is_mapped else jax.P(), mapped[0]),),
            out_specs=along,
            check_vma=False,
        )(arguments)
        return results, jax.tree.map(lambda _: True, results)

    return spread_rule
