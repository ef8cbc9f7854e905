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


def pytest_addoption(parser):
    parser.addoption(
        "--optimised",
        action="store_true",
        help="compile every test's programs as users get them, which takes half as long again",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "optimised: always compile with LLVM's optimisations")
    # Tracing makes millions of long-lived objects, which the collector would visit over and over.
    gc.set_threshold(100_000)
    # Neighbouring tests share compiled programs, so each worker of `pytest -n` takes a run of them.
    if config.getoption("dist", None) == "load":
        config.option.dist = "worksteal"


@pytest.fixture(autouse=True, scope="module")
def _compile_quickly(request):
    """Most of the suite's time is compilation, and half of that is LLVM optimising.

    Its optimisations change rounding, so files that count digits are marked `optimised`. They use
    shapes of their own, because a program is compiled only once.
    """
    optimised = request.config.getoption("optimised") or request.node.get_closest_marker(
        "optimised"
    )
    jax.config.update("jax_disable_most_optimizations", not optimised)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
