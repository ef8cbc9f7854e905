"""Checking the rows that a `Fit` is applied to, and running on them."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxols.boundary.inputs import Input, Values, accept, check_indexes, result_dtype
from jaxols.boundary.meshes import left_to_the_compiler
from jaxols.boundary.options import check_broadcast
from jaxols.boundary.programs import compiled
from jaxols.boundary.strided import Buffer, Shape, View, borrow
from jaxols.boundary.transfer import (
    any_jax,
    as_jax,
    fresh,
    numpy_scope,
    own_transfers,
    standard_promotion,
)
from jaxols.boundary.wide import whole
from jaxols.core.solution import Solution, cast
from jaxols.statistics.prediction import Rows

OnRows = Callable[[Solution, bool, Rows], Array]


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
    _check(solution, many, {name: given.values.shape for name, given in inputs.items()})
    arrays = {
        name: _codes(given) if name == "index" else _numbers(given)
        for name, given in inputs.items()
    }
    if arrays["X"].ndim == 1:
        arrays["X"] = arrays["X"][:, None]
    if "weights" in arrays and not arrays["weights"].ndim:
        arrays["weights"] = arrays["weights"][None]

    def run(parts: dict[str, tuple[Buffer, Shape | None]]) -> Array:
        views = tuple((name, View.of(arrays[name].shape, parts[name][1])) for name in parts)
        dtypes = (
            solution.outcome.coef.dtype,
            *(arrays[name].dtype for name in data if name != "weights"),
        )
        dtype = result_dtype(dtypes, jax.dtypes.canonicalize_dtype(np.float64))
        buffers = {name: buffer for name, (buffer, _) in parts.items()}
        return _run(function, many, dtype, views, fresh(solution), buffers, alpha)

    if any_jax([solution.outcome.coef, alpha, *arrays.values()]):
        return run({n: (Buffer(a) if any_jax([a]) else as_jax(a), None) for n, a in arrays.items()})
    with numpy_scope():
        return np.array(run({name: borrow(np.asarray(a)) for name, a in arrays.items()}))[()]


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


@compiled(static=4, regions=60)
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


def _check(solution: Solution, many: bool, shapes: dict[str, Shape]) -> None:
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
    check_broadcast(batches)
