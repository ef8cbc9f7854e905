"""Solutions of least norm: for dependent columns, and for designs wider than tall."""

import jax.numpy as jnp
from jax import Array, lax

from jaxols.core.centred import centred_factor
from jaxols.core.floats import norm
from jaxols.core.problem import Problem
from jaxols.core.solution import (
    Design,
    Solution,
    by_column,
    by_slot,
    conclude,
    items_last,
    pack_dual,
    unpack,
)
from jaxols.core.status import Note, Status, bit
from jaxols.core.survey import survey


def row_space(design: Design) -> Array:
    """(slots, k): each column as a combination of the kept ones. Its rows span those of X."""
    matrix, kept = unpack(design), design.slack[..., None, :] == 0
    slots = matrix.shape[-2]
    identity = jnp.broadcast_to(jnp.eye(slots, dtype=matrix.dtype), (*matrix.shape[:-1], slots))
    return jnp.where(kept, by_column(design.slack == 0, identity).mT, matrix)


def minimise_norm(problem: Problem, items: Array, solution: Solution) -> Solution:
    """Share each coefficient out among the dropped columns that depend on its column."""
    design, outcome = solution
    equations = row_space(design)
    targets = by_slot(design.slack[:, None] == 0, equations.shape[1], outcome.coef)
    give = jnp.zeros(len(items), equations.dtype)
    coef, *_ = problem.each_matrix(_shortest, equations, targets, give)
    return Solution(design, outcome._replace(coef=coef))


def solve_dual(problem: Problem, items: Array, solution: Solution) -> Solution:
    """Solve a wide problem in the dimension of its rows.

    Ridge regression is the shortest (b, e) with X b + sqrt(ridge) e = y.
    """
    (design, outcome), k, found = solution, problem.spec.k, survey(problem, items)
    centred = centred_factor(problem, items, found)
    columns = jnp.moveaxis(centred.columns / centred.unit[:, None], -1, 0)
    arguments = columns[:, :k].mT, columns[:, k:], jnp.sqrt(found.ridge)
    coef, residual, inverse = problem.each_matrix(_shortest, *arguments)
    design = design._replace(inverse=pack_dual(jnp.moveaxis(inverse, 0, -1), k).T)
    residual_norm, ridge = norm(residual, -1), found.ridge[:, None]
    # b is X'r / ridge, so the rounding of X counts that many times over. The n - 1 largest columns
    # do not count: the larger one is, the less the penalty has to do with its coefficient.
    size = jnp.sort(norm(columns[:, :k], -1), -1)[:, k - problem.spec.n, None]
    doubt = problem.eps * size * (residual_norm / ridge) > 1e-3 * norm(coef, -1)
    flags = outcome.flags | int(Note.DUAL) | bit(Status.ILL_CONDITIONED, doubt & (ridge > 0))
    outcome = outcome._replace(coef=coef, residual_norm=residual_norm, flags=flags)
    return conclude(problem.spec, items_last(Solution(design, outcome)))


def _shortest(equations: Array, targets: Array, give: Array) -> tuple[Array, Array, Array]:
    """The shortest (b, e) with `equations @ b + give * e = targets`.

    `targets` has a row for each outcome. An equation may be all zeros. Returns b, `give * e`, and
    the inverse of the equations' triangular factor.
    """
    k = equations.shape[1]
    give = jnp.where((equations == 0).all(1) & (give == 0), 1, give)
    columns = jnp.concatenate([equations.T, jnp.diag(give)])
    # Householder QR keeps small unknowns accurate only if the large rows come first.
    order = jnp.argsort(-jnp.abs(columns).max(1))
    q, r = jnp.linalg.qr(columns[order])
    both = jnp.concatenate([targets, jnp.eye(len(r), dtype=r.dtype)])
    rotated, inverse = jnp.split(lax.linalg.triangular_solve(r, both, lower=False), [len(targets)])
    unknowns = jnp.matmul(rotated, q.T, precision="highest")[:, jnp.argsort(order)]
    return unknowns[:, :k], unknowns[:, k:] * give, inverse
