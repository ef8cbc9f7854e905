"""How each array library takes its input, finishes its work and gives back its answer."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np


class Library(NamedTuple):
    put: Callable[[np.ndarray], Any]
    wait: Callable[[Any], object]
    fetch: Callable[[Any], Any]

    def bind(self, function: Callable[..., Any], *arrays: np.ndarray | None) -> Callable[[], Any]:
        """Move the arrays now, and return what to time: a call that waits for its answer."""
        placed = [None if array is None else self.put(array) for array in arrays]
        self.wait(placed)

        def call() -> Any:
            answer = function(*placed)
            self.wait(answer)
            return answer

        return call


NUMPY = Library(put=np.asarray, wait=lambda _: None, fetch=np.asarray)
JAX = Library(put=jax.device_put, wait=jax.block_until_ready, fetch=jax.device_get)
LIBRARIES = {"numpy": NUMPY, "jax": JAX}
