"""Checking the rows that a `Fit` is applied to, and running on them."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxols.boundary.inputs import Input, Values, accept, check_indexes, result_dtype
from jaxols.boundary.meshes import devices_of, left_to_the_compiler
from jaxols.boundary.options import check_broadcast, check_size
from jaxols.boundary.programs import compiled
from jaxols.boundary.strided import Buffer, Shape, View, borrow, compact
from jaxols.boundary.transfer import (
    any_jax,
    any_traced,
    as_jax,
    eager_scope,
    fresh,
    numpy_scope,
    on_one_cpu,
    own_transfers,
    placed_like,
    standard_promotion,
)
from jaxols.boundary.wide import whole
from jaxols.core.eager import ONE_THREAD
from jaxols.core.solution import Solution, cast
from jaxols.core.threads import cache_sized, run_shares
from jaxols.statistics.prediction import Rows, sse

OnRows = Callable[[Solution, bool, Rows], Array]
Fixed = tuple[OnRows, bool, np.dtype]

_MOST_AT_ONCE = 1 << 20


@own_transfers()
def apply(
    function: OnRows,
    solution: Solution,
    many: bool,
    index: Any,
    alpha: Values | None = None,
    **data: Any,
) -> Values:
    """`function` of the fits and of the `Rows` that the arguments make, in their library."""
    arguments = data if index is None else {**data, "index": index}
    check_indexes(arguments)
    inputs = accept(arguments)
    batch = _check(solution, many, {name: given.values.shape for name, given in inputs.items()})
    arrays = {
        name: _codes(given) if name == "index" else _numbers(given)
        for name, given in inputs.items()
    }
    if arrays["X"].ndim == 1:
        arrays["X"] = arrays["X"][:, None]
    if "weights" in arrays and not arrays["weights"].ndim:
        arrays["weights"] = arrays["weights"][None]

    dtypes = solution.outcome.coef.dtype, *(arrays[n].dtype for n in data if n != "weights")
    leaves = [solution.outcome.coef, alpha, *arrays.values()]
    rows = 1 if function is sse else arrays["X"].shape[-2]
    outcomes = solution.outcome.flags.shape[-1] if many else 1
    check_size("The result", math.prod(batch) * outcomes * rows // devices_of(leaves))
    in_jax = any_jax(leaves)
    widest = jax.dtypes.canonicalize_dtype(float) if in_jax else np.dtype(np.float64)
    dtype = result_dtype(dtypes, widest)
    if not any_traced(leaves) and on_one_cpu(leaves):
        # float64 rows keep their digits, even if JAX's mode then narrows the answer.
        fixed = function, many, result_dtype(dtypes, np.dtype(np.float64))
        with numpy_scope():
            answer = _on_host(fixed, batch, *jax.tree.map(np.asarray, (solution, arrays, alpha)))
        with eager_scope(), np.errstate(over="ignore"):
            return placed_like(leaves, answer.astype(dtype, copy=False)) if in_jax else answer[()]
    views = tuple((name, View.of(array.shape)) for name, array in arrays.items())
    buffers = {name: Buffer(a) if any_jax([a]) else as_jax(a) for name, a in arrays.items()}
    return _anywhere(function, many, dtype, views, fresh(solution), buffers, alpha)


def _on_host(
    fixed: Fixed, batch: Shape, solution: Solution, arrays: dict[str, Any], alpha: Any
) -> np.ndarray:
    """Many rows are taken in shares that stay in cache: of a long batch, or else of the rows."""
    (function, many, _), fits = fixed, solution.outcome.flags.shape

    def run(solution: Solution, arrays: dict[str, np.ndarray]) -> Array:
        parts = {name: borrow(array) for name, array in arrays.items()}
        views = tuple((name, View.of(arrays[name].shape, parts[name][1])) for name in parts)
        buffers = {name: buffer for name, (buffer, _) in parts.items()}
        return _on_one_core(*fixed, views, fresh(solution), buffers, alpha)

    shapes = {n: a.shape[: a.ndim - {"X": 2, "y": 1 + many}.get(n, 1)] for n, a in arrays.items()}
    own = fits[: len(fits) - many - ("index" in arrays)]
    (n, k), outcomes = arrays["X"].shape[-2:], fits[-1] if many else 1
    values = math.prod(batch) * n * (k + 2 * outcomes)
    shares = cache_sized(batch, values, [])
    by_rows = function is not sse and (not shares or values > _MOST_AT_ONCE * len(shares.starts))
    if by_rows:
        # Each share reads all the fits, so it must have more rows than that.
        repeated = sum(leaf.size for leaf in jax.tree.leaves(solution)) // _MOST_AT_ONCE + 1
        shares = cache_sized((1,) * len(batch) + (n,), values // repeated, [])
    if shares is None:
        return np.array(run(solution, arrays))

    arrays = {name: a[(None,) * (len(batch) - len(shapes[name]))] for name, a in arrays.items()}
    solution = jax.tree.map(lambda leaf: leaf[(None,) * (len(batch) - len(own)) + (...,)], solution)
    placed = jax.device_put(solution) if by_rows else None

    def run_share(start: int) -> Any:
        rows = jax.tree.map(compact, shares.of_tree(arrays, start))
        return run(placed or shares.of_tree(solution, start), rows)

    return run_shares(run_share, shares)


def _numbers(given: Input) -> Values:
    return given.values if given.hidden is None else np.where(given.hidden, np.nan, given.values)


def _codes(index: Input) -> Values:
    """The codes as int32, which every mode of JAX keeps. One that is hidden or too large is -1."""
    codes, hidden = index
    if codes.dtype.kind not in "iu" and codes.size:
        raise TypeError(f"index must hold integer codes, got {codes.dtype}")
    xp: Any = jnp if isinstance(codes, Array) else np
    narrow = codes.astype(np.int32)
    known = narrow.astype(codes.dtype) == codes
    return xp.where(known if hidden is None else known & ~hidden, narrow, -1)


def _run(
    function: OnRows,
    many: bool,
    dtype: np.dtype,
    views: tuple[tuple[str, View], ...],
    solution: Solution,
    buffers: dict[str, Buffer],
    alpha: Any,
) -> Array:
    @standard_promotion()
    def compute(buffers: dict[str, Buffer], solution: Solution, alpha: Any) -> Array:
        read = {name: whole(buffers[name], view) for name, view in views}
        index = read.pop("index").high.astype(int) if "index" in read else None
        floats = {name: values.astype(dtype) for name, values in read.items()}
        weights = floats["weights"].high if "weights" in floats else None
        rows = Rows(floats["X"], floats.get("y"), index, weights, alpha)
        return function(cast(solution, dtype), many, rows)

    return left_to_the_compiler(compute, buffers, solution, alpha)


_anywhere = compiled(static=4, regions=60)(_run)
_on_one_core = compiled(static=4, regions=60, compiler_options=ONE_THREAD)(_run)


def _check(solution: Solution, many: bool, shapes: dict[str, Shape]) -> Shape:
    """The batch axes of the answer."""
    k, batch = solution.design.slack.shape[-1], jnp.shape(solution.outcome.flags)
    x_shape = (*shapes["X"], 1) if len(shapes["X"]) == 1 else shapes["X"]
    if x_shape[-1:] != (k,):
        raise ValueError(
            f"X must have shape (..., n, {k}), with the fitted columns and no intercept column; "
            f"got {shapes['X']}. A 1-D X is one predictor, so a single row is x[None]."
        )
    n, fits = x_shape[-2], batch[: len(batch) - many]
    if "index" in shapes and (not fits or fits[-1] == 0):
        raise ValueError(f"index chooses from a batch of fits, but batch_shape is {batch}")
    batches = {"the fit": fits[:-1] if "index" in shapes else fits, "X": x_shape[:-2]}
    for name, wanted in (("y", (n, *batch[len(fits) :])), ("index", (n,)), ("weights", (n,))):
        if name in shapes and (name, shapes[name]) != ("weights", ()):
            batches[name], rest = shapes[name][: -len(wanted)], shapes[name][-len(wanted) :]
            if rest != wanted:
                raise ValueError(
                    f"{name} must have shape (..., {', '.join(map(str, wanted))}) to match X and "
                    f"the fit; got {shapes[name]}"
                )
    return check_broadcast(batches)
