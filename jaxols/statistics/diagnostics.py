"""`Diagnostics`: the result of `diagnose`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxols.boundary.inputs import Values
from jaxols.core.solution import Solution
from jaxols.statistics import assumptions, collinearity, influence
from jaxols.statistics.collinearity import Columns
from jaxols.statistics.fit import Fit
from jaxols.statistics.hypotheses import Significance
from jaxols.statistics.indexing import select
from jaxols.statistics.influence import Kept
from jaxols.statistics.reading import read


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Diagnostics:
    """Measures of each row and column of a batch of regressions, and tests of their assumptions.

    An immutable pytree of about the size of `X`. Each measure is computed when it is read. Those
    of rows have `y`'s layout, `(..., n)` or `(..., n, m)`, and are NaN for a row that was not used.
    They follow R, and use the classical variance whatever `cov=` was. With `counts`, they describe
    one copy of a row.
    """

    fit: Fit
    _rows: Kept
    _columns: Columns
    names: tuple[str, ...] = field(metadata={"static": True})
    """The names of the columns of `X`."""

    @property
    def fitted(self) -> Values:
        """The fitted values. A row of weight zero has one too."""
        return self._by_row(influence.fitted)

    @property
    def residuals(self) -> Values:
        """`y - fitted`, unweighted."""
        return self._by_row(influence.residuals)

    @property
    def weighted_residuals(self) -> Values:
        """`residuals` times the root of the weights, which should all have one variance."""
        return self._by_row(influence.weighted_residuals)

    @property
    def leverage(self) -> Values:
        """The diagonal of the hat matrix, h. It is zero for a row that was not used."""
        return self._by_row(influence.leverage)

    @property
    def standardized(self) -> Values:
        """`weighted_residuals / (sigma * sqrt(1 - h))`: R's `rstandard`."""
        return self._by_row(influence.standardized)

    @property
    def studentized(self) -> Values:
        """The same with the sigma of a fit without the row: R's `rstudent`."""
        return self._by_row(influence.studentized)

    @property
    def cooks_distance(self) -> Values:
        """How far all fitted values move without the row."""
        return self._by_row(influence.cooks_distance)

    @property
    def dffits(self) -> Values:
        """How far the row moves its own fitted value, in standard errors."""
        return self._by_row(influence.dffits)

    @property
    def dfbetas(self) -> Values:
        """How far the row moves each coefficient, in standard errors, on a last axis of `p`."""
        return self._by_row(influence.dfbetas)

    @property
    def vif(self) -> Values:
        """The variance inflation factors of the columns of `X`, `(..., k)`.

        They are centred when R² is. A dropped column has infinity, and a constant one NaN.
        """
        return read(collinearity.vif, self.fit._solution, self._columns)

    @property
    def correlation(self) -> Values:
        """The weighted correlations of the columns of `X`, `(..., k, k)`."""
        return read(collinearity.correlation, self.fit._solution, self._columns)

    @property
    def condition_number(self) -> Values:
        """Of the weighted design with its intercept, unscaled: R's `kappa(exact = TRUE)`."""
        return read(collinearity.condition_number, self.fit._solution, self._columns)

    @property
    def durbin_watson(self) -> Values:
        """Near 2 if successive used rows have uncorrelated errors, and near 0 if they agree."""
        return read(assumptions.durbin_watson, self.fit._solution, self._rows)

    @property
    def breusch_pagan(self) -> Significance:
        """Koenker's test that the variance of `weighted_residuals` does not depend on `X`."""
        return read(assumptions.breusch_pagan, self.fit._solution, self._rows)

    @property
    def jarque_bera(self) -> Significance:
        """The test that `weighted_residuals` have the skewness and kurtosis of a normal law."""
        return read(assumptions.jarque_bera, self.fit._solution, self._rows)

    def __getitem__(self, key: Any) -> "Diagnostics":
        """Index the batch axes, as for a `Fit`."""
        # Like a design, these have length one along the axes that share them.
        shared: Any = self._rows, self._columns
        chosen: Any = select(self.fit._solution._replace(design=shared), False, key)[0].design
        return Diagnostics(self.fit[key], chosen[0], chosen[1], self.names)

    def __repr__(self) -> str:
        rows = jnp.shape(self._rows.fitted)[-1]
        return f"Diagnostics(batch_shape={self.fit.batch_shape}, rows={rows})"

    def _by_row(self, measure: Callable[[Solution, Kept], Array]) -> Any:
        measure = _outcomes_after_rows(measure) if self.fit._many else measure
        return read(measure, self.fit._solution, self._rows)


@cache
def _outcomes_after_rows(
    measure: Callable[[Solution, Kept], Array],
) -> Callable[[Solution, Kept], Array]:
    def in_layout(solution: Solution, rows: Kept) -> Array:
        ndim = solution.outcome.flags.ndim
        return measure(solution, rows).swapaxes(ndim - 1, ndim)

    return in_layout
