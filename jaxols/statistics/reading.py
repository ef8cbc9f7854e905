"""Computing a statistic when it is read, in the library of the arrays that it is read from."""

import math
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxols.boundary.inputs import Values
from jaxols.boundary.transfer import (
    any_jax,
    any_traced,
    eager_scope,
    fresh,
    numpy_scope,
    on_one_cpu,
    own_transfers,
    placed_like,
    standard_promotion,
)
from jaxols.core.loops import ceil_div
from jaxols.core.solution import Solution
from jaxols.core.threads import Shares, run_shares
from jaxols.statistics.scalars import guarded

_SHARE = 1 << 18


def read(statistic: Callable[..., Any], *arguments: Any) -> Any:
    """`statistic(*arguments)`, compiled. It gives NumPy arrays unless an argument has JAX's."""
    if any_jax(jax.tree.leaves(arguments)):
        with own_transfers():
            return _read(statistic, *fresh(arguments))
    with numpy_scope():
        return jax.tree.map(lambda leaf: np.array(leaf)[()], _read(statistic, *fresh(arguments)))


def read_each(statistic: Callable[..., Array], solution: Solution, *shared: Any) -> Values:
    """`read`, for an array with the batch axes first.

    On the CPU a large batch is read in shares, which keeps its temporaries in cache.
    """
    batch, leaves = jnp.shape(solution.outcome.flags), jax.tree.leaves((solution, shared))
    work = math.prod(batch) * (solution.outcome.coef.shape[-1] + 2) ** 2
    if not batch or work < 2 * _SHARE or any_traced(leaves) or not on_one_cpu(leaves):
        return read(statistic, solution, *shared)
    axis = int(np.argmax(batch))
    shares = Shares.of(axis, batch[axis], ceil_div(work, _SHARE))
    on_host, shared = jax.tree.map(np.asarray, (solution, shared))

    def read_share(start: int) -> list[Array]:
        part = jax.tree.map(lambda leaf: leaf[shares.index(leaf, start)], on_host)
        return [_read(statistic, part, *fresh(shared))]

    (joined,) = run_shares(read_share, shares, lambda part: [batch + part[0].shape[len(batch) :]])
    with eager_scope():
        return placed_like(leaves, joined) if any_jax(leaves) else joined


def read_scalar(statistic: Callable[[ModuleType, Solution], Array], solution: Solution) -> Values:
    if not isinstance(solution.outcome.coef, np.ndarray):
        return _read_scalar(statistic, solution)
    with np.errstate(all="ignore"):
        return statistic(np, solution)[()]


@partial(jax.jit, static_argnums=0)
def _read(statistic: Callable[..., Any], *arguments: Any) -> Any:
    with standard_promotion():
        return statistic(*arguments)


@partial(jax.jit, static_argnums=0)
def _read_scalar(statistic: Callable[[ModuleType, Solution], Array], solution: Solution) -> Array:
    with standard_promotion():
        return guarded(statistic, solution)
