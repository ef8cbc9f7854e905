"""Solutions of least norm: for dependent columns, and for designs wider than tall."""

import jax.numpy as jnp
from jax import Array, lax

from jaxols.core.centred import centred_factor
from jaxols.core.floats import norm
from jaxols.core.problem import Problem
from jaxols.core.solution import Solution, conclude, items_last, unpack
from jaxols.core.status import Status, bit
from jaxols.core.survey import survey


def minimise_norm(problem: Problem, items: Array, solution: Solution) -> Solution:
    """Share each coefficient out among the dropped columns that depend on its column."""
    design, outcome = solution
    matrix = unpack(design)
    kept = design.slack[:, None] == 0
    in_slot = kept & (jnp.cumsum(kept, -1) == 1 + jnp.arange(matrix.shape[1])[:, None])
    targets = jnp.where(in_slot[:, None], outcome.coef[:, :, None], 0).sum(-1)
    equations = jnp.where(kept, in_slot, matrix)
    coef, _ = problem.each_matrix(
        _shortest, equations, targets, jnp.zeros(len(items), matrix.dtype)
    )
    return Solution(design, outcome._replace(coef=coef))


def solve_dual(problem: Problem, items: Array, solution: Solution) -> Solution:
    """Solve a wide problem in the dimension of its rows.

    Ridge regression is the shortest (b, e) with X b + sqrt(ridge) e = y.
    """
    k, found = problem.spec.k, survey(problem, items)
    centred = centred_factor(problem, items, found)
    columns = jnp.moveaxis(centred.columns / centred.unit[:, None], -1, 0)
    arguments = columns[:, :k].mT, columns[:, k:], jnp.sqrt(found.ridge)
    coef, residual = problem.each_matrix(_shortest, *arguments)
    residual_norm, ridge = norm(residual, -1), found.ridge[:, None]
    # b is X'r / ridge, so the rounding of X counts that many times over. The n - 1 largest columns
    # do not count: the larger one is, the less the penalty has to do with its coefficient.
    size = jnp.sort(norm(columns[:, :k], -1), -1)[:, k - problem.spec.n, None]
    doubt = problem.eps * size * (residual_norm / ridge) > 1e-3 * norm(coef, -1)
    flags = solution.outcome.flags | bit(Status.ILL_CONDITIONED, doubt & (ridge > 0))
    outcome = solution.outcome._replace(coef=coef, residual_norm=residual_norm, flags=flags)
    return conclude(problem.spec, items_last(Solution(solution.design, outcome)))


def _shortest(equations: Array, targets: Array, give: Array) -> tuple[Array, Array]:
    """The shortest (b, e) with `equations @ b + give * e = targets`; returns b and `give * e`.

    `targets` has a row for each outcome. An equation may be all zeros.
    """
    k = equations.shape[1]
    give = jnp.where((equations == 0).all(1) & (give == 0), 1, give)
    columns = jnp.concatenate([equations.T, jnp.diag(give)])
    # Householder QR keeps small unknowns accurate only if the large rows come first.
    order = jnp.argsort(-jnp.abs(columns).max(1))
    q, r = jnp.linalg.qr(columns[order])
    rotated = lax.linalg.triangular_solve(r, targets, lower=False)
    unknowns = jnp.matmul(rotated, q.T, precision="highest")[:, jnp.argsort(order)]
    return unknowns[:, :k], unknowns[:, k:] * give
