"""`wild_cluster_test`. A draw needs only sums over each cluster (Roodman and others, 2019)."""

from typing import Any, NamedTuple, get_args

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxols.boundary.inputs import Values, accept, check_indexes
from jaxols.boundary.options import Missing, check_broadcast, check_choice, check_options
from jaxols.boundary.transfer import own_transfers, standard_promotion
from jaxols.core.derivatives.point import Point
from jaxols.core.derivatives.products import matmul
from jaxols.core.floats import norm
from jaxols.core.loops import materialise, total
from jaxols.front.call import Call
from jaxols.front.covariances import Cluster
from jaxols.resampling import randomness
from jaxols.resampling.null import check_term, loop_count, pvalue, restrict
from jaxols.resampling.randomness import WildWeights
from jaxols.resampling.rows import Labels
from jaxols.resampling.running import Tally, piece
from jaxols.resampling.sample import Sample
from jaxols.resampling.units import Units
from jaxols.statistics.sandwich import negligible


class WildClusterTest(NamedTuple):
    """The result of `wild_cluster_test`. Each field has the batch axes."""

    statistic: Values
    """t, with the errors of `Cluster(clusters)`."""
    pvalue: Values
    """Two-sided."""
    exact: Values
    """Whether every pattern of signs was tried."""


class _Clusters(NamedTuple):
    scores: Array
    """(..., clusters, p), of the restricted residuals."""
    own: Array
    """(..., clusters): the scores in the direction of the coefficient."""
    pull: Array
    """(..., clusters, p): how a step in the coefficients changes those."""
    observed: Array
    """|t| without the factor for degrees of freedom, which all draws have in common."""


@own_transfers()
@standard_promotion()
def wild_cluster_test(
    X: Any,
    y: Any,
    clusters: Any,
    *,
    term: int,
    value: Any = 0.0,
    key: Any,
    draws: int = 9999,
    wild_weights: WildWeights = "rademacher",
    intercept: bool = True,
    mask: Any = None,
    missing: Missing = "propagate",
    progress: bool = True,
) -> WildClusterTest:
    """Test `coef[term] == value` by the wild cluster bootstrap, which holds with few clusters.

    The hypothesis is imposed on the resamples (Cameron, Gelbach and Miller, 2008), and ties with
    the observed statistic count. The other arguments are those of `bootstrap`.

    Args:
        clusters: A label for each row, `(..., n)`. For traced labels,
            `Cluster(ids, num_clusters=G)` saves each draw from taking a step for every row.
        term: A position in `coef`, so zero is the intercept.
        value: A number, or one for each regression.
        draws: With Rademacher's weights and G clusters, all 2^G patterns of signs are tried if
            they are no more than this.
        wild_weights: `"webb"` has six values, and suits fewer than about ten clusters.

    Example:
        >>> x, firm = np.arange(24.0) % 5, np.arange(24) // 4
        >>> test = wild_cluster_test(x, 2 * x + np.sin(firm), firm, term=1, key=0)
        >>> print(test.pvalue, test.exact)
        0.03125 True
    """
    count, seed = randomness.check_draws(draws), randomness.seed_of(key)
    check_choice("wild_weights", wild_weights, get_args(WildWeights))
    if isinstance(clusters, Cluster) and clusters.kind != "HC1":
        raise ValueError('wild_cluster_test uses the errors of kind="HC1"')
    check_indexes({"X": X, "y": y, "mask": mask, "clusters": getattr(clusters, "ids", clusters)})
    call = Call(check_options(intercept, missing, "auto", statistics=True), X, y, 0.0, mask=mask)
    value = accept({"value": value})["value"].values
    sample = Sample(call, progress, Labels.of("clusters", clusters), seed=seed, value=value)
    place, batch = check_term(term, sample.p), sample.batch_shape
    if check_broadcast({"value": value.shape, "the fits": batch}) != batch:
        raise ValueError(f"value must be a number, or have the shape {batch}; got {value.shape}")
    xp, units, seed, value = sample.xp, sample.units, sample.others["seed"], sample.others["value"]

    fit = sample.call(sample.errors(Cluster(None))).fit()
    sample.solution = fit._solution
    with np.errstate(all="ignore"):
        statistic = ((fit.coef[..., place] - value) / fit.stderr[..., place]).astype(fit.coef.dtype)
    sums = sample.on_rows(_sum_by_cluster, None, units, np.int32(place), value)
    statistic = xp.where(xp.isnan(sums.observed), xp.nan, statistic)
    exact = xp.asarray((units.size < count.bit_length()) & (wild_weights == "rademacher"))
    cases = xp.where(exact, 1 << xp.minimum(units.size, 30), np.int32(count))

    def chunk(numbers: Any) -> Tally:
        return Tally(total=_reached(wild_weights, seed, numbers, units, sums, exact, cases))

    width = sample.runner.width(sample.regressions * (2 * units.capacity + sample.p))
    reached = sample.runner.run("Wild bootstrap", chunk, loop_count(xp, cases, count), width).total
    share = pvalue(xp, reached, cases, exact, statistic)
    return sample.returned(WildClusterTest(statistic, share, xp.broadcast_to(exact, batch).copy()))


def _sum_by_cluster(_: None, point: Point, units: Units, term: Array, value: Array) -> _Clusters:
    null, data = restrict(point, term, value), point.data

    def summed(values: Array) -> Array:
        return units.add_up(values[..., None, :])

    def whitened(values: Array) -> Array:
        sums = matmul(units.add_up(data.X.mT * values[..., None, :]), point.whitener)
        if not point.spec.options.intercept:
            return sums
        return jnp.concatenate(
            [summed(values) * lax.rsqrt(point.weight)[..., None, None], sums], -1
        )

    own, free = (
        summed(null.column * part)[..., 0] for part in (null.residual, point.residuals(data))
    )
    observed = null.defined(jnp.abs(null.excess) / norm(free, -1))
    return _Clusters(whitened(null.residual), own, whitened(null.column), observed)


@piece(static=1, regions=60)
def _reached(
    kind: WildWeights,
    seed: Array,
    numbers: Array,
    units: Units,
    sums: _Clusters,
    exact: Array,
    cases: Array,
) -> Array:
    dtype, capacity = sums.own.dtype, units.capacity
    factors = randomness.wild(kind, seed, numbers, capacity, dtype)
    few = min(capacity, 32)
    patterns = randomness.signs(numbers.astype(jnp.uint32)[:, None], few, dtype)
    patterns = jnp.pad(patterns, ((0, 0), (0, capacity - few)))
    factors = materialise(jnp.where(exact[..., None, None], patterns, factors))

    step = jnp.einsum("...dg,...gp->...dp", factors, sums.scores, precision="highest")
    absorbed = jnp.einsum("...dp,...gp->...dg", step, sums.pull, precision="highest")
    excess = jnp.abs(jnp.einsum("...dg,...g->...d", factors, sums.own, precision="highest"))
    error = jnp.sqrt(total(jnp.square(factors * sums.own[..., None, :] - absorbed), -1))
    tolerance = negligible(dtype)
    least = sums.observed[..., None] * (1 - tolerance) - tolerance
    # Equal factors give the observed statistic, but where that is large, not to many digits.
    gaps = jnp.where(units.exists[..., None, :], jnp.abs(factors - factors[..., :1]), 0)
    equal = total(gaps, -1) == 0
    wanted = (numbers >= 0) & (numbers < cases[..., None])
    return (wanted & (equal | ~(excess < least * error))).sum(-1, jnp.int32)
