"""A fit in a new process, where nothing is compiled and no freed memory waits to be reused."""

import multiprocessing
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax

import jaxols
from harness.checks import check_fit
from harness.libraries import LIBRARIES
from harness.problems import Problem, Shape
from harness.subject import read

_STATUS = Path("/proc/self/status")
_CLEAR_REFS = Path("/proc/self/clear_refs")
MEASURES_MEMORY = _CLEAR_REFS.exists()


class Memory(NamedTuple):
    """In bytes."""

    input: int
    beyond_input_and_result: int


class FreshProcess:
    """One step per method, so that the caller can time `fit` alone."""

    def __init__(
        self, make: Callable[[Shape, str], Problem], shape: Shape, dtype: str, arrays: str
    ) -> None:
        # JAX is not safe after `fork`.
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._pool.submit(_start, make, shape, dtype, arrays).result()

    def fit(self) -> None:
        self._ask("fit")

    def memory(self) -> Memory:
        return self._ask("memory")

    def check_and_close(self) -> None:
        with self._pool:
            self._ask("check")

    def _ask(self, method: str) -> Any:
        return self._pool.submit(_answer, method).result()


class _Worker:
    def __init__(self, problem: Problem, arrays: str) -> None:
        def fit_and_keep(X: Any, y: Any) -> tuple[jaxols.Fit, Any]:
            fit = jaxols.ols(X, y, intercept=False)
            return fit, read(fit)

        self._problem = problem
        self._call = LIBRARIES[arrays].bind(fit_and_keep, problem.X, problem.y)
        if MEASURES_MEMORY:
            self._resident_before = forget_peak()

    def fit(self) -> None:
        self._fit, self._answer = self._call()

    def memory(self) -> Memory:
        growth = peak_resident_bytes() - self._resident_before
        results = {id(leaf): leaf.nbytes for leaf in jax.tree.leaves((self._fit, self._answer))}
        given = self._problem.X.nbytes + self._problem.y.nbytes
        return Memory(given, growth - sum(results.values()))

    def check(self) -> None:
        check_fit(self._problem, self._answer)


_worker: _Worker


def _start(make: Callable[[Shape, str], Problem], shape: Shape, dtype: str, arrays: str) -> None:
    global _worker
    jax.config.update("jax_enable_compilation_cache", False)
    jax.config.update("jax_enable_x64", dtype == "float64")
    _worker = _Worker(make(shape, dtype), arrays)


def _answer(method: str) -> Any:
    return getattr(_worker, method)()


def forget_peak() -> int:
    """Forget the peak that making the data reached, and return the resident bytes now."""
    _CLEAR_REFS.write_text("5")
    return peak_resident_bytes()


def peak_resident_bytes() -> int:
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+) kB", _STATUS.read_text())
    return 1024 * int(kilobytes)
