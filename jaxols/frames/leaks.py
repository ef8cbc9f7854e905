"""Finding expressions that mix rows, by evaluating them on part of the table."""

import copy
import warnings
from typing import Any

import numpy as np
import pandas as pd
from formulaic.parser.types import Factor

from jaxols.frames.factors import Evaluator, Lag
from jaxols.frames.table import Table

type SpotChecks = tuple[np.ndarray, dict[str, np.ndarray]]
"""A few rows, and the values of each expression in them."""


def refuse_looking_ahead(
    evaluator: Evaluator, factors: list[Factor], table: Table, time: np.ndarray
) -> None:
    """Before the fit: the earliest rows must not change when the later ones are cut off."""
    for factor in _expressions(factors):
        in_time = np.argsort(time, kind="stable")[np.count_nonzero(time < 0) :]
        parts = [np.sort(in_time[:rows]) for rows in (1, 2, 5, len(in_time) // 2) if rows]
        if not _same_in_parts(evaluator, factor, table, parts, may_be_unknown=False):
            raise ValueError(
                f"{evaluator.aliases.restore(factor.expr)} reads later rows, so each window would "
                "see later ones too. Use lag() or fixed numbers, or make it a column first."
            )


def refuse_learning_anew(evaluator: Evaluator, factors: list[Factor], table: Table) -> None:
    """What `x.mean()` found in the fitted rows is not kept, unlike what `center(x)` did."""
    rows = np.arange(table.rows)
    for factor in _expressions(factors):
        parts = [rows[:1], rows[-1:], rows[len(rows) // 2 :]]
        if not _same_in_parts(evaluator, factor, table, parts, may_be_unknown=True):
            raise ValueError(
                f"{evaluator.aliases.restore(factor.expr)} depends on the other rows, so it would "
                "mean something else in a new table. Use center() or scale(), or make it a column."
            )


def spot_checks(evaluator: Evaluator, factors: list[Factor], table: Table) -> SpotChecks:
    """Of one partition, whose expressions must give a row the same whichever others it is with."""
    rows, expressions = np.arange(table.rows), _expressions(factors)
    columns = (table.labels(name).isna().to_numpy() for name in table.names if expressions)
    lacking = [int(absent.argmax()) for absent in columns if absent.any()]
    few = np.unique([*rows[:1], *rows[-1:], *lacking]).astype(int)
    parts = [*few[:, None], rows[len(rows) // 2 :]]
    for factor in expressions:
        if not _same_in_parts(evaluator, factor, table, parts, may_be_unknown=False):
            raise _mixes_rows(evaluator, factor)
    values = {f.expr: _evaluated(evaluator, f, table, few) for f in expressions if len(few)}
    return few if expressions else few[:0], values


def refuse_mixing_rows(
    evaluator: Evaluator, factors: list[Factor], table: Table, values: dict[str, np.ndarray]
) -> None:
    """The `spot_checks` of all partitions must hold with their rows side by side, too."""
    for factor in _expressions(factors) if table.rows else ():
        together = _evaluated(evaluator, factor, table, slice(None))
        if not _agree(values[factor.expr], together, may_be_unknown=False):
            raise _mixes_rows(evaluator, factor)


def _mixes_rows(evaluator: Evaluator, factor: Factor) -> ValueError:
    return ValueError(
        f"{evaluator.aliases.restore(factor.expr)} depends on the other rows, which on Dask lie "
        "in other partitions. Use center() or scale(), or make it a column."
    )


def _evaluated(
    evaluator: Evaluator, factor: Factor, table: Table, rows: Any, lag: Lag = pd.Series.shift
) -> np.ndarray:
    trial = copy.copy(evaluator)
    trial.state = copy.deepcopy(evaluator.state)
    return pd.DataFrame(trial.evaluate(factor, table, lag, rows).values.__wrapped__).to_numpy()


def _expressions(factors: list[Factor]) -> list[Factor]:
    return [factor for factor in factors if factor.eval_method is Factor.EvalMethod.PYTHON]


def _same_in_parts(
    evaluator: Evaluator, factor: Factor, table: Table, parts: list[Any], may_be_unknown: bool
) -> bool:
    def unmoved(data: Any, offset: int) -> pd.Series:
        if offset < 0 and not may_be_unknown:
            raise ValueError(f"A lag of {offset} would let each window see later rows")
        return pd.Series(data)

    def evaluate(rows: Any) -> np.ndarray:
        return _evaluated(evaluator, factor, table, rows, unmoved)

    if table.rows < 2 or len(whole := evaluate(slice(None))) != table.rows:
        return True
    try:
        with warnings.catch_warnings(action="ignore"):
            return all(_agree(whole[rows], evaluate(rows), may_be_unknown) for rows in parts)
    except (ValueError, IndexError):
        # It needs many rows, as a spline does to place its knots.
        return False


def _agree(whole: np.ndarray, part: np.ndarray, may_be_unknown: bool) -> bool:
    if whole.shape != part.shape:
        return False
    known = ~pd.isna(part)
    if (pd.isna(whole) & known if may_be_unknown else pd.isna(whole) == known).any():
        return False
    if whole.dtype.kind == part.dtype.kind == "f":
        # Vector instructions may round the last few values of an array differently.
        return np.allclose(whole[known], part[known], rtol=1e-12, atol=0)
    return np.array_equal(whole[known], part[known])
