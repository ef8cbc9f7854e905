"""Evaluating the factors of a formula, such as `x`, `log(x)` and `C(g)`, on a table."""

import importlib
import re
import unicodedata
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic import FactorValues, ModelSpec
from formulaic.parser.types import Factor
from formulaic.transforms import TRANSFORMS, stateful_transform
from formulaic.utils.stateful_transforms import stateful_eval

from jaxols.frames.parsing import Aliases
from jaxols.frames.table import Table

type Lag = Callable[..., pd.Series]

_ARRAYS = np.ndarray, pd.Series, pd.DataFrame
# A comparison turns NaN into False, so a missing input drops its row, unless the expression is
# about missing values or takes its input from another row.
_HANDLES_MISSING = re.compile(r"^lag\(|(?:na|nan|null|nan_to_num|fill|finite|interpolate)\(")


class Evaluated(NamedTuple):
    values: Any
    """A `FactorValues`."""
    absent: list[np.ndarray]
    """For each input that lacks some values, the rows that do."""


class _Module(NamedTuple):
    """Unlike a module, this can be pickled."""

    name: str


class Spread(NamedTuple):
    """What `center` and its kin need of some values, and how they were called."""

    count: int  # type: ignore[assignment]
    mean: Any
    variance: Any
    transform: Callable[..., Any]

    def merge(self, other: "Spread") -> "Spread":
        if not (self.count and other.count):
            return self if self.count else other
        share, gap = other.count / (self.count + other.count), other.mean - self.mean
        variance = (1 - share) * (self.variance + share * gap**2) + share * other.variance
        return Spread(self.count + other.count, self.mean + share * gap, variance, self.transform)

    def learnt(self) -> dict[str, Any]:
        """The state that all the values would give, from two that have their mean and variance."""
        two, trial = (
            self.mean + np.multiply.outer([-1, 1], np.sqrt(self.variance)),
            dict[str, Any](),
        )
        with np.errstate(all="ignore"):
            self.transform(two, _state=trial)
            state = {"ddof": 2 * trial["ddof"] / self.count}
            self.transform(two, _state=state)
        return state


class _Unlearnt(dict[str, Any]):
    """The state of a transform that is only to note its input."""

    spread: Spread | None = None


class Watching(dict[str, Any]):
    """The states of the calls in an expression, of which the new ones are `_Unlearnt`."""

    def __setitem__(self, call: str, state: Any) -> None:
        super().__setitem__(call, _Unlearnt(state))

    def unlearnt(self) -> list[tuple[str, _Unlearnt]]:
        return [(call, state) for call, state in self.items() if isinstance(state, _Unlearnt)]


class Evaluator:
    """Keeps what transforms have learnt, and the caller's variables that the formula used."""

    def __init__(self, aliases: Aliases, variables: Mapping[str, Any]) -> None:
        self.aliases, self.variables, self.used = aliases, variables, dict[str, Any]()
        self.state: dict[str, Any] = defaultdict[str, Any](dict)

    def forget_the_caller(self) -> None:
        self.variables = self.used

    def evaluate(
        self, factor: Factor, table: Table, lag: Lag, rows: Any = slice(None)
    ) -> Evaluated:
        """On all rows, or as if the table had only these."""
        names: Any = _Names(self, table, factor.expr, rows)
        if factor.eval_method is Factor.EvalMethod.LOOKUP:
            return Evaluated(FactorValues(names.column(factor.expr, noted=False)), [])
        shown, state = self.aliases.restore(factor.expr), self.state[factor.expr]

        def lagged(data: Any, offset: int = 1) -> pd.Series:
            return names.note(lag(data, offset).set_axis(names.index))

        scope = ChainMap[str, Any]({"Q": names.column}, names, {"lag": lagged}, _OWN, TRANSFORMS)
        try:
            with np.errstate(all="ignore"):
                value = stateful_eval(factor.expr, scope, {}, state, ModelSpec(formula=[]))
        except NameError as error:
            name = error.name or str(error)
            called = TRANSFORMS if names.is_called(name) else ()
            raise table.lacks(self.aliases.column(name), called) from None
        except Exception as error:
            error.add_note(f"The formula's {shown} could not be evaluated.")
            raise
        value = value if isinstance(value, FactorValues) else FactorValues(value)
        if isinstance(value.__wrapped__, pd.Series) and not value.index.equals(names.index):
            raise ValueError(f"{shown} and {table.name} have different indexes; align them first")
        return Evaluated(value, [] if _HANDLES_MISSING.search(factor.expr) else names.absent)


class _Names(Mapping[str, Any]):
    """The columns, read only when asked for, and then the caller's variables."""

    def __init__(self, owner: Evaluator, table: Table, expression: str, rows: Any) -> None:
        self.owner, self.table, self.expression, self.rows = owner, table, expression, rows
        self.index, self.absent = table.index[rows], list[np.ndarray]()

    def column(self, alias: str, noted: bool = True) -> pd.Series:
        name = self._column_name(alias)
        is_whole = re.match(rf"C\({re.escape(alias)}[,)]", self.expression)
        values = (self.table.labels if is_whole else self.table.values)(name)
        values = values.iloc[self.rows].set_axis(self.index)
        values = self.note(values) if noted else values
        is_logic = noted and re.search("[&|~^]", self.expression) and self.table.is_boolean(name)
        return values == 1 if is_logic else values

    def note(self, values: pd.Series) -> pd.Series:
        self.absent += [values.isna().to_numpy()] if values.hasnans else []
        return values

    def is_called(self, name: str) -> bool:
        return bool(re.search(rf"\b{re.escape(name)}\(", self.expression))

    def __getitem__(self, name: str) -> Any:
        if self._column_name(name) in self.table.names and not self.is_called(name):
            return self.column(name)
        if name in TRANSFORMS and (self.is_called(name) or name not in self.owner.variables):
            raise KeyError(name)
        value = self.owner.variables[name]
        self.owner.used[name] = _Module(value.__name__) if isinstance(value, ModuleType) else value
        if isinstance(value, _Module):
            return importlib.import_module(value.name)
        if isinstance(value, _ARRAYS) and value.shape[:1] == (self.table.rows,):
            return getattr(value, "iloc", value)[self.rows]
        return value

    def __iter__(self) -> Iterator[str]:
        return iter(self.table.names)

    def __len__(self) -> int:
        return len(self.table.names)

    def _column_name(self, alias: str) -> str:
        name = self.owner.aliases.column(alias)
        # Python normalises the names in an expression.
        same = (n for n in self.table.names if unicodedata.normalize("NFKC", n) == name)
        return name if name in self.table.names else next(same, name)


def _skipping_nan(transform: Callable[..., Any]) -> Callable[..., Any]:
    """As in R, a transform learns from the values that there are. One NaN would spoil them all."""

    @stateful_transform
    def wrapped(data: Any, *arguments: Any, _state: Any, **options: Any) -> Any:
        values = np.asarray(data, np.float64)
        if not _state:
            finite = np.isfinite(values).all(tuple(range(1, values.ndim)))
            if isinstance(_state, _Unlearnt):
                seen = values[finite] if finite.any() else np.zeros(1)
                call = partial(_called, transform, arguments, options)
                _state.spread = Spread(int(finite.sum()), seen.mean(0), seen.var(0), call)
                return values * np.nan
            if not finite.any():
                return values
            transform(values[finite], *arguments, _state=_state, **options)
        return transform(values, *arguments, _state=_state, **options)

    return wrapped


def _called(transform: Any, arguments: Any, options: Any, values: Any, _state: Any) -> Any:
    return transform(values, *arguments, _state=_state, **options)


def _categorical(data: Any, *contrasts: Any, levels: Any = None, **options: Any) -> Any:
    """`C`, for which a value outside the given `levels` is missing, and not the baseline."""
    if levels is not None:
        levels = pd.Index(list(levels))
        data = pd.Categorical.from_codes(levels.get_indexer(pd.Index(data)), levels)
    return TRANSFORMS["C"](data, *contrasts, **options)


_OWN = {name: _skipping_nan(TRANSFORMS[name]) for name in ("center", "scale", "standardize")}
_OWN["C"] = _categorical
