"""Running merges, which start afresh at marked rows.

Rows come as (steps, ..., lanes): each lane takes its `STEPS` neighbouring rows in turn. No chain of
merges is longer than twice that and a logarithm, so rounding does not build up.
"""

from collections.abc import Callable
from typing import Any, Protocol, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxols.core.loops import materialise

STEPS = 16


class Mergeable(Protocol):
    """A tree whose leaves have the lanes last."""

    def merge(self, other: Self, /) -> Self: ...


def select[T](condition: Array, yes: T, no: T) -> T:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)


def running[T: Mergeable](
    summarise: Callable[[Any], T],
    rows: Any,
    fresh: Array,
    use: Callable[[T, Any], Any] = lambda merged, _: merged,
    beside: Any = None,
    *,
    reverse: bool = False,
) -> Any:
    """`use(merged, beside)` for each row, where `merged` is all since the last `fresh` one.

    In `reverse` it is all up to the next. Results have the steps first.
    """

    @jax.jit
    def advance(so_far: T, row: Any, fresh: Array) -> T:
        # Fused with the slicing of its inputs, the merge would not be vectorised.
        row, fresh = jax.tree.map(lambda leaf: materialise(leaf, False), (row, fresh))
        own = summarise(row)
        return select(fresh, own, so_far.merge(own))

    def within_lane(so_far: T, step: tuple[Any, Array]) -> tuple[T, None]:
        return advance(so_far, *step), None

    def from_carry(so_far: T, step: tuple[Any, Array, Any]) -> tuple[T, Any]:
        so_far = advance(so_far, *step[:2])
        return so_far, use(so_far, step[2])

    first = -1 if reverse else 0
    fresh, unset = fresh.at[first, first].set(True), summarise(jax.tree.map(lambda a: a[0], rows))
    totals, _ = lax.scan(within_lane, unset, (rows, fresh.at[first].set(True)), reverse=reverse)
    carries = _moved(across_lanes(totals, fresh.any(0), reverse=reverse), 1, reverse)
    return lax.scan(from_carry, carries, (rows, fresh, beside), reverse=reverse)[1]


def across_lanes[T: Mergeable](
    parts: T, fresh: Array, *, reverse: bool = False, stop_early: bool = False
) -> T:
    """Each lane with all since the last `fresh` one, by doubling the reach (Hillis and Steele).

    The first lane must be fresh. To `stop_early` is to give up reverse-mode derivatives.
    """

    def double(state: tuple[Array, T, Array]) -> tuple[Array, T, Array]:
        reach, so_far, whole = state
        before, whole_before = _moved((so_far, whole), reach, reverse)
        return 2 * reach, select(whole, so_far, before.merge(so_far)), whole | whole_before

    state = jnp.ones((), int), parts, fresh
    if stop_early:
        return lax.while_loop(lambda state: ~state[2].all(), double, state)[1]
    return lax.fori_loop(0, (len(fresh) - 1).bit_length(), lambda _, s: double(s), state)[1]


def _moved[T](tree: T, lanes: Array | int, reverse: bool) -> T:
    shift = -lanes if reverse else lanes
    return jax.tree.map(lambda leaf: materialise(jnp.roll(leaf, shift, -1), False), tree)


def by_lane[T](tree: T) -> T:
    """From leaves with the rows last."""

    def fold(leaf: Array) -> Array:
        return jnp.moveaxis(leaf.reshape(*leaf.shape[:-1], leaf.shape[-1] // STEPS, STEPS), -1, 0)

    return jax.tree.map(fold, tree)


def by_row[T](tree: T) -> T:
    """From leaves of (steps, lanes, ...) to (rows, ...)."""

    def unfold(leaf: Array) -> Array:
        return leaf.swapaxes(0, 1).reshape(leaf.shape[0] * leaf.shape[1], *leaf.shape[2:])

    return jax.tree.map(unfold, tree)
