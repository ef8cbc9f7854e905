import gc

import jax
import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings

pytest.register_assert_rewrite("tests.support")

# The first example of a test compiles its programs, so no deadline could be fair. Data comes from
# drawn seeds, and a smaller seed is no simpler, so nothing is shrunk.
settings.register_profile(
    "jaxols",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=10,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("jaxols")


def is_about_rounding(path):
    about = "accuracy", "distributions", "hard_cases", "known_answers", "nist", "rank", "sizes"
    return path.stem.removeprefix("test_") in about


def pytest_configure(config):
    # Neighbouring tests share compiled programs, so each worker of `pytest -n` takes a run of them.
    if config.getoption("dist", None) == "load":
        config.option.dist = "worksteal"
    # Tracing makes millions of long-lived objects, which the collector would visit over and over.
    gc.set_threshold(100_000)
    # Source locations in the programs are a twentieth of the time to compile them.
    jax.config.update("jax_traceback_in_locations_limit", 0)


def pytest_collection_modifyitems(items):
    # These go first, so that they never reuse a program that was compiled quickly.
    items.sort(key=lambda item: not is_about_rounding(item.path))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="module", autouse=True)
def _quick_compiler(request):
    """Skip LLVM's optimisations, except in the tests of rounding."""
    jax.config.update("jax_disable_most_optimizations", not is_about_rounding(request.path))
