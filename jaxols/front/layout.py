"""The shape rules of `ols` and `lstsq`. They work on views, so no array is reshaped or copied."""

import functools
from typing import Any

import jax
import numpy as np

from jaxols.boundary.inputs import result_dtype
from jaxols.boundary.options import Options, check_broadcast
from jaxols.boundary.strided import Shape, View
from jaxols.core.problem import Operands, SecondPass, Spec

Described = tuple[str, Shape, Shape | None, np.dtype]
"""An argument's name, shape, strides (`None` for row-major) and dtype."""

_LABELS = {"codes": "The cluster ids"}


@functools.lru_cache(maxsize=256)
def specify(
    arguments: tuple[Described, ...], options: Options, x64: bool, then: SecondPass | None
) -> tuple[Spec, bool]:
    """The problem that these arguments pose, and whether `y` has a last axis of outcomes."""
    for name, shape, _, _ in arguments:
        if any(map(jax.export.is_symbolic_dim, shape)):
            raise TypeError(f"{name} has the symbolic shape {shape}; export with fixed sizes")
    given = {name: View.of(shape, strides) for name, shape, strides, _ in arguments}
    dtypes = {name: dtype for name, _, _, dtype in arguments}
    many = has_outcome_axis(given["X"].shape, given["y"].shape)
    n = given["X"].shape[-min(2, len(given["X"].shape))]

    views, orders = {}, arrangements({name: view.shape for name, view in given.items()})
    ndim = len(orders["ridge"])
    for name, order in orders.items():
        view = views[name] = given[name].arrange(order)
        if name not in ("X", "ridge") and view.shape[ndim : ndim + 1] != (n,):
            shape = given[name].shape[: -1 if name == "codes" else None]
            wanted = f"(..., {n}, m)" if name == "y" and many else f"(..., {n})"
            raise ValueError(
                f"{_LABELS.get(name, name)} must have shape {wanted} to match the {n} rows of X, "
                f"whose shape is {given['X'].shape}; got {shape}.{_hint(name, many)}"
            )
    check_broadcast(
        {_LABELS.get(name, name): view.shape[: ndim - many] for name, view in views.items()}
    )

    floats = [dtypes["X"], dtypes["y"]]
    if "weights" in dtypes and dtypes["weights"].kind == "f":
        floats.append(dtypes["weights"])
    dtype = result_dtype(tuple(floats), np.dtype(np.float64 if x64 else np.float32))
    count_dtype = np.dtype(np.int64 if x64 else np.int32)
    return Spec(Operands(**views), options, dtype, count_dtype, then), many


def arrangements(shapes: dict[str, Shape]) -> dict[str, tuple[int | None, ...]]:
    """Each argument's axes in the core's order: the batch, the outcomes, the rows and the rest.

    `None` stands for a new axis of length one, so that all have the same number of batch axes.
    """
    many = has_outcome_axis(shapes["X"], shapes["y"])

    def axes_of(name: str) -> tuple[list[int | None], list[int | None]]:
        axes: list[int | None] = list(range(len(shapes[name])))
        if name in ("y", "y_mask") and many:
            return [*axes[:-2], axes[-1]], [axes[-2]]
        if name == "X" and len(axes) == 1:
            axes.append(None)
        split = max(len(axes) - {"X": 2, "codes": 2, "ridge": 0}.get(name, 1), 0)
        return axes[:split] + [None] * many, axes[split:]

    split = {name: axes_of(name) for name in shapes}
    ndim = max(len(batch) for batch, _ in split.values())
    return {n: (*[None] * (ndim - len(batch)), *batch, *rest) for n, (batch, rest) in split.items()}


def arranged(array: Any, order: tuple[int | None, ...]) -> Any:
    own = [axis for axis in order if axis is not None]
    array = array if own == sorted(own) else array.transpose(own)
    new = tuple(None if axis is None else slice(None) for axis in order)
    return array[(*new, ...)] if None in order else array


def has_outcome_axis(x_shape: Shape, y_shape: Shape) -> bool:
    if not x_shape:
        raise ValueError("X must have shape (..., n, k), or (n,) for one predictor; got a scalar")
    if len(y_shape) > len(x_shape):
        fix = "X[:, None]" if len(x_shape) == 1 else "X[None]"
        raise ValueError(
            f"y has more axes than X: their shapes are {y_shape} and {x_shape}. X is (..., n, k) "
            f"and y is (..., n) or (..., n, m). To share one design among them, pass {fix}."
        )
    return len(y_shape) == len(x_shape) > 1


def _hint(name: str, many: bool) -> str:
    if name != "y" or not many:
        return ""
    return (
        " A y with as many axes as X holds outcomes in its last axis. For a batch of y on one "
        "design pass X[None], and for a batch of single predictors X[..., None]."
    )
