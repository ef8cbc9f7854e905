"""The rank decision, and the solve that goes with it.

A column is dropped when what the earlier ones leave of it is no more than rounding could have put
there: the noise of the column itself, plus that of each earlier column times its coefficient. No
rescaling changes that, an offset counts only for the digits it takes, and n plays no part.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxols.core.loops import materialise, sums, total
from jaxols.core.problem import Problem

_ROUNDINGS = 16
_FEW = 16
TRUSTED = _ROUNDINGS * 1e-3
"""The share of a column's remainder that its noise may reach with three digits left."""


class Revealed(NamedTuple):
    """The result of `reveal`. Items are the last axis, and slots the kept columns in order."""

    combination: Array
    """(k + outcomes, slots): the coefficients of each column on the kept ones before it."""
    kept: Array
    """(k,)"""
    remainder: Array
    """(k + outcomes, rows): each column less that combination."""
    noise: Array
    """(k + outcomes,): the norm of the remainder that rounding could explain."""
    source: Array
    """(slots,): the column in each slot."""

    def by_slot(self, by_column: Array) -> Array:
        return jnp.take_along_axis(by_column, self.source, 0, mode="promise_in_bounds")


def column_noise(problem: Problem, norm: Array, shifted_norm: Array) -> Array:
    """The rounding that a column may carry, from its storage and from arithmetic on it."""
    return _ROUNDINGS * jnp.maximum(problem.data_eps * norm, problem.eps * shifted_norm)


def _added_up(noises: Array) -> Array:
    """The noise of a sum of columns, along axis 1. A few may add up, but many average out."""
    if noises.shape[1] <= _FEW:
        return total(noises, 1)
    plain, squares = sums([noises, jnp.square(noises)], 1)
    return jnp.minimum(plain, jnp.sqrt(_FEW * squares))


def reveal(columns: Array, own_noise: Array, slots: int, keep_all: Array) -> Revealed:
    """Gram-Schmidt on (k + outcomes, rows, items), passing over dependent columns.

    Each step moves on to the next independent column, so a wide design takes n steps and not k.
    """
    width, _, items = columns.shape
    k = len(own_noise)
    number, slot = jnp.arange(width)[:, None], jnp.arange(slots)[:, None]
    own_noise = jnp.pad(own_noise, ((0, width - k), (0, 0)))

    def step(i: Array, state: tuple[Revealed, Array]) -> tuple[Revealed, Array]:
        (combination, kept, remainder, noise, source), last = state
        squares = total(jnp.square(remainder), 1)
        independent = squares > jnp.where(keep_all, 0, jnp.square(noise))
        chosen = jnp.where(independent & (number > last), number, k).min(0, initial=k)
        later = (number > chosen) & (chosen < k)

        def of_pivot(array: Array) -> Array:
            index = chosen.reshape((1,) * (array.ndim - 1) + (items,))
            picked = jnp.take_along_axis(array, index, 0, mode="promise_in_bounds")[0]
            return materialise(jnp.where(chosen < k, picked, 0))

        pivot = of_pivot(remainder)
        multiple = jnp.where(later, total(remainder * pivot, 1) / of_pivot(squares), 0)[:, None]
        after = Revealed(
            combination - multiple * jnp.where(slot == i, -1, of_pivot(combination)),
            kept | (number[:k] == chosen),
            remainder - multiple * pivot,
            noise,
            jnp.where((slot == i) & (chosen < k), chosen, source),
        )
        noise = own_noise + _added_up(jnp.abs(after.combination) * after.by_slot(own_noise))
        return after._replace(noise=noise), chosen

    start = Revealed(
        jnp.zeros((width, slots, items), columns.dtype),
        jnp.zeros((k, items), bool),
        columns,
        own_noise,
        jnp.zeros((slots, items), int),
    )
    return lax.fori_loop(0, slots, step, (start, jnp.full(items, -1, int)))[0] if slots else start
