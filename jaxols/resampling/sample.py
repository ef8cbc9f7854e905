"""The rows that resamples are made of, in one layout whatever the arguments were."""

import math
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxols.boundary.meshes import gathered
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
from jaxols.resampling.rows import Labels, batch_of, repeated, with_labels, with_one_mask
from jaxols.resampling.running import Place, Runner
from jaxols.resampling.units import Units, all_rows_as_units, number_units
from jaxols.statistics.fit import Fit

_CLASSICAL = Errors("classical")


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
            arrays = with_labels(spec, self.many, arrays, labels._replace(codes=given["labels"]))
        self.batch_shape = np.broadcast_shapes(*(batch_of(*pair) for pair in arrays.items()))
        arrays = with_one_mask(self.xp, arrays, call.options.drop_missing)
        if "counts" in arrays:
            arrays = repeated(self.xp, arrays)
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
