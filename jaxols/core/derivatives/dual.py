"""A wide problem's slopes and RSS as functions of its data, in the dimension of the rows.

With (X X'W + ridge) t = y, the slopes are X'W t and the residuals ridge t, with no cancellation.
No root of a weight appears, so derivatives of every order are right at weight zero too.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxols.core.derivatives.data import Data
from jaxols.core.derivatives.products import across, times


def dual_fit(data: Data, inverse: Array, intercept: bool) -> tuple[Array, Array]:
    """`inverse` is T, with T T' the inverse of Z Z' + ridge, and Z the weighted, centred rows."""
    X, y, weight, ridge = data.X, data.y, data.weight_or_one, data.ridge[..., None]
    # Without a penalty the solution jumps when a row gains weight, so such a row stays out.
    idle = (weight <= 0) & (ridge <= 0)
    weight, diagonal = jnp.where(idle, 0, weight), jnp.where(idle, 1, ridge)
    if intercept:
        summed = weight.sum(-1, keepdims=True)
        summed = jnp.where(summed > 0, summed, 1)
        share = weight / summed
        X, y = X - across(X, share)[..., None, :], y - (share * y).sum(-1, keepdims=True)

    used = weight > 0
    root = jnp.sqrt(jnp.where(used, weight, 1))

    def gram(a: Array) -> Array:
        return times(X, times(X.mT, a))

    def divide(h: Array) -> Array:
        h = jnp.where(used, h, 0)
        if not intercept:
            return times(inverse, times(inverse.mT, h))
        # Along the direction that centring removes only the penalty acts, whatever the factor has.
        direction = jnp.where(used, root, 0) * lax.rsqrt(summed)
        part = direction * (direction * h).sum(-1, keepdims=True)
        return times(inverse, times(inverse.mT, h - part)) + part / jnp.where(ridge > 0, ridge, 1)

    def solve(_: object, h: Array) -> Array:
        t = jnp.where(used, divide(root * h) / root, 0)
        if data.weight is None:
            return t
        return jnp.where(used, t, (h - gram(weight * t)) / jnp.where(used, 1, diagonal))

    def solve_transposed(_: object, h: Array) -> Array:
        unused = jnp.where(used, 0, h / jnp.where(used, 1, diagonal))
        rest = h / root if data.weight is None else h / root - root * gram(unused)
        return jnp.where(used, root * divide(rest), unused)

    y = jnp.broadcast_to(y, jnp.broadcast_shapes(y.shape, inverse.shape[:-1]))
    t = lax.custom_linear_solve(
        lambda t: gram(weight * t) + diagonal * t, y, solve, solve_transposed
    )
    if intercept:
        # The mean is only rounding, but rounding divided by the penalty.
        t -= (share * t).sum(-1, keepdims=True)
    return across(X, weight * t), (weight * jnp.square(ridge * t)).sum(-1)
