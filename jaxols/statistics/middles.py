"""The middle of each kind of sandwich. A row's score is its weight times its residual times q."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxols.core.loops import anywhere, materialise
from jaxols.core.problem import Spec
from jaxols.core.whitened import Whitened, gram, sum_by_code
from jaxols.statistics.sandwich import Estimate, is_fitted_alone, negligible
from jaxols.statistics.semidefinite import solve_semidefinite


@dataclass(frozen=True)
class Heteroskedastic:
    """HC0 to HC3 (MacKinnon and White, 1985)."""

    number: int

    def cost(self, spec: Spec) -> tuple[int, int]:
        return 1, 2 * spec.p + 2 if spec.design_shape == spec.batch_shape else 3

    def add_up(self, spec: Spec, rows: Whitened) -> Estimate:
        factor = rows.weigh(rows.residual)
        factor = factor if rows.counts is None else factor * lax.rsqrt(rows.counts)
        if self.number < 2:
            return Estimate(gram(rows.q, factor))
        # A row of leverage one is fitted whatever its error, so it says nothing of its variance.
        leverage = materialise(rows.leverage())
        alone = is_fitted_alone(leverage, spec.dtype)
        room = jnp.where(alone, 1, 1 - leverage)
        inflation = jnp.where(alone, 0, lax.rsqrt(room) if self.number == 2 else 1 / room)
        q, weight = lax.stop_gradient((rows.q, rows.weigh(alone.astype(room.dtype))))

        def directions() -> Array:
            return gram(q, jnp.sqrt(weight))

        none = partial(jnp.zeros_like, jax.eval_shape(directions))
        return Estimate(
            gram(rows.q, factor * inflation), lax.cond(anywhere(alone), directions, none)
        )

    def finish(self, spec: Spec, sums: Estimate, nobs: Array, df_resid: Array) -> Estimate:
        return (
            Estimate(sums.middle * (nobs / df_resid)[..., None, None]) if self.number == 1 else sums
        )


@dataclass(frozen=True)
class NeweyWest:
    """Bartlett's weights are the overlaps of windows of `lags + 1` rows, so the middle is a Gram
    matrix of the windows' sums."""

    lags: int

    def cost(self, spec: Spec) -> tuple[int, int]:
        return spec.n, 4 * spec.p

    def add_up(self, spec: Spec, rows: Whitened) -> Array:
        scores = _scores(rows)
        n = scores.shape[-1]
        if rows.weight is not None:
            place = jnp.where(rows.used, rows.used.cumsum(-1) - 1, -1)
            scores = sum_by_code(scores, place, n).mT
        # All scores sum to zero, so a window that holds them all adds nothing.
        return gram(_window_sums(scores, min(self.lags + 1, n)))

    def finish(self, spec: Spec, sums: Array, nobs: Array, df_resid: Array) -> Estimate:
        return Estimate(sums / float(self.lags + 1))


@dataclass(frozen=True)
class Clustered:
    """One way, or two less their intersection. `sizes` bounds the codes of each."""

    sizes: tuple[int, ...]
    copies: bool = False
    """Whether counts repeat whole clusters, as in a resample, and not rows within them."""

    def cost(self, spec: Spec) -> tuple[int, int]:
        return max(self.sizes), 2 * spec.p + 2

    def add_up(self, spec: Spec, rows: Whitened) -> list[tuple[Array, ...]]:
        assert rows.codes is not None
        used = rows.used.astype(rows.q.dtype)
        tallies = [used, used * rows.counts] if self.copies and rows.counts is not None else [used]
        terms = jnp.stack(tallies, -2), *self.terms(rows)
        # The rows without a label make one more cluster.
        return [
            tuple(sum_by_code(term, jnp.where(way < 0, size, way), size + 1) for term in terms)
            for size, way in zip(self.sizes, jnp.unstack(rows.codes, axis=-2), strict=True)
        ]

    def finish(
        self, spec: Spec, sums: list[tuple[Array, ...]], nobs: Array, df_resid: Array
    ) -> Estimate:
        counts, parts = [], []
        for tallies, *totals in sums:
            copies = jnp.round(tallies[..., -1] / jnp.maximum(tallies[..., 0], 1))
            counts.append(copies[..., :-1].astype(jnp.int32).sum(-1, dtype=jnp.int32))
            root = None
            if self.copies:
                root = jnp.sqrt(copies)
                totals = [part / jnp.maximum(copies, 1)[..., None] for part in totals]
            count = jnp.maximum(counts[-1], 2).astype(nobs.dtype)
            parts.append(self.one_way(spec, count, nobs, df_resid, root, *totals))
        clusters = jnp.where(sums[-1][0][..., -1, 0] > 0, -1, jnp.stack(counts).min(0))
        if len(parts) == 1:
            return Estimate(*parts[0], clusters)
        (first, blind), (second, other), (both, _) = parts
        return Estimate(
            first + second - both,
            None if blind is None or other is None else blind + other,
            clusters,
        )

    def terms(self, rows: Whitened) -> tuple[Array, ...]:
        """What to sum over each cluster's rows."""
        return (_scores(rows),)

    def one_way(
        self,
        spec: Spec,
        count: Array,
        nobs: Array,
        df_resid: Array,
        root: Array | None,
        *sums: Array,
    ) -> tuple[Array, Array | None]:
        """From the `sums` of one copy of each cluster, and the `root` of its copies."""
        factor = count / (count - 1) * (nobs - 1) / df_resid
        return gram(sums[0].mT, root) * factor[..., None, None], None


@dataclass(frozen=True)
class Jackknife(Clustered):
    """Without a cluster the estimate moves by (I - H)⁻¹ s, for its score s and its share H of I."""

    def cost(self, spec: Spec) -> tuple[int, int]:
        return max(self.sizes), 2 * (spec.p + 1) ** 2

    def terms(self, rows: Whitened) -> tuple[Array, ...]:
        weighted = rows.q if rows.weight is None else rows.q * rows.weight[..., None, :]
        outer = weighted[..., None, :] * rows.q[..., None, :, :]
        *batch, p, _, n = outer.shape
        return _scores(rows), outer.reshape(*batch, p * p, n)

    def one_way(
        self,
        spec: Spec,
        count: Array,
        nobs: Array,
        df_resid: Array,
        root: Array | None,
        *sums: Array,
    ) -> tuple[Array, Array | None]:
        scores, shares = sums
        p = scores.shape[-1]
        rest = jnp.eye(p, dtype=scores.dtype) - shares.reshape(*shares.shape[:-1], p, p)
        moves, null = solve_semidefinite(rest, scores, negligible(spec.dtype))
        null = lax.stop_gradient(null).reshape(*null.shape[:-3], null.shape[-3] * p, p)
        return gram(moves.mT, root) * ((count - 1) / count)[..., None, None], gram(null.mT)


def _scores(rows: Whitened) -> Array:
    return rows.q * rows.weigh(rows.residual)[..., None, :]


def _window_sums(values: Array, length: int) -> Array:
    """The sum of every window that touches the last axis, from windows of doubling length."""
    count = values.shape[-1] + length - 1
    block = jnp.pad(values, [(0, 0)] * (values.ndim - 1) + [(length - 1, length - 1)])
    summed, start = jnp.zeros_like(block[..., :count]), 0
    for width in (1 << bit for bit in range(length.bit_length())):
        block = materialise(block)
        if length & width:
            summed, start = summed + block[..., start : start + count], start + width
        block = block[..., :-width] + block[..., width:]
    return summed
