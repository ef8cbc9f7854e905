"""What the plots take from a model of `lm`. That needs an extra, so it is not imported here."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

import numpy as np

_MOST_PATHS = 10


class Path(NamedTuple):
    """A batch of fits that one line joins."""

    label: str | None
    fit: Any
    along: Any


def is_model(value: object) -> bool:
    module = sys.modules.get("jaxols.frames.model")
    return module is not None and isinstance(value, module.Model)


def takes_a_model(draw: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(draw)
    def of_diagnostics(checks: Any, **options: Any) -> Any:
        if is_model(checks) and checks.fit.batch_shape:
            raise ValueError("This plot is of one regression; pass model.diagnose()[i]")
        return draw(checks.diagnose() if is_model(checks) else checks, **options)

    return of_diagnostics


def rows_of_line(model: Any) -> tuple[Any, Any, dict[str, Any]]:
    import pandas as pd

    setup = model._setup
    if model.fit.batch_shape or len(setup.formula.columns) != 1:
        raise ValueError("This plot is of one regression on one predictor")
    X, y, options = model._fitted_rows()
    return pd.Series(X[:, 0], name=model.terms[-1]), pd.Series(y, name=model.outcomes[0]), options


def paths_of(model: Any) -> list[Path]:
    import pandas as pd

    fit, many, setup = model.fit, len(model.outcomes) > 1, model._setup
    if len(fit.batch_shape) == many:
        return [Path(None, fit, pd.Series(model.outcomes, name="Outcome") if many else None)]
    keys = model._keys().to_pandas()
    parts, along = [np.arange(len(keys))], keys.iloc[:, -1]
    if setup.request.windowed:
        parts = np.split(parts[0], np.flatnonzero(setup.order.position == 0)[1:])
        keys = keys.iloc[:, :-1]
    else:
        along = along if keys.shape[1] == 1 else keys.apply(_joined, axis=1).rename(_joined(keys))
        keys = keys.iloc[:, :0]
    if len(parts) * len(model.outcomes) > _MOST_PATHS:
        raise ValueError(
            f"This would draw {len(parts) * len(model.outcomes):,} lines. Fit at most "
            f"{_MOST_PATHS} groups and outcomes, or choose from model.fit."
        )
    return [
        Path(
            _joined([*keys.iloc[rows[:1]].to_numpy().ravel(), *[outcome] * many]),
            fit[rows, j] if many else fit[rows],
            along.iloc[rows],
        )
        for rows in parts
        for j, outcome in enumerate(model.outcomes)
    ]


def _joined(labels: Any) -> str:
    return ", ".join(map(str, labels))
