"""What one would write without jaxols.

A peer computes coefficients alone, from arrays that are already in its own library and on its
device. So it never pays for a transfer, whichever kind of array jaxols is given.
"""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import cho_factor, cho_solve, solve_triangular

from harness.libraries import JAX, NUMPY, Library


class Peer(NamedTuple):
    name: str
    solve: Callable[[Any, Any], Any]
    library: Library
    slow: bool = False
    """Whether it may be too slow to time on the whole batch."""


def jax_peer(name: str, solve_one: Callable[[Array, Array], Array], slow: bool = False) -> Peer:
    """`jit(vmap(solve_one))`, without the TF32 or bfloat16 products that accelerators prefer."""

    def solve(X: Array, y: Array) -> Array:
        with jax.default_matmul_precision("highest"):
            return jax.vmap(solve_one)(X, y)

    return Peer(name, jax.jit(solve), JAX, slow)


def normal_equations(xp: ModuleType, X: Any, y: Any) -> Any:
    """For any array module with NumPy's interface."""
    Xt = X.swapaxes(-1, -2)
    return xp.linalg.solve(Xt @ X, Xt @ y[..., None])[..., 0]


def dual_ridge(X: Array, y: Array, ridge: float) -> Array:
    """Ridge through the `n x n` kernel matrix, the usual way when columns outnumber rows."""
    kernel = X @ X.T + ridge * jnp.eye(len(X), dtype=X.dtype)
    return cho_solve(cho_factor(kernel), y) @ X


def _lstsq_loop(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.array([np.linalg.lstsq(*problem)[0] for problem in zip(X, y, strict=True)])


def _cholesky(X: Array, y: Array) -> Array:
    return cho_solve(cho_factor(X.T @ X), X.T @ y)


def _qr(X: Array, y: Array) -> Array:
    Q, R = jnp.linalg.qr(X)
    return solve_triangular(R, Q.T @ y)


NUMPY_NORMAL = Peer("np normal", partial(normal_equations, np), NUMPY)
NUMPY_LSTSQ_LOOP = Peer("np lstsq loop", _lstsq_loop, NUMPY, slow=True)
NUMPY_LSTSQ_SHARED = Peer("np lstsq", lambda X, Y: np.linalg.lstsq(X, Y)[0].T, NUMPY)
NUMPY_NORMAL_SHARED = Peer("np normal", lambda X, Y: np.linalg.solve(X.T @ X, X.T @ Y).T, NUMPY)
JAX_CHOLESKY = jax_peer("jax cholesky", _cholesky)
JAX_LU = jax_peer("jax lu", partial(normal_equations, jnp))
JAX_QR = jax_peer("jax qr", _qr, slow=True)
JAX_LSTSQ = jax_peer("jax lstsq", lambda X, y: jnp.linalg.lstsq(X, y)[0], slow=True)
