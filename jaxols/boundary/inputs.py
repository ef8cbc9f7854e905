"""Turning what users pass into NumPy or JAX arrays of real numbers, or saying why not."""

import numbers
import sys
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxols.boundary.lazy import Columns

Values = np.ndarray | jax.Array


class Input(NamedTuple):
    values: Values
    hidden: np.ndarray | None = None
    """The mask of a NumPy masked array: True where a value is not to be used."""


def accept(arguments: Mapping[str, Any], dask: bool = False) -> dict[str, Input]:
    """Check and convert the arguments, by name. Nothing is copied that JAX can read as it is."""
    accepted = {}
    for name, value in arguments.items():
        if not dask:
            refuse_dask(name, value)
        elif is_dask(value):
            check_blocks(name, value)
        if is_pandas(value):
            value = _from_pandas(name, value)
        elif is_polars(value):
            value = _from_polars(name, value)
        elif hasattr(value, "itercolumns"):
            value = _from_arrow(name, value)
        accepted[name] = _as_input(name, value)
    return accepted


def check_indexes(by_row: Mapping[str, Any]) -> None:
    indexes = {name: value.index for name, value in by_row.items() if is_pandas(value)}
    for name, index in list(indexes.items())[1:]:
        first = next(iter(indexes))
        if not index.equals(indexes[first]):
            raise ValueError(
                f"{name} and {first} have different indexes, and rows are never realigned. Align "
                f"them first, as in {name}.loc[{first}.index], or pass NumPy arrays."
            )


def column_names(table: Any) -> list[object] | None:
    """Those of a table or a named column, and `None` for an array."""
    if hasattr(table, "column_names"):
        return list(table.column_names)
    if not (is_pandas(table) or is_polars(table)):
        return None
    if len(table.shape) == 2:
        return list(table.columns)
    return None if table.name is None or table.name == "" else [table.name]


def result_dtype(dtypes: tuple[np.dtype, ...], widest: np.dtype) -> np.dtype:
    """float32 if all data has that precision or less, and otherwise the `widest` float allowed."""
    narrow = all(jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize <= 4 for dtype in dtypes)
    return np.dtype(np.float32) if narrow else widest


def _as_input(name: str, value: Any) -> Input:
    if isinstance(value, Columns):
        return Input(value)  # type: ignore[arg-type]
    hidden = None
    if isinstance(value, np.ma.MaskedArray):
        hidden = np.ma.getmaskarray(value) if np.ma.is_masked(value) else None
        value = value.data
    if not (isinstance(value, jax.Array) or is_dask(value)):
        value = _as_numpy(name, value)
    dtype = value.dtype
    if dtype.kind not in "fiub" and not (dtype.kind == "V" and jnp.issubdtype(dtype, jnp.floating)):
        raise TypeError(f"{name} must hold real numbers, got {dtype}. {_advice(dtype.kind)}")
    return Input(value, hidden)


def _as_numpy(name: str, value: Any) -> Values:
    if isinstance(value, list | tuple):
        kinds = set(map(type, value))
        if any(issubclass(kind, np.ma.MaskedArray) for kind in kinds):
            raise TypeError(f"{name} is a list of masked arrays; join them with numpy.ma.stack")
        if any(issubclass(kind, jax.Array | jax.core.Tracer) for kind in kinds):
            return jnp.asarray(value)
    try:
        array = np.asarray(value)
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be rectangular, but its rows differ in length") from error
    if array.dtype == object:
        for kind in set(map(type, array.flat)):
            allowed = numbers.Real | Decimal | np.bool_ | (None if array.ndim else numbers.Real)
            if not issubclass(kind, allowed):
                raise TypeError(
                    f"{name} must be a dense array of real numbers, got {kind.__name__}. "
                    f"{_advice('U') if issubclass(kind, str) else ''}".strip()
                )
        return array.astype(np.float64)
    if array.dtype == np.longdouble:
        return array.astype(np.float64, copy=False)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def is_dask(value: Any) -> bool:
    return hasattr(type(value), "__dask_graph__")


def refuse_dask(name: str, value: Any) -> None:
    """NumPy would collect it into memory without a word."""
    if is_dask(value):
        raise TypeError(
            f"{name} is a Dask collection, which only ols, lstsq and lm take. If it fits in "
            f"memory, pass {name}.compute()."
        )


def check_blocks(name: str, value: Any) -> None:
    if not hasattr(value, "chunks"):
        raise TypeError(
            f"{name} must be a Dask array; use lm, or {name}.to_dask_array(lengths=True)"
        )
    if np.isnan(value.shape).any():
        raise ValueError(f"{name} has blocks of unknown sizes; call {name}.compute_chunk_sizes()")


def is_pandas(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.Series | pandas.DataFrame)


def _from_pandas(name: str, table: Any) -> np.ndarray:
    dtypes = list(table.dtypes.items()) if table.ndim == 2 else [(table.name, table.dtype)]
    for column, dtype in dtypes:
        if dtype.kind not in "fiub" and dtype != np.dtype(object) and "decimal" not in str(dtype):
            raise _bad_column(name, column, dtype, dtype.kind)
    kinds = {(dtype.kind, getattr(dtype, "itemsize", 0)) for _, dtype in dtypes}
    if any(kind == "O" for kind, _ in kinds):
        return table.to_numpy(object, na_value=np.nan)
    if len(kinds) == 1 and all(isinstance(dtype, np.dtype) for _, dtype in dtypes):
        return table.to_numpy()
    if kinds == {("b", 1)} and not table.isna().to_numpy().any():
        return table.to_numpy(bool)
    return table.to_numpy(np.float32 if kinds == {("f", 4)} else np.float64, na_value=np.nan)


def is_polars(value: Any) -> bool:
    polars = sys.modules.get("polars")
    return polars is not None and isinstance(value, polars.Series | polars.DataFrame)


def _from_polars(name: str, table: Any) -> np.ndarray:
    """Left to itself, Polars turns dates into numbers, and small integers into float32."""
    polars = sys.modules["polars"]
    columns = [table] if isinstance(table, polars.Series) else table.get_columns()
    for column in columns:
        dtype = column.dtype
        if not (dtype.is_numeric() or dtype in (polars.Boolean, polars.Null, polars.Array)):
            raise _bad_column(name, column.name, dtype, "M" if dtype.is_temporal() else "U")
    dtypes = {column.dtype for column in columns}
    has_nulls = any(column.null_count() for column in columns)
    if len(dtypes) > 1 or (has_nulls and not dtypes <= {polars.Float32}):
        table = table.cast(polars.Float64)
    return table.to_numpy()


def _from_arrow(name: str, table: Any) -> Any:
    """Arrow's own conversion interleaves the columns, which takes longer than a fit."""
    columns = [np.asarray(column) for column in table.itercolumns()]
    for field, column in zip(table.schema, columns, strict=True):
        if column.dtype.kind in "mM":
            raise _bad_column(name, field.name, field.type, column.dtype.kind)
    is_plain = columns and all(column.dtype.kind in "fiub" for column in columns)
    return np.array(columns).T if is_plain else table


def _bad_column(name: str, column: object, dtype: object, kind: str) -> TypeError:
    return TypeError(
        f"{name} must hold real numbers, but column {column!r} is {dtype}. {_advice(kind)}"
    )


def _advice(kind: str) -> str:
    if kind == "c":
        return "Complex regression is not supported."
    if kind in "mM":
        return "Convert dates and durations to a number of days or seconds."
    return "Convert text to numbers, and categories to dummy columns."
