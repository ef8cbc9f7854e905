"""The arguments of one call, checked, and handed to the core in their own library's way."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxols.boundary.inputs import Input, Values, accept, check_indexes
from jaxols.boundary.options import Options, check_size
from jaxols.boundary.strided import Buffer, Shape, borrow
from jaxols.boundary.transfer import any_jax, as_jax, numpy_scope
from jaxols.core.eager import solve_on_cpu
from jaxols.core.engine import solve
from jaxols.core.problem import Operands, Spec
from jaxols.core.solution import Solution
from jaxols.front.covariances import Covariance, Errors, choose_errors
from jaxols.front.layout import arranged, arrangements, specify
from jaxols.statistics.fit import Fit
from jaxols.statistics.sandwich import fail_unlabelled


class Call:
    across: tuple[str, ...] = ()
    """As in `Spec`."""

    def __init__(
        self,
        options: Options,
        X: Any,
        y: Any,
        ridge: Any,
        cov: Covariance | Errors = "classical",
        dask: bool = False,
        **by_row: Any,
    ) -> None:
        given = {name: value for name, value in by_row.items() if value is not None}
        self.options, self.errors = options, choose_errors(cov, "counts" in given, dask)
        check_indexes({"X": X, "y": y, **given, **self.errors.labels})
        self.arrays = _with_masks_applied(accept({"X": X, "y": y, "ridge": ridge, **given}, dask))
        if self.errors.codes is not None:
            self.arrays["codes"] = self.errors.codes
        self.in_jax = any_jax(self.arrays.values())
        if self.errors.labelled is not None and options.drop_missing:
            self.specify()  # Shapes get their own errors before they are combined.
            self.arrays["x_mask"] = self.errors.labelled & self.arrays.get("x_mask", True)

    @staticmethod
    def checked(
        options: Options, errors: Errors, arrays: dict[str, Any], across: tuple[str, ...] = ()
    ) -> "Call":
        """Of arrays that an earlier call has accepted, or parts of them."""
        call = object.__new__(Call)
        call.options, call.errors, call.arrays, call.across = options, errors, arrays, across
        call.in_jax = any_jax(arrays.values())
        return call

    def replaced(self, arrays: dict[str, Any]) -> "Call":
        return Call.checked(self.options, self.errors, arrays, self.across)

    def without_errors(self) -> "Call":
        arrays = {name: array for name, array in self.arrays.items() if name != "codes"}
        return Call.checked(self.options, Errors("classical"), arrays, self.across)

    def laid_out(self) -> "Call":
        """With the axes of `arrangements`, so that outcomes are a batch axis like any other."""
        self.specify()
        orders = arrangements({name: array.shape for name, array in self.arrays.items()})
        return self.replaced({name: arranged(self.arrays[name], o) for name, o in orders.items()})

    def fit(self) -> Fit:
        return self.result(*self.solve())

    def result(self, solution: Solution, many: bool) -> Fit:
        if self.errors.labelled is not None and not self.options.drop_missing:
            solution = fail_unlabelled(solution)
        return Fit(solution, many, self.errors.name)

    def solve(self) -> tuple[Solution, bool]:
        return self.run(solve if self.in_jax else solve_on_cpu)

    def run[T](self, function: Callable[[Spec, Operands[Buffer]], T]) -> tuple[T, bool]:
        """The result in the arguments' library, and whether `y` has an axis of outcomes."""
        parts = {
            name: (as_jax(array), None) if self.in_jax else borrow(np.asarray(array))
            for name, array in self.arrays.items()
        }
        spec, many = self.specify({name: strides for name, (_, strides) in parts.items()})
        check_size("The fits", spec.results)
        buffers: Any = Operands(**{name: buffer for name, (buffer, _) in parts.items()})
        if self.in_jax:
            return function(spec, buffers), many
        with numpy_scope():
            return jax.tree.map(np.asarray, function(spec, buffers)), many

    def specify(self, strides: dict[str, Shape | None] | None = None) -> tuple[Spec, bool]:
        strides = strides or {}
        described = tuple((n, a.shape, strides.get(n), a.dtype) for n, a in self.arrays.items())
        x64 = jax.enable_x64.value or not self.in_jax
        spec, many = specify(described, self.options, x64, self.errors.sandwich)
        return replace(spec, across=self.across) if self.across else spec, many


def _with_masks_applied(inputs: dict[str, Input]) -> dict[str, Values]:
    """The arrays by name, with the hidden values of NumPy masked arrays turned into row masks."""
    arrays = {name: given.values for name, given in inputs.items()}
    if "mask" in arrays and arrays["mask"].dtype != bool:
        raise TypeError(
            f"mask must be boolean, True for the rows to use; got {arrays['mask'].dtype}. "
            "For a column of zeros and ones, pass mask == 1."
        )
    for name, (values, hidden) in inputs.items():
        if hidden is None:
            continue
        if name == "y":
            arrays["y_mask"] = ~hidden
        elif name == "X":
            arrays["x_mask"] = ~np.asarray(hidden.any(-1) if hidden.ndim > 1 else hidden)
        else:
            arrays[name] = np.where(hidden, np.nan if name == "ridge" else False, values)
    return arrays
