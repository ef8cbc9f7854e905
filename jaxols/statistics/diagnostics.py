"""`Diagnostics`: the result of `diagnose`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxols.boundary.inputs import Values
from jaxols.boundary.options import check_size
from jaxols.core.solution import Solution
from jaxols.statistics import assumptions, collinearity, influence
from jaxols.statistics.collinearity import Columns
from jaxols.statistics.fit import Fit
from jaxols.statistics.hypotheses import Significance
from jaxols.statistics.indexing import select
from jaxols.statistics.influence import Kept
from jaxols.statistics.reading import read_each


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
    """What `ols` would give."""
    _fitted: Values
    _residuals: Values
    _rows: Kept
    _columns: Columns
    names: tuple[str, ...] = field(metadata={"static": True})
    """The names of the columns of `X`."""

    @property
    def fitted(self) -> Values:
        """The fitted values. A row of weight zero has one too."""
        return self._like_y(self._fitted.copy())

    @property
    def residuals(self) -> Values:
        """`y - fitted`, unweighted."""
        return self._like_y(self._residuals.copy())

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
        check_size("dfbetas", self._fitted.size * self.fit.coef.shape[-1])
        return self._like_y(read_each(influence.dfbetas, (self.fit._solution, self._rows)))

    @property
    def vif(self) -> Values:
        """The variance inflation factors of the columns of `X`, `(..., k)`.

        They are centred when R² is. A dropped column has infinity, and a constant one NaN.
        """
        return read_each(collinearity.vif, (self.fit._solution, self._columns))

    @property
    def correlation(self) -> Values:
        """The weighted correlations of the columns of `X`, `(..., k, k)`."""
        return read_each(collinearity.correlation, (self.fit._solution, self._columns))

    @property
    def condition_number(self) -> Values:
        """Of the weighted design with its intercept, unscaled: R's `kappa(exact = TRUE)`."""
        return read_each(collinearity.condition_number, (self.fit._solution, self._columns))

    @property
    def durbin_watson(self) -> Values:
        """Near 2 if successive used rows have uncorrelated errors, and near 0 if they agree."""
        return self._of_residuals(assumptions.durbin_watson)

    @property
    def breusch_pagan(self) -> Significance:
        """Koenker's test that the variance of `weighted_residuals` does not depend on `X`."""
        return read_each(assumptions.breusch_pagan, (self.fit._solution, self._rows))

    @property
    def jarque_bera(self) -> Significance:
        """The test that `weighted_residuals` have the skewness and kurtosis of a normal law."""
        return self._of_residuals(assumptions.jarque_bera)

    def __getitem__(self, key: Any) -> "Diagnostics":
        """Index the batch axes, as for a `Fit`."""
        design: Any = self._rows, self._columns
        outcome = self.fit._solution.outcome._replace(extra=(self._fitted, self._residuals))
        chosen: Any = select(Solution(design, outcome), False, key)[0]
        (rows, columns), (fitted, residuals) = chosen.design, chosen.outcome.extra
        return Diagnostics(self.fit[key], fitted, residuals, rows, columns, self.names)

    def __repr__(self) -> str:
        rows = jnp.shape(self._fitted)[-1]
        return f"Diagnostics(batch_shape={self.fit.batch_shape}, rows={rows})"

    def _of_residuals(self, measure: Callable[[Solution, Kept], Any]) -> Any:
        return read_each(measure, (self.fit._solution, self._rows.without_columns()))

    def _by_row(self, measure: Callable[[Solution, Kept], Array]) -> Values:
        return self._like_y(self._of_residuals(measure))

    def _like_y(self, values: Values) -> Values:
        ndim = len(self.fit.batch_shape)
        return values.swapaxes(ndim - 1, ndim) if self.fit._many else values
