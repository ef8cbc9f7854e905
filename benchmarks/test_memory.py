"""Peak resident memory beyond the input and the result, in a first call: the compiler's counts."""

import pytest

from harness.fresh import MEASURES_MEMORY, FreshProcess
from harness.problems import CPU_SHAPES, Shape, independent, many_outcomes
from harness.report import Figure

pytestmark = pytest.mark.skipif(not MEASURES_MEMORY, reason="needs Linux's /proc")

MB = 1e6


@pytest.fixture
def measure_memory(benchmark, record, shape, dtype, arrays):
    def measure_memory(make):
        process = FreshProcess(make, shape, dtype, arrays)
        benchmark.pedantic(process.fit)
        given, extra = process.memory()
        process.check_and_close()
        row = record(shape.batch)
        row.figures.append(Figure("input MB", given / MB))
        row.figures.append(Figure("extra MB", extra / MB, at_most=max(given / MB / 4, 256)))

    return measure_memory


# The last two are so large that one copy of the input would break the limit in either dtype.
@pytest.mark.shapes(*CPU_SHAPES, Shape(100_000, 256, 8), Shape(1, 20_000_000, 4))
def test_memory(measure_memory):
    measure_memory(independent)


@pytest.mark.shapes(Shape(100_000, 1_000, 10))
def test_memory_shared_design(measure_memory):
    measure_memory(many_outcomes)
