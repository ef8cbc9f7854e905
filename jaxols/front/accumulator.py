"""`Accumulator`: all that a fit needs of the rows seen so far."""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxols.boundary.inputs import Values, accept, check_indexes, column_names
from jaxols.boundary.options import Missing, Options, check_options
from jaxols.boundary.transfer import own_transfers
from jaxols.core.merging import Stored
from jaxols.core.solution import Solution
from jaxols.front.call import Call
from jaxols.front.digests import digest_groups, digest_rows, merged_across
from jaxols.front.form import Form, check_alike, merged, run_step, solved
from jaxols.front.grouped import group_codes
from jaxols.front.sharded import mesh_of, on_shards_of_rows
from jaxols.statistics.fit import Fit


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Accumulator:
    """The rows seen so far, as a triangular factor for each regression. See `accumulate`.

    An immutable pytree whose size does not grow with the rows.
    """

    _stored: Stored
    _rounding: Values
    """The relative error that `X` came with, in the dtype of the results."""
    _form: Form = field(metadata={"static": True})

    def update(
        self,
        X: Any,
        y: Any,
        *,
        groups: Any = None,
        weights: Any = None,
        counts: Any = None,
        mask: Any = None,
    ) -> "Accumulator":
        """A new accumulator that has seen these rows too. They may be any number, or none."""
        form = self._form
        if (groups is None) != (form.num_groups is None):
            raise ValueError("groups must be given with every chunk of rows, or with none")
        by_row = {"weights": weights, "counts": counts, "mask": mask}
        return self.merge(_of_chunk(form.options, X, y, groups, form.num_groups, by_row))

    def merge(self, other: "Accumulator") -> "Accumulator":
        """A new accumulator that has seen the rows of both."""
        if not isinstance(other, Accumulator):
            raise TypeError(f"other must be an Accumulator, got {type(other).__name__}")
        check_alike(self._form, other._form)
        both = self._stored, other._stored
        roundings = self._rounding, other._rounding
        dtype = np.promote_types(*(rounding.dtype for rounding in roundings))
        stored, rounding = run_step(merged, self._form, dtype, *both, *roundings)
        names = tuple(a or b for a, b in zip(self._form.names, other._form.names, strict=True))
        return Accumulator(stored, rounding, self._form._replace(names=names))

    def fit(self, *, ridge: Any = 0.0) -> Fit:
        """The `Fit` of all rows seen, with classical errors. `ridge` is one number."""
        penalty = accept({"ridge": ridge})["ridge"].values
        if penalty.ndim:
            raise ValueError(f"ridge must be one number; got shape {penalty.shape}")
        return Fit(solution_of(self, penalty), self._form.many, "classical")

    def __repr__(self) -> str:
        form = self._form
        shape = form.batch_shape
        shape = (*shape[:-2], *shape[:-3:-1]) if form.many and form.num_groups else shape
        return f"Accumulator(batch_shape={shape}, columns={form.k})"


def accumulate(
    X: Any,
    y: Any,
    groups: Any = None,
    num_groups: int | None = None,
    *,
    intercept: bool = True,
    weights: Any = None,
    counts: Any = None,
    mask: Any = None,
    missing: Missing = "propagate",
) -> Accumulator:
    """Start a fit whose rows come in chunks, or lie in different places.

    Any split of the rows and any order of merging is as accurate as one call of `ols`, whose
    arguments these are. Later chunks have the same columns and batch axes, and any length.

    Args:
        groups: An integer code for each row, `(n,)`, to fit each group as `grouped` does.
        num_groups: The codes are below this. A row with any other is left out.

    Example:
        >>> first = accumulate([0, 1], [2, 3])
        >>> first.update([2, 3, 4], [7, 8, 10]).fit().coef.round(6)
        array([1.8, 2.1])
    """
    if (groups is None) != (num_groups is None):
        raise ValueError(
            "groups and num_groups go together, since one chunk cannot tell what groups the "
            "others hold. Number the labels from zero, as pandas.Index.get_indexer does."
        )
    options = check_options(intercept, missing, "auto", statistics=True)
    by_row = {"weights": weights, "counts": counts, "mask": mask}
    return _of_chunk(options, X, y, groups, num_groups, by_row)


def _of_chunk(
    options: Options, X: Any, y: Any, groups: Any, num_groups: int | None, by_row: dict[str, Any]
) -> Accumulator:
    call = Call(options, X, y, 0.0, **by_row)
    check_indexes({"X": X, "y": y, **by_row, "groups": groups})
    if np.ma.isMaskedArray(y):
        # Whether outcomes share their design must not depend on what this chunk happens to hide.
        call.arrays.setdefault("y_mask", np.ones(y.shape, bool))
    whole, names = of_call(call, groups, num_groups), (tuple(column_names(t) or ()) for t in (X, y))
    return replace(whole, _form=whole._form._replace(names=tuple(names)))


@own_transfers()
def of_call(call: Call, groups: Any = None, num_groups: int | None = None) -> Accumulator:
    spec, many = call.specify()
    form = Form(spec.options, spec.k, spec.batch_shape, spec.design_shape, many)
    if 0 in spec.batch_shape or num_groups == 0:
        raise ValueError("An accumulator needs at least one regression")
    count, codes = None, {}
    if groups is not None:
        codes["groups"], count = group_codes(call, groups, num_groups)
        shape = (*spec.batch_shape, count)
        form = form._replace(batch_shape=shape, design_shape=shape, num_groups=count)
    if (mesh := mesh_of(call.arrays.values())) is not None:
        stored = on_shards_of_rows(call.laid_out(), mesh, _on_one_device, count, **codes)
    else:
        stored = _digest(count, call, **codes)
    X = call.arrays["X"]
    is_narrow = jnp.issubdtype(X.dtype, jnp.floating) and X.dtype != np.float64
    rounding = np.array(np.finfo(np.float32 if is_narrow else np.float64).eps, spec.dtype)
    return Accumulator(stored, jnp.asarray(rounding) if call.in_jax else rounding, form)


def _digest(count: int | None, call: Call, groups: Any = None) -> Stored:
    stored = digest_rows(call) if count is None else digest_groups(call, groups, count)
    # Weights may come with a later chunk, and the carry of a scan must keep its structure.
    return stored._replace(log_weight=0 * stored.nobs) if stored.log_weight is None else stored


def _on_one_device(count: int | None, call: Call, groups: Any = None) -> Stored:
    own = _digest(count, Call.checked(call.options, call.errors, call.arrays), groups)
    return merged_across(own, call.across) if call.across else own


def solution_of(accumulator: Accumulator, ridge: Values) -> Solution:
    """`ridge` broadcasts to the designs."""
    rounding = accumulator._rounding
    return run_step(solved, accumulator._form, rounding.dtype, accumulator._stored, rounding, ridge)


def regrouped(accumulator: Accumulator, places: np.ndarray, count: int) -> Accumulator:
    """Of NumPy arrays, with its first groups at these `places` among `count` groups."""
    form = accumulator._form

    def move(leaf: np.ndarray) -> np.ndarray:
        by_group = leaf.reshape(*leaf.shape[:-1], -1, form.batch_shape[-1])
        moved = np.zeros((*by_group.shape[:-1], count), leaf.dtype)
        moved[..., places] = by_group[..., : len(places)]
        return moved.reshape(*leaf.shape[:-1], -1)

    shape = (*form.batch_shape[:-1], count)
    wider = form._replace(batch_shape=shape, design_shape=shape, num_groups=count)
    return Accumulator(jax.tree.map(move, accumulator._stored), accumulator._rounding, wider)
