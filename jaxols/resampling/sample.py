"""The rows that resamples are made of, in one layout whatever the arguments were."""

import math
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxols.boundary.inputs import Values
from jaxols.boundary.labels import encode
from jaxols.boundary.meshes import gathered
from jaxols.boundary.options import check_broadcast
from jaxols.boundary.programs import compiled
from jaxols.boundary.strided import Buffer
from jaxols.boundary.transfer import (
    any_jax,
    any_traced,
    fresh,
    on_one_cpu,
    placed_like,
    standard_promotion,
)
from jaxols.core.derivatives.point import Point
from jaxols.core.loops import forms_for
from jaxols.core.problem import Operands, Spec
from jaxols.core.solution import Solution, with_extra
from jaxols.front.call import Call
from jaxols.front.covariances import Cluster, Errors, choose_errors
from jaxols.resampling.running import Place, Runner
from jaxols.resampling.units import Units, all_rows_as_units, number_units
from jaxols.statistics.fit import Fit

MOST_REPEATED_VALUES = 1 << 28
_CLASSICAL = Errors("classical")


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


class Sample:
    """Every array has the same number of batch axes, outcomes last among them. Whatever leaves a
    row out is in `mask`, and a row that has a count is repeated.

    Arrays that lie on the CPU become NumPy's, to be worked through on threads.
    """

    def __init__(
        self, call: Call, progress: bool, labels: Labels | None = None, **others: Any
    ) -> None:
        """`others` are further arrays of the call, to be had in the library of the rest."""
        if not isinstance(progress, bool | np.bool_):
            raise TypeError(f"progress must be True or False, got {progress!r}")
        spec, self.many = call.specify()
        if spec.void:
            raise ValueError(f"There is nothing to resample: X has shape {call.arrays['X'].shape}")
        given = call.arrays | ({"labels": labels.codes} if labels else {})
        self._given = [*given.values(), *(a for name, a in others.items() if name != "seed")]
        every = [*given.values(), *others.values()]
        on_host = not any_traced(every) and on_one_cpu(self._given)
        self.xp: Any = np if on_host else jnp
        if self.xp is np:
            given, others = jax.tree.map(np.asarray, (given, others))
        given, others = gathered((given, others))

        ridge = given["ridge"]
        self.penalised = not isinstance(ridge, np.ndarray) or bool((ridge != 0).any())
        arrays = call.replaced({name: given[name] for name in call.arrays}).laid_out().arrays
        if labels is not None:
            arrays = _with_labels(spec, self.many, arrays, labels._replace(codes=given["labels"]))
        self.batch_shape = np.broadcast_shapes(*(_batch_of(*pair) for pair in arrays.items()))
        arrays = _with_one_mask(self.xp, arrays, call.options.drop_missing)
        if "counts" in arrays:
            arrays = _repeated(self.xp, arrays)
        place: Place = "host"
        if self.xp is jnp:
            # One JAX argument keeps each fit in JAX, and inside `jit` a new array is traced.
            arrays["ridge"] = jnp.array(arrays["ridge"], float) + 0
            place = "trace" if any_traced([*every, arrays["ridge"]]) else "device"
            others = jax.tree.map(jnp.asarray, others)
        self.runner, self.others = Runner(place, bool(progress)), others
        self.options = call.options._replace(drop_missing=False)
        self.labels, self.arrays = arrays.pop("labels", None), arrays
        self.n, self.p = arrays["X"].shape[-2], spec.p
        self.capacity = labels.capacity if labels else self.n
        if arrays["y"].shape[:-1] != self.batch_shape:
            arrays["y"] = self.xp.broadcast_to(arrays["y"], (*self.batch_shape, self.n))
        self.regressions = math.prod(self.batch_shape)

    @cached_property
    def units(self) -> Units:
        if self.labels is None and "mask" not in self.arrays:
            return all_rows_as_units(self.n, len(self.batch_shape))
        return number_units(self.capacity, self.arrays.get("mask"), self.labels)

    @cached_property
    def solution(self) -> Solution:
        """Of all rows. A caller that has one already may set it."""
        return self.call().solve()[0]

    @cached_property
    def designs(self) -> int:
        return math.prod(self.solution.design.nobs.shape)

    def call(self, errors: Errors = _CLASSICAL, **changes: Any) -> Call:
        codes = {} if errors.codes is None else {"codes": errors.codes}
        return Call.checked(self.options, errors, self.arrays | changes | codes)

    def refit(self, errors: Errors = _CLASSICAL, **changes: Any) -> Fit:
        """With the draws of the changed arrays as one more batch axis, the last."""
        if errors.codes is not None:
            errors = errors._replace(codes=errors.codes[..., None, :, :])
        return self.call(errors, **(self.with_draw_axis() | changes)).fit()

    def with_draw_axis(self) -> dict[str, Any]:
        place = (*[slice(None)] * len(self.batch_shape), None)
        return {name: array[place] for name, array in self.arrays.items()}

    def errors(self, cov: Any) -> Errors:
        """What `cov` asks for. A `Cluster` stands for the sample's own units."""
        if not isinstance(cov, Cluster):
            return choose_errors(cov, counted=False)
        own = Cluster(self.units.codes, kind=cov.kind, num_clusters=self.capacity)
        return choose_errors(own, counted=False)._replace(labelled=None)

    def on_rows(self, function: Callable[..., Any], static: Hashable, *arguments: Any) -> Any:
        """`function(static, point, *arguments)`, compiled, with the `Point` of all rows' fit."""
        on_cpu = self.xp is np or jax.default_backend() == "cpu"
        arguments = fresh((with_extra(self.solution, None), *arguments))

        def run(spec: Spec, buffers: Operands[Buffer]) -> Any:
            return _on_rows(function, static, on_cpu, spec, buffers, *arguments)

        return self.call().run(run)[0]

    def returned[T](self, results: T) -> T:
        """In the library of the user's arrays."""
        if self.xp is jnp:
            return jax.tree.map(jnp.asarray, results)
        results = jax.tree.map(np.asarray, results)
        if any_jax(self._given):
            return placed_like(self._given, results)
        return results


@compiled(static=4, regions=150)
def _on_rows(
    function: Callable[..., Any],
    static: Hashable,
    on_cpu: bool,
    spec: Spec,
    buffers: Operands[Buffer],
    solution: Solution,
    *arguments: Any,
) -> Any:
    with standard_promotion(), forms_for(cpu=on_cpu):
        return function(static, Point(spec, buffers, solution, only_dual=False), *arguments)


def _batch_of(name: str, array: Values) -> tuple[int, ...]:
    return array.shape[: array.ndim - {"X": 2, "ridge": 0}.get(name, 1)]


def _with_labels(spec: Spec, many: bool, arrays: dict[str, Any], labels: Labels) -> dict[str, Any]:
    codes, batch = labels.codes, spec.batch_shape[: len(spec.batch_shape) - many]
    if codes.shape[-1] != spec.n:
        raise ValueError(
            f"{labels.name} must have a label for each of the {spec.n} rows; got {codes.shape}"
        )
    ndim = len(check_broadcast({"the data": batch, labels.name: codes.shape[:-1]})) + many
    arrays["labels"] = codes[..., None, :] if many else codes
    return {
        name: array[(None,) * (ndim - len(_batch_of(name, array))) + (...,)]
        for name, array in arrays.items()
    }


def _with_one_mask(xp: Any, arrays: dict[str, Any], drop_missing: bool) -> dict[str, Any]:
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


def _repeated(xp: Any, arrays: dict[str, Any]) -> dict[str, Any]:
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
