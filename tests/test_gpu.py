"""The kernels for Hopper: on such a card if there is one, and otherwise emulated."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxols import Status, ols
from jaxols.core import eager, engine
from jaxols.core.gpu import unroll, warp
from jaxols.core.ladder import first_pass
from jaxols.core.plan import PLANS
from jaxols.core.problem import posed
from tests import emulator
from tests.support import assert_close, assert_failed, assert_fit, numpy_fits, regressions

HAS_HOPPER = engine.gpu_plan() is PLANS["hopper"]
on_the_card = pytest.mark.skipif(not HAS_HOPPER, reason="needs an NVIDIA card from Hopper on")


@pytest.fixture
def _first_pass_only(monkeypatch):
    """So that no later step can make up for a wrong kernel."""

    def solve(spec, buffers):
        def kernels(buffers):
            with posed(spec, buffers, PLANS["hopper"]) as problem:
                return first_pass(problem)

        return jax.device_get(jax.jit(kernels)(jax.device_put(buffers, jax.devices()[0])))

    for solver in eager._ONE_CORE, eager._ALL_CORES:
        monkeypatch.setattr(solver, "solve", solve)
    if not HAS_HOPPER:
        monkeypatch.setattr(warp, "run", emulator.run)


# Row counts are prime, so the last piece overlaps the one before it.
@pytest.mark.usefixtures("_first_pass_only")
@pytest.mark.parametrize(
    ("n", "k", "dtype"),
    [
        (37, 3, np.float64),
        (1031, 7, np.float32),
        (263, 18, np.float64),
        *(
            pytest.param(*case, marks=on_the_card)
            for case in [
                (7, 1, np.float32),
                (31, 14, np.float64),
                (293, 16, np.float64),
                (2053, 64, np.float32),
                (401, 70, np.float64),
            ]
        ),
    ],
)
def test_each_kernel_with_every_way_to_leave_a_row_out(rng, n, k, dtype):
    X, y = regressions(rng, (5,), n, k, dtype=dtype)
    weights, mask = rng.uniform(0.5, 2, y.shape).astype(dtype), np.ones(n, bool)
    counts = rng.integers(1, 3, y.shape, np.uint8)
    X[:, 0, -1], mask[1], y[:, 1], weights[4, 5] = np.nan, False, np.inf, -1
    weights[:, 2], X[:, 2] = 0, np.inf
    fit = ols(X, y, weights=weights, counts=counts, mask=mask, missing="drop")

    assert_failed(fit[4], Status.BAD_WEIGHT)
    assert_array_equal(fit.nobs, counts[:, 3:].sum(1))
    root = np.sqrt((weights.astype(np.float64) * counts)[:4, 3:])
    design = np.concatenate([np.ones_like(X[:4, 3:, :1]), X[:4, 3:]], -1) * root[..., None]
    wanted = numpy_fits(design, y[:4, 3:] * root, intercept=False)
    assert_fit(fit[:4], wanted, 1e-6 if dtype == np.float32 else 1e-11, ["coef", "rss"])


@pytest.mark.usefixtures("_first_pass_only")
@pytest.mark.parametrize(("n", "k"), [(32, 4), (256, 8)])
def test_plain_rows_in_any_layout(rng, n, k):
    X, y = regressions(rng, (137,), n, k)
    X = np.asfortranarray(X) if n == 256 else X
    assert_fit(ols(X, y, intercept=False), numpy_fits(X, y, intercept=False))


def test_a_function_unrolls_to_the_same_values(rng, x64):
    def function(a):
        def step(j, total):
            return total + a[j] * a[:, j]

        padded = jnp.pad(a.T[::2], 1)[jnp.array([2, 1])]
        largest = jax.lax.reduce(a, -np.inf, lambda p, q: jnp.where(p > q, p, q), (1,))
        return jax.lax.fori_loop(0, 3, step, a.sum(0)), padded, largest, (a > 0).any(1)

    a = rng.normal(size=(3, 3))
    program = jax.make_jaxpr(function)(a)
    for got, wanted in zip(
        unroll.evaluate(program, unroll.constants(a)), function(jnp.asarray(a)), strict=True
    ):
        assert_close(got, wanted, 1e-15)


@pytest.mark.parametrize(("n", "k", "dtype"), [(32, 4, "float32"), (300, 18, "bfloat16")])
def test_the_kernels_lower_for_cuda(monkeypatch, n, k, dtype):
    monkeypatch.setattr(engine, "climb_all", lambda problem, solution: solution)
    monkeypatch.setattr(engine, "gpu_plan", lambda: PLANS["hopper"])
    shapes = ((11, n, k), dtype), ((11, n), "int32"), ((11, n), "float32"), ((n,), "uint8")

    def fit(X, y, weights, counts):
        return ols(X, y, weights=weights, counts=counts, mask=counts < 9, missing="drop")

    traced = jax.jit(fit).trace(*(jax.ShapeDtypeStruct(*shape) for shape in shapes))
    assert "mosaic_gpu" in traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "mosaic_gpu" not in traced.lower(lowering_platforms=("cpu",)).as_text()


@on_the_card
@pytest.mark.parametrize("n", [32, 256])
def test_more_than_2_to_the_31_values(rng, n):
    X, y = regressions(rng, (1021,), n, 4, dtype=np.float32)
    copies = 2**31 // X.size + 2
    # Scaling each copy of y makes a wrong address show.
    scale = jnp.arange(1, copies + 1, dtype=np.float32) % 8 + 1
    fit = ols(jnp.broadcast_to(jnp.asarray(X), (copies, *X.shape)), scale[:, None, None] * y)
    wanted = np.asarray(scale[-3:])[:, None, None] * numpy_fits(X, y).coef
    assert_close(fit.coef[-3:], wanted, 1e-5, axes=1)
