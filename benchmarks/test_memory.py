"""Peak resident memory beyond the input and the result, in a first call: the compiler's counts."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import jax
import numpy as np
import pytest

import jaxols
from harness.fresh import MEASURES_MEMORY, FreshProcess, peak_resident_bytes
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


def peaks_over_shapes(shape):
    """After each quarter of the calls, of which no two have the same number of rows."""
    jax.config.update("jax_enable_compilation_cache", False)
    rng, peaks = np.random.default_rng(0), []
    for rows in np.array_split(shape.n + np.arange(shape.batch), 4):
        for n in rows:
            assert jaxols.ols(rng.normal(size=(n, shape.k)), rng.normal(size=n)).nobs == n
        peaks.append(peak_resident_bytes())
    return peaks


@pytest.mark.usefixtures("_only_float64")
@pytest.mark.shapes(Shape(1_000, 10, 2))
def test_many_shapes(benchmark, record, shape, pytestconfig):
    shape = shape._replace(batch=4) if pytestconfig.option.tiny else shape
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        peaks = benchmark.pedantic(lambda: pool.submit(peaks_over_shapes, shape).result())
    figures = (Figure(f"MB after {25 * (i + 1)}%", peak / MB) for i, peak in enumerate(peaks))
    record(shape.batch).figures.extend(figures)
