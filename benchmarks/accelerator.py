"""Time `ols` on JAX's default device, beside one read of its input and the fastest peers.

PyTorch and CuPy join the peers where they are installed.
"""

import argparse
import os
import sys
from collections.abc import Iterable
from functools import partial

import jax
import numpy as np
from jax import Array

import jaxols
from harness import peers
from harness.checks import check_fit
from harness.libraries import JAX
from harness.optional_peers import cupy_peers, torch_peers
from harness.problems import Shape, independent
from harness.report import LEGEND, Row, environment, table
from harness.subject import ols_call
from harness.timing import Stopwatch, Timing

SHAPES = [
    Shape(1_000_000, 32, 4),
    Shape(100_000, 256, 8),
    Shape(10_000, 1_000, 16),
    Shape(2_000, 2_048, 64),
]
ODD_SHAPES = [Shape(1_000_000, 37, 5), Shape(1_000_000, 64, 1), Shape(1, 100_000_000, 4)]
PAST_INT32 = Shape(1_100_000, 256, 8)


@jax.jit
def read_once(X: Array, y: Array) -> Array:
    """The floor: no fit can take less time than this."""
    return X.sum() + y.sum()


def against_floor(stopwatch: Stopwatch, shape: Shape, dtype: str) -> tuple[Row, Timing]:
    print(f"Timing {shape} in {dtype}", file=sys.stderr)
    problem = independent(shape, dtype)
    ours = stopwatch.time(ols_call(problem, JAX), partial(check_fit, problem))
    floor = stopwatch.time(JAX.bind(read_once, problem.X, problem.y))
    return Row(f"{shape}-{dtype}", shape.batch, ours.seconds, []), floor


def odd_row(stopwatch: Stopwatch, shape: Shape, dtype: str) -> Row:
    """A cliff shows as a ratio far above those of the main shapes."""
    row, floor = against_floor(stopwatch, shape, dtype)
    row.cost("floor", floor)
    return row


def main_row(stopwatch: Stopwatch, shape: Shape, dtype: str) -> Row:
    def time_peers(contenders: Iterable[peers.Peer]) -> dict[str, Timing]:
        problem = independent(shape, dtype)
        return {peer.name: stopwatch.time_peer(peer, problem) for peer in contenders}

    row, floor = against_floor(stopwatch, shape, dtype)
    torch, cupy = torch_peers(jax.default_backend()), cupy_peers(jax.default_backend())
    normal = time_peers([peers.JAX_CHOLESKY, peers.JAX_LU, *torch.normal, *cupy.normal])
    orthogonal = time_peers([peers.JAX_QR, *torch.orthogonal])

    fastest_normal = min(normal.values())
    if shape.k < 64:
        # Twice as fast as the normal equations, or else within 1.3 times the floor.
        floor_target, normal_target = 2, min(2, fastest_normal.seconds / (1.3 * floor.seconds))
    else:
        floor_target, normal_target = 4, 1
    row.cost("floor", floor, at_most=floor_target)
    row.speedup("fastest normal", fastest_normal, at_least=normal_target)
    row.speedup("fastest QR", min(orthogonal.values()), at_least=10)
    row.speedups(normal | orthogonal)
    return row


def _grouped(X: Array, y: Array, codes: Array) -> Array:
    return jaxols.grouped(X[0], y[0], codes, num_groups=len(codes) // 50 + 1).coef


def _rolling(X: Array, y: Array, _: Array) -> Array:
    return jaxols.rolling(X[0], y[0], min(252, X.shape[1])).coef


@jax.jit
def _gradient(X: Array, y: Array, _: Array) -> Array:
    return jax.grad(lambda X: (jaxols.ols(X, y).coef ** 2).sum())(X)


def _bootstrap(X: Array, y: Array, _: Array) -> Array:
    return jaxols.bootstrap(X[0], y[0], key=0, draws=2 * X.shape[1]).draws


FEATURES = {
    "grouped": (_grouped, Shape(1, 5_000_000, 4)),
    "rolling": (_rolling, Shape(1, 1_000_000, 4)),
    "gradient": (_gradient, Shape(20_000, 256, 8)),
    "bootstrap": (_bootstrap, Shape(1, 5_000, 8)),
}


def feature_row(stopwatch: Stopwatch, name: str, tiny: bool) -> Row:
    """Beside the same call on the host's cores, however many this process may use."""
    print(f"Timing {name}", file=sys.stderr)
    function, shape = FEATURES[name]
    shape = shape.tiny() if tiny else shape
    problem = independent(shape, str(jax.dtypes.canonicalize_dtype(float)))
    arrays = (
        problem.X,
        problem.y,
        np.random.default_rng(0).integers(shape.n // 50 + 1, size=shape.n),
    )
    on_host = JAX._replace(put=partial(jax.device_put, device=jax.devices("cpu")[0]))
    ours, theirs = (library.bind(function, *arrays) for library in (JAX, on_host))
    timing = stopwatch.time(ours, lambda got: np.testing.assert_allclose(got, theirs(), 1e-3, 1e-3))
    row = Row(f"{name} {shape}-{problem.X.dtype}", shape.batch, timing.seconds, [])
    row.speedup("host", stopwatch.time(theirs), at_least=20)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="run once at a tiny size, as a check")
    parser.add_argument(
        "--huge", action="store_true", help="add a float32 input of over 2**31 elements (10 GB)"
    )
    arguments = parser.parse_args()

    # JAX would otherwise take most of the card, and leave little for PyTorch and CuPy.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    shapes, odd_shapes, stopwatch = SHAPES, ODD_SHAPES, Stopwatch(min_rounds=7, min_seconds=0.5)
    if arguments.tiny:
        shapes, odd_shapes = [SHAPES[0].tiny()], [ODD_SHAPES[-1].tiny()]
        stopwatch = Stopwatch(min_rounds=1, min_seconds=0)

    rows = []
    has_float64 = jax.default_backend() in ("cpu", "gpu")
    for dtype in ["float32", "float64"] if has_float64 else ["float32"]:
        with jax.enable_x64(dtype == "float64"):
            rows += [main_row(stopwatch, shape, dtype) for shape in shapes]
            rows += [odd_row(stopwatch, shape, dtype) for shape in odd_shapes]
    if arguments.huge:
        rows.append(odd_row(stopwatch, PAST_INT32, "float32"))
    with jax.enable_x64(has_float64):
        features = [feature_row(stopwatch, name, arguments.tiny) for name in FEATURES]
    print(table(rows), "", table(features), "", LEGEND, environment(), sep="\n")


if __name__ == "__main__":
    main()
