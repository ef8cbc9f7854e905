"""`Bootstrap`: the result of `bootstrap`."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np

from jaxols.boundary.inputs import Values
from jaxols.boundary.options import check_level
from jaxols.boundary.transfer import any_jax, own_transfers, standard_promotion
from jaxols.statistics.sandwich import negligible

Interval = Literal["percentile", "basic", "bca", "studentized"]

_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
    """The bootstrap distribution of a statistic, for one regression or a batch. A pytree.

    Below, `...` is the batch axes and then those of the statistic. Draws that are NaN are left out.
    """

    estimate: Values
    """The statistic of all rows, `(...)`."""
    draws: Values
    """The statistic of each resample, `(draws, ...)`. NaN where its rank is lower."""
    interval: Interval = field(metadata=_STATIC)
    """The kind that `conf_int` gives."""
    _axes: int = field(metadata=_STATIC)
    """How many the statistic has."""
    _scale: Values | None = None
    """The acceleration for BCa; the standard error of all rows for a studentized interval."""
    _errors: Values | None = None
    """The standard errors of the draws."""

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape of the batch. Indexing a `Bootstrap` selects regressions from it."""
        return self.estimate.shape[: self.estimate.ndim - self._axes]

    @property
    @own_transfers()
    @standard_promotion()
    def n_valid(self) -> Values:
        """For each regression, how many draws have all the values that its interval needs."""
        xp, last = _library(self.draws), tuple(range(-self._axes, 0))
        absent = xp.isnan(self.draws if self._errors is None else self.draws + self._errors)
        return (~(absent & ~xp.isnan(self.estimate)).any(last) & ~absent.all(last)).sum(0)

    @property
    @own_transfers()
    @standard_promotion()
    @np.errstate(all="ignore")
    def stderr(self) -> Values:
        """The standard deviation of the draws, `(...)`."""
        gaps, size, count = _centred(self.draws)
        xp = _library(gaps)
        variance = (gaps * gaps).sum(0) / xp.where(count > 1, count - 1, xp.nan)
        return (size * xp.sqrt(variance)).astype(self.draws.dtype)[()]

    @own_transfers()
    @standard_promotion()
    @np.errstate(all="ignore")
    def conf_int(self, level: Any = 0.95) -> Values:
        """The lower and upper bounds, `(..., 2)`."""
        alpha, estimate = check_level(level), self.estimate
        xp = _library(self.draws, alpha)
        tails = xp.stack([alpha / 2, 1 - alpha / 2]).reshape(2, *[1] * estimate.ndim)
        if self.interval == "percentile":
            bounds = _quantiles(self.draws, tails)
        elif self.interval == "basic":
            bounds = estimate - (_quantiles(self.draws, tails[::-1]) - estimate)
        elif self.interval == "bca":
            bounds = _quantiles(self.draws, self._corrected(tails))
        else:
            gaps: Any = self.draws - estimate
            pivots = xp.where(gaps == 0, 0, gaps / self._errors)
            bounds = estimate - self._scale * _quantiles(pivots, tails[::-1])
        return xp.moveaxis(bounds, 0, -1).astype(self.draws.dtype)

    @own_transfers()
    def __getitem__(self, key: Any) -> "Bootstrap":
        """Index the batch axes as NumPy would."""
        batch = self.batch_shape
        if not batch:
            raise TypeError("This Bootstrap is of a single regression, so it cannot be indexed")
        chosen = np.arange(math.prod(batch)).reshape(batch)[key]

        def select(leaf: Any) -> Any:
            lead, rest = leaf.shape[: leaf.ndim - self.estimate.ndim], self.estimate.shape
            flat = leaf.reshape(*lead, math.prod(batch), *rest[len(batch) :])
            return flat.take(chosen, len(lead))

        return jax.tree.map(select, self)

    def __repr__(self) -> str:
        return (
            f"Bootstrap(draws={len(self.draws)}, batch_shape={self.batch_shape}, "
            f"interval={self.interval!r})"
        )

    def _corrected(self, tails: Any) -> Any:
        """Efron's (1987) shares. A draw that ties with the estimate counts as half below it."""
        xp = _library(self.draws, tails)
        if xp is np:
            from scipy.special import ndtr, ndtri
        else:
            ndtr, ndtri = jax.scipy.special.ndtr, jax.scipy.special.ndtri
        gaps, dtype = self.draws - self.estimate, self.draws.dtype
        noise = negligible(dtype) * self.stderr + 4 * np.finfo(dtype).eps * xp.abs(self.estimate)
        below = (gaps < -noise).sum(0) + (gaps <= noise).sum(0)
        bias = ndtri(below / (2 * (~xp.isnan(self.draws)).sum(0)))
        shifted = bias + ndtri(tails)
        room = 1 - self._scale * shifted
        # Past its pole the formula wraps round to the other tail.
        return xp.where(room <= 0, shifted > 0, ndtr(bias + shifted / room))


@np.errstate(all="ignore")
def acceleration(left_out: Any) -> Any:
    """From the jackknife's values, along the first axis."""
    gaps, xp = _centred(left_out)[0], _library(left_out)
    squares = (gaps * gaps).sum(0)
    skew = -(gaps * gaps * gaps).sum(0) / (6 * xp.where(squares > 0, squares, 1) ** 1.5)
    return xp.asarray(skew).astype(left_out.dtype)


def _library(*values: Any) -> Any:
    return jnp if any_jax(values) else np


def _centred(values: Any) -> tuple[Any, Any, Any]:
    """Gaps from the mean in units of the largest, with zero for NaN; that unit; and their count."""
    xp = _library(values)
    # NumPy adds along a first axis one by one, which float32 would not survive.
    values = values.astype(np.float64, copy=False) if xp is np else values
    known = ~xp.isnan(values)
    count = known.sum(0).astype(values.dtype)
    gaps = xp.where(known, values - xp.where(known, values, -xp.inf).max(0), 0)
    size = xp.maximum(-gaps.min(0), np.finfo(values.dtype).tiny)
    gaps = gaps / size
    return xp.where(known, gaps - gaps.sum(0) / count, 0), size, count


def _quantiles(values: Any, shares: Any) -> Any:
    """As `numpy.nanquantile` along the first axis, with shares of each column's own."""
    xp = _library(values, shares)
    ordered, last = xp.sort(values, 0), (~xp.isnan(values)).sum(0) - 1
    place = shares * xp.maximum(last, 0)
    index = xp.nan_to_num(place).astype(int)
    low, high = (
        xp.take_along_axis(ordered, xp.clip(index + step, 0, xp.maximum(last, 0)), 0)
        for step in (0, 1)
    )
    part = place - index
    between = xp.where(xp.isinf(low) | (part == 0), low, low + part * (high - low))
    return xp.where(xp.isnan(place), xp.nan, between)
