"""What is counted of a regression's rows, beside their values."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxols.boundary.wide import Wide
from jaxols.core.problem import Problem
from jaxols.core.ragged.task import Clock, Task
from jaxols.core.rows import read
from jaxols.core.status import Status, bit
from jaxols.core.survey import Survey, assess


class Tally(NamedTuple):
    """Sums over the used rows, as floats. A part that no operand could change is `None`."""

    rows: Array
    broken: Array
    """The rows that hold NaN or infinity."""
    invalid: Array | None
    """Those with a bad weight."""
    counts: Array | None
    log_weight: Array | None

    @staticmethod
    def of(found: Survey) -> "Tally":
        """Without the `broken` rows, which a survey does not look for."""
        nobs, invalid = (
            a.astype(found.weight.dtype) for a in (found.nobs, jnp.isnan(found.weight))
        )
        return Tally(nobs, jnp.zeros_like(nobs), invalid, None, found.log_weight)

    @property
    def nobs(self) -> Array:
        return self.rows if self.counts is None else self.counts

    def survey(self, task: Task, weight: Array, anchor: Array, ridge: Array) -> Survey:
        weight = weight if self.invalid is None else jnp.where(self.invalid > 0, jnp.nan, weight)
        found = Survey(self.nobs.astype(int), weight, weight, anchor.T, ridge, 0, self.log_weight)
        found = assess(found, task.count_dtype)
        status = jnp.where(found.status != 0, found.status, bit(Status.NON_FINITE, self.broken > 0))
        too_few = (self.rows < task.min_rows) & (task.min_rows > 1)
        return found._replace(status=jnp.where(too_few, int(Status.EMPTY), status))


class Entries(NamedTuple):
    """Single rows, on the last axes. One that is unused, broken or invalid has weight zero."""

    tally: Tally
    values: Wide
    """[X y], finite: (k + 1, ...)."""
    weight: Array
    clock: Clock | None = None


def entries(problem: Problem, clock: Clock | None = None) -> Entries:
    """All the rows of a problem, in the shape of its `y`."""
    items, shape = jnp.arange(problem.items), problem.spec.views.y.shape
    tile = read(problem, items, jnp.zeros_like(items)[:, None], problem.spec.n)
    x, y = tile.x, tile.y
    if (x.low is None) != (y.low is None):
        x, y = (v._replace(low=jnp.zeros_like(v.high) if v.low is None else v.low) for v in (x, y))
    values = jax.tree.map(
        lambda *parts: jnp.moveaxis(jnp.concatenate(parts, -1), -1, 0).reshape(-1, *shape), x, y
    )
    used, weight, counts = (None if part is None else part.reshape(shape) for part in tile[3:])
    used = jnp.ones(shape, bool) if used is None else used
    finite, valid = jnp.isfinite(values.high).all(0), weight is None or ~jnp.isnan(weight)
    sound = used & finite & valid

    def if_sound(part: Array | int) -> Array:
        return jnp.where(sound, part, jnp.zeros((), problem.dtype))

    each, log_weight = 1 if counts is None else counts, None
    if problem.buffers.weights is not None or clock is not None:
        log_weight = if_sound(0 if weight is None else each * jnp.log(weight / each))
    tally = Tally(
        used,
        used & ~finite,
        None if weight is None else used & ~valid,
        None
        if counts is None
        else jnp.where(used & (counts > 0) & (counts < jnp.inf), jnp.floor(counts), 0),
        log_weight,
    )
    return Entries(
        jax.tree.map(lambda part: part.astype(problem.dtype), tally),
        jax.tree.map(if_sound, values),
        if_sound(1 if weight is None else weight),
        clock and clock._replace(rate=clock.rate.astype(problem.dtype)),
    )


def add_up(
    first: tuple[Tally, Clock | None], second: tuple[Tally, Clock | None]
) -> tuple[Tally, Clock | None, list[Array]]:
    """Two tallies as one at the later of their times, and the logarithm of each one's decay."""
    tally: Tally = jax.tree.map(jnp.add, first[0], second[0])
    if first[1] is None or second[1] is None:
        return tally, None, []
    now = jnp.maximum(first[1].time, second[1].time)
    decays = [first[1].decay(now), second[1].decay(now)]
    lost = first[0].nobs * decays[0] + second[0].nobs * decays[1]
    assert tally.log_weight is not None
    return tally._replace(log_weight=tally.log_weight + lost), second[1]._replace(time=now), decays
