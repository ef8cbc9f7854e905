"""Making the rows plain: labels as codes, one mask for all that is left out, and no counts."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxols.boundary.inputs import Values
from jaxols.boundary.labels import encode
from jaxols.boundary.options import check_broadcast
from jaxols.boundary.transfer import any_jax, any_traced
from jaxols.core.problem import Spec
from jaxols.front.covariances import Cluster, choose_errors

MOST_REPEATED_VALUES = 1 << 28


class Labels(NamedTuple):
    """The clusters, blocks or folds that the user gave."""

    name: str
    codes: Values
    capacity: int

    @staticmethod
    def of(name: str, given: Any) -> "Labels":
        if isinstance(given, Cluster):
            if given.ids2 is not None:
                raise ValueError("Two-way clusters overlap, so they cannot be resampled")
            if given.num_clusters is None:
                return Labels.of(name, given.ids)
            codes: Any = choose_errors(given, counted=False).codes
            return Labels(name, codes[..., 0], min(given.num_clusters, codes.shape[-2]))
        if any_traced([given]):
            codes = encode(name, given)
            return Labels(name, codes, codes.shape[-1])
        codes = encode(name, np.asarray(given) if any_jax([given]) else given)
        # Few sizes, so that few programs are compiled.
        capacity = 1 << int(codes.max(initial=0)).bit_length()
        return Labels(name, codes, min(capacity, codes.shape[-1]))


def batch_of(name: str, array: Values) -> tuple[int, ...]:
    return array.shape[: array.ndim - {"X": 2, "ridge": 0}.get(name, 1)]


def with_labels(spec: Spec, many: bool, arrays: dict[str, Any], labels: Labels) -> dict[str, Any]:
    codes, batch = labels.codes, spec.batch_shape[: len(spec.batch_shape) - many]
    if codes.shape[-1] != spec.n:
        raise ValueError(
            f"{labels.name} must have a label for each of the {spec.n} rows; got {codes.shape}"
        )
    ndim = len(check_broadcast({"the data": batch, labels.name: codes.shape[:-1]})) + many
    arrays["labels"] = codes[..., None, :] if many else codes
    return {
        name: array[(None,) * (ndim - len(batch_of(name, array))) + (...,)]
        for name, array in arrays.items()
    }


def with_one_mask(xp: Any, arrays: dict[str, Any], drop_missing: bool) -> dict[str, Any]:
    factors = [arrays[name] for name in ("weights", "counts") if name in arrays]
    conditions = [arrays.pop(name) for name in ("mask", "x_mask", "y_mask") if name in arrays]
    conditions += [factor != 0 for factor in factors]
    X, y, labels = arrays["X"], arrays["y"], arrays.get("labels")
    if drop_missing:
        conditions += [(X == X).all(-1), *(values == values for values in (y, *factors))]
    if labels is not None and (not isinstance(labels, np.ndarray) or (labels < 0).any()):
        if drop_missing:
            conditions.append(labels >= 0)
        else:
            # As a weight, which keeps the digits of a NumPy outcome inside a 32-bit trace.
            weights = arrays.get("weights", np.float32(1))
            arrays["weights"] = xp.where(labels < 0, np.float32("nan"), weights)
    mask: Any = None
    for condition in conditions:
        mask = condition if mask is None else mask & condition
    if isinstance(mask, np.ndarray):
        # Outcomes that lack the same rows go on sharing their design.
        for axis in range(mask.ndim - 1):
            first = mask.take([0], axis)
            mask = first if (mask == first).all() else mask
        mask = None if mask.all() else mask
    return arrays if mask is None else arrays | {"mask": mask}


def repeated(xp: Any, arrays: dict[str, Any]) -> dict[str, Any]:
    """Each row as often as its count. A bad count fails its regression through the ridge."""
    counts = arrays.pop("counts")
    if any_traced([counts]):
        raise TypeError("counts set the number of rows to resample, so they cannot be traced")
    counts = np.asarray(counts, np.float64)
    with np.errstate(invalid="ignore"):
        bad = ~((counts >= 0) & (counts % 1 == 0))
    counts = np.where(bad, 1, counts)
    totals = counts.sum(-1, keepdims=True)
    width = max(math.prod(a.shape) // counts.shape[-1] for a in (arrays["X"], arrays["y"]))
    if totals.max() * max(width, totals.size) > MOST_REPEATED_VALUES:
        raise ValueError(
            f"counts add up to {totals.max():,.0f} rows. Resampling repeats them, and takes at "
            f"most {MOST_REPEATED_VALUES:,} values."
        )
    place = np.arange(max(int(totals.max()), 1))
    find = np.vectorize(lambda ends: ends.searchsorted(place, "right"), signature="(n)->(m)")
    rows, real = np.minimum(find(counts.cumsum(-1)), counts.shape[-1] - 1), place < totals

    ridge = arrays.pop("ridge")
    if bad.any():
        ridge = xp.where((bad & arrays.get("mask", True)).any(-1), np.nan, ridge)
    arrays = take_rows(arrays, rows)
    return arrays | {"ridge": ridge, "mask": arrays.get("mask", True) & real}


def take_rows(arrays: dict[str, Any], rows: Any) -> dict[str, Any]:
    def take(name: str, array: Any) -> Any:
        xp: Any = jnp if any_jax([array, rows]) else np
        return xp.take_along_axis(array, *((rows[..., None], -2) if name == "X" else (rows, -1)))

    return {name: take(name, array) for name, array in arrays.items()}
