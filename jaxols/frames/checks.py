"""`GroupDiagnostics`: what `Model.diagnose` gives for groups."""

from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxols.frames.setup import Setup
from jaxols.front.diagnose import diagnose
from jaxols.statistics.diagnostics import Diagnostics
from jaxols.statistics.fit import Fit

_OF_ROWS = (
    *("fitted", "residuals", "weighted_residuals", "leverage", "standardized", "studentized"),
    *("cooks_distance", "dffits", "dfbetas"),
)
_OF_GROUPS = (
    "vif",
    "correlation",
    "condition_number",
    "durbin_watson",
    "breusch_pagan",
    "jarque_bera",
)


class GroupDiagnostics:
    """The measures of `Diagnostics`, each within its own group.

    Those of rows are in the order of the data, and the others have the groups first. `checks[g]` is
    the `Diagnostics` of group number g alone, which is what the plots take.
    """

    def __init__(self, setup: Setup, fit: Fit) -> None:
        self.fit, self.names, self._setup = fit, tuple(setup.formula.columns), setup
        self._counts, self._starts = setup.group_spans

    def __len__(self) -> int:
        return len(self._counts)

    def __getitem__(self, group: int) -> Diagnostics:
        X, y, options = self._setup.arguments(
            self._setup.order.rows[self._starts[group] :][: self._counts[group]]
        )
        return diagnose(X, y, names=self.names, **options)

    def __getattr__(self, name: str) -> Any:
        if name not in _OF_ROWS + _OF_GROUPS:
            raise AttributeError(f"GroupDiagnostics has no measure {name!r}")
        parts = [getattr(checks, name) for _, _, checks in self._batches]
        if name in _OF_GROUPS:
            order = np.argsort(np.concatenate([groups for groups, _, _ in self._batches]))
            return jax.tree.map(lambda *leaves: np.concatenate(leaves)[order], *parts)
        whole = np.full((self._setup.table.rows, *parts[0].shape[2:]), np.nan)
        for (_, rows, _), part in zip(self._batches, parts, strict=True):
            whole[rows[rows >= 0]] = part[rows >= 0]
        return whole

    def __dir__(self) -> list[str]:
        return ["fit", "names", *_OF_ROWS, *_OF_GROUPS]

    def __repr__(self) -> str:
        return f"GroupDiagnostics(groups={len(self)}, rows={self._setup.table.rows})"

    @cached_property
    def _batches(self) -> list[tuple[np.ndarray, np.ndarray, Diagnostics]]:
        """Groups of similar sizes, their rows with -1 for padding, and their diagnostics."""
        batches = []
        for groups, rows in self._setup.padded_groups(len(self.names) + 1):
            X, y, options = self._setup.arguments(rows)
            options |= {"mask": options.get("mask", True) & (rows >= 0), "cov": "classical"}
            batches.append((groups, rows, diagnose(X, y, **options)))
        return batches
