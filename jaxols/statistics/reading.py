"""Computing a statistic when it is read, in the library of the arrays that it is read from."""

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxols.boundary.inputs import Values
from jaxols.boundary.programs import compiled
from jaxols.boundary.transfer import (
    any_jax,
    eager_scope,
    fresh,
    numpy_scope,
    own_transfers,
    placed_like,
    standard_promotion,
)
from jaxols.core.loops import forms_for
from jaxols.core.solution import Solution
from jaxols.core.threads import cache_sized, run_shares
from jaxols.statistics.scalars import guarded


def read(statistic: Callable[..., Any], *arguments: Any) -> Any:
    """`statistic(*arguments)`, compiled. It gives NumPy arrays unless an argument has JAX's."""
    if any_jax(jax.tree.leaves(arguments)):
        with own_transfers():
            return _read(statistic, False, *fresh(arguments))
    with numpy_scope():
        return jax.tree.map(
            lambda leaf: np.array(leaf)[()], _read(statistic, False, *fresh(arguments))
        )


def read_each(statistic: Callable[..., Any], batched: tuple[Any, ...], *shared: Any) -> Any:
    """`read` of a solution and of other trees with its batch axes, on the CPU in shares."""
    solution, *others = batched
    batch, leaves = jnp.shape(solution.outcome.flags), jax.tree.leaves((batched, shared))
    values = math.prod(batch) * (solution.outcome.coef.shape[-1] + 2) ** 2
    shares = cache_sized(batch, values + sum(a.size for a in jax.tree.leaves(others)), leaves)
    if shares is None:
        return read(statistic, *batched, *shared)
    batched, shared = jax.tree.map(np.asarray, (batched, shared))

    def read_share(start: int) -> Any:
        return _read(statistic, True, *shares.of_tree(batched, start), *fresh(shared))

    joined = run_shares(read_share, shares)
    with eager_scope():
        return placed_like(leaves, joined) if any_jax(leaves) else joined


def read_scalar(statistic: Callable[[ModuleType, Solution], Array], solution: Solution) -> Values:
    if not isinstance(solution.outcome.coef, np.ndarray):
        return _read_scalar(statistic, solution)
    with np.errstate(all="ignore"):
        return statistic(np, solution)[()]


@compiled(static=2, regions=40)
def _read(statistic: Callable[..., Any], on_cpu: bool, *arguments: Any) -> Any:
    with standard_promotion(), forms_for(cpu=on_cpu):
        return statistic(*arguments)


@compiled(static=1, regions=10)
def _read_scalar(statistic: Callable[[ModuleType, Solution], Array], solution: Solution) -> Array:
    with standard_promotion():
        return guarded(statistic, solution)
