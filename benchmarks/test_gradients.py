"""Least squares as a layer: `value_and_grad` of a loss on the coefficients, for `X` and `y`."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import lineax
import pytest

import jaxols
from harness import peers
from harness.checks import check_coefficients, check_gradients
from harness.libraries import JAX
from harness.problems import CPU_SHAPES, Shape
from harness.report import Figure

FEW_SHOT = Shape(200, 25, 1_600)
RIDGE = 1.0


def ols_coef(X, y):
    return jaxols.ols(X, y, intercept=False).coef


def ridge_coef(X, y):
    return jaxols.lstsq(X, y, ridge=RIDGE)


def lineax_qr(X, y):
    # Like the other peers, it is spared the check for failure.
    return lineax.linear_solve(lineax.MatrixLinearOperator(X), y, lineax.QR(), throw=False).value


LINEAX_QR = peers.jax_peer("lineax qr", lineax_qr, slow=True)
DUAL_RIDGE = peers.jax_peer("jax dual cholesky", partial(peers.dual_ridge, ridge=RIDGE))


def differentiated(solve):
    def loss(X, y):
        return jnp.sum(solve(X, y) ** 2) / 2

    return jax.jit(jax.value_and_grad(loss, argnums=(0, 1)))


def time_gradient(stopwatch, peer, problem):
    peer = peer._replace(solve=differentiated(peer.solve))
    return stopwatch.time_peer(peer, problem, check_gradients)


def count_saved_like_X(solve, X, y):
    """How many arrays at least as large as `X` the backward pass keeps, `X` itself included."""
    forward = jax.make_jaxpr(lambda X, y: jax.vjp(solve, X, y)[1])(X, y)
    return len({id(saved) for saved in forward.jaxpr.outvars if saved.aval.size >= X.size})


@pytest.mark.shapes(*CPU_SHAPES)
def test_gradient(measure, stopwatch, problem, shape):
    X, y = problem.X, problem.y
    row = measure(problem, JAX.bind(differentiated(ols_coef), X, y), check_gradients)
    rivals = (peers.JAX_CHOLESKY, peers.JAX_LU, LINEAX_QR)
    timings = {peer.name: time_gradient(stopwatch, peer, problem) for peer in rivals}
    row.speedup("fastest", min(timings.values()), at_least=2 if shape.k == 64 else 3)
    row.speedups(timings)
    row.speedup(
        peers.JAX_LSTSQ.name, time_gradient(stopwatch, peers.JAX_LSTSQ, problem), at_least=6
    )
    row.figures.append(Figure("saved like X", count_saved_like_X(ols_coef, X, y), at_most=1))


@pytest.mark.shapes(FEW_SHOT)
def test_wide_ridge(measure, stopwatch, problem):
    problem = replace(problem, ridge=RIDGE)
    row = measure(problem, JAX.bind(jax.jit(ridge_coef), problem.X, problem.y), check_coefficients)
    row.speedup(DUAL_RIDGE.name, stopwatch.time_peer(DUAL_RIDGE, problem))


@pytest.mark.shapes(FEW_SHOT)
def test_wide_ridge_gradient(measure, stopwatch, problem):
    problem = replace(problem, ridge=RIDGE)
    call = JAX.bind(differentiated(ridge_coef), problem.X, problem.y)
    row = measure(problem, call, check_gradients)
    row.speedup(DUAL_RIDGE.name, time_gradient(stopwatch, DUAL_RIDGE, problem))
