"""The two ways to work through a table: inside a trace, or now, a chunk at a time on the host.

A *step* is a function of a `Task`, a `Plan` and arrays. On the host each step is compiled for
chunks of a few fixed sizes, so that tables of any length share their programs.
"""

import itertools
from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxols.boundary.lazy import rows_of
from jaxols.boundary.programs import compiled
from jaxols.core import threads
from jaxols.core.eager import ONE_THREAD
from jaxols.core.loops import ceil_div, when
from jaxols.core.plan import PLANS, Plan
from jaxols.core.ragged.task import Table, Task

type Step = Callable[..., Any]
type Round = Callable[[Any, Any], tuple[Any, Any, Any]]
"""From its first unit of work and a carry: the next carry, some places, and results for them."""


class Source:
    """A table inside a trace."""

    xp: Any = jnp

    def __init__(self, task: Task, plan: Plan, table: Table) -> None:
        self.task, self.plan, self.table, self.rows = task, plan, table, len(table.y.data)

    def size(self, wanted: int) -> int:
        """How long to make an array that must have this length."""
        return max(wanted, 1)

    def width(self, total: int, values_each: int) -> int:
        """How many of `total` things to work on at once."""
        fitting = max(self.plan.tile_bytes // (8 * values_each), 1)
        return min(self.size(total), 1 << (fitting.bit_length() - 1))

    def take[T](self, tree: T, rows: Any, inside: bool = False) -> T:
        """The nearest rows that there are, unless all are known to be `inside`."""
        return jax.tree.map(lambda leaf: jnp.take(leaf, rows, 0, mode="clip"), tree)

    def run(self, step: Step, *arrays: Any) -> Any:
        return step(self.task, self.plan, *arrays)

    def when[T](self, condition: Any, function: Callable[[T], T], state: T) -> T:
        return when(condition, function, state)

    def map[T](self, function: Callable[[Any], T], total: int, width: int) -> T:
        """Join `function(first)`, which has `width` results, to make the `total`."""
        if total <= width:
            return jax.tree.map(lambda leaf: leaf[:total], function(0))
        parts = lax.map(function, jnp.arange(0, total, width))
        return jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2)[:total], parts)

    def collect(
        self, one_round: Round, ends: Any, width: int, total: int, into: Any, most: int = 0
    ) -> Any:
        """Put the results of rounds of `width` units `into` arrays, or new ones of length `total`.

        The units of each result stop at its entry in `ends`. The first carry is `None`, and a place
        past the end is skipped. Given the `most` rounds, this can be differentiated in reverse.
        """
        traced_once = jax.jit(one_round)
        carry, _, results = jax.eval_shape(one_round, 0, None)
        if into is None:
            into = jax.tree.map(lambda a: jnp.zeros((total, *a.shape[1:]), a.dtype), results)

        def step(number: Any, state: tuple[Any, Any]) -> tuple[Any, Any]:
            carry, places, results = traced_once(number * width, state[0])
            put = lambda whole, part: whole.at[places].set(part, mode="drop")  # noqa: E731
            return carry, jax.tree.map(put, state[1], results)

        def step_if_needed(number: Any, state: tuple[Any, Any]) -> tuple[Any, Any]:
            return lax.cond(number < rounds, step, lambda _, state: state, number, state)

        rounds, state = -(-ends[-1] // width), (jax.tree.map(jnp.zeros_like, carry), into)
        return lax.fori_loop(0, most or rounds, step_if_needed if most else step, state)[1]


class HostSource(Source):
    """A table of NumPy arrays or their stand-ins. Results are NumPy arrays."""

    xp = np

    def __init__(self, task: Task, table: Table) -> None:
        super().__init__(task, PLANS["stream"], table)

    def size(self, wanted: int) -> int:
        # A power of four. Padding costs little, since `width` stays within the cache.
        return 1 << max((wanted - 1).bit_length() + 1 & ~1, 4)

    def take[T](self, tree: T, rows: Any, inside: bool = False) -> T:
        within = cache(lambda length: rows if inside else rows.clip(0, length - 1))
        return jax.tree.map(lambda leaf: rows_of(leaf, within(len(leaf))), tree)

    def run(self, step: Step, *arrays: Any) -> Any:
        return jax.tree.map(np.asarray, _compiled(step)(self.task, self.plan, *arrays))

    def when[T](self, condition: Any, function: Callable[[T], T], state: T) -> T:
        return function(state) if condition else state

    def map[T](self, function: Callable[[Any], T], total: int, width: int) -> T:
        results = threads.Results(lambda shape: (total, *shape[1:]))

        # Chunks must not overlap: two might take different routes, and mix their answers.
        def work(first: int) -> None:
            for whole, leaf in results.beside(function(first)):
                whole[first : first + width] = leaf[: total - first]

        threads.in_threads(work, range(0, total, width))
        return results.tree

    def collect(
        self, one_round: Round, ends: Any, width: int, total: int, into: Any, most: int = 0
    ) -> Any:
        results = threads.Results(lambda shape: (total, *shape[1:]), into)

        def work(part: tuple[int, int]) -> None:
            carry = None
            for first in range(*part, width):
                carry, places, values = one_round(first, carry)
                (wanted,) = np.nonzero((places < total) & (first + np.arange(width) < part[1]))
                for whole, leaf in results.beside(values):
                    whole[places[wanted]] = leaf[wanted]

        # Parts start where a result does, so that no carry passes between threads.
        rounds = ceil_div(int(ends[-1]), width)
        each = ceil_div(rounds, threads.CORES * min(rounds // (4 * threads.CORES) or 1, 4)) or 1
        cuts = np.append(0, ends)[ends.searchsorted(np.arange(0, rounds, each) * width, "right")]
        cuts = [*np.unique(cuts)[1:], ends[-1]]
        threads.in_threads(work, list(itertools.pairwise([0, *map(int, cuts)])))
        return results.tree


@cache
def _compiled(step: Step) -> Step:
    return compiled(static=2, regions=300, compiler_options=ONE_THREAD)(step)
