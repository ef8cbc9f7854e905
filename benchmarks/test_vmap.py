"""`vmap` over single regressions should cost what one batched call does."""

import jax
import pytest

from harness.libraries import JAX
from harness.problems import CPU_SHAPES
from harness.subject import fit_and_read, ols_call

# For each way to map: the function, and the batch axes that it takes.
MAPPINGS = {
    "flat": (jax.vmap(fit_and_read), (-1,)),
    "nested": (jax.vmap(jax.vmap(fit_and_read)), (10, -1)),
}


@pytest.mark.shapes(*CPU_SHAPES)
@pytest.mark.parametrize("mapping", MAPPINGS)
def test_vmap(measure, stopwatch, problem, shape, mapping):
    mapped, axes = MAPPINGS[mapping]
    X, y = problem.X.reshape(*axes, shape.n, shape.k), problem.y.reshape(*axes, shape.n)
    row = measure(problem, JAX.bind(jax.jit(mapped), X, y))
    row.cost("batched", stopwatch.time(ols_call(problem, JAX)), at_most=1.25)
    row.cost("jit(batched)", stopwatch.time(JAX.bind(jax.jit(fit_and_read), problem.X, problem.y)))
