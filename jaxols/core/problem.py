"""A batch of regressions, and the numbering by which the core works through it."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxols.boundary.options import Options
from jaxols.boundary.strided import Buffer, Shape, View, address
from jaxols.boundary.transfer import standard_promotion
from jaxols.core.loops import ceil_div, even_width, forms_for
from jaxols.core.plan import Plan


class Operands[T](NamedTuple):
    """The arrays of a problem. After the batch axes `X` is (n, k), `ridge` (), the others (n,)."""

    X: T
    y: T
    ridge: T
    weights: T | None = None
    counts: T | None = None
    mask: T | None = None
    x_mask: T | None = None
    y_mask: T | None = None
    codes: T | None = None
    """Integers, (n, any), that only the second pass reads."""

    @property
    def by_row(self) -> tuple[T | None, ...]:
        """The weights, the counts, and then the masks."""
        return self[3:-1]


class SecondPass(Protocol):
    """Work on the rows that needs the solution. Must be hashable."""

    def cost(self, spec: "Spec") -> tuple[int, int]:
        """The fewest rows to take at once, and the working values that each needs."""

    def add_up(self, spec: "Spec", rows: Any) -> Any:
        """Sums over some `Whitened` rows."""

    def finish(self, spec: "Spec", sums: Any, solution: Any) -> Any:
        """`Outcome.extra`, from the sums over all rows."""

    def at_most(self, codes: int) -> "SecondPass":
        """The same work, where all `Operands.codes` are less than this."""


@dataclass(frozen=True)
class Spec:
    """All that is known of a problem before its values are.

    Every view has the same number of batch axes. Outcomes are no different from any other axis.
    """

    views: Operands[View]
    options: Options
    dtype: np.dtype
    """The float type of the results."""
    count_dtype: np.dtype
    then: SecondPass | None = None
    across: tuple[str, ...] = ()
    """The axes of a mesh along which other devices have the rest of the rows."""

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        # Every call looks its program up by the spec.
        return hash(
            (self.views, self.options, self.dtype, self.count_dtype, self.then, self.across)
        )

    @property
    def n(self) -> int:
        return self.views.X.shape[-2]

    @property
    def k(self) -> int:
        return self.views.X.shape[-1]

    @property
    def p(self) -> int:
        return self.k + self.options.intercept

    @property
    def wide(self) -> bool:
        return self.n < self.p

    @property
    def seeks_constant(self) -> bool:
        """Whether a column of the user's may stand for the intercept."""
        return self.options.statistics and not self.options.intercept and self.k > 0

    @cached_property
    def first(self) -> "Spec":
        """Without the second pass, so that all kinds of it share the programs of the fit."""
        if self.then is None:
            return self
        plain = replace(self, views=self.views._replace(codes=None), then=None)
        if plain.design_shape == self.design_shape:
            return plain
        ridge = View(self.design_shape, self.views.ridge.strides)
        return replace(plain, views=plain.views._replace(ridge=ridge))

    @property
    def void(self) -> bool:
        """Whether there are no rows, or no regressions."""
        return self.n == 0 or 0 in self.batch_shape

    @cached_property
    def values(self) -> int:
        """How many values of X and y the regressions read."""
        return self.n * (math.prod(self.design_shape) * self.k + math.prod(self.batch_shape))

    @property
    def values_of_a_fit(self) -> int:
        """About how many one regression's solution has, if it shares no design."""
        return sum(self._sizes)

    @cached_property
    def results(self) -> int:
        """About how many values the solution has."""
        design, outcome = self._sizes
        return math.prod(self.design_shape) * design + math.prod(self.batch_shape) * outcome

    @property
    def _sizes(self) -> tuple[int, int]:
        return self.p * min(self.n, self.p) // 2, 2 * self.p + 4 + (self.p**2 if self.then else 0)

    @cached_property
    def batch_shape(self) -> Shape:
        return self._broadcast(self.views)

    @cached_property
    def design_shape(self) -> Shape:
        """The batch shape, with ones along the axes where only the outcome changes."""
        if self.options.drop_missing:
            return self.batch_shape
        return self._broadcast(self.views._replace(y=self.views.X))

    @cached_property
    def outcome_shape(self) -> Shape:
        """The batch shape, with ones along the other axes."""
        pairs = zip(self.batch_shape, self.design_shape, strict=True)
        return tuple(length if designs == 1 else 1 for length, designs in pairs)

    def for_any_outcome(self, condition: Array) -> Array:
        """For each design, whether the condition holds for one of its outcomes."""
        shared = (axis for axis, length in enumerate(self.outcome_shape) if length > 1)
        return condition.any(tuple(shared), keepdims=True)

    def summed[T](self, sums: T) -> T:
        """Over all rows, from those over this device's."""
        return lax.psum(sums, self.across) if self.across else sums

    def _broadcast(self, views: Operands[View]) -> Shape:
        ndim = len(self.views.ridge.shape)
        return np.broadcast_shapes(*(view.shape[:ndim] for view in views if view is not None))


class Unfinished(NamedTuple):
    """A `SecondPass` that stops at its sums, so that those of other rows can be added."""

    whole: Any

    def cost(self, spec: Spec) -> tuple[int, int]:
        return self.whole.cost(spec)

    def add_up(self, spec: Spec, rows: Any) -> Any:
        return self.whole.add_up(spec, rows)

    def finish(self, spec: Spec, sums: Any, solution: Any) -> Any:
        return sums

    def at_most(self, codes: int) -> "Unfinished":
        return self


class Problem:
    """A `Spec` with its values and a device's plan, while it is being traced.

    The unit of work is an *item*: one design with a block of its outcomes. A block is long enough
    that factorising the design is a small part of its cost, and short enough to stay in cache.
    """

    def __init__(self, spec: Spec, buffers: Operands[Buffer], plan: Plan) -> None:
        self.spec, self.buffers, self.plan, self.options = spec, buffers, plan, spec.options
        self.dtype = np.dtype(np.float64) if plan.float64 else spec.dtype
        self.eps = float(np.finfo(self.dtype).eps)
        self.outcomes = math.prod(spec.outcome_shape)
        self.block = even_width(self.outcomes or 1, max(8 * spec.p, plan.tile_bytes >> 13))
        self.blocks = ceil_div(self.outcomes, self.block)
        self.items = math.prod(spec.design_shape) * self.blocks

    def with_options(self, **changes: Any) -> "Problem":
        spec = replace(self.spec, options=self.options._replace(**changes))
        return Problem(spec, self.buffers, self.plan)

    def in_one_block(self) -> "Problem":
        """With each design as one item, whatever the device."""
        whole = Problem(self.spec, self.buffers, self.plan)
        whole.block, whole.blocks, whole.items = self.outcomes, 1, self.items // self.blocks
        whole.data_eps = self.data_eps
        return whole

    @property
    def selective(self) -> bool:
        """Whether rows can be weighted or left out."""
        return self.options.drop_missing or any(part is not None for part in self.buffers.by_row)

    @property
    def tolerance(self) -> float:
        """The relative error that the accuracy promise always allows."""
        return 1e-12 if self.spec.dtype == np.float64 else 1e-5

    @cached_property
    def data_eps(self) -> Any:
        """The relative rounding error that the values of `X` arrive with."""
        X = self.buffers.X
        if X.low is not None:
            return float(np.finfo(np.float32).eps) ** 2
        if jnp.issubdtype(X.data.dtype, jnp.floating) and X.data.dtype != np.float64:
            return float(np.finfo(np.float32).eps)
        return float(np.finfo(np.float64).eps)

    def chunk(self, values_per_item: int) -> int:
        """How many items to solve together, if each needs that many working values."""
        return self.plan.chunk(self.items, values_per_item, self.dtype.itemsize)

    def each_matrix[T](self, function: Callable[..., T], *arrays: Array) -> T:
        """`vmap(function)(*arrays)`, for a function that calls `lax.linalg`.

        On CPU, jaxlib hands a batch of matrices to XLA's thread pool and blocks until they are
        done. Two such calls at once can take every thread of the pool, and wait for ever.
        """
        if self.plan.cpu:
            return lax.map(lambda matrices: function(*matrices), arrays)
        return jax.vmap(function)(*arrays)

    def locate(self, items: Array, view: View) -> Array:
        """Where each item starts in an array that is the same for all outcomes."""
        ndim = len(self.spec.batch_shape)
        return address(items // self.blocks, self.spec.design_shape, view.strides[:ndim])

    def locate_outcomes(self, items: Array, view: View) -> Array:
        """Where each outcome of each item starts, on a new last axis."""
        ndim = len(self.spec.batch_shape)
        # The last block overlaps the one before it, so that all have one shape.
        first = jnp.minimum(items % self.blocks * self.block, self.outcomes - self.block)
        outcome = first[..., None] + jnp.arange(self.block)
        within = address(outcome, self.spec.outcome_shape, view.strides[:ndim])
        return self.locate(items, view)[..., None] + within


@contextmanager
def posed(spec: Spec, buffers: Operands[Buffer], plan: Plan) -> Iterator[Problem]:
    """A `Problem`, under the core's own rules for types. Those are local to the thread."""
    problem = Problem(spec, buffers, plan)
    long = max(math.prod(view.shape) for view in jax.tree.leaves(spec.views)) >= 2**31
    wide = problem.dtype == np.float64 or spec.count_dtype == np.int64 or long
    with jax.enable_x64(wide), standard_promotion(), forms_for(cpu=plan.cpu):
        yield problem
