"""`Fit`: the result of `ols`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxols.boundary.inputs import Values
from jaxols.boundary.transfer import fresh, numpy_scope, standard_promotion
from jaxols.core.solution import Solution
from jaxols.statistics import covariance, prediction, scalars
from jaxols.statistics.applying import apply
from jaxols.statistics.display import describe
from jaxols.statistics.indexing import select


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """One fitted regression, or a batch of them.

    An immutable pytree that holds no rows. Every attribute has the batch axes first, and is
    computed when it is read. A statistic that is undefined, or whose regression failed, is NaN.
    Below, `p` counts the coefficients, the intercept among them.
    """

    _solution: Solution
    _outcome_axis: bool = field(metadata={"static": True})

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return jnp.shape(self._solution.outcome.flags)

    @property
    def coef(self) -> Values:
        """The coefficients, `(..., p)`: the intercept first, and NaN for a dropped column."""
        coef = self._solution.outcome.coef
        if isinstance(coef, np.ndarray):
            # The other statistics are computed from this array, so it is handed out read-only.
            coef = coef.view()
            coef.flags.writeable = False
        return coef

    @property
    def stderr(self) -> Values:
        """The standard errors of the coefficients, `(..., p)`."""
        return self._compiled(covariance.stderr)

    @property
    def cov(self) -> Values:
        """The covariance of the coefficients, `sigma2 * inv(X'WX)`, `(..., p, p)`."""
        return self._compiled(covariance.cov)

    @property
    def rss(self) -> Values:
        """The weighted sum of squared residuals, without any ridge penalty."""
        return self._scalar(scalars.rss)

    @property
    def sigma2_mle(self) -> Values:
        """The maximum-likelihood estimate of the error variance, `rss / nobs`."""
        return self._scalar(scalars.sigma2_mle)

    @property
    def sigma2(self) -> Values:
        """The unbiased estimate of the error variance, `rss / df_resid`."""
        return self._scalar(scalars.sigma2)

    @property
    def sigma(self) -> Values:
        """The residual standard error, the root of `sigma2`."""
        return self._scalar(scalars.sigma)

    @property
    def r2(self) -> Values:
        """R². It is uncentred if there is neither an intercept nor a constant, nonzero column."""
        return self._scalar(scalars.r2)

    @property
    def adj_r2(self) -> Values:
        """R², adjusted for the degrees of freedom."""
        return self._scalar(scalars.adj_r2)

    @property
    def nobs(self) -> Values:
        """The number of rows used, each as often as its count."""
        return self._scalar(scalars.nobs)

    @property
    def rank(self) -> Values:
        """The number of coefficients estimated; zero for a regression that failed."""
        return self._scalar(scalars.rank)

    @property
    def df_resid(self) -> Values:
        """The residual degrees of freedom, `nobs - rank`."""
        return self._scalar(scalars.df_resid)

    @property
    def status(self) -> Values:
        """The bits of `Status` that apply."""
        return self._scalar(scalars.status)

    @property
    def ok(self) -> Values:
        """Whether no bit of `status` is set."""
        return self._scalar(scalars.ok)

    def predict(self, X: Any, *, index: Any = None) -> Values:
        """The fitted values at the rows of `X`: `(..., n)`, or `(..., n, m)` for many outcomes.

        If columns were dropped, a row that breaks their dependence has no determined prediction,
        and gets NaN.

        Args:
            X: `(..., n, k)`, without an intercept column. Its batch axes broadcast with the fit's.
            index: Integer codes, `(..., n)`. Row i is then given to fit `index[i]` of the last
                batch axis before any outcomes, and is NaN if there is no such fit.
        """
        return apply(prediction.predict, self._solution, self._many, index, X=X)

    def residuals(self, X: Any, y: Any, *, index: Any = None) -> Values:
        """`y - predict(X)`, unweighted."""
        return apply(prediction.predict, self._solution, self._many, index, X=X, y=y)

    def sse(self, X: Any, y: Any, *, index: Any = None) -> Values:
        """The sum of each fit's squared `residuals`; with `index`, over the rows given to it."""
        return apply(prediction.sse, self._solution, self._many, index, X=X, y=y)

    def __getitem__(self, key: Any) -> "Fit":
        """Index the batch axes as NumPy would."""
        return Fit(*select(self._solution, self._many, key))

    def __len__(self) -> int:
        if not self.batch_shape:
            raise TypeError("This Fit is a single regression, so it has no length")
        return self.batch_shape[0]

    def __iter__(self) -> Iterator["Fit"]:
        return (self[i] for i in range(len(self)))

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return describe(self._solution)

    @property
    def _many(self) -> bool:
        return self._outcome_axis and bool(self.batch_shape)

    @property
    def _in_numpy(self) -> bool:
        return isinstance(self._solution.outcome.coef, np.ndarray)

    def _scalar(self, statistic: Callable[[ModuleType, Solution], Array]) -> Values:
        if not self._in_numpy:
            return _read_scalar(statistic, self._solution)
        with np.errstate(all="ignore"):
            return statistic(np, self._solution)[()]

    def _compiled(self, statistic: Callable[[Solution], Array]) -> Values:
        if not self._in_numpy:
            return _read(statistic, self._solution)
        with numpy_scope():
            return np.array(_read(statistic, fresh(self._solution)))


@partial(jax.jit, static_argnums=0)
def _read(statistic: Callable[[Solution], Array], solution: Solution) -> Array:
    with standard_promotion():
        return statistic(solution)


@partial(jax.jit, static_argnums=0)
def _read_scalar(statistic: Callable[[ModuleType, Solution], Array], solution: Solution) -> Array:
    with standard_promotion():
        return scalars.guarded(statistic, solution)
