"""Evaluating the factors of a formula, such as `x`, `log(x)` and `C(g)`, on a table."""

import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from formulaic import FactorValues, ModelSpec
from formulaic.parser.types import Factor
from formulaic.transforms import TRANSFORMS, stateful_transform
from formulaic.utils.stateful_transforms import stateful_eval

from jaxols.frames.table import Table

type Lag = Callable[..., Any]


class Evaluator:
    """Keeps what transforms have learnt, and the caller's variables that the formula used."""

    def __init__(self, variables: Mapping[str, Any]) -> None:
        self.variables, self.used, self.state = variables, dict[str, Any](), dict[str, Any]()

    def forget_the_caller(self) -> None:
        self.variables = self.used

    def evaluate(self, factor: Factor, table: Table, lag: Lag, rows: int | None = None) -> Any:
        """On all rows or the first few, as a `FactorValues`."""
        if factor.eval_method is Factor.EvalMethod.LOOKUP:
            return FactorValues(table.values(factor.expr)[:rows])
        names: Any = _Names(self, table, factor.expr, rows)
        scope = ChainMap[str, Any](
            {"Q": names.column}, names, {"lag": lag}, _SKIPPING_NAN, TRANSFORMS
        )
        try:
            with np.errstate(all="ignore"):
                value = stateful_eval(factor.expr, scope, {}, self.state, ModelSpec(formula=[]))
        except NameError as error:
            raise table.lacks(error.name or str(error), TRANSFORMS) from None
        except Exception as error:
            error.add_note(f"The formula's {factor.expr} could not be evaluated.")
            raise
        return value if isinstance(value, FactorValues) else FactorValues(value)


class _Names(Mapping[str, Any]):
    """The columns, read only when asked for, and then the caller's variables."""

    def __init__(self, owner: Evaluator, table: Table, expression: str, rows: int | None) -> None:
        self.owner, self.table, self.expression, self.rows = owner, table, expression, rows

    def column(self, name: str) -> pd.Series:
        whole = re.match(rf"C\(`?{re.escape(name)}`?[,)]", self.expression)
        return (self.table.labels if whole else self.table.values)(name)[: self.rows]

    def __getitem__(self, name: str) -> Any:
        is_called = re.search(rf"\b{re.escape(name)}\(", self.expression)
        if name in self.table.names and not is_called:
            return self.column(name)
        if name in TRANSFORMS and (is_called or name not in self.owner.variables):
            raise KeyError(name)
        return self.owner.used.setdefault(name, self.owner.variables[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self.table.names)

    def __len__(self) -> int:
        return len(self.table.names)


def _skipping_nan(transform: Callable[..., Any]) -> Callable[..., Any]:
    """As in R, a transform learns from the values that there are. One NaN would spoil them all."""

    @stateful_transform
    def wrapped(data: Any, *arguments: Any, _state: Any, **options: Any) -> Any:
        values = np.asarray(data, np.float64)
        if not _state:
            finite = np.isfinite(values).reshape(len(values), -1).all(1)
            transform(values[finite], *arguments, _state=_state, **options)
        return transform(values, *arguments, _state=_state, **options)

    return wrapped


_SKIPPING_NAN = {
    name: _skipping_nan(TRANSFORMS[name]) for name in ("center", "scale", "standardize")
}
