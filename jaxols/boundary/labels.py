"""Labels of any kind as integer codes, with -1 for a missing one."""

import math
import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxols.boundary.inputs import Values, accept, is_pandas, is_polars, refuse_dask
from jaxols.boundary.programs import compiled
from jaxols.boundary.transfer import any_jax, any_traced


def encode(name: str, labels: Any) -> Values:
    """Equal labels get equal codes, each less than the length of the last axis."""
    values: Values
    missing: Values
    if isinstance(labels, jax.Array) and (any_traced([labels]) or len(labels.devices()) == 1):
        values, missing = labels, labels != labels
    else:
        values, missing = _comparable(name, labels)
    if not values.ndim:
        raise ValueError(f"{name} must have a label for each row, (..., n); got {labels!r}")
    return rank(missing, values)


def encode_in_order(name: str, labels: Any) -> tuple[np.ndarray, int]:
    """Positions in `numpy.unique(labels)`, with one more for the missing, and their number."""
    values, missing = _comparable(
        name, jax.device_get(labels) if any_jax([labels]) else labels, True
    )
    if values.ndim != 1:
        raise ValueError(f"{name} must have one label for each row, (n,); got {values.shape}")
    return with_missing_last(np.asarray(rank(missing, values)))


def with_missing_last(codes: np.ndarray) -> tuple[np.ndarray, int]:
    count = int(codes.max(initial=-1)) + 1
    if codes.min(initial=0) >= 0:
        return codes, count
    return np.where(codes < 0, count, codes), count + 1


def sorted_bounds(codes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray | None]:
    """Where each code starts after a stable sort, and its order: `None` if they have it already."""
    if (codes[1:] >= codes[:-1]).all():
        kind = np.promote_types(codes.dtype, np.min_scalar_type(-count - 1))
        return np.searchsorted(codes, np.arange(count + 1, dtype=kind)), None
    # NumPy sorts values with vector instructions, many times faster than it finds their order.
    bits = len(codes).bit_length()
    keys = np.left_shift(codes, bits, dtype=np.int64)
    keys |= np.arange(len(codes), dtype=np.min_scalar_type(-len(codes)))
    keys.sort()
    bounds = np.searchsorted(keys, np.arange(count + 1) << bits)
    keys &= (1 << bits) - 1
    return bounds, keys


def check_concrete(name: str, labels: Any, remedy: str) -> None:
    if any_traced([labels]):
        raise TypeError(f"{name} is traced, so it must hold integer codes, and {remedy}")


def as_codes(name: str, codes: Any, bound: int, bound_name: str) -> Values:
    """The user's own codes, with -1 for all that are not between zero and `bound`."""
    codes, hidden = accept({name: codes})[name]
    if isinstance(codes, np.ndarray) and codes.dtype.kind == "f" and np.isnan(codes).any():
        # Integers beside a null arrive as floats.
        whole = np.nan_to_num(codes, nan=-1).clip(-1, bound)
        codes = codes if (whole % 1).any() else whole.astype(np.int64)
    if codes.dtype.kind not in "iu":
        raise TypeError(f"With {bound_name}, {name} must hold integer codes; got {codes.dtype}")
    if not codes.ndim:
        raise ValueError(f"{name} must have a code for each row, (..., n); got a scalar")
    known = (codes >= 0) & (codes <= min(bound - 1, int(np.iinfo(codes.dtype).max)))
    known = known if hidden is None else known & ~hidden
    xp: Any = jnp if any_jax([codes]) else np
    return xp.where(known, codes.astype("int32" if bound <= 2**31 else int), -1)


def rank(missing: Values, *keys: Values) -> Values:
    """The dense rank of the tuples of `keys` along the last axis, or -1 where `missing`."""
    if any(isinstance(key, jax.Array) for key in keys):
        return _rank_on_device(missing, *keys)
    if missing.ndim == 1 and missing.size and all(key.dtype.kind == "i" for key in keys):
        lowest = [int(key.min()) for key in keys]
        spans = [int(key.max()) - low + 1 for key, low in zip(keys, lowest, strict=True)]
        if math.prod(spans) <= 8 * missing.size:
            return _rank_by_table(missing, keys, lowest, spans)
    return _rank(np, missing, *keys)


def _rank_by_table(missing: Any, keys: Any, lowest: list[int], spans: list[int]) -> np.ndarray:
    """Integers that lie close together need no sorting."""
    offsets = [
        np.subtract(key, low, dtype=np.int64) if low else key
        for key, low in zip(keys, lowest, strict=True)
    ]
    place = np.ravel_multi_index(offsets, spans) if len(keys) > 1 else offsets[0]
    seen, any_missing = np.zeros(math.prod(spans), bool), missing.any()
    seen[place[~missing] if any_missing else place] = True
    ranks = place if seen.all() else (seen.cumsum(dtype=np.int32) - 1).take(place)
    return np.where(missing, -1, ranks) if any_missing else ranks


def _rank(xp: Any, missing: Values, *keys: Values) -> Values:
    order = xp.lexsort((*keys, missing), -1)
    ordered = [xp.take_along_axis(key, order, -1) for key in keys]
    steps = xp.stack([key[..., 1:] != key[..., :-1] for key in ordered]).any(0)
    ranks = xp.concatenate([xp.zeros_like(missing[..., :1]), steps], -1).cumsum(-1, dtype="int32")
    return xp.where(missing, -1, xp.take_along_axis(ranks, xp.argsort(order, -1), -1))


@compiled(static=0, regions=30)
def _rank_on_device(missing: Values, *keys: Values) -> Values:
    return _rank(jnp, missing, *keys)


def _comparable(name: str, labels: Any, ordered: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Values that NumPy can sort, if need be `ordered` as the labels are, and the missing ones."""
    refuse_dask(name, labels)
    if (is_pandas(labels) or is_polars(labels)) and len(labels.shape) != 1:
        raise ValueError(f"{name} must be one column; got a table of shape {labels.shape}")
    if hasattr(labels, "factorize"):
        codes, distinct = labels.factorize()
        missing = codes < 0
        if ordered and len(distinct):
            codes = _positions(name, np.asarray(distinct)).take(codes)
        return codes, missing
    # NumPy would turn integers beside a null into floats, and NaN beside text into text.
    if is_polars(labels) and labels.null_count():
        labels = labels.to_list()
    elif hasattr(labels, "to_pylist") and labels.null_count:
        labels = labels.to_pylist()
    values = np.asarray(labels, object if isinstance(labels, list | tuple) else None)
    values = values.astype(object) if values.dtype.kind == "T" else values
    hidden = np.ma.getmask(labels) if np.ma.isMaskedArray(labels) else False
    if values.dtype != object:
        missing = np.zeros(values.shape, bool) if values.dtype.kind in "iub" else values != values
        return values, np.asarray(missing if hidden is False else missing | hidden)

    seen: dict[object, int] = {}
    try:
        codes = np.array([seen.setdefault(value, len(seen)) for value in values.flat], int)
    except TypeError as error:
        raise TypeError(f"{name} must be a rectangular array of labels, but has {error}") from None
    absent = getattr(sys.modules.get("pandas"), "NA", None)
    missing = np.array([value is None or value is absent or value != value for value in seen], bool)
    places = np.arange(len(seen))
    if ordered:
        places[~missing] = _positions(name, np.fromiter(seen, object)[~missing])
    return places[codes].reshape(values.shape), missing[codes].reshape(values.shape) | hidden


def _positions(name: str, distinct: np.ndarray) -> np.ndarray:
    try:
        return distinct.argsort().argsort()
    except TypeError as error:
        raise TypeError(f"{name} must hold labels of one kind, to be sorted: {error}") from None
