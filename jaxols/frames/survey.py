"""Learning a formula from a table that is only ever seen a partition at a time.

`center` and its kin learn from the merged moments of their inputs. Levels and column names come
from a few *witnesses*: rows that between them show every level.
"""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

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
        witnesses = [part.witnesses for part in (self, other) if len(part.witnesses)]
        joined = pd.concat(witnesses or [self.witnesses], ignore_index=True)
        return _Seen(spreads, joined, self.has_levels or other.has_levels)


def survey(formula: Formula, request: Request, everywhere: Everywhere) -> pd.DataFrame:
    """Teach the formula's transforms, and return the witnesses. Plain numbers need no full pass."""
    seen = everywhere(_look, _Seen.merge, formula, request, first=True)
    if not (seen.spreads or seen.has_levels) and len(seen.witnesses):
        return seen.witnesses
    # A transform of a transform learns in the round after that one.
    while True:
        seen = everywhere(_look, _Seen.merge, formula, request)
        ready = {key: spread for key, spread in seen.spreads.items() if spread.count}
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
    return _Seen(spreads, partition.iloc[np.sort(rows)], has_levels)
