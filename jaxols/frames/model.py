"""`Model`: the result of `lm`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from jaxols.boundary.lazy import Columns
from jaxols.core.status import Status
from jaxols.core.threads import in_threads
from jaxols.frames.checks import GroupDiagnostics
from jaxols.frames.order import Order
from jaxols.frames.resampled import ModelBootstrap, bootstrap_model
from jaxols.frames.setup import Setup
from jaxols.frames.table import Table
from jaxols.front.diagnose import diagnose
from jaxols.front.fama_macbeth import fama_macbeth
from jaxols.resampling import schemes
from jaxols.resampling.bootstrap import SchemeName
from jaxols.resampling.intervals import Interval
from jaxols.resampling.randomness import WildWeights
from jaxols.statistics.diagnostics import Diagnostics
from jaxols.statistics.fit import Fit
from jaxols.statistics.report import Block, Report, printable

_GLANCE = "nobs", "r2", "adj_r2", "sigma", "sigma2_mle", "loglik", "aic", "bic", "df_resid"
_ESTIMATES = "estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high"
_VALUES_AT_ONCE = (1 << 18) - 1


class Model:
    """The regressions of a formula on a table: the result of `lm`.

    Its tables are in the library of the data, sorted by key. They start with the keys: the
    columns of `by`, with windows that of `order_by`, and with several outcomes `outcome`.
    """

    def __init__(self, setup: Setup, fit: Fit, too_early: np.ndarray | None) -> None:
        self._setup, self._fit, self._too_early = setup, fit, too_early
        self._can_predict, self._rows = False, setup.table.rows

    @property
    def fit(self) -> Fit:
        """Its batch axes are the groups or windows, as in `keys()`, and then any outcomes."""
        return self._fit

    @property
    def terms(self) -> list[str]:
        """The names of the coefficients."""
        return ["Intercept"] * self._setup.formula.intercept + self._setup.formula.columns

    @property
    def outcomes(self) -> list[str]:
        """The names of the outcomes."""
        return list(self._setup.formula.outcomes)

    @property
    def dropped(self) -> int:
        """How many rows were dropped for a missing value, from one outcome or more."""
        return self._setup.dropped

    def keys(self) -> Any:
        """A row for each group or window. Without `order_by`, a window has its number, `row`."""
        if (keys := self._keys()) is None:
            raise ValueError("keys() needs a model with by or a window")
        return keys.to_native()

    def tidy(self, level: float = 0.95) -> Any:
        """A row for each regression and term: the estimate, its error, t test and interval."""
        fit, bounds = self.fit, self.fit.conf_int(level)
        parts = fit.coef, fit.stderr, fit.tvalues, fit.pvalues, bounds[..., 0], bounds[..., 1]
        return self._table(self._keys(), dict(zip(_ESTIMATES, parts, strict=True)), self.terms)

    def glance(self) -> Any:
        """A row for each regression: its size, its quality, and its `status` in words."""
        statuses = np.ravel(self.fit.status)
        words = [Status(status).name or "ok" for status in range(statuses.max(initial=0) + 1)]
        columns = {name: getattr(self.fit, name) for name in _GLANCE}
        return self._table(
            self._keys(), columns | {"status": self._setup.table.repeated(words, statuses)}
        )

    def augment(self) -> Any:
        """The data with `fitted` and `residual`, which are NaN in a row that was dropped.

        A row takes its own group's or window's fit. Several outcomes give `fitted_y1` and so on.
        """
        setup = self._setup
        index = setup.keys.codes
        if setup.request.windowed:
            index = np.full(setup.table.rows, -1)
            index[setup.rows] = np.arange(len(self.fit))
        residual = self._apply(setup.X, index, setup.incomplete, np.stack(setup.outcomes, -1))
        fitted = np.where(np.isnan(residual), np.nan, self._apply(setup.X, index, setup.incomplete))
        columns = self._by_outcome("fitted", fitted) | self._by_outcome("residual", residual)
        return setup.table.new_table(setup.table.frame, columns)

    def predict(self, new: Any) -> Any:
        """A column of predictions for another table, or a table of them for several outcomes.

        Each row takes its own group's fit; with windows, the latest one up to its `order_by`. A row
        with a missing value, or with a group or level that the fit did not see, gets NaN.
        """
        setup, table = self._setup, Table("new", new)
        if not self._can_predict:
            setup.formula.refuse_learning_anew(setup.table)
            self._can_predict = True
        index = setup.keys.find(table)
        order = Order(table, np.where(index < 0, setup.keys.count, index), setup.request.order_by)
        X, _, unknown = setup.formula.apply(table, order.lag)
        if setup.request.windowed:
            index = setup.order.latest(index, table)
        columns = self._by_outcome("fitted", self._apply(X, index, unknown))
        # Adding them to the table gives them its index.
        frame = table.frame.with_columns(table.new_series(*pair) for pair in columns.items())
        return (frame.select(*columns) if len(columns) > 1 else frame["fitted"]).to_native()

    def summary(self) -> Report:
        """R's table for each outcome. With groups or windows, the spread of the estimates."""
        setup, names = self._setup, self._setup.formula.columns
        lines = [f"Formula: {printable(setup.formula.text)}"]
        if setup.keys.names:
            lines.append(
                f"Groups: {setup.keys.count:,}, by {printable(', '.join(setup.keys.names))}"
            )
        if self.dropped:
            lines.append(f"Rows dropped for a missing value: {self.dropped:,} of {self._rows:,}")
        blocks: list[Block] = [lines]
        for j, outcome in enumerate(self.outcomes):
            many = len(self.outcomes) > 1
            fit = self.fit[..., j] if many else self.fit
            rows = {} if fit.batch_shape else self._residual_arguments(j if many else None)
            blocks += [
                [f"Outcome: {printable(outcome)}"] * many,
                *fit.summary(**rows, names=names).blocks,
            ]
        return Report.of(blocks)

    def diagnose(self) -> Diagnostics | GroupDiagnostics:
        """What `jaxols.diagnose` gives, for the one regression or for each group."""
        setup = self._setup
        if setup.request.windowed:
            raise ValueError("A row lies in many windows, so diagnose() needs a model without them")
        if setup.keys.names or setup.is_reordered:
            checks = GroupDiagnostics(setup, self.fit)
            return checks if setup.keys.names else checks[0]
        X, y, options = self._fitted_rows()
        return diagnose(X, y, names=setup.formula.columns, **options)

    def bootstrap(
        self,
        *,
        key: Any,
        draws: int = 9999,
        scheme: SchemeName | schemes.Block = "pairs",
        clusters: str | None = None,
        statistic: Callable[[Fit], Any] | None = None,
        interval: Interval = "percentile",
        wild_weights: WildWeights = "rademacher",
        progress: bool = True,
    ) -> ModelBootstrap:
        """What `jaxols.bootstrap` gives, with a `tidy()` table. Each group is resampled alone.

        `clusters` names a column, and a model with `cov=Cluster(name)` resamples those. Blocks
        follow `order_by`. The formula's columns are built once, from all rows.
        """
        options = {"key": key, "draws": draws, "scheme": scheme, "statistic": statistic}
        options |= {"interval": interval, "wild_weights": wild_weights, "progress": progress}
        tabulate = partial(self._table, self._keys())
        return bootstrap_model(self._setup, self.terms, tabulate, clusters, **options)

    def fama_macbeth(self, lags: int = 0, level: float = 0.95) -> Any:
        """The mean of the groups' coefficients with its standard error, laid out as `tidy()`.

        Groups that lack a coefficient are left out. With `lags` the errors are Newey and West's,
        over the groups in the order of their keys.
        """
        if not self._setup.keys.names or self._setup.request.windowed:
            raise ValueError(
                "fama_macbeth() needs a model with by, such as the period, and no window"
            )
        parts = fama_macbeth(np.asarray(self.fit.coef), lags, level)
        return self._table(None, dict(zip(_ESTIMATES, parts, strict=True)), self.terms)

    def trouble(self) -> str:
        """A sentence on any regressions that are not ok, warm-up windows aside."""
        status = np.asarray(self.fit.status)
        if self._too_early is not None:
            is_due = ~np.broadcast_to(self._too_early, status.T.shape).T
            if status[is_due].any():
                is_due &= ~self._setup.before_the_first_full(self.fit)
            status = status[is_due]
        if not (bad := status[status != 0]).size:
            return ""
        counts = {flag.name: np.count_nonzero(bad & flag) for flag in Status}
        listed = ", ".join(f"{name}: {count:,}" for name, count in counts.items() if count)
        return f"{bad.size:,} of {status.size:,} regressions are not ok ({listed}). See glance()."

    def __repr__(self) -> str:
        return f"Model({self._setup.formula.text!r}, {self.fit!r})"

    def _fitted_rows(self) -> tuple[Any, np.ndarray, dict[str, Any]]:
        return self._setup.arguments(self._setup.rows)

    def _residual_arguments(self, outcome: int | None) -> dict[str, Any]:
        X, y, options = self._fitted_rows()
        rows = {name: options.get(name) for name in ("weights", "counts", "mask")}
        return rows | {"X": X, "y": y if outcome is None else y[:, outcome]}

    def _keys(self) -> nw.DataFrame | None:
        setup, table, order_by = self._setup, self._setup.table, self._setup.request.order_by
        if not setup.request.windowed:
            return table.take(setup.keys.names, setup.keys.rows) if setup.keys.names else None
        if order_by:
            return table.take([*setup.keys.names, order_by], setup.rows)
        keys = table.take(setup.keys.names, setup.rows) if setup.keys.names else None
        return nw.from_native(table.new_table(keys, {"row": setup.rows}))

    def _table(self, keys: Any, columns: dict[str, Any], terms: list[str] | None = None) -> Any:
        """From columns that have the axes (keys, outcomes, terms), as far as those apply."""
        table, labels = (
            self._setup.table,
            {"outcome": self.outcomes} if len(self.outcomes) > 1 else {},
        )
        labels |= {} if terms is None else {"term": terms}
        shape = [1 if keys is None else len(keys), *map(len, labels.values())]
        first, *rest = np.indices(shape, np.int32).reshape(len(shape), -1)
        named = {
            name: table.repeated(words, at)
            for (name, words), at in zip(labels.items(), rest, strict=True)
        }
        flat = {
            n: v if isinstance(v, nw.Series) else np.array(v).ravel() for n, v in columns.items()
        }
        return table.new_table(
            None if keys is None else nw.maybe_reset_index(keys[first]), named | flat
        )

    def _by_outcome(self, name: str, values: np.ndarray) -> dict[str, np.ndarray]:
        names = (
            [f"{name}_{outcome}" for outcome in self.outcomes] if len(self.outcomes) > 1 else [name]
        )
        return dict(zip(names, np.ascontiguousarray(values.T), strict=True))

    def _apply(self, X: Columns, index: np.ndarray, unknown: Any, y: Any = None) -> np.ndarray:
        """Predictions or residuals, (rows, outcomes), in chunks of a few sizes."""
        many, results = len(self.outcomes) > 1, np.full((len(X), len(self.outcomes)), np.nan)
        fit = self.fit if len(self.fit.batch_shape) > many else self.fit[None]
        width = (
            1 << min(_VALUES_AT_ONCE // (X.shape[1] + 2 * len(self.outcomes)), len(X)).bit_length()
        )
        index = index if unknown is None else np.where(unknown, -1, index)

        def of_chunk(first: int) -> None:
            count = min(width, len(X) - first)
            rows: Any = slice(first, first + width)
            rows = rows if count == width else np.minimum(first + np.arange(width), len(X) - 1)
            if y is None:
                part = fit.predict(X[rows], index=index[rows])
            else:
                part = fit.residuals(X[rows], y[rows] if many else y[rows, 0], index=index[rows])
            results[first : first + count] = np.reshape(part, (width, -1))[:count]

        in_threads(of_chunk, range(0, len(X) if len(fit) else 0, width))
        return results
