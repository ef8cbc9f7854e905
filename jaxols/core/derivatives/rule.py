"""The tangent of a `Solution`.

The slopes b make X'W(y - X b) - ridge b vanish, and the factor T makes T'(X'WX + ridge)T the
identity. Moving the data with b and T held still leaves an imbalance, which T turns into their
tangents. That is linear and in plain JAX, so reverse mode follows by transposition; and it is made
of the solution, which has a tangent of its own, so higher orders follow too.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxols.boundary.programs import compiled
from jaxols.boundary.strided import Buffer
from jaxols.boundary.transfer import standard_promotion
from jaxols.core.derivatives.data import Data
from jaxols.core.derivatives.point import Fitted, Point
from jaxols.core.derivatives.products import across, contract, inner, matmul
from jaxols.core.derivatives.slopes import imbalance, restore
from jaxols.core.loops import anywhere
from jaxols.core.problem import Operands, Spec
from jaxols.core.solution import Design, Outcome, Solution, repack, triangle
from jaxols.core.status import FAILED, Note, has


class Sums(NamedTuple):
    """Weighted sums over the rows, with the solution held still. Only their tangents are used."""

    weight: Array
    x: Array
    residual: Array
    rss: Array
    tss: Array
    whitened: Array
    log_weight: Array | None


@compiled(static=1, regions=500)
def tangent(
    spec: Spec, buffers: Operands[Buffer], solution: Solution, changes: dict[str, Array]
) -> Solution:
    """How `solution` moves with `changes` to some operands. A leaf that cannot move is `None`."""

    def rule(only_dual: bool) -> Callable[..., Solution]:
        # Recomputing the residuals in the backward pass is cheaper than storing them.
        return jax.checkpoint(partial(_tangent, spec, only_dual))

    with standard_promotion():
        if not spec.wide:
            return rule(False)(buffers, solution, changes)
        others = anywhere(~has(solution.outcome.flags, Note.DUAL | FAILED))
        return lax.cond(others, rule(False), rule(True), buffers, solution, changes)


def _tangent(
    spec: Spec,
    only_dual: bool,
    buffers: Operands[Buffer],
    solution: Solution,
    changes: dict[str, Array],
) -> Solution:
    point = Point(spec, buffers, solution, only_dual)

    def moved(values: dict[str, Array]) -> tuple[Sums, dict[str, Array]]:
        operands = buffers._replace(**{name: Buffer(value) for name, value in values.items()})
        data = point.read(operands)
        residual = point.residuals(data)
        if spec.across:
            # The sum over the devices must hold the penalty once.
            data = data._replace(ridge=data.ridge / lax.axis_size(spec.across))
        return spec.summed((_sums(point, data, residual), imbalance(point, data, residual)))

    values = {name: getattr(buffers, name).data for name in changes}
    return from_sums(point, *jax.jvp(moved, (values,), (changes,))[1])


def from_sums(point: Fitted, sums: Sums, imbalanced: dict[str, Array]) -> Solution:
    """The tangent of the solution, from those of the sums and of `imbalance`."""
    spec, solution = point.spec, point.given
    outcome = _outcome(point, sums, restore(point, imbalanced), imbalanced.get("dual rss"))

    # What is NaN sends back NaN even where the loss leaves it out, and only selecting stops that.
    coef = jnp.where(jnp.isfinite(solution.outcome.coef), outcome.coef, 0)
    return Solution(
        only_where(spec.for_any_outcome(point.ok), _design(point, sums), solution.design),
        only_where(point.ok, outcome._replace(coef=coef), solution.outcome),
    )


def _sums(point: Point, data: Data, residual: Array) -> Sums:
    y, T = data.y, point.whitener
    if not point.spec.options.intercept:
        own_constant = has(point.solution.outcome.flags, Note.CENTRED)
        mean = point.spec.summed(point.data.weigh(point.data.y).sum(-1)) / point.weight
        y = data.keep(y - jnp.where(own_constant, mean, 0)[..., None])
    Q = matmul(data.X, T)
    weighted = Q if data.weight is None else Q * data.weight[..., None]
    logs = jnp.log(jnp.where(data.weight_or_one > 0, data.weight_or_one, 1))
    return Sums(
        weight=data.weight_or_one.sum(-1),
        x=across(data.X, data.weight_or_one),
        residual=data.weigh(residual).sum(-1),
        rss=inner(data.weigh(residual), residual),
        tss=inner(data.weigh(y), y),
        whitened=matmul(weighted.mT, Q) + matmul(data.ridge[..., None, None] * T.mT, T),
        log_weight=(logs if data.counts is None else logs * data.counts).sum(-1),
    )


def _design(point: Fitted, d: Sums) -> Design:
    design, slots = point.solution.design, d.whitened.shape[-1]
    # Half of the diagonal and all above it keep the factor triangular.
    share = 1 - jnp.tri(slots, dtype=d.x.dtype) + jnp.eye(slots, dtype=d.x.dtype) / 2
    inverse = repack(design, -matmul(triangle(design), share * d.whitened))
    if slots == 0:
        inverse = jnp.zeros((), d.x.dtype)
    centre = design.centre and (d.x / point.weight[..., None], None)
    root_weight = d.weight / (2 * jnp.sqrt(point.weight))
    log_weight = None if design.log_weight is None else d.log_weight
    return Design._make((inverse, None, None, root_weight, centre, log_weight))


def _outcome(point: Fitted, d: Sums, slopes: Array, dual_rss: Array | None) -> Outcome:
    (design, outcome), coef, level = point.solution, slopes, None
    if design.centre is not None:
        centre = design.centre[0] + design.centre[1]
        intercept = d.residual / point.weight - contract(centre, slopes)
        coef = jnp.concatenate([intercept[..., None], slopes], -1)
        level = (d.residual + contract(point.slopes, d.x)) / point.weight, None
    rss = d.rss - 2 * contract(point.ridge[..., None] * point.slopes, slopes)
    if dual_rss is not None:
        rss = jnp.where(point.dual, dual_rss, rss)
    norms = _root(outcome.residual_norm, rss), _root(outcome.total_norm, d.tss)
    return Outcome._make((coef, *norms, level, None, None, None))


def _root(root: Array, square_tangent: Array) -> Array:
    """The tangent of a root, or at zero that of its square: see `Outcome.residual_norm`."""
    return square_tangent / jnp.where(root > 0, 2 * root, 1)


def only_where[Part](where: Array, tangents: Part, primals: Part) -> Part:
    def select(primal: Array, tangent: Array | None) -> Array | None:
        if tangent is None:
            return None
        condition = where.reshape(where.shape + (1,) * (primal.ndim - where.ndim))
        return jnp.where(condition, jnp.broadcast_to(tangent, primal.shape), 0)

    return jax.tree.map(select, primals, tangents)
