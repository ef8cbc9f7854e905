"""`pytest benchmarks`: the cases, the `--tiny` option and the closing tables.

A case is named `test_what[BATCHxNxK-dtype-arrays]`, so `-k "table and x32x4"` selects a slice.
A wrong answer fails its benchmark. A missed target is only marked, since machines differ.
"""

from collections import defaultdict

import jax
import pytest

from harness.checks import check_fit
from harness.libraries import LIBRARIES
from harness.problems import independent
from harness.report import LEGEND, Row, environment, table
from harness.timing import Stopwatch

TABLES = pytest.StashKey[dict[str, list[Row]]]()


def pytest_addoption(parser):
    parser.addoption("--tiny", action="store_true", help="run each benchmark once, at a tiny size")


def pytest_configure(config):
    config.stash[TABLES] = defaultdict(list)
    if config.option.tiny:
        config.option.benchmark_min_rounds = 1
        config.option.benchmark_max_time = "0"
        config.option.benchmark_quiet = True


def pytest_generate_tests(metafunc):
    shapes = metafunc.definition.get_closest_marker("shapes").args
    dtypes, kinds = ["float64", "float32"], list(LIBRARIES)
    if metafunc.config.option.tiny:
        shapes, dtypes, kinds = [shapes[0].tiny()], dtypes[:1], kinds[:1]
    metafunc.parametrize("shape", shapes, ids=str)
    metafunc.parametrize("dtype", dtypes)
    if "arrays" in metafunc.fixturenames:
        metafunc.parametrize("arrays", kinds)


def pytest_terminal_summary(terminalreporter, config):
    if not config.stash[TABLES]:
        return
    for title, rows in config.stash[TABLES].items():
        terminalreporter.section(title, sep="-")
        terminalreporter.line(table(rows))
    terminalreporter.line(f"\n{LEGEND}\n{environment()}")
    if config.option.tiny:
        terminalreporter.line("At a tiny size these figures mean nothing.")


@pytest.fixture(autouse=True)
def _jax_mode(dtype):
    """float32 is timed in JAX's default mode, where its users are."""
    with jax.enable_x64(dtype == "float64"):
        yield


@pytest.fixture
def _only_float64(dtype):
    if dtype != "float64":
        pytest.skip("this work is done in float64")


@pytest.fixture
def problem(shape, dtype):
    return independent(shape, dtype)


@pytest.fixture
def library(arrays):
    return LIBRARIES[arrays]


@pytest.fixture(scope="session")
def stopwatch(pytestconfig):
    """Gives the peers as many rounds as pytest-benchmark gives jaxols."""
    option = pytestconfig.option
    return Stopwatch(option.benchmark_min_rounds, float(option.benchmark_max_time))


@pytest.fixture
def record(request, benchmark):
    """Start this case's row from the time just taken. Its figures go into saved runs too."""

    def record(regressions):
        if benchmark.disabled:
            pytest.skip("timing is disabled")
        row = Row(request.node.callspec.id, regressions, benchmark.stats.stats.median, [])
        request.config.stash[TABLES][request.function.__name__].append(row)
        benchmark.extra_info.update(regressions=regressions, figures=row.figures)
        return row

    return record


@pytest.fixture
def measure(benchmark, record):
    """Check and time a call of jaxols, and return its row."""

    def measure(problem, call, check=check_fit):
        check(problem, call())
        benchmark(call)
        return record(len(problem))

    return measure
