"""Groups and windows, from the user's table to the coefficients.

Shapes are groups x mean rows x columns, and for windows 1 x rows x columns. There is an intercept.
"""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import jax
import pytest

import jaxols
from harness import tables
from harness.fresh import MEASURES_MEMORY, forget_peak, peak_resident_bytes
from harness.problems import Shape
from harness.report import Figure
from harness.tables import long_table
from harness.timing import ONCE

MANY, FEW, SERIES = Shape(100_000, 50, 4), Shape(1_000, 5_000, 8), Shape(1, 1_000_000, 4)
ORDERS = pytest.mark.parametrize("order", ["sorted", "shuffled"])

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("_only_float64")]


def time_plug_ins(peers, *arguments):
    return {name: ONCE.time(partial(peer, *arguments)) for name, peer in peers.items()}


@pytest.mark.shapes(MANY, FEW)
@ORDERS
def test_groups(benchmark, record, stopwatch, shape, order):
    table = long_table(shape, order)
    table.check(benchmark(table.lm, by="g").fit.coef[1], table.groups == 1)
    table.check(tables.by_bincount(table)[1], table.groups == 1)
    row, plug_ins = record(shape.batch), time_plug_ins(tables.COEFFICIENTS, table)
    row.speedup("plug-ins", min(plug_ins.values()), at_least=6 if shape == MANY else 1.5)
    numpy = stopwatch.time(partial(tables.by_bincount, table))
    row.speedup("bincount", numpy, at_least=2 if shape == MANY else 1.5)
    row.cost("grouped", stopwatch.time(partial(jaxols.grouped, table.X, table.y, table.groups)))
    row.speedups(plug_ins)


@pytest.mark.shapes(MANY)
@ORDERS
def test_tidy(benchmark, record, shape, order):
    table = long_table(shape, order)
    tidy = benchmark(lambda: table.lm(by="g").tidy())
    table.check(tidy.filter(g=1)["estimate"], table.groups == 1)
    row, plug_ins = record(shape.batch), time_plug_ins(tables.REPORTS, table)
    row.speedup("plug-ins", min(plug_ins.values()), at_least=10)


@pytest.mark.shapes(SERIES)
def test_windows(benchmark, record, stopwatch, shape):
    table = long_table(shape, "sorted")
    window = min(252, len(table.y) // 2)
    table.check(benchmark(table.lm, window=window).fit.coef[-1], slice(-window, None))
    row = record(len(table.y))
    row.speedup("plug-ins", min(time_plug_ins(tables.WINDOWS, table, window).values()), at_least=3)
    for name, length in ("rolling", window), ("window x 100", 100 * window), ("expanding", None):
        row.speedup(name, stopwatch.time(partial(jaxols.rolling, table.X, table.y, length)))


@pytest.mark.shapes(MANY)
def test_growth(benchmark, record, stopwatch, shape):
    """Ten times the rows and groups, and one group that has half the rows."""
    benchmark(long_table(shape, "shuffled").lm, by="g")
    row, larger = record(shape.batch), shape._replace(batch=10 * shape.batch)
    for name, arguments in ("skewed", (shape, "skewed")), ("x 10", (larger, "shuffled")):
        seconds = stopwatch.time(partial(long_table(*arguments).lm, by="g")).seconds
        row.figures.append(Figure(f"{name} over this", seconds / row.seconds))
    long_table.cache_clear()


def first_and_second_call(shape, options):
    jax.config.update("jax_enable_compilation_cache", False)
    table, times = long_table(shape, "shuffled"), []
    for _ in range(2):
        before, start = forget_peak(), time.perf_counter()
        result = sum(leaf.nbytes for leaf in jax.tree.leaves(table.lm(**options).fit))
        times.append(time.perf_counter() - start)
    return (
        times[0] - times[1],
        peak_resident_bytes() - before - result,
        table.frame.estimated_size(),
    )


@pytest.mark.skipif(not MEASURES_MEMORY, reason="needs Linux's /proc")
@pytest.mark.shapes(MANY, FEW, SERIES)
def test_first_table(benchmark, record, shape):
    """In a new process. The time counts importing pandas and formulaic, and compiling.

    The memory is that of the second call, since the compiler's does not grow with the table.
    """
    options = {"window": 252} if shape.batch == 1 else {"by": "g"}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        run = partial(pool.submit, first_and_second_call, shape, options)
        seconds, memory, table = benchmark.pedantic(lambda: run().result())
    row = record(shape.batch)
    row.figures.append(Figure("extra seconds", seconds, at_most=2))
    row.figures.append(Figure("memory beyond the result, in tables", memory / table, at_most=2))
