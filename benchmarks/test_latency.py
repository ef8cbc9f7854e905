"""The costs that a large batch hides: compiling, and getting in and out of one call."""

import numpy as np
import pytest

from harness.fresh import FreshProcess
from harness.libraries import NUMPY
from harness.problems import Shape, independent
from harness.report import Figure
from harness.subject import fit_and_read

# The batches are small, so that the time is the compiler's.
FIRST_CALL_SHAPES = [Shape(max(2_000 // k, 20), 512, k) for k in (1, 4, 8, 12, 16, 33, 64, 256)]


@pytest.mark.shapes(*FIRST_CALL_SHAPES)
def test_first_call(benchmark, record, stopwatch, shape, dtype):
    """Everything after the imports: starting JAX's back end, tracing, compiling and running."""
    benchmark.pedantic(
        FreshProcess.fit,
        setup=lambda: ((FreshProcess(independent, shape, dtype, "numpy"),), {}),
        teardown=FreshProcess.check_and_close,
        rounds=min(stopwatch.min_rounds, 3),
    )
    row = record(shape.batch)
    row.figures.append(Figure("seconds", row.seconds, at_most=2))


@pytest.mark.shapes(Shape(1, 100, 5))
def test_single_fit(measure, stopwatch, problem, library):
    X, y = problem.X[0], problem.y[0]
    row = measure(problem, library.bind(fit_and_read, X, y))
    row.figures.append(Figure("microseconds", 1e6 * row.seconds, at_most=150))
    row.speedup("np lstsq", stopwatch.time(NUMPY.bind(np.linalg.lstsq, X, y)))
