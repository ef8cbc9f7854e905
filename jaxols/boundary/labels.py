"""Labels of any kind as integer codes, with -1 for a missing one."""

import math
import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxols.boundary.inputs import Values, is_pandas, is_polars
from jaxols.boundary.programs import compiled


def encode(name: str, labels: Any) -> Values:
    """Equal labels get equal codes, each less than the length of the last axis."""
    values: Values
    missing: Values
    if isinstance(labels, jax.Array):
        values, missing = labels, labels != labels
    else:
        values, missing = _comparable(name, labels)
    if not values.ndim:
        raise ValueError(f"{name} must have a label for each row, (..., n); got {labels!r}")
    return rank(missing, values)


def rank(missing: Values, *keys: Values) -> Values:
    """The dense rank of the tuples of `keys` along the last axis, or -1 where `missing`."""
    if any(isinstance(key, jax.Array) for key in keys):
        return _rank_on_device(missing, *keys)
    if missing.ndim == 1 and missing.size and all(key.dtype.kind == "i" for key in keys):
        spans = [int(key.max()) - int(key.min()) + 1 for key in keys]
        if math.prod(spans) <= 8 * missing.size:
            # Integers that lie close together need no sorting.
            offsets = [key.astype(np.int64) - key.min() for key in keys]
            place = np.ravel_multi_index(offsets, spans)
            seen = np.zeros(math.prod(spans), bool)
            seen[place[~missing]] = True
            return np.where(missing, -1, seen.cumsum(dtype=np.int32)[place] - 1)
    return _rank(np, missing, *keys)


def _rank(xp: Any, missing: Values, *keys: Values) -> Values:
    order = xp.lexsort((*keys, missing), -1)
    ordered = [xp.take_along_axis(key, order, -1) for key in keys]
    steps = xp.stack([key[..., 1:] != key[..., :-1] for key in ordered]).any(0)
    ranks = xp.concatenate([xp.zeros_like(missing[..., :1]), steps], -1).cumsum(-1, dtype="int32")
    return xp.where(missing, -1, xp.take_along_axis(ranks, xp.argsort(order, -1), -1))


@compiled(static=0, regions=30)
def _rank_on_device(missing: Values, *keys: Values) -> Values:
    return _rank(jnp, missing, *keys)


def _comparable(name: str, labels: Any) -> tuple[np.ndarray, np.ndarray]:
    """Values that NumPy can sort, and which of them are missing."""
    if (is_pandas(labels) or is_polars(labels)) and len(labels.shape) != 1:
        raise ValueError(f"{name} must be one column; got a table of shape {labels.shape}")
    if is_pandas(labels):
        codes = labels.factorize()[0]
        return codes, codes < 0
    # NumPy would turn integers beside a null into floats, and NaN beside text into text.
    if is_polars(labels) and labels.null_count():
        labels = labels.to_list()
    elif hasattr(labels, "to_pylist") and labels.null_count:
        labels = labels.to_pylist()
    values = np.asarray(labels, object if isinstance(labels, list | tuple) else None)
    hidden = np.ma.getmask(labels) if np.ma.isMaskedArray(labels) else False
    if values.dtype != object:
        return values, np.asarray((values != values) | hidden)

    seen: dict[object, int] = {}
    try:
        codes = np.array([seen.setdefault(value, len(seen)) for value in values.flat], int)
    except TypeError as error:
        raise TypeError(f"{name} must be a rectangular array of labels, but has {error}") from None
    absent = getattr(sys.modules.get("pandas"), "NA", None)
    missing = np.array([value is None or value is absent or value != value for value in seen], bool)
    return codes.reshape(values.shape), missing[codes].reshape(values.shape) | hidden
