"""`ModelBootstrap`: what `Model.bootstrap` gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from jaxols.frames.keys import codes_of
from jaxols.frames.setup import Setup
from jaxols.resampling.bootstrap import bootstrap
from jaxols.resampling.intervals import Bootstrap
from jaxols.resampling.running import check_results
from jaxols.resampling.schemes import Block


@dataclass(frozen=True, eq=False, repr=False)
class ModelBootstrap(Bootstrap):
    """A `Bootstrap` whose batch axes are the model's: the groups, and then any outcomes."""

    terms: list[str] = field(kw_only=True)
    """The names of the coefficients, or the positions in a flattened statistic."""
    _tabulate: Callable[[dict[str, Any], list[str]], Any] = field(kw_only=True)

    def tidy(self, level: float = 0.95, names: Sequence[object] | None = None) -> Any:
        """A row for each regression and term, as in `Model.tidy()`. `names` replace `terms`."""
        names = [names] if isinstance(names, str) else names
        terms = self.terms if names is None else list(map(str, names))
        if len(terms) != len(self.terms):
            raise ValueError(f"names must have {len(self.terms)} entries, got {len(terms)}")
        bounds = self.conf_int(level)
        columns = {"estimate": self.estimate, "std_error": self.stderr}
        columns |= {"conf_low": bounds[..., 0], "conf_high": bounds[..., 1]}
        return self._tabulate(columns | {"n_valid": np.repeat(self.n_valid, len(terms))}, terms)

    def __getitem__(self, key: Any) -> Bootstrap:
        chosen = Bootstrap(**_fields(self))[key]
        return ModelBootstrap(**_fields(chosen), terms=self.terms, _tabulate=_no_table)


def bootstrap_model(
    setup: Setup, terms: list[str], tabulate: Any, clusters: str | None, **options: Any
) -> ModelBootstrap:
    if setup.request.windowed:
        raise ValueError("Windows overlap, so bootstrap() needs a model without them")
    codes = None if clusters is None else _cluster_codes(setup, clusters)

    def of_rows(rows: Any, real: Any = None) -> Bootstrap:
        X, y, given = setup.arguments(rows)
        if real is not None:
            given["mask"] = given.get("mask", True) & real
        return bootstrap(X, y, clusters=None if codes is None else codes[rows], **given, **options)

    if setup.keys.names:
        result = _by_group(setup, of_rows, options["scheme"])
    else:
        result = of_rows(setup.rows)
    if options["statistic"] is not None:
        shape = result.estimate.shape[len(result.batch_shape) :]
        terms = [f"statistic{list(place) or ''}" for place in np.ndindex(shape)]
    return ModelBootstrap(**_fields(result), terms=terms, _tabulate=tabulate)


def _by_group(setup: Setup, of_rows: Callable[..., Bootstrap], scheme: Any) -> Bootstrap:
    if not setup.keys.count:
        raise ValueError("There is nothing to resample: the table has no rows")
    # A group too short for its blocks gets NaN, and no error.
    least = scheme.length + 1 if isinstance(scheme, Block) else 1
    whole = None
    for groups, rows in setup.padded_groups(least):
        part = of_rows(rows, rows >= 0)
        lead = [leaf.ndim - part.estimate.ndim for leaf in jax.tree.leaves(part)]
        if whole is None:
            shape = setup.keys.count, *part.estimate.shape[1:]
            check_results("The draws", len(part.draws), shape)
            whole = jax.tree.map(lambda a: np.empty(a.shape[: -len(shape)] + shape, a.dtype), part)  # noqa: B023
        for axis, *leaves in zip(lead, jax.tree.leaves(whole), jax.tree.leaves(part), strict=True):
            leaves[0].swapaxes(0, axis)[groups] = leaves[1].swapaxes(0, axis)
    assert whole is not None
    return whole


def _cluster_codes(setup: Setup, name: object) -> np.ndarray:
    if not isinstance(name, str):
        raise TypeError(f"clusters takes the name of a column, got {type(name).__name__}")
    codes = codes_of(setup.table.labels(name))
    if (codes < 0)[slice(None) if setup.incomplete is None else ~setup.incomplete].any():
        raise ValueError(
            f"Column {name!r} is missing in rows that were fitted. To leave them out of both the "
            f"fit and its resamples, pass cov=jaxols.Cluster({name!r}) to lm."
        )
    return codes


def _fields(result: Bootstrap) -> dict[str, Any]:
    return {name: getattr(result, name) for name in Bootstrap.__dataclass_fields__}


def _no_table(*_: Any) -> Any:
    raise ValueError("tidy() is of the whole model; call it before indexing")
