"""The arrays that a call to `lm` comes down to."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxols.boundary.lazy import Columns
from jaxols.boundary.options import Method, check_options
from jaxols.core.ragged.spans import size_classes
from jaxols.core.ragged.task import Groups
from jaxols.core.status import Status
from jaxols.frames.formula import Formula
from jaxols.frames.keys import Keys, codes_of
from jaxols.frames.order import Order
from jaxols.frames.table import Table
from jaxols.front.call import Call
from jaxols.front.covariances import Cluster, Covariance
from jaxols.front.rolling import least_rows
from jaxols.front.table import fit_table
from jaxols.statistics.fit import Fit


class Request(NamedTuple):
    """The options of `lm`."""

    by: Any
    window: Any
    order_by: str | None
    min_periods: int | None
    halflife: Any
    weights: str | None
    counts: str | None
    ridge: float
    method: Method
    cov: Covariance

    @property
    def windowed(self) -> bool:
        return self.window is not None or self.halflife is not None

    def formula(self, text: str, names: Iterable[Any], variables: Mapping[str, Any]) -> Formula:
        """Check the options, and parse the formula for a table that has these columns."""
        taken = {name for names in self.columns().values() for name in names}
        if np.ndim(self.ridge):
            raise TypeError(f"In lm, ridge must be one number; got shape {np.shape(self.ridge)}")
        if self.min_periods is not None and not self.windowed:
            raise ValueError("min_periods needs a window")
        return Formula(text, [name for name in names if name not in taken], variables)

    def columns(self) -> dict[str, list[str]]:
        """The names that each option gives."""
        cov = self.cov
        given = {
            "by": list(self.by) if isinstance(self.by, list | tuple) else [self.by],
            "order_by": [self.order_by],
            "weights": [self.weights],
            "counts": [self.counts],
            "Cluster": [cov.ids, cov.ids2] if isinstance(cov, Cluster) else [],
        }
        named = {option: [n for n in names if n is not None] for option, names in given.items()}
        for option, names in named.items():
            for name in names:
                if not isinstance(name, str):
                    raise TypeError(
                        f"In lm, {option} takes the name of a column, got {type(name).__name__}"
                    )
        keys = named["by"] + named["order_by"]
        if len(set(keys)) < len(keys):
            raise ValueError(f"by and order_by must name different columns; got {keys}")
        return named


class Rows(NamedTuple):
    """The columns that the options name."""

    by_row: dict[str, np.ndarray]
    clusters: list[np.ndarray]
    absent: np.ndarray | None
    """The rows that lack one."""

    @staticmethod
    def of(table: Table, request: Request, times: np.ndarray | None = None) -> "Rows":
        named = request.columns()
        by_row = {
            option: table.numbers(name, option)
            for option in ("weights", "counts")
            for name in named[option]
        }
        clusters = [codes_of(table.labels(name)) for name in named["Cluster"]]
        absent = [*map(np.isnan, by_row.values()), *(ids < 0 for ids in clusters)]
        absent += [] if times is None else [times < 0]
        return Rows(by_row, clusters, np.logical_or.reduce(absent) if absent else None)


class Setup:
    def __init__(self, formula: Formula, data: Any, request: Request, learnt: bool = False) -> None:
        self.formula, self.request, self.table = formula, request, Table("data", data)
        table = self.table
        self.keys = Keys(table, request.columns()["by"])
        self.order = Order(table, self.keys.codes, request.order_by)
        self.is_reordered = request.windowed or request.order_by is not None
        if request.windowed:
            formula.refuse_looking_ahead(table, self.order.time_codes)
        times = self.order.time_codes if request.order_by else None
        self.by_row, self.clusters, absent = Rows.of(table, request, times)
        read = formula.reapply if learnt else formula.learn
        self.X, self.outcomes, self.incomplete = read(table, self.order.lag, absent)

    @property
    def dropped(self) -> int:
        absent = np.logical_or.reduce([np.isnan(y) for y in self.outcomes])
        return int(np.sum(absent if self.incomplete is None else absent | self.incomplete))

    @property
    def rows(self) -> Any:
        """The rows of the table in the order that they are fitted in."""
        return self.order.rows if self.is_reordered else slice(None)

    def arguments(
        self, rows: Any, *, lazily: bool = False
    ) -> tuple[Any, np.ndarray, dict[str, Any]]:
        """`X`, `y` and the options of `ols`, for these rows, which may have a batch axis."""
        request, outcomes = self.request, [y[rows] for y in self.outcomes]
        options: dict[str, Any] = {name: values[rows] for name, values in self.by_row.items()}
        if self.incomplete is not None:
            options["mask"] = ~self.incomplete[rows]
        cov, ids = request.cov, dict(zip(("ids", "ids2"), self.clusters, strict=False))
        if isinstance(cov, Cluster):
            cov = dataclasses.replace(
                cov, num_clusters=None, **{n: a[rows] for n, a in ids.items()}
            )
        y = np.stack(outcomes, -1) if len(outcomes) > 1 else outcomes[0]
        options |= {
            "intercept": self.formula.intercept,
            "missing": "drop" if len(outcomes) > 1 and np.isnan(y).any() else "propagate",
            "ridge": request.ridge,
            "method": request.method,
            "cov": cov,
        }
        if lazily:
            return Columns([column[rows] for column in self.X.columns], len(y)), y, options
        return self.X[rows], y, options

    def padded_groups(self, least: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Groups of similar sizes, and their rows: at `least` so many, with -1 for padding."""
        counts, starts = self.group_spans
        ordered = np.append(self.order.rows, -1)
        for low, high in size_classes(int(counts.max(initial=0))):
            (groups,) = np.nonzero((counts >= low) & (counts <= high))
            if len(groups) or not len(counts):
                place = np.arange(counts[groups].max(initial=least))
                inside = place < counts[groups, None]
                yield groups, ordered[np.where(inside, starts[groups, None] + place, -1)]

    @cached_property
    def group_spans(self) -> tuple[np.ndarray, np.ndarray]:
        """How many of `order.rows` each group has, and where they start."""
        counts = np.bincount(self.keys.codes[self.order.rows], minlength=self.keys.count)
        return counts, counts.cumsum() - counts

    def fit(self) -> tuple[Fit, np.ndarray | None]:
        """With the windows that come too early in their group to be full."""
        request, is_ragged = self.request, self.request.windowed or bool(self.keys.names)
        X, y, given = self.arguments(self.rows, lazily=is_ragged)
        chosen = (given.pop(name) for name in ("intercept", "missing", "method"))
        call = Call(check_options(*chosen, statistics=True), X, y, **given)  # type: ignore[misc]
        if not is_ragged:
            return call.fit(), None
        if not request.windowed:
            return fit_table(call, Groups(self.keys.codes[self.rows]), self.keys.count), None

        windows, length, shared = self.order.windows(request.window, request.halflife)
        p = X.shape[1] + self.formula.intercept
        least = least_rows(request.min_periods, length, p)
        fit = fit_table(call, windows, len(y), least)
        rows = self.order.position[slice(None) if shared is None else shared] + 1
        too_early = (rows < least) | (rows <= min(p, (length or p + 1) - 1))
        return fit if shared is None else fit[shared], too_early

    def before_the_first_full(self, fit: Fit) -> np.ndarray:
        """The windows before the first in their group with rows to spare, as after a `lag`."""
        full = (np.asarray(fit.nobs) > fit.coef.shape[-1]) & (fit.status & Status.EMPTY == 0)
        groups = self.keys.codes[self.rows]
        seen = pd.DataFrame(full).groupby(groups)
        return np.reshape((seen.cumsum() == 0) & seen.transform("any"), full.shape)
