import gc
import os

import jax
import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings

from jaxols.core import eager
from jaxols.core.plan import PLANS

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
    # Each worker would otherwise take most of the card's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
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


class OnGpu(eager._Stepwise):
    def solve(self, spec, buffers):
        gpu = jax.devices()[0]
        with jax.default_device(gpu):
            return jax.device_get(super().solve(spec, jax.device_put(buffers, gpu)))


@pytest.fixture(scope="session", autouse=True)
def _numpy_arrays_on_the_gpu():
    """Where there is one, so that every test of an answer is a test of the GPU's."""
    with pytest.MonkeyPatch.context() as patch:
        if jax.default_backend() == "gpu":
            solver = OnGpu(PLANS["gpu"])
            patch.setattr(eager, "_ONE_CORE", solver)
            patch.setattr(eager, "_ALL_CORES", solver)
        yield
