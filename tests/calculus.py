"""Independent derivatives: by lineax, and by finite differences."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import lineax
import numpy as np

from jaxols import Fit
from tests.support import assert_close

CONTINUOUS = ("coef", "stderr", "cov", "rss", "sigma2_mle", "sigma2", "sigma", "r2", "adj_r2")


def lineax_solve(A, b):
    return lineax.linear_solve(lineax.MatrixLinearOperator(A), b, lineax.QR(), throw=False).value


def lineax_fit(X, y, weights=None, ridge=None, *, intercept=True, centred=None):
    """The continuous statistics of one regression, in textbook formulas around lineax's QR."""
    w = jnp.ones_like(y) if weights is None else weights
    A = jnp.concatenate([jnp.ones_like(y)[:, None], X], 1) if intercept else X
    (n, p), root = A.shape, jnp.sqrt(w)
    rows, targets = A * root[:, None], y * root
    if ridge is not None:
        rows = jnp.concatenate([rows, jnp.sqrt(ridge) * jnp.eye(p)[int(intercept) :]])
        targets = jnp.pad(targets, (0, len(rows) - n))
    coef = lineax_solve(rows, targets)
    rss = w @ (y - A @ coef) ** 2
    centred = intercept if centred is None else centred
    unexplained = rss / (w @ (y - centred * (w @ y) / w.sum()) ** 2)
    fields = {"coef": coef, "rss": rss, "sigma2_mle": rss / n, "r2": 1 - unexplained}
    if ridge is not None:
        return fields
    cov = rss / (n - p) * jnp.linalg.inv(rows.T @ rows)
    return fields | {
        "stderr": jnp.sqrt(jnp.diag(cov)),
        "cov": cov,
        "sigma2": rss / (n - p),
        "sigma": jnp.sqrt(rss / (n - p)),
        "adj_r2": 1 - unexplained * (n - centred) / (n - p),
    }


def fields(fit, names=CONTINUOUS):
    # One program for all of them compiles faster than one each.
    return (_read_at_once if isinstance(fit, Fit) else _read)(fit, names)


def _read(fit, names):
    return {name: getattr(fit, name) for name in names}


_read_at_once = jax.jit(_read, static_argnums=1)


class Derivatives(NamedTuple):
    forward: object
    reverse: object
    forward_over_reverse: object = None


def like(tree, seed):
    """Random values with the shapes and dtypes of `tree`, which float32 holds exactly."""
    rng = np.random.default_rng(seed)
    return jax.tree.map(
        lambda leaf: rng.normal(size=leaf.shape).astype(np.float32).astype(leaf.dtype), tree
    )


def derivatives(function, *arguments, order=2):
    """Derivatives in seeded directions."""
    direction = like(arguments, 1)
    results, forward = jax.jvp(function, arguments, direction)

    def gradient(*arguments):
        return jax.vjp(function, *arguments)[1](like(results, 2))

    if order == 1:
        return Derivatives(forward, gradient(*arguments))
    return Derivatives(forward, *jax.jvp(gradient, arguments, direction))


def at_once(function, *arguments, order=2):
    """`derivatives` of a reference, in one program, which compiles faster."""
    return jax.jit(partial(derivatives, function, order=order))(*arguments)


def differences(function, step=1e-3):
    """The first and second derivative at zero of a function of a number, to fourth order."""
    at = [function(step * i) for i in range(-2, 3)]
    first = jax.tree.map(lambda a, b, _, d, e: (a - 8 * b + 8 * d - e) / (12 * step), *at)
    second = jax.tree.map(lambda a, b, c, d, e: (16 * (b + d) - a - e - 30 * c) / 12 / step**2, *at)
    return first, second


def along_path(function):
    """The first and second derivative at zero of a function of a number, in forward mode."""

    def slope(t):
        return jax.jvp(function, (t,), (jnp.ones_like(t),))[1]

    return jax.jvp(slope, (jnp.zeros(()),), (jnp.ones(()),))


def assert_trees_close(got, wanted, tolerance):
    """Each leaf is finite, and within `tolerance` of the largest value that it should hold."""
    leaves, structure = jax.tree.flatten_with_path(got)
    for (path, leaf), right in zip(leaves, structure.flatten_up_to(wanted), strict=True):
        assert np.isfinite(leaf).all(), jax.tree_util.keystr(path)
        assert_close(leaf, right, tolerance, np.ndim(leaf), jax.tree_util.keystr(path))
