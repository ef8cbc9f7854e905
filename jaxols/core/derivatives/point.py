"""The problem and solution at which a derivative is taken, made safe to multiply by zero."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxols.boundary.strided import Buffer
from jaxols.boundary.wide import whole
from jaxols.core.derivatives.data import Data, read_data
from jaxols.core.derivatives.products import along, finite
from jaxols.core.problem import Operands, Spec
from jaxols.core.solution import Solution, unpack_dual, whitener
from jaxols.core.status import FAILED, Note, has


class Fitted:
    """All that needs no rows."""

    def __init__(
        self, spec: Spec, solution: Solution, ridge: Array, only_dual: bool = False
    ) -> None:
        """If `only_dual`, no regression needs the factor of its columns, so it is left empty."""
        self.spec, self.given, self.ridge = spec, solution, ridge
        design, outcome = jax.tree.map(
            lambda leaf: finite(leaf) if leaf.dtype == spec.dtype else leaf, solution
        )
        self.ok = ~has(outcome.flags, FAILED)
        self.dual = spec.for_any_outcome(has(outcome.flags, Note.DUAL))
        self.dual_inverse: Array | None = None
        if spec.wide:
            inverse = lax.stop_gradient(unpack_dual(design, spec.n))
            self.dual_inverse = jnp.where(self.dual[..., None, None], inverse, 0)
            inverse = design.inverse[..., :0] if only_dual else design.inverse
            design = design._replace(inverse=jnp.where(self.dual[..., None], 0, inverse))
        self.solution = Solution(design, outcome)
        self.slopes = outcome.coef[..., spec.options.intercept :]
        self.whitener = whitener(design)
        self.weight = jnp.square(jnp.where(design.root_weight > 0, design.root_weight, 1))


class Point(Fitted):
    def __init__(
        self, spec: Spec, buffers: Operands[Buffer], solution: Solution, only_dual: bool
    ) -> None:
        ridge = finite(whole(buffers.ridge, spec.views.ridge).astype(spec.dtype).high)
        super().__init__(spec, solution, ridge, only_dual)
        self.buffers, self.data = buffers, self.read(buffers)

    def read(self, buffers: Operands[Buffer]) -> Data:
        return read_data(self.spec, buffers, self.solution)

    def residuals(self, data: Data) -> Array:
        residual = finite(data.keep(data.y - along(data.X, self.slopes)))
        # What a perfect fit leaves is rounding, and may far exceed the norm that it is divided by.
        outcome = self.solution.outcome
        noise = (outcome.residual_norm <= np.finfo(residual.dtype).eps * outcome.total_norm)[
            ..., None
        ]
        if data.weight is not None:
            noise &= data.weight > 0
        return residual - lax.stop_gradient(jnp.where(noise | ~self.ok[..., None], residual, 0))
