"""Long tables with a regression for each group or window, and what one would fit them with."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import polars as pl
import polars_ds
import polars_ols  # noqa: F401  It adds `least_squares` to Polars's expressions.

import jaxols
from harness.problems import Shape


class Long(NamedTuple):
    """The columns g, y, x0, x1 and so on, as a table and as arrays."""

    frame: pl.DataFrame
    X: np.ndarray
    y: np.ndarray
    groups: np.ndarray

    @property
    def names(self) -> list[str]:
        return self.frame.columns[2:]

    def lm(self, **options: object) -> object:
        return jaxols.lm(f"y ~ {' + '.join(self.names)}", self.frame, **options)

    def check(self, coef: np.ndarray, rows: np.ndarray | slice) -> None:
        design = np.column_stack([np.ones(len(self.y[rows])), self.X[rows]])
        np.testing.assert_allclose(coef, np.linalg.lstsq(design, self.y[rows])[0], 1e-7, 1e-9)


@lru_cache(maxsize=1)
def long_table(shape: Shape, order: str) -> Long:
    """`shape.batch` groups of `shape.n` rows on average: "sorted", "shuffled" or "skewed".

    A skewed table is shuffled, and one of its groups has half the rows.
    """
    rng, rows = np.random.default_rng(0), shape.batch * shape.n
    groups = rng.integers(0, shape.batch, rows)
    if order == "sorted":
        groups.sort()
    elif order == "skewed":
        groups[::2] = 0
    X = rng.standard_normal((rows, shape.k))
    y = 1 + X @ rng.standard_normal(shape.k) + rng.standard_normal(rows)
    columns = {f"x{j}": np.ascontiguousarray(column) for j, column in enumerate(X.T)}
    return Long(pl.DataFrame({"g": groups, "y": y, **columns}), X, y, groups)


def by_bincount(table: Long) -> np.ndarray:
    """The normal equations of every group, with no care for offsets or bad groups."""
    groups, columns = table.groups, [None, *(table.frame[name].to_numpy() for name in table.names)]
    p, columns = len(columns), [*columns, table.y]
    products = np.empty((groups.max() + 1, p + 1, p + 1))
    for i, j in zip(*np.tril_indices(p + 1, m=p), strict=True):
        weights = columns[i] * columns[j] if j else columns[i]
        products[:, i, j] = products[:, j, i] = np.bincount(groups, weights)
    return np.linalg.solve(products[:, :p, :p], products[:, :p, p:])[..., 0]


def _by_group(table: Long, expression: pl.Expr) -> pl.DataFrame:
    return table.frame.group_by("g").agg(expression)


def _polars_ols(table: Long, mode: str) -> pl.Expr:
    return pl.col("y").least_squares.ols(*table.names, add_intercept=True, mode=mode)


COEFFICIENTS = {
    "polars-ds": lambda t: _by_group(t, polars_ds.lin_reg(*t.names, target="y", add_bias=True)),
    "polars-ols": lambda t: _by_group(t, _polars_ols(t, "coefficients")),
}
REPORTS = {
    "polars-ds": lambda t: _by_group(
        t, polars_ds.lin_reg_report(*t.names, target="y", add_bias=True)
    ),
    "polars-ols": lambda t: _by_group(t, _polars_ols(t, "statistics")),
}
WINDOWS = {
    "polars-ds": lambda t, window: t.frame.select(
        polars_ds.rolling_lin_reg(*t.names, target="y", window_size=window, add_bias=True)
    ),
    "polars-ols": lambda t, window: t.frame.select(
        pl.col("y").least_squares.rolling_ols(
            *t.names, window_size=window, add_intercept=True, mode="coefficients"
        )
    ),
}
