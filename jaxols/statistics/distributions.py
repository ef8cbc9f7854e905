"""Upper tails of the t, F and chi-squared distributions, as logarithms, and the t quantile.

All are the incomplete beta function I_x(a, b), with a half the residual degrees of freedom. At
b = 1/2 a short series raises a to where the expansion of DiDonato and Morris (1992) is exact to
rounding, and a recurrence raises b from there. No step branches or iterates to convergence, and
the sums have no cancellation, so the relative error does not grow in the tail.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.polynomial import chebyshev

from jaxols.core.derivatives.products import moving_where
from jaxols.core.floats import reciprocal_power_of_two
from jaxols.core.loops import take, written_out

_SERIES_TERMS = 16
# The Taylor coefficients of (sinh(s / 2) / (s / 2)) ** -0.5, in s².
_EXPANSION = (1, -1 / 48, 1 / 2560, -61 / 7741440, 1261 / 7431782400)
# Quantiles are tabulated up to this many degrees of freedom, and interpolated in 1 / df beyond.
_TABULATED, _NODES = 64, 12


class _Tail(NamedTuple):
    """I_x(a, 1/2) is `exp(log_power) * value`, and I_x(a, 3/2) has `step` added to `value`."""

    log_power: Array
    value: Array
    step: Array
    complement: Array
    """1 - x."""

    @property
    def log(self) -> Array:
        return jnp.minimum(self.log_power + jnp.log(self.value), 0)


def log_t_tail(t: Array, df: Array) -> Array:
    """The logarithm of P(|T| > |t|)."""
    # Flat arrays vectorise, where a short last axis does not.
    ratio, df = jnp.broadcast_arrays(jnp.abs(t) * lax.rsqrt(df), df)
    flat = (written_out(part.ravel()) for part in _stand_ins(ratio, df))
    return _at_the_ends(ratio, written_out(_tail(*flat).log).reshape(ratio.shape))


def log_f_tail(f: Array, df1: Array, df2: Array, most: int) -> Array:
    """The logarithm of P(F > f), for whole numbers `df1` up to `most`."""
    f, df1, df2 = jnp.broadcast_arrays(f, df1, df2)
    ratio = jnp.sqrt(moving_where((f > 0) & (f < jnp.inf), f)) * jnp.sqrt(df1 / df2)
    ratio = jnp.where(df1 > 0, ratio, jnp.nan)
    safe_ratio, df2 = _stand_ins(ratio, df2)
    tail, odd = _tail(safe_ratio, df2), df1 % 2 == 1

    def raise_b(i: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        value, step, doublings = state
        b = i.astype(f.dtype) + jnp.where(odd, 0.5, 0)
        value = jnp.where(2 * b < df1, value + step, value)
        step = jnp.where(2 * b < df1, step * tail.complement * (df2 / 2 + b) / (b + 1), 0)
        scale = reciprocal_power_of_two(lax.stop_gradient(value))
        return value * scale, step * scale, doublings + 1 - jnp.frexp(scale)[1]

    # An even df1 starts from I_x(a, 0) = 0 and I_x(a, 1) = x ** a.
    start = jnp.where(odd, tail.value, 0), jnp.where(odd, tail.step, 1), jnp.zeros(f.shape, "int32")
    value, _, doublings = lax.fori_loop(0, most // 2, raise_b, start)
    log_power = tail.log_power + float(np.log(2)) * doublings.astype(f.dtype)
    return _at_the_ends(ratio, tail._replace(log_power=log_power, value=value).log)


def log_chi2_tail(statistic: Array, df: Array, most: int) -> Array:
    """The logarithm of P(χ² > statistic): that of F, with a denominator that does not vary."""
    endless = jnp.full_like(statistic, float(np.finfo(statistic.dtype).eps) ** -1.5)
    return log_f_tail(statistic / df, df, endless, most)


def t_quantile(alpha: Array, df: Array) -> Array:
    """The t with P(|T| > t) = `alpha`, a scalar, for whole numbers `df`."""
    nodes = chebyshev.chebpts1(_NODES)
    table = np.concatenate([np.arange(1, _TABULATED + 1), 2 * _TABULATED / (1 + nodes)])
    solved = _solve_for_t(alpha, jnp.asarray(table, alpha.dtype))
    to_series = np.linalg.inv(chebyshev.chebvander(nodes, _NODES - 1)).astype(alpha.dtype)
    series = (to_series * solved[_TABULATED:]).sum(-1)

    # Clenshaw's recurrence.
    x, last, before = 2 * _TABULATED / df - 1, jnp.zeros_like(df), jnp.zeros_like(df)
    for degree in range(_NODES - 1, 0, -1):
        last, before = series[degree] + 2 * x * last - before, last
    tabulated = df <= _TABULATED
    looked_up = take(solved, jnp.where(tabulated, df - 1, 0).astype("int32"))
    return jnp.where(tabulated, looked_up, series[0] + x * last - before)


def _solve_for_t(alpha: Array, df: Array) -> Array:
    """Newton's method in log t, where the log tail is concave, from Wallace's (1959) bound."""
    eps = float(np.finfo(alpha.dtype).eps)
    alpha = jnp.minimum(alpha, 1 - 64 * eps)
    z = 2**0.5 * lax.erf_inv(1 - jnp.maximum(alpha, eps))

    def improve(_: Array, ratio: Array) -> Array:
        tail = _tail(ratio, df)
        return ratio * jnp.exp((tail.log - jnp.log(alpha)) * tail.value / tail.step)

    return jnp.sqrt(df) * lax.fori_loop(0, 6, improve, jnp.sqrt(jnp.expm1(z * z / (df - 0.5))))


def _tail(ratio: Array, df: Array) -> _Tail:
    """At x = 1 / (1 + ratio²) and a = df / 2, for a positive, finite `ratio`."""
    # Past this the square overflows, and one is nothing beside it.
    far = ratio > float(np.finfo(ratio.dtype).max) ** 0.25
    near = jnp.where(far, 1, ratio)
    x = jnp.where(far, 0, 1 / (1 + near * near))
    sine = jnp.where(far, 1, near * jnp.sqrt(jnp.where(far, 1, x)))
    s = jnp.where(far, 2, 1) * jnp.log1p(jnp.where(far, ratio, near * near))

    a = df / 2
    # Each coefficient is the next one times (a + j + 1) / (a + j + 1/2). One division does for all.
    unit = 1 / (a + _SERIES_TERMS)
    series, above, below = jnp.zeros_like(x), unit, jnp.ones_like(a)
    for j in reversed(range(_SERIES_TERMS)):
        divisor = (a + (j + 0.5)) * unit
        above, below = above * ((a + (j + 1)) * unit), below * divisor
        series = above + x * series * divisor
    series, density = series / below, above / below

    rate = a + (_SERIES_TERMS - 0.25)
    root = jnp.where(s > 1e-20, jnp.sqrt(jnp.maximum(s, 1e-20)), near)
    rest = _expansion(root, rate, _scaled_erfc(root * jnp.sqrt(rate)))
    beta = _expansion(jnp.zeros_like(a), rate, jnp.ones_like(a))
    value = sine * series + jnp.exp(-(_SERIES_TERMS - 0.25) * s) * rest
    return _Tail(-a * s, value / beta, df * density * sine / beta, sine * sine)


def _expansion(root: Array, rate: Array, scaled_erfc: Array) -> Array:
    """The integral of exp(-rate (u - s)) / sqrt(2 sinh(u / 2)) over u, from s = root² on."""
    scale, power = 1 / rate, root
    summed = moment = jnp.sqrt(np.pi * scale) * scaled_erfc
    for order in range(1, 2 * len(_EXPANSION) - 1):
        moment, power = (power + (order - 0.5) * moment) * scale, power * root * root
        if order % 2 == 0:
            summed += _EXPANSION[order // 2] * moment
    return summed


def _scaled_erfc(z: Array) -> Array:
    """exp(z²) erfc(z). JAX's `erfcx` is zero where erfc is subnormal, just short of its switch."""
    limit = 0.95 * float(-np.log(np.finfo(z.dtype).tiny)) ** 0.5
    small, large = jnp.minimum(z, limit), jnp.maximum(z, limit)
    asymptotic = jnp.ones_like(z)
    for odd in (9, 7, 5, 3, 1):
        asymptotic = 1 - odd * (0.5 / (large * large)) * asymptotic
    direct = jnp.exp(small * small) * lax.erfc(small)
    return jnp.where(z < limit, direct, asymptotic / (large * np.pi**0.5))


def _stand_ins(ratio: Array, df: Array) -> tuple[Array, Array]:
    inside = (ratio > 0) & (ratio < jnp.inf)
    return jnp.where(inside, ratio, 1), jnp.where(df > 0, df, 1)


def _at_the_ends(ratio: Array, log_tail: Array) -> Array:
    ends = jnp.where(ratio == 0, 0, jnp.where(ratio == jnp.inf, -jnp.inf, jnp.nan))
    return jnp.where((ratio > 0) & (ratio < jnp.inf), log_tail, ends)
