"""Learning a formula from a table that is only ever seen a partition at a time.

`center` and its kin learn from the merged moments of their inputs. Levels and column names come
from a few *witnesses*: rows that between them show every level.
"""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import pandas as pd
from pandas.api.types import union_categoricals

from jaxols.frames.factors import Spread, Watching
from jaxols.frames.formula import Formula
from jaxols.frames.setup import Request, Rows
from jaxols.frames.table import Table

type Everywhere = Callable[..., Any]
"""Merges a function's results on all partitions, or on the `first` alone."""


class _Seen(NamedTuple):
    spreads: dict[tuple[str, str], Spread]
    """For each expression and call in it, if that has yet to learn."""
    witnesses: pd.DataFrame
    has_levels: bool

    def merge(self, other: "_Seen") -> "_Seen":
        spreads = {key: spread.merge(other.spreads[key]) for key, spread in self.spreads.items()}
        joined = stacked(self.witnesses, other.witnesses)
        return _Seen(spreads, joined, self.has_levels or other.has_levels)


def stacked(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """As Dask would join them: categories keep their order, though each part has its own."""
    parts = [part for part in (first, second) if len(part)] or [first]
    joined = pd.concat(parts, ignore_index=True)
    for name, dtype in joined.dtypes.items():
        if dtype != "category" and all(part[name].dtype == "category" for part in parts):
            joined[name] = union_categoricals([part[name] for part in parts], ignore_order=True)
    return joined


def survey(formula: Formula, request: Request, everywhere: Everywhere) -> pd.DataFrame:
    """Teach the formula's transforms, and return the witnesses. Plain numbers need no full pass."""
    seen = everywhere(_look, _Seen.merge, formula, request, first=True)
    if not (seen.spreads or seen.has_levels) and len(seen.witnesses):
        return seen.witnesses
    # A transform of a transform learns in the round after that one.
    while True:
        seen = everywhere(_look, _Seen.merge, formula, request)
        ready = {
            (expression, call): spread
            for (expression, call), spread in seen.spreads.items()
            if spread.count
            and not any(inner in call and inner != call for _, inner in seen.spreads)
        }
        if not ready:
            return seen.witnesses
        for (expression, call), spread in ready.items():
            formula.evaluator.state[expression][call] = spread.learnt()


def _look(formula: Formula, request: Request, partition: pd.DataFrame) -> _Seen:
    formula, table = copy.copy(formula), Table("data", partition)
    evaluator = formula.evaluator = copy.copy(formula.evaluator)
    evaluator.state = {f.expr: Watching(evaluator.state[f.expr]) for f in formula.factors}
    rows, has_levels = formula.witnesses(table, Rows.of(table, request).absent)
    spreads = {}
    for expression, states in evaluator.state.items():
        for call, state in states.unlearnt():
            if state:
                raise ValueError(
                    f"{evaluator.aliases.restore(call)} learns from all rows, which on Dask only "
                    "center, scale and standardize can. Write it out, as in I(x**2)."
                )
            if state.spread is not None:
                spreads[expression, call] = state.spread
    return _Seen(spreads, partition.iloc[rows], has_levels)
