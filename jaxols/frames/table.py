"""The columns of the user's table, in a few plain types."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from jaxols.boundary.inputs import is_dask

_NUMBERS = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}


class Table:
    def __init__(self, name: str, data: Any) -> None:
        frame = nw.from_native(data, pass_through=True)
        if not isinstance(frame, nw.DataFrame):
            kind, is_lazy = type(data).__name__, isinstance(frame, nw.LazyFrame)
            hint = " Collect it first." if is_lazy else ""
            hint = f" On Dask, use {name}.map_partitions." if is_dask(data) else hint
            raise TypeError(f"{name} must be a pandas, Polars or PyArrow table, got {kind}.{hint}")
        # A view, so that later changes to a pandas table do not reach a model.
        self.name, self.frame, self.rows = name, frame[: len(frame) + 1], len(frame)
        self.names = [column for column in frame.columns if isinstance(column, str)]
        index = nw.maybe_get_index(frame)
        self.index = pd.RangeIndex(self.rows) if index is None else index

    def series(self, name: str) -> nw.Series:
        if name not in self.names:
            raise self.lacks(name)
        return self.frame.get_column(name)

    def is_boolean(self, name: str) -> bool:
        return pd.api.types.infer_dtype(self.labels(name)) == "boolean"

    def take(self, names: Iterable[str], rows: np.ndarray) -> nw.DataFrame:
        part = self.frame.select(*names)
        if part.implementation.is_pyarrow():
            # Arrow cannot gather from the views of strings that Polars hands over.
            part = part.with_columns(nw.selectors.string().cast(nw.String))
        return nw.maybe_reset_index(part[rows])

    def lacks(self, name: str, others: Iterable[str] = ()) -> ValueError:
        known = {column.casefold().strip(): column for column in [*others, *self.names]}
        nearest = difflib.get_close_matches(name.casefold(), known, 1, 0.5)
        if name in map(str, self.frame.columns):
            hint = "Column names must be text; convert them with data.rename(columns=str)."
        elif nearest:
            shown = known[nearest[0]]
            quoting = "" if shown.isidentifier() else f" In a formula it is written `{shown}`."
            hint = f"Did you mean {shown!r}?{quoting}"
        else:
            hint = f"Its columns are {self.names[:20]}" + " and more." * (len(self.names) > 20)
        return ValueError(f"{self.name} has no column {name!r}. {hint}")

    def values(self, name: str) -> pd.Series:
        """A column for arithmetic: float64, so that nothing wraps, or else as `labels`."""
        series = self.series(name)
        if series.dtype.is_numeric() or series.dtype == nw.Boolean:
            return pd.Series(_floats(series), name=name, copy=False)
        labels = self.labels(name)
        if labels.dtype == object and pd.api.types.infer_dtype(labels) in _NUMBERS:
            return pd.Series(labels.to_numpy(np.float64, na_value=np.nan), name=name)
        return labels

    def numbers(self, name: str, role: str) -> np.ndarray:
        values = self.values(name)
        if values.dtype != np.float64:
            raise TypeError(f"{role} must be numbers, but column {name!r} is {values.dtype}")
        return values.to_numpy()

    def labels(self, name: str) -> pd.Series:
        """A column whose values stay exact, and compare equal across the libraries."""
        series = self.series(name)
        if series.dtype.is_integer():
            if not series.null_count():
                return pd.Series(series.to_numpy(), name=name, copy=False)
            known = series.fill_null(0).cast(series.dtype).to_numpy()
            return pd.Series(pd.arrays.IntegerArray(known, series.is_null().to_numpy()), name=name)
        if series.dtype.is_float():
            return pd.Series(series.to_numpy(), name=name, copy=False)
        labels = series.to_frame().to_pandas()[name].reset_index(drop=True)
        if series.dtype == nw.Categorical and not series.implementation.is_pandas_like():
            # Only in pandas is the order of plain categories the user's choice.
            ordered = labels.cat.ordered or nw.is_ordered_categorical(series)
            return (
                labels
                if ordered
                else labels.cat.reorder_categories(labels.cat.categories.sort_values())
            )
        if isinstance(labels.dtype, pd.ArrowDtype):
            labels = series.to_arrow().to_pandas().rename(name)
        if labels.dtype == object and pd.api.types.infer_dtype(labels) in ("date", "datetime"):
            return pd.to_datetime(labels)
        return labels

    def new_table(self, start: nw.DataFrame | None, columns: Mapping[str, Any]) -> Any:
        """The columns, after those of `start`, in this table's library."""
        series = [self.new_series(name, values) for name, values in columns.items()]
        if start is None:
            return series[0].to_frame().with_columns(*series[1:]).to_native()
        if clash := [name for name in columns if name in start.columns]:
            raise ValueError(
                f"The result has a column {clash[0]!r}, and so does {self.name}; rename it"
            )
        return start.with_columns(*series).to_native()

    def new_series(self, name: str, values: Any) -> nw.Series:
        if isinstance(values, nw.Series):
            return values.alias(name)
        return nw.new_series(name, values, backend=self.frame.implementation)

    def repeated(self, words: list[str], positions: np.ndarray) -> nw.Series:
        """`words[positions]`, without a Python string for each."""
        series = nw.new_series("", words, nw.String, backend=self.frame.implementation)
        return nw.maybe_reset_index(series[positions])


def _floats(series: nw.Series) -> np.ndarray:
    # Arrow would refuse to cast an integer that a float must round.
    is_plain = series.dtype.is_integer() or series.dtype.is_float()
    return np.asarray((series if is_plain else series.cast(nw.Float64)).to_numpy(), np.float64)
