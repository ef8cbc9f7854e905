"""The rows of each group in the order of time, and the windows over them."""

import datetime
import re
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxols.boundary.labels import sorted_bounds
from jaxols.boundary.options import check_count
from jaxols.core.ragged.task import Clock, Windows
from jaxols.frames.keys import codes_of, comparable, positions_in
from jaxols.frames.table import Table
from jaxols.front.rolling import clock, of_rows

_DURATION = str | datetime.timedelta | np.timedelta64


class Order:
    """Sorted by group, then by time, and then as in the table. Rows without a time are left out."""

    def __init__(self, table: Table, groups: np.ndarray, order_by: str | None) -> None:
        self.table, self.groups, self.order_by = table, groups, order_by

    @cached_property
    def time_codes(self) -> np.ndarray:
        if self.order_by is None:
            return np.arange(self.table.rows)
        return codes_of(self.table.labels(self.order_by))

    @cached_property
    def rows(self) -> np.ndarray:
        """Their numbers in the table."""
        rows = np.flatnonzero(self.time_codes >= 0)
        for codes in self.time_codes, self.groups:
            order = sorted_bounds(codes[rows], 0)[1]
            rows = rows if order is None else rows[order]
        return rows

    @cached_property
    def position(self) -> np.ndarray:
        """Of each of the `rows` in its group."""
        groups = self.groups[self.rows]
        return np.arange(len(groups)) - _run_starts(np.diff(groups, prepend=-1) != 0)

    def lag(self, data: Any, offset: int) -> pd.Series:
        """A formula's `lag`: the value so many rows earlier in the same group."""
        source = np.arange(len(self.rows)) - offset
        within = source.clip(0, len(self.rows) - 1)
        same = (source == within) & (self.groups[self.rows[within]] == self.groups[self.rows])
        earlier = np.full(self.table.rows, -1)
        earlier[self.rows[same]] = self.rows[within[same]]
        return pd.Series(data).reset_index(drop=True).reindex(earlier)

    def windows(self, window: Any, halflife: Any) -> tuple[Windows, int | None, np.ndarray | None]:
        """With their length if it is in rows, and for each row the one whose window it shares."""
        weights: Clock | None = None
        if isinstance(halflife, _DURATION):
            weights = clock(self._ticks("halflife"), self._duration("halflife", halflife))
        elif halflife is not None:
            weights = clock(self.position, halflife)
        expands = window is None or (isinstance(window, str) and window == "expanding")
        if not (expands or isinstance(window, _DURATION)):
            length = check_count("window", window, 1)
            return of_rows(self.position, length, weights), length, None
        if expands and not isinstance(halflife, _DURATION):
            return of_rows(self.position, None, weights), None, None

        ticks, row = self._ticks("window"), np.arange(len(self.rows))
        # Rows of one time share a window, so the order of the table does not matter.
        last = np.append((np.diff(ticks) != 0) | (self.position[1:] == 0), True)[: len(row)]
        shared = None if last.all() else np.flatnonzero(last)[last.cumsum() - last]
        if expands:
            return of_rows(self.position, None, weights), None, shared
        duration = self._duration("window", window)
        count = row + 1 - self.after(self.groups[self.rows], ticks - duration, ticks)
        block = _run_starts((self.position == 0) | (np.diff(ticks // duration, prepend=0) != 0))
        return Windows(count, block, weights, int(count.max(initial=1)), True), None, shared

    def after(self, groups: np.ndarray, times: np.ndarray, own_times: np.ndarray) -> np.ndarray:
        """Where each pair of group and time would go among the `rows`, after any equal ones."""
        codes, distinct = pd.factorize(own_times, sort=True)
        step = len(distinct) + 1
        own = self.groups[self.rows].astype(np.int64) * step + codes
        return own.searchsorted(
            groups.astype(np.int64) * step + distinct.searchsorted(times, "right")
        )

    def latest(self, groups: np.ndarray, other: Table) -> np.ndarray:
        """For each row of another table, the last of its group's `rows` up to its time, or -1."""
        own_groups, known = self.groups[self.rows], groups >= 0
        if self.order_by is None:
            found = own_groups.searchsorted(groups, "right") - 1
        else:
            own, times = self._time_codes_beside(other.labels(self.order_by))
            found, known = self.after(groups, times, own) - 1, known & (times >= 0)
        return np.where(
            known & (np.append(own_groups.astype(np.int64), -1)[found] == groups), found, -1
        )

    def _time_codes_beside(self, times: pd.Series) -> list[np.ndarray]:
        """Of the `rows`, and of these other times, on one scale."""
        own, name = self._times, str(self.order_by)
        assert own is not None
        if isinstance(own.dtype, pd.CategoricalDtype):
            return [own.cat.codes.to_numpy(), positions_in(own.cat.categories, times, name)]
        first, second = (own, times) if own.dtype == times.dtype else comparable(name, own, times)
        return np.split(codes_of(pd.concat(map(pd.Series, (first, second)))), [len(own)])

    @cached_property
    def _times(self) -> pd.Series | None:
        return None if self.order_by is None else self.table.labels(self.order_by).take(self.rows)

    def _ticks(self, option: str) -> np.ndarray:
        """In the column's own unit."""
        if self._times is None or self._times.dtype.kind not in "mM":
            given = "None" if self._times is None else f"{self.order_by!r}, of {self._times.dtype}"
            raise TypeError(
                f"A {option} in time needs order_by to name dates or times; got {given}"
            )
        return self._times.astype(np.int64).to_numpy()

    def _duration(self, option: str, value: Any) -> Any:
        self._ticks(option)
        spelt = value
        if isinstance(value, str):
            spelt = re.sub(r"(?<=[\d ])[dw]\b", lambda unit: unit[0].upper(), value)
        try:
            duration = pd.Timedelta(spelt) if re.search("[a-zA-Z:]", str(value)) else None
        except ValueError:
            duration = None
        if duration is None or not duration > pd.Timedelta(0):
            raise ValueError(
                f'{option} must be a number of rows, or a positive fixed duration such as "90d" or '
                f'"12h". Months and years vary in length. Got {value!r}.'
            )
        assert self._times is not None
        tick = pd.Timedelta(1, self._times.dt.unit)
        return duration / tick if option == "halflife" else -(-duration // tick)


def _run_starts(fresh: np.ndarray) -> np.ndarray:
    return np.maximum.accumulate(np.where(fresh, np.arange(len(fresh)), 0))
