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


# Most of the suite's time is compilation. These files share no programs with the others.
OWN_SHAPES = {"accuracy", "hard_cases", "known_answers", "nist", "sizes"}


def pytest_configure(config):
    # Neighbouring tests share compiled programs, so each worker of `pytest -n` takes a run of them.
    if config.getoption("dist", None) == "load":
        config.option.dist = "worksteal"
    # Tracing makes millions of long-lived objects, which the collector would visit over and over.
    gc.set_threshold(100_000)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in OWN_SHAPES)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="module")
def quick_compiler():
    """Skip LLVM's optimisations, for tests of what JAX traces rather than of rounding."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
