"""`lm` on a Dask frame. Each partition is digested where it lies, so no row is shuffled."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn

import jax
import numpy as np
import pandas as pd

from jaxols.boundary.inputs import is_dask
from jaxols.boundary.options import Missing, Options, check_options
from jaxols.core.solution import Solution
from jaxols.frames import leaks
from jaxols.frames.formula import Formula
from jaxols.frames.keys import Keys, positions_in
from jaxols.frames.model import Model
from jaxols.frames.setup import Request, Setup
from jaxols.frames.survey import stacked, survey
from jaxols.frames.table import Table
from jaxols.front.accumulator import Accumulator, of_call, regrouped, solution_of
from jaxols.front.blocks import in_a_tree, task
from jaxols.front.call import Call
from jaxols.front.covariances import HAC, Cluster, errors_of_codes
from jaxols.front.second_sums import added, second_sums, with_robust_errors
from jaxols.front.table import second_sums_of_groups
from jaxols.statistics.fit import Fit


class PartitionedModel(Model):
    """A `Model` that has no rows. Its tables are pandas'."""

    def __init__(self, setup: Setup, fit: Fit, rows: int, dropped: int) -> None:
        super().__init__(setup, fit, None)
        self._can_predict, self._rows, self._dropped = True, rows, dropped

    @property
    def dropped(self) -> int:
        return self._dropped

    def augment(self) -> NoReturn:
        self._fitted_rows()

    def diagnose(self) -> NoReturn:
        self._fitted_rows()

    def bootstrap(self, **options: Any) -> NoReturn:
        self._fitted_rows()

    def _residual_arguments(self, outcome: int | None) -> dict[str, Any]:
        return {}

    def _fitted_rows(self) -> NoReturn:
        raise TypeError(
            "A model of a Dask frame keeps no rows. For fitted values, use "
            "data.map_partitions(model.predict); for the rest, fit a part that is in memory."
        )


class _Digested(NamedTuple):
    keys: pd.DataFrame
    """A row for each group. The accumulator may have spare groups after them."""
    accumulator: Accumulator
    clusters: pd.Series | None
    rows: int
    dropped: int
    tried: pd.DataFrame
    values: dict[str, np.ndarray]
    """These two are the `spot_checks`."""

    def merge(self, other: "_Digested") -> "_Digested":
        keys, clusters, both = self.keys, self.clusters, [self.accumulator, other.accumulator]
        if len(keys.columns) and not keys.equals(other.keys):
            groups = Keys(Table("data", stacked(keys, other.keys)), keys.columns)
            places, keys = np.split(groups.codes, [len(keys)]), _one_row_each(groups)
            both = [regrouped(both[i], places[i], _spare(groups.count)) for i in (0, 1)]
        if clusters is not None:
            clusters = pd.concat([clusters, other.clusters]).drop_duplicates()
        totals = self.rows + other.rows, self.dropped + other.dropped
        parts = [part.values for part in (self, other) if part.values] or [{}]
        values = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        tried = stacked(self.tried, other.tried)
        return _Digested(keys, Accumulator.merge(*both), clusters, *totals, tried, values)


def fit_partitions(text: str, data: Any, request: Request, variables: Mapping[str, Any]) -> Model:
    if not hasattr(data, "columns") or data.ndim != 2:
        raise TypeError(f"data must be a table, got {type(data).__name__}")
    _refuse_options(request)
    formula = request.formula(text, data.columns, _to_ship(text, data.columns, variables))
    partitions = data[_needed(formula, request, data.columns)].to_delayed()

    def everywhere(
        function: Callable[..., Any], merge: Callable[..., Any], *fixed: Any, first: bool = False
    ) -> Any:
        chosen = partitions[:1] if first else partitions
        return in_a_tree(merge, list(map(task(function, *fixed), chosen))).compute()

    setup = Setup(formula, survey(formula, request, everywhere), request)
    digested = everywhere(_digest, _Digested.merge, formula, request)
    tried = Table("data", digested.tried)
    leaks.refuse_mixing_rows(formula.evaluator, formula.factors, tried, digested.values)
    if setup.keys.names:
        setup.table = Table("data", digested.keys)
        setup.keys = Keys(setup.table, setup.keys.names)

    X, y, _ = setup.arguments(slice(0))
    errors = _errors(request, digested.clusters, np.zeros(0, int))
    call = Call(_options(setup), X, y, request.ridge, errors)
    solution = solution_of(digested.accumulator, call.arrays["ridge"])
    if setup.keys.names:
        solution = jax.tree.map(lambda leaf: leaf[: setup.keys.count], solution)
    if call.errors.sandwich is not None:
        fixed = formula, request, digested.keys, digested.clusters, solution
        solution = with_robust_errors(call.specify()[0], everywhere(_sums, added, *fixed), solution)
    fit = Fit(solution, len(formula.outcomes) > 1, call.errors.name)
    return PartitionedModel(setup, fit, digested.rows, digested.dropped)


def _refuse_options(request: Request) -> None:
    for name in "window", "halflife", "order_by":
        if getattr(request, name) is not None:
            raise ValueError(f"{name} needs the rows in order, so it cannot be used with Dask")
    if isinstance(request.cov, HAC):
        raise ValueError("HAC needs the rows in order, so it cannot be used with Dask")
    if isinstance(request.cov, Cluster) and (request.cov.ids2 or request.by):
        raise ValueError("On Dask, a Cluster has one column and cannot be combined with by")


def _to_ship(text: str, columns: Any, variables: Mapping[str, Any]) -> dict[str, Any]:
    """The caller's variables that the formula names. Each task would compute a lazy one anew."""
    names = set(re.findall(r"\w+", text)) - set(columns)
    own = {name: variables[name] for name in names if name in variables}
    for name, value in own.items():
        if is_dask(value) and getattr(value, "ndim", 0) > 0:
            raise TypeError(f"{name} is a Dask collection; make it a column, with data.assign")
    return {name: value.compute() if is_dask(value) else value for name, value in own.items()}


def _needed(formula: Formula, request: Request, columns: Any) -> list[str]:
    restore, every = formula.evaluator.aliases.restore, Table("data", pd.DataFrame(columns=columns))
    written = " ".join(restore(factor.expr) for factor in formula.factors)
    if re.search(r"\blag\(", written):
        raise ValueError("lag() reads rows of other partitions, so it cannot be used with Dask")
    named = [name for names in request.columns().values() for name in names]
    # A misspelt name is looked for among all columns, before most of them are left out.
    plain = [f.expr for f in formula.factors if f.expr.isidentifier()]
    for name in [*named, *(name for name in plain if name == restore(name))]:
        every.series(name)
    found = [n for n in every.names if re.search(rf"(?<!\w){re.escape(n)}(?!\w)", written)]
    return [name for name in every.names if name in named + found] or every.names


def _spare(count: int) -> int:
    """Few sizes, so that few programs are compiled."""
    return 1 << max(count - 1, 63).bit_length()


def _one_row_each(groups: Keys) -> pd.DataFrame:
    return groups.table.take(groups.names, groups.rows).to_native()


def _errors(request: Request, clusters: pd.Series | None, codes: Any) -> Any:
    if clusters is None:
        return request.cov
    assert isinstance(request.cov, Cluster)
    return errors_of_codes(request.cov, [len(clusters)], {}, codes[:, None], None)


def _options(setup: Setup) -> Options:
    """The same in every partition, whether or not it has a missing outcome."""
    missing: Missing = "drop" if len(setup.outcomes) > 1 else "propagate"
    return check_options(setup.formula.intercept, missing, setup.request.method, statistics=True)


def _call(setup: Setup, cov: Any) -> Call:
    X, y, given = setup.arguments(slice(None), lazily=bool(setup.keys.names))
    by_row: Any = {name: given.get(name) for name in ("weights", "counts", "mask")}
    return Call(_options(setup), X, y, 0.0, cov, **by_row)


def _digest(formula: Formula, request: Request, partition: pd.DataFrame) -> _Digested:
    few, values = leaks.spot_checks(formula.evaluator, formula.factors, Table("data", partition))
    setup = Setup(formula, partition, request, learnt=True)
    call, groups, clusters = _call(setup, "classical"), setup.keys, None
    if groups.names:
        keys, accumulator = _one_row_each(groups), of_call(call, groups.codes, _spare(groups.count))
    else:
        keys, accumulator = pd.DataFrame(), of_call(call)
    if isinstance(request.cov, Cluster):
        clusters = setup.table.labels(request.cov.ids).dropna().drop_duplicates()
    return _Digested(
        keys, accumulator, clusters, setup.table.rows, setup.dropped, partition.iloc[few], values
    )


def _sums(
    formula: Formula,
    request: Request,
    keys: pd.DataFrame,
    clusters: pd.Series | None,
    solution: Solution,
    partition: pd.DataFrame,
) -> Any:
    setup, codes = Setup(formula, partition, request, learnt=True), None
    if isinstance(request.cov, Cluster):
        name = request.cov.ids
        codes = positions_in(pd.Index(clusters), setup.table.labels(name), name)
    call = _call(setup, _errors(request, clusters, codes))
    if not setup.keys.names:
        return second_sums(call, solution)
    groups = Keys(Table("data", keys), setup.keys.names).find(setup.table)
    return second_sums_of_groups(call, groups, solution)
