"""Leaving out each row in closed form: its error is its residual over one less its leverage."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.lax.linalg import SvdAlgorithm

from jaxols.core.derivatives.extra import all_rows
from jaxols.core.derivatives.point import Point
from jaxols.core.derivatives.products import matmul
from jaxols.core.floats import norm
from jaxols.core.loops import ceil_div, materialise, total
from jaxols.resampling.running import Tally, piece
from jaxols.resampling.sample import Sample

_TILE_VALUES = 1 << 15


class _Spectrum(NamedTuple):
    """The singular value decomposition of the centred design, which serves every penalty."""

    u: Array
    """(..., n, directions)"""
    shrink: Array
    """(..., directions, grid): what each penalty leaves of each direction."""
    coordinates: Array
    """Likewise, of the fitted values."""
    y: Array
    of_mean: Array
    """The leverage that the intercept gives."""


class _Rows(NamedTuple):
    used: Array
    plain: tuple[Array, Array] | None
    """Residuals and leverages without a penalty. Unlike a spectrum, they ignore the units of X."""
    spectrum: _Spectrum | None


def in_closed_form(sample: Sample, grid: Any) -> Tally:
    """Doubts (rows, grid, ...), and the squared errors (grid, ...) of the rows that have none."""
    seen = isinstance(grid, np.ndarray)
    needed = not seen or bool((grid == 0).any()), not seen or bool(grid.any())
    rows = sample.on_rows(_prepare, needed, grid)

    def chunk(numbers: Any) -> Tally:
        return _errors(rows, grid, numbers)

    width = sample.runner.width(sample.regressions * len(grid) + sample.designs * sample.p, 1 << 14)
    return sample.runner.run("Leave-one-out", chunk, sample.n, min(width, sample.n))


def _prepare(needed: tuple[bool, bool], point: Point, grid: Array) -> _Rows:
    data, plain = point.data, None
    if needed[0]:
        plain = point.residuals(data), all_rows(point, materialise(data.X.mT)).leverage()
    return _Rows(data.weight_or_one > 0, plain, _spectrum(point, grid) if needed[1] else None)


def _spectrum(point: Point, grid: Array) -> _Spectrum:
    X, y = point.data.X, point.data.y
    u, sizes = X, X[..., 0, :]
    if point.spec.k:
        # One at a time: see `Problem.each_matrix`.
        parts = lax.map(_decompose, X.reshape(-1, *X.shape[-2:]))
        u, sizes = (part.reshape(*X.shape[:-2], *part.shape[1:]) for part in parts)
    shrink = 1 / (1 + jnp.square(jnp.sqrt(grid.astype(X.dtype)) / sizes[..., None]))
    coordinates = jnp.einsum("...nr,...n->...r", u, y, precision="highest")[..., None] * shrink
    return _Spectrum(u, shrink, coordinates, y, point.spec.options.intercept / point.weight)


def _decompose(X: Array) -> tuple[Array, Array]:
    """The left singular vectors and the values, through QR of cache-sized tiles."""
    (n, k), sizes = X.shape, norm(X, 0)
    tiles = ceil_div(n, max(16 * k, _TILE_VALUES // k))
    length = ceil_div(n, tiles)
    # Largest first, columns of very different sizes give a triangle that keeps their digits.
    X = jnp.pad(X[:, jnp.argsort(-sizes)], ((0, tiles * length - n), (0, 0)))
    inner, triangles = lax.map(jnp.linalg.qr, X.reshape(tiles, length, k))
    outer, triangle = jnp.linalg.qr(triangles.reshape(-1, k))

    def svd(algorithm: SvdAlgorithm | None) -> Callable[[], tuple[Array, ...]]:
        return partial(lax.linalg.svd, triangle, full_matrices=False, algorithm=algorithm)

    # The usual algorithms are faster, but err by a share of the largest value.
    is_graded = ((sizes > 0) & (sizes < sizes.max() * jnp.finfo(X.dtype).eps ** 0.25)).any()
    left, values, right = lax.platform_dependent(
        tpu=svd(None), default=lambda: lax.cond(is_graded, svd(SvdAlgorithm.QR), svd(None))
    )
    # What collinear columns leave is rounding, which a small penalty would take for a direction.
    noise = 16 * jnp.finfo(X.dtype).eps * norm(right * jnp.sort(sizes)[::-1], 1)
    values = jnp.where(values > noise, values, 0)
    rotation = matmul(outer, left).reshape(tiles, -1, len(values))
    return matmul(inner, rotation).reshape(-1, len(values))[:n], values


@piece(static=0, regions=40)
def _errors(rows: _Rows, grid: Array, numbers: Array) -> Tally:
    """Rows are the last axis, and the grid the one before it."""

    def pick(values: Array) -> Array:
        return materialise(values[..., None, numbers])

    options = [] if rows.plain is None else [tuple(map(pick, rows.plain))]
    if rows.spectrum is not None:
        u, shrink, coordinates, y, of_mean = rows.spectrum
        u = materialise(u[..., numbers, :].mT)
        fitted = jnp.einsum("...rg,...rd->...gd", coordinates, u, precision="highest")
        own = matmul(shrink.mT, materialise(u * u))
        options.append((pick(y) - materialise(fitted), materialise(own) + of_mean[..., None, None]))
    residual, leverage = (
        jnp.where(grid[:, None] == 0, *pair) for pair in zip(options[0], options[-1], strict=True)
    )
    real = pick(rows.used) & (numbers >= 0)
    doubts = real & (1 - leverage < (1e-6 if leverage.dtype == np.float64 else 1e-2))
    squares = total(jnp.where(real & ~doubts, jnp.square(residual / (1 - leverage)), 0), -1)
    return Tally(jnp.moveaxis(materialise(doubts), (-1, -2), (0, 1)), jnp.moveaxis(squares, -1, 0))
