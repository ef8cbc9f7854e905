"""From a formula and a table to columns of numbers. Formulaic parses, and codes categories."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic import FactorValues, SimpleFormula
from formulaic.parser.types import Factor, Term

from jaxols.boundary.lazy import Columns
from jaxols.core.threads import CORES
from jaxols.frames import leaks
from jaxols.frames.factors import Evaluator, Lag
from jaxols.frames.keys import positions_in
from jaxols.frames.parsing import factors_of, parse
from jaxols.frames.table import Table

MOST_COLUMNS = 1000


class Matrices(NamedTuple):
    X: Columns
    outcomes: list[np.ndarray]
    incomplete: np.ndarray | None
    """The rows that no outcome can use, if there are any."""


class Formula:
    """After `learn`, it makes the same columns of any table."""

    def __init__(self, text: str, others: Sequence[Any], variables: Mapping[str, Any]) -> None:
        """`.` stands for the `others`."""
        self._left, right, aliases = parse(text, others)
        self.text, self.evaluator, self._shown = (
            text,
            Evaluator(aliases, variables),
            aliases.restore,
        )
        self._terms = [term for term in right if term.degree]
        self.intercept = len(self._terms) < len(right)
        self.outcomes = [self._shown(term.factors[0].expr) for term in self._left]
        self.columns: list[str] = []
        self._levels: dict[str, pd.Index] = {}

    @property
    def factors(self) -> list[Factor]:
        return factors_of(self._left + self._terms)

    def learn(self, table: Table, lag: Lag, incomplete: np.ndarray | None) -> Matrices:
        values, outcomes, incomplete = self._read(table, lag, incomplete)
        self.evaluator.forget_the_caller()
        # As in R, a level counts only if a row that is used has it.
        for name, value in values.items():
            if _is_categorical(value):
                labels = pd.Series(value.__wrapped__)
                self._levels[name] = _levels(labels if incomplete is None else labels[~incomplete])
        self._check_width()
        columns, _ = self._encode(values, table.rows)
        self.columns = list(map(self._shown, columns))
        if "Intercept" in columns and self.intercept:
            raise ValueError("A column named 'Intercept' clashes with the intercept; rename it")
        return Matrices(Columns(list(columns.values()), table.rows), outcomes, incomplete)

    def reapply(self, table: Table, lag: Lag, incomplete: np.ndarray | None) -> Matrices:
        """As `learn`, for more rows of the table whose witnesses it has learnt from."""
        values, outcomes, incomplete = self._read(table, lag, incomplete)
        columns, _ = self._encode(values, table.rows)
        return Matrices(Columns(list(columns.values()), table.rows), outcomes, incomplete)

    def witnesses(self, table: Table, incomplete: np.ndarray | None) -> tuple[np.ndarray, bool]:
        """A few used rows that show every level, and whether there are levels at all."""
        values, _, incomplete = self._read(table, pd.Series.shift, incomplete)
        used = np.arange(table.rows) if incomplete is None else np.flatnonzero(~incomplete)
        labels = [
            pd.Series(v.__wrapped__).iloc[used] for v in values.values() if _is_categorical(v)
        ]
        firsts = [used[~each.duplicated().to_numpy()][: MOST_COLUMNS + 1] for each in labels]
        return np.unique(np.concatenate([used[:2], *firsts])), bool(labels)

    def apply(self, table: Table, lag: Lag) -> Matrices:
        """Without the outcomes. A level that the fit did not see makes its row incomplete."""
        values, lacking = self._evaluate(self._terms, table, lag)
        for name, value in values.items():
            if _is_categorical(value) and name not in self._levels:
                raise TypeError(
                    f"{self._shown(name)} held numbers in the fit, and now holds text or categories"
                )
        columns, unknown = self._encode(values, table.rows)
        return Matrices(Columns(list(columns.values()), table.rows), [], _any_of(unknown, lacking))

    def refuse_looking_ahead(self, table: Table, time: np.ndarray) -> None:
        leaks.refuse_looking_ahead(self.evaluator, self.factors, table, time)

    def refuse_learning_anew(self, table: Table) -> None:
        leaks.refuse_learning_anew(self.evaluator, factors_of(self._terms), table)

    def _read(
        self, table: Table, lag: Lag, incomplete: np.ndarray | None
    ) -> tuple[dict[str, Any], list[np.ndarray], np.ndarray | None]:
        """The values of each factor, the outcomes, and the rows that none of those can use."""
        values, lacking = self._evaluate(self._terms, table, lag)
        outcomes = [self._outcome(term, table, lag) for term in self._left]
        absent: Any = [_missing(y) for y in outcomes]
        absent = [] if any(part is None for part in absent) else [np.logical_and.reduce(absent)]
        with ThreadPoolExecutor(CORES) as pool:
            missing = pool.map(_missing, values.values())
            return values, outcomes, _any_of(incomplete, lacking, *absent, *missing)

    def _outcome(self, term: Term, table: Table, lag: Lag) -> np.ndarray:
        values, lacking = self._evaluate([term], table, lag)
        ((name, value),) = values.items()
        if _is_categorical(value) or not _is_one_column(value):
            raise TypeError(f"The outcome {self._shown(name)!r} must be one column of numbers")
        outcome = np.asarray(value.__wrapped__, np.float64)
        return outcome if lacking is None else np.where(lacking, np.nan, outcome)

    def _evaluate(
        self, terms: list[Term], table: Table, lag: Lag
    ) -> tuple[dict[str, Any], np.ndarray | None]:
        """The values of each factor, and the rows in which one lacks an input."""
        found = {f.expr: self.evaluator.evaluate(f, table, lag) for f in factors_of(terms)}
        for expression, (value, _) in found.items():
            name = self._shown(expression)
            plain = value.__wrapped__
            if not isinstance(plain, dict) and np.shape(plain)[:1] != (table.rows,):
                raise ValueError(f"{name} must have a value for each of the {table.rows:,} rows")
            if (
                not _is_categorical(value)
                and getattr(getattr(plain, "dtype", None), "kind", "f") in "mMc"
            ):
                raise TypeError(
                    f"{name} must hold real numbers, got {plain.dtype}. Convert dates to a number "
                    f"of days, or write C({name}) for a dummy of each."
                )
        lacking = _any_of(*(rows for part in found.values() for rows in part.absent))
        return {name: part.values for name, part in found.items()}, lacking

    def _check_width(self) -> None:
        widths = {
            term: math.prod(len(self._levels.get(factor.expr, [0])) for factor in term.factors)
            for term in self._terms
        }
        if sum(widths.values()) <= MOST_COLUMNS or max(widths.values()) == 1:
            return
        term = max(widths, key=widths.__getitem__)
        first = next(self._levels[f.expr] for f in term.factors if f.expr in self._levels)
        raise ValueError(
            f"{self._shown(str(term))} would make {widths[term]:,} dummy columns, from values such "
            f"as {first[0]!r}, and a formula may make {MOST_COLUMNS:,} in all. If they are numbers "
            "that were read as text, convert them. For a regression of each, use by=."
        )

    def _encode(
        self, values: dict[str, Any], rows: int
    ) -> tuple[dict[str, Any], np.ndarray | None]:
        """The columns by name, and the rows with an unknown level."""
        coded, unknown = dict(values), None
        for name, levels in self._levels.items():
            codes = positions_in(levels, pd.Series(values[name].__wrapped__), self._shown(name))
            labels = pd.Series(pd.Categorical.from_codes(codes, levels))
            coded[name] = FactorValues(labels, metadata=values[name].__formulaic_metadata__)
            unknown = _any_of(unknown, codes < 0)

        # Formulaic would copy each column twice, so it gets only those that it has work to do on.
        shared = {f.expr for term in self._terms if len(term.factors) > 1 for f in term.factors}
        plain = {
            name
            for name, value in values.items()
            if name not in self._levels and name not in shared and _is_one_column(value)
        }
        rest = {term: _looked_up(term) for term in self._terms if term.factors[0].expr not in plain}
        coded = {name: _without_index(value) for name, value in coded.items()}
        by_term = _model_matrix(list(rest.values()), self.intercept, coded, rows) if rest else {}
        columns: dict[str, Any] = {}
        for term in self._terms:
            name = term.factors[0].expr
            columns |= by_term[rest[term]] if term in rest else {name: values[name].__wrapped__}
        return {name: np.asarray(column, np.float64) for name, column in columns.items()}, unknown


def _looked_up(term: Term) -> Term:
    """The same term, of factors that have been evaluated."""
    literal = Factor.EvalMethod.LITERAL
    return Term(
        f if f.eval_method is literal else Factor(f.expr, eval_method="lookup")
        for f in term.factors
    )


def _without_index(value: Any) -> Any:
    if not isinstance(value.__wrapped__, pd.Series | pd.DataFrame):
        return value
    return FactorValues(value.reset_index(drop=True), metadata=value.__formulaic_metadata__)


def _model_matrix(terms: list[Term], intercept: bool, values: dict[str, Any], rows: int) -> Any:
    """For each term, its columns by name."""
    one = [Term([Factor("1", eval_method="literal")])] * intercept
    matrix = SimpleFormula(one + terms, _ordering="none").get_model_matrix(
        pd.DataFrame(index=range(rows)), context=values, na_action="ignore"
    )
    structure = matrix.model_spec.structure
    return {part.term: {name: matrix[name] for name in part.columns} for part in structure}


def _is_categorical(value: Any) -> bool:
    if value.__formulaic_metadata__.kind is Factor.Kind.CATEGORICAL:
        return True
    return getattr(getattr(value.__wrapped__, "dtype", None), "kind", "f") in "OUST"


def _is_one_column(value: Any) -> bool:
    return not isinstance(value.__wrapped__, dict) and np.ndim(value.__wrapped__) == 1


def _levels(labels: pd.Series) -> pd.Index:
    levels = pd.Index(np.asarray(pd.factorize(labels, sort=True)[1], object)).infer_objects()
    whole = levels.dtype.kind == "f" and (np.abs(levels) < 2**53).all() and (levels % 1 == 0).all()
    return levels.astype(np.int64) if whole else levels


def _missing(value: Any) -> np.ndarray | None:
    plain = getattr(value, "__wrapped__", value)
    if isinstance(plain, np.ndarray | pd.Series) and plain.dtype == np.float64 and plain.ndim == 1:
        # The minimum finds a NaN without an array of booleans.
        return np.isnan(np.asarray(plain)) if np.isnan(np.asarray(plain).min(initial=0)) else None
    return _any_of(pd.DataFrame(plain).isna().to_numpy().any(1))


def _any_of(*masks: np.ndarray | None) -> np.ndarray | None:
    given = [mask for mask in masks if mask is not None and mask.any()]
    return np.logical_or.reduce(given) if given else None
