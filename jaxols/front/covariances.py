"""The values of `cov=`, and what each asks of the core."""

from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxols.boundary.inputs import Values, check_blocks, is_dask
from jaxols.boundary.labels import as_codes, check_concrete, encode, rank
from jaxols.boundary.options import check_broadcast, check_choice, check_count
from jaxols.boundary.transfer import (
    any_jax,
    any_traced,
    on_one_cpu,
    own_transfers,
    standard_promotion,
)
from jaxols.statistics import middles
from jaxols.statistics.sandwich import Sandwich

_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Cluster:
    """Errors that allow any correlation among the rows of a cluster, for `cov=`.

    Tests use t(G - 1), where G counts the clusters that have a used row in that regression, and
    is the smaller count when two-way. A missing label is a missing value of its row.

    Args:
        ids: A label of any kind for each row, `(..., n)`.
        ids2: Second labels, for the two-way errors of Cameron, Gelbach and Miller (2011).
        kind: `"HC1"` has the factor `G / (G - 1) * (n - 1) / (n - p)`, as in Stata and R.
            `"jackknife"` leaves out each cluster in turn, and suits few or uneven ones.
        num_clusters: Declares the ids to be codes from 0 up to this number, and any other to be
            missing. Traced ids need it. Two-way, it bounds both.
    """

    ids: Any
    ids2: Any = None
    _: KW_ONLY
    kind: Literal["HC1", "jackknife"] = field(default="HC1", metadata=_STATIC)
    num_clusters: int | None = field(default=None, metadata=_STATIC)

    def __post_init__(self) -> None:
        check_choice("kind", self.kind, ("HC1", "jackknife"))
        if self.num_clusters is not None:
            check_count("num_clusters", self.num_clusters, 1)


@jax.tree_util.register_static
@dataclass(frozen=True)
class HAC:
    """Newey and West's (1987) errors for a time series, for `cov=`.

    The used rows are taken in order, with the gaps closed. There is no prewhitening and no
    small-sample factor.

    Args:
        lags: How many rows apart errors may be correlated. Zero gives `"HC0"`.
    """

    lags: int

    def __post_init__(self) -> None:
        check_count("lags", self.lags, 0)


Covariance = Literal["classical", "HC0", "HC1", "HC2", "HC3"] | Cluster | HAC


class Errors(NamedTuple):
    name: str
    sandwich: Sandwich | None = None
    labels: dict[str, Any] = {}  # noqa: RUF012
    codes: Values | None = None
    """(..., n, ways): with two labels, the third way is their intersection."""
    labelled: Values | None = None
    """The rows that have their labels. `None` if all are known to."""


_BY_NAME = {"classical": Errors("classical")} | {
    f"HC{i}": Errors(f"HC{i}", Sandwich(middles.Heteroskedastic(i))) for i in range(4)
}


def choose_errors(cov: Covariance | Errors, counted: bool, dask: bool = False) -> Errors:
    if isinstance(cov, Errors):
        return cov
    if isinstance(cov, Cluster):
        if dask and (is_dask(cov.ids) or is_dask(cov.ids2)):
            return _clustered_in_blocks(cov)
        with own_transfers(), standard_promotion():
            return _clustered(cov)
    if isinstance(cov, HAC):
        if counted:
            raise ValueError("HAC needs the rows in order, so it takes no counts. Repeat the rows.")
        return Errors(f"Newey-West (lag {cov.lags})", Sandwich(middles.NeweyWest(int(cov.lags))))
    if isinstance(cov, str) and cov in _BY_NAME:
        return _BY_NAME[cov]
    error = ValueError if isinstance(cov, str) else TypeError
    raise error(
        f"cov must be {', '.join(map(repr, _BY_NAME))}, jaxols.Cluster(ids) or jaxols.HAC(lags); "
        f"got {repr(cov) if isinstance(cov, str) else type(cov).__name__}"
    )


def _clustered(cov: Cluster) -> Errors:
    labels = {"ids": cov.ids} | ({} if cov.ids2 is None else {"ids2": cov.ids2})
    ways = [_codes(name, ids, cov.num_clusters) for name, ids in labels.items()]
    xp: Any = jnp if any_jax(ways) else np
    n = ways[0].shape[-1]
    if len(ways) == 2:
        if ways[1].shape[-1] != n:
            raise ValueError(f"ids has {n} rows and ids2 has {ways[1].shape[-1]}; they must match")
        check_broadcast({name: way.shape[:-1] for name, way in zip(labels, ways, strict=True)})
        first, second = xp.broadcast_arrays(*ways)
        ways = [first, second, rank((first < 0) | (second < 0), first, second)]

    labelled: Any = ways[-1] >= 0
    if not any_traced([labelled]) and on_one_cpu(ways):
        # Few sizes, so that few programs are compiled.
        sizes = [1 << int(np.asarray(way).max(initial=0)).bit_length() for way in ways]
        labelled = None if np.asarray(labelled).all() else labelled
    else:
        most = int(cov.num_clusters or n)
        sizes = [most, most, most * most][: len(ways)]
    return errors_of_codes(
        cov, [min(size, n) for size in sizes], labels, xp.stack(ways, -1), labelled
    )


def _clustered_in_blocks(cov: Cluster) -> Errors:
    """Only the distinct labels are collected."""
    import dask.array as da

    if cov.ids2 is not None:
        raise ValueError("A two-way Cluster cannot be used with Dask")
    ids = cov.ids
    check_blocks("ids", ids)
    if cov.num_clusters is None:
        known = da.unique(ids[ids == ids] if ids.dtype.kind in "fmM" else ids).compute()
        size = len(known)
        code: Any = partial(_positions, known)
    else:
        size = int(cov.num_clusters)
        code = partial(as_codes, "ids", bound=size, bound_name="num_clusters")
    codes = ids.map_blocks(code, meta=np.empty((0,) * ids.ndim, np.int32))
    return errors_of_codes(cov, [size], {}, codes[..., None], codes >= 0)


def _positions(known: np.ndarray, ids: np.ndarray) -> np.ndarray:
    return np.where(ids == ids, known.searchsorted(ids), -1).astype(np.int32)


def errors_of_codes(
    cov: Cluster, sizes: list[int], labels: dict[str, Any], codes: Any, labelled: Any
) -> Errors:
    kind = middles.Jackknife if cov.kind == "jackknife" else middles.Clustered
    name = "two-way " * (len(sizes) > 1) + (
        "clustered" if cov.kind == "HC1" else "cluster-jackknife"
    )
    return Errors(
        name, Sandwich(kind(tuple(max(size, 1) for size in sizes))), labels, codes, labelled
    )


def _codes(name: str, ids: Any, bound: int | None) -> Values:
    if bound is None:
        check_concrete(name, ids, "Cluster needs num_clusters")
        return encode(name, ids)
    codes = as_codes(name, ids, int(bound), "num_clusters")
    return rank(codes < 0, codes) if bound > codes.shape[-1] else codes
