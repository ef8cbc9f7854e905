"""`cross_validate`."""

from numbers import Integral
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxols.boundary.inputs import Values, accept, check_indexes
from jaxols.boundary.options import Missing, check_count, check_options
from jaxols.boundary.transfer import own_transfers, standard_promotion
from jaxols.core.status import FAILED, has
from jaxols.front.call import Call
from jaxols.resampling import folds as factors
from jaxols.resampling import randomness
from jaxols.resampling.leave_one_out import in_closed_form
from jaxols.resampling.rows import Labels
from jaxols.resampling.running import Tally, check_results, piece
from jaxols.resampling.sample import Sample
from jaxols.resampling.units import Units, along_last
from jaxols.statistics.fit import Fit


class CrossValidation(NamedTuple):
    """The result of `cross_validate`. Below, `...` is the batch axes."""

    mse: Values
    """The mean squared error of all held-out rows, `(...)`, or `(..., grid)` for a grid."""
    best_ridge: Values
    """The penalty of least `mse`, `(...)`. NaN if none has one."""
    fit: Fit
    """Of all rows, at `best_ridge`."""
    ridge: Values
    """The penalties that were tried."""


@own_transfers()
@standard_promotion()
def cross_validate(
    X: Any,
    y: Any,
    *,
    folds: Any = 10,
    ridge: Any = 0.0,
    key: Any = None,
    intercept: bool = True,
    mask: Any = None,
    missing: Missing = "propagate",
    progress: bool = True,
) -> CrossValidation:
    """The error of predicting each fold from the others, for one regression or a batch.

    As in `Fit.predict`, a held-out row that the other folds do not determine has no prediction, and
    makes `mse` NaN. Any positive penalty determines it. The other arguments are those of `ols`.

    Args:
        folds: A number of folds, `"loo"` to leave out each row, or a label for each row.
        ridge: A penalty, or a 1-D grid of them. Each regression and outcome gets its own best.
        key: An integer or a JAX key, to shuffle the used rows into a number of folds. Without it
            the folds are runs of consecutive rows, as in scikit-learn's `KFold`.
        progress: Whether slow work shows a bar, on a terminal or in a notebook.

    Example:
        >>> x = np.arange(20.0)
        >>> result = cross_validate(x, 1 + 2 * x + np.sin(x), folds=5, ridge=[0, 10, 1000])
        >>> print(result.mse.shape, result.best_ridge)
        (3,) 10.0
    """
    penalties, counted = _penalties(ridge), isinstance(folds, Integral)
    if not (counted or (folds == "loo" if isinstance(folds, str) else np.ndim(folds))):
        raise ValueError(f'folds must be a number, "loo" or a label for each row; got {folds!r}')
    if key is not None and not counted:
        raise ValueError("key shuffles rows into a number of folds, but these folds are given")
    check_indexes({"X": X, "y": y, "mask": mask, "folds": folds})
    call = Call(check_options(intercept, missing, "auto", statistics=True), X, y, 0.0, mask=mask)
    labels = None if counted or isinstance(folds, str) else Labels.of("folds", folds)
    seed = {} if key is None else {"seed": randomness.seed_of(key)}
    sample = Sample(call, progress, labels, ridge=penalties, **seed)
    xp, units, solution = sample.xp, sample.units, sample.solution
    tried = sample.others["ridge"].astype(solution.outcome.coef.dtype)
    grid = tried.reshape(-1)

    if counted:
        if (count := check_count("folds", folds, 2)) > sample.n:
            raise ValueError(f"folds must be at most the {sample.n} rows, got {count}")
        units = _split(count, units, sample.others.get("seed"))
    check_results("The folds' errors", units.capacity * len(grid), solution.design.nobs.shape)
    usable = ~has(solution.outcome.flags, FAILED) & (units.size > 1)
    if isinstance(folds, str):
        codes = xp.where(sample.arrays.get("mask", True), xp.arange(sample.n, dtype="int32"), -1)
        doubts, squares = in_closed_form(sample, grid)
    elif factors.applies(sample, units):
        codes, (doubts, squares) = units.codes, factors.from_factors(sample, units, grid)
    else:
        codes, squares = units.codes, xp.zeros((len(grid), *sample.batch_shape), grid.dtype)
        exists = xp.arange(units.capacity).reshape(-1, 1, *[1] * usable.ndim) < units.size
        doubts = xp.broadcast_to(exists, (units.capacity, len(grid), *units.size.shape))
    squares = _with_refits(sample, codes, grid, doubts, usable, squares)

    with np.errstate(all="ignore"):
        mse = xp.moveaxis(squares / solution.design.nobs.astype(grid.dtype), 0, -1)
    mse = xp.where(usable[..., None] & (grid >= 0) & (grid < np.inf), mse, xp.nan)
    best = grid[xp.where(xp.isnan(mse), xp.inf, mse).argmin(-1)]
    shared = grid[0] if len(grid) == 1 else best
    fit = Fit(sample.call(ridge=shared).solve()[0], sample.many, "classical")
    best = xp.where(xp.isnan(mse).all(-1), xp.nan, best)
    return sample.returned(CrossValidation(mse if tried.ndim else mse[..., 0], best, fit, tried))


def _penalties(ridge: Any) -> Values:
    values, hidden = accept({"ridge": ridge})["ridge"]
    if values.ndim > 1 or not values.size:
        raise ValueError(f"ridge must be a number or a 1-D grid; got shape {values.shape}")
    if isinstance(values, np.ndarray) and (
        hidden is not None or not (np.isfinite(values) & (values >= 0)).all()
    ):
        raise ValueError(f"ridge must be finite and not negative, got {ridge}")
    return values


@piece(static=1, regions=30)
def _split(count: int, rows: Units, seed: Array | None) -> Units:
    """Folds of nearly equal size, with the larger ones first."""
    place = rows.of_rows
    if seed is not None:
        bits = randomness.words(seed, jnp.zeros(1, int), rows.capacity)[0]
        order = jnp.argsort(jnp.where(rows.exists, bits, ~jnp.uint32(0)), stable=True)
        place = along_last(order, jnp.maximum(place, 0))
    size, larger = jnp.divmod(rows.size[..., None], count)
    fold = jnp.maximum(place // (size + 1), (place - larger) // jnp.maximum(size, 1) * (size > 0))
    codes = jnp.where(rows.of_rows < 0, -1, fold).astype(jnp.int32)
    return Units(codes, jnp.minimum(rows.size, count), count)


def _with_refits(
    sample: Sample, codes: Any, grid: Any, doubts: Any, usable: Any, squares: Any
) -> Any:
    """Add the errors of the folds and penalties in doubt, from ordinary fits of the other rows."""
    xp, shared = sample.xp, sample.with_draw_axis()
    if xp is np and not doubts.any():
        return squares
    doubts = doubts.reshape(-1, *doubts.shape[2:])
    alike = tuple(axis for axis in range(-usable.ndim, 0) if doubts.shape[axis] == 1)
    doubts = doubts & usable.any(alike, keepdims=True)
    codes = codes[(None,) * (usable.ndim + 1 - codes.ndim)][..., None, :]

    def chunk(numbers: Any) -> Tally:
        held = codes == (numbers // len(grid))[:, None]
        fit = sample.refit(mask=(codes >= 0) & ~held, ridge=grid[numbers % len(grid)])
        residuals = fit.residuals(shared["X"], shared["y"])
        return Tally(
            total=_squares(len(grid), residuals, held, xp.moveaxis(doubts[numbers], 0, -1), numbers)
        )

    width = sample.runner.width(sample.regressions * sample.n * (sample.p + 1), 8)
    todo = doubts.reshape(len(doubts), -1).any(1)
    return sample.runner.run("Refits", chunk, todo, width, Tally(total=squares)).total


@piece(static=1, regions=20)
def _squares(size: int, residuals: Array, held: Array, doubts: Array, numbers: Array) -> Array:
    squares = jnp.where(held & (doubts & (numbers >= 0))[..., None], jnp.square(residuals), 0)
    return jax.ops.segment_sum(jnp.moveaxis(squares.sum(-1), -1, 0), numbers % size, size)
