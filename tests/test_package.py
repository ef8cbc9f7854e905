"""The package as a whole: its names, its docstrings, and what it leaves alone."""

import doctest
import gc
import importlib
import pkgutil
import re
import subprocess
import sys
import threading
import weakref
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxols
from jaxols.boundary import programs
from tests.support import N, regressions

FRESH_PROCESS = """
import os, sys
import jax, numpy as np

before = dict(jax.config.values), dict(os.environ), np.geterr()
import jaxols

fit = jaxols.ols([0, 1, 2, 3, 4], [2, 3, 7, 8, 10])
assert fit.stderr.dtype == fit.predict([5]).dtype == np.float64
assert jax.numpy.ones(1).dtype == np.float32
assert {name: jax.config.values[name] for name in before[0]} == before[0]
assert np.geterr() == before[2]
assert os.environ.get("XLA_FLAGS") == before[1].get("XLA_FLAGS")
extras = {"dask", "formulaic", "matplotlib", "narwhals", "pandas", "polars", "pyarrow"}
assert not extras & set(sys.modules)
"""


def test_no_global_setting_is_changed_and_no_optional_library_imported():
    command = [sys.executable, "-W", "error", "-c", FRESH_PROCESS]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert finished.returncode == 0, finished.stderr


def test_imports_point_down_the_layers():
    layers = ["boundary", "core", "statistics", "front", "resampling", "frames", "plot"]
    for path in Path(jaxols.__file__).parent.glob("*/**/*.py"):
        own = path.relative_to(Path(jaxols.__file__).parent).parts[0]
        used = re.findall(r"^ *(?:from|import) jaxols\b\.?(\w*)", path.read_text("utf-8"), re.M)
        assert set(used) <= set(layers[: layers.index(own) + 1]), path


def test_eight_threads_agree_with_one_and_keep_their_own_settings(rng):
    X, y = regressions(rng)
    calls = [
        lambda: jaxols.ols(X, y).pvalues,
        lambda: jaxols.ols(X, y, cov="HC3").predict_interval(X),
        # Copies, since JAX may give one thread an array that another made in 64-bit mode.
        lambda: jaxols.ols(jnp.asarray(X.copy()), jnp.asarray(y.copy())).stderr,
        lambda: jaxols.grouped(X[0], y[0], np.arange(N) % 2).coef,
        lambda: jaxols.bootstrap(X[0], y[0], key=0, draws=5000).draws,
        lambda: jaxols.accumulate(X[0], y[0]).update(X[1], y[1]).fit().coef,
    ]
    start, before = threading.Barrier(8), dict(jax.config.values)

    def work(number):
        with jax.enable_x64(number == 0):
            start.wait(60)
            order = np.roll(np.arange(3 * len(calls)) % len(calls), number)
            answers = [(i, calls[i]()) for i in order]
            assert jnp.ones(1).dtype == (np.float64 if number == 0 else np.float32)
            return [(i, answer) for i, answer in answers if number or i != 2]

    with ThreadPoolExecutor(8) as pool:
        answers = [pair for part in pool.map(work, range(8)) for pair in part]
    alone = [call() for call in calls]
    for i, answer in answers:
        np.testing.assert_array_equal(answer, alone[i], strict=True)
    assert {name: jax.config.values[name] for name in before} == before


def test_old_programs_are_freed(monkeypatch):
    monkeypatch.setattr(programs, "_kept", OrderedDict())
    half = programs.MOST_REGIONS // 2
    double = programs.compiled(static=1, regions=half)(lambda scale, x: scale.factor * x)

    class Scale:
        factor = 2

    scale = Scale()
    assert double(scale, np.ones(1)) == 2
    kept = weakref.ref(scale)
    del scale
    for n in 1, 2:
        gc.collect()
        assert kept() is not None
        assert len(double(Scale(), np.ones(n))) == n
    gc.collect()
    assert kept() is None


def test_docstring_examples():
    names = [module.name for module in pkgutil.walk_packages(jaxols.__path__, "jaxols.")]
    results = [doctest.testmod(importlib.import_module(name)) for name in ["jaxols", *names]]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0


def test_every_public_name_has_a_docstring():
    assert [name for name in jaxols.__all__ if not getattr(jaxols, name).__doc__] == []
