"""Groups from the values of some columns."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxols.boundary.labels import rank, with_missing_last
from jaxols.frames.table import Table


def codes_of(labels: pd.Series) -> np.ndarray:
    """The position of each among the sorted labels, or -1 for a missing one."""
    if isinstance(labels.dtype, np.dtype) and labels.dtype.kind == "i" and len(labels):
        values = labels.to_numpy()
        sample = values[:: len(values) // 1000 + 1]
        # Integers that lie close together are ranked by a table, which beats hashing them.
        if int(sample.max()) - int(sample.min()) < len(values):
            return np.asarray(rank(np.zeros(len(values), bool), values))
    return pd.factorize(labels, sort=True)[0]


class Keys:
    """Groups are sorted by their keys, and a missing key comes last."""

    def __init__(self, table: Table, names: Sequence[str]) -> None:
        self.table, self.names = table, tuple(names)
        self.codes, self.count = np.broadcast_to(0, table.rows), 1
        for number, name in enumerate(names):
            codes, count = with_missing_last(codes_of(table.labels(name)))
            if number:
                both = self.codes.astype(np.int64) * count + codes
                codes, count = with_missing_last(codes_of(pd.Series(both, copy=False)))
            self.codes, self.count = codes, count

    @cached_property
    def rows(self) -> np.ndarray:
        """A row of each group."""
        rows = np.zeros(self.count, np.int64)
        rows[self.codes] = np.arange(len(self.codes))
        return rows

    def find(self, other: Table) -> np.ndarray:
        """The group of each row of another table, or -1."""
        if not self.names:
            return np.zeros(other.rows, np.int64)
        own, wanted = zip(*(self._matched(name, other) for name in self.names), strict=True)
        return pd.MultiIndex.from_arrays(own).get_indexer(pd.MultiIndex.from_arrays(wanted))

    def _matched(self, name: str, other: Table) -> tuple[np.ndarray, np.ndarray]:
        own, new = self.table.labels(name).take(self.rows), other.labels(name)
        codes, levels = pd.factorize(own)
        found = positions_in(levels, new, name)
        return codes, np.where(new.isna(), -1, np.where(found < 0, -2, found))


def positions_in(levels: pd.Index, labels: pd.Series, name: str) -> np.ndarray:
    """-1 for a label that is missing or not among them. Labels of another kind are an error."""
    codes, distinct = pd.factorize(labels)
    levels, distinct = comparable(name, levels, distinct)
    return np.append(levels.get_indexer(distinct), -1)[codes]


def comparable(name: str, fitted: Any, new: Any) -> list[pd.Index]:
    """Labels from the fit and from a new table, such that equal ones compare equal."""
    both = [pd.Index(labels).astype(object).infer_objects() for labels in (fitted, new)]
    first, second = (_kind(labels.dropna()) for labels in both)
    if first != second and not {"mixed", "empty"} & {first, second}:
        raise TypeError(f"{name!r} held {first} values in the fit, and now holds {second} ones")
    if first == second == "numeric" and any(labels.dtype.kind == "f" for labels in both):
        # 0.1 is another number in each precision, and as a decimal.
        is_narrow = np.float32 in (fitted.dtype, new.dtype)
        rounded = [labels.astype(np.float32 if is_narrow else np.float64) for labels in both]
        return rounded if rounded[0].nunique() == both[0].nunique() else both
    return both


def _kind(index: pd.Index) -> str:
    kind = index.inferred_type if len(index) else "empty"
    if kind in ("floating", "integer", "mixed-integer-float", "decimal"):
        return "numeric"
    return "mixed" if kind.startswith("mixed") else kind
