"""`ols`, with its statistics, against peers that compute coefficients alone."""

from functools import cache

import pytest

from harness import peers
from harness.libraries import JAX
from harness.problems import CPU_SHAPES, Shape, independent, many_outcomes
from harness.subject import ols_call

NORMAL_EQUATIONS = (peers.NUMPY_NORMAL, peers.JAX_CHOLESKY)
ALL_PEERS = (*NORMAL_EQUATIONS, peers.JAX_QR, peers.JAX_LSTSQ, peers.NUMPY_LSTSQ_LOOP)
TARGETS = {
    "float64": dict(zip(CPU_SHAPES, (4, 2.5, 2, 1), strict=True)),
    "float32": dict(zip(CPU_SHAPES, (4, 2, 1.5, 1), strict=True)),
}
ODD_SHAPES = (
    Shape(200_000, 64, 1),
    Shape(1_000_000, 5, 3),
    Shape(150_000, 37, 3),
    Shape(25_000, 129, 7),
    Shape(4_000, 500, 12),
    Shape(1_000, 1_001, 24),
    Shape(500, 1_500, 33),
    Shape(60, 2_048, 100),
    Shape(20, 2_048, 256),
    Shape(1, 10_000_000, 3),
    Shape(1, 5_000_000, 7),
    Shape(1, 100_000, 16),
)


@cache
def time_peers(stopwatch, contenders, shape, dtype):
    """Cached, since a peer's time does not depend on the kind of array that jaxols gets."""
    problem = independent(shape, dtype)
    return {peer.name: stopwatch.time_peer(peer, problem) for peer in contenders}


@pytest.mark.shapes(*CPU_SHAPES)
def test_table(measure, stopwatch, problem, library, shape, dtype):
    row = measure(problem, ols_call(problem, library))
    timings = time_peers(stopwatch, ALL_PEERS, shape, dtype)
    row.speedup("fastest", min(timings.values()), at_least=TARGETS[dtype].get(shape))
    row.speedups(timings)


@pytest.mark.shapes(Shape(50_000, 1_000, 10))
def test_many_outcomes(measure, stopwatch, library, shape, dtype):
    problem = many_outcomes(shape, dtype)
    row = measure(problem, ols_call(problem, library))
    for peer, target in (peers.NUMPY_LSTSQ_SHARED, 10), (peers.NUMPY_NORMAL_SHARED, None):
        row.speedup(peer.name, stopwatch.time_peer(peer, problem), at_least=target)


@pytest.mark.shapes(*CPU_SHAPES)
def test_method_qr(measure, stopwatch, problem, shape):
    row = measure(problem, ols_call(problem, JAX, method="qr"))
    target = 2 if shape in CPU_SHAPES[:3] else None
    row.speedup(peers.JAX_QR.name, stopwatch.time_peer(peers.JAX_QR, problem), at_least=target)


@pytest.mark.shapes(*ODD_SHAPES)
def test_odd_shapes(measure, stopwatch, problem, library, shape, dtype):
    """A cliff shows as a ratio far below those of the table's neighbouring shapes."""
    row = measure(problem, ols_call(problem, library))
    timings = time_peers(stopwatch, NORMAL_EQUATIONS, shape, dtype)
    row.speedup("fastest", min(timings.values()))
    row.speedups(timings)
