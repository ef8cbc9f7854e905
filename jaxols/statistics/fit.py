"""`Fit`: the result of `ols`."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxols.boundary.inputs import Values
from jaxols.boundary.meshes import devices_of
from jaxols.boundary.options import check_broadcast, check_choice, check_level, check_size
from jaxols.core.solution import Solution
from jaxols.statistics import covariance, hypotheses, inference, prediction, scalars
from jaxols.statistics.applying import apply
from jaxols.statistics.display import describe
from jaxols.statistics.hypotheses import Significance
from jaxols.statistics.indexing import select
from jaxols.statistics.reading import read, read_each, read_scalar
from jaxols.statistics.report import Report
from jaxols.statistics.restrictions import check_restrictions
from jaxols.statistics.summary import summarise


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
    _errors: str = field(metadata={"static": True})

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape of the batch. Indexing a `Fit` selects regressions from it."""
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
        return read_each(covariance.stderr, (self._solution,))

    @property
    def cov(self) -> Values:
        """The covariance of the coefficients, `(..., p, p)`, of the kind that `cov=` chose."""
        coef = self.coef
        check_size("cov", coef.size * coef.shape[-1] // devices_of([coef]))
        return read_each(covariance.cov, (self._solution,))

    @property
    def tvalues(self) -> Values:
        """`coef / stderr`."""
        return read_each(inference.tvalues, (self._solution,))

    @property
    def pvalues(self) -> Values:
        """The two-sided p-values of `tvalues`, on `df_test` degrees of freedom."""
        return read_each(inference.pvalues, (self._solution,))

    @property
    def log_pvalues(self) -> Values:
        """The natural logarithms of `pvalues`, which go on where those underflow."""
        return read_each(inference.log_pvalues, (self._solution,))

    def conf_int(self, level: Any = 0.95) -> Values:
        """The lower and upper confidence bounds of the coefficients, `(..., p, 2)`."""
        return read_each(inference.conf_int, (self._solution,), check_level(level))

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
    def fvalue(self) -> Values:
        """F for all coefficients but the intercept, or the constant column, being zero."""
        return read_each(hypotheses.fvalue, (self._solution,))

    @property
    def f_pvalue(self) -> Values:
        """The p-value of `fvalue`, on `df_model` and `df_test` degrees of freedom."""
        return read_each(hypotheses.f_pvalue, (self._solution,))

    @property
    def loglik(self) -> Values:
        """The normal log-likelihood at `coef` and `sigma2_mle`."""
        return self._scalar(scalars.loglik)

    @property
    def aic(self) -> Values:
        """Akaike's criterion. Sigma counts as a parameter, as in R."""
        return self._scalar(scalars.aic)

    @property
    def bic(self) -> Values:
        """Schwarz's criterion. Sigma counts as a parameter, as in R."""
        return self._scalar(scalars.bic)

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
    def df_model(self) -> Values:
        """`rank`, less one for an intercept or a constant column."""
        return self._scalar(scalars.df_model)

    @property
    def df_test(self) -> Values:
        """The degrees of freedom of tests and intervals: `df_resid`, or the clusters less one."""
        return self._scalar(scalars.df_test)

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

    def predict_interval(
        self,
        X: Any,
        level: Any = 0.95,
        kind: Literal["prediction", "confidence"] = "prediction",
        weights: Any = 1,
        *,
        index: Any = None,
    ) -> Values:
        """Bounds around `predict(X)`, in a last axis of length two.

        Args:
            kind: `"confidence"` bounds the mean at each row, by `cov`. `"prediction"` bounds a new
                observation, and so adds `sigma2 / weights`.
            weights: The precisions of the new observations, a number or `(..., n)`.
        """
        check_choice("kind", kind, ("prediction", "confidence"))
        data = {"X": X, "weights": weights} if kind == "prediction" else {"X": X}
        alpha = check_level(level)
        return apply(prediction.interval, self._solution, self._many, index, alpha, **data)

    def residuals(self, X: Any, y: Any, *, index: Any = None) -> Values:
        """`y - predict(X)`, unweighted."""
        return apply(prediction.predict, self._solution, self._many, index, X=X, y=y)

    def sse(self, X: Any, y: Any, *, index: Any = None) -> Values:
        """The sum of each fit's squared `residuals`; with `index`, over the rows given to it."""
        return apply(prediction.sse, self._solution, self._many, index, X=X, y=y)

    def wald_test(self, R: Any, q: Any = 0) -> Significance:
        """The F test of `R @ coef == q`, by `cov`.

        It is NaN where it involves a dropped column, or where `cov` is singular in its directions.

        Args:
            R: Independent restrictions, `(..., r, p)`, or `(p,)` for one. Zero rows are ignored.
            q: A number, or `(..., r)`.
        """
        return read(hypotheses.wald, self._solution, *check_restrictions(self._solution, R, q))

    def summary(
        self,
        X: Any = None,
        y: Any = None,
        *,
        names: Iterable[object] | None = None,
        weights: Any = None,
        counts: Any = None,
        mask: Any = None,
    ) -> Report:
        """R's table for one fit. For a batch, the spread of each estimate and the statuses.

        Args:
            X, y: The fitted rows, for the quantiles of one fit's residuals. Give `weights`,
                `counts` and `mask` again too, since a `Fit` keeps nothing of its rows.
            names: The names of the columns of `X`. By default a table's own, or x1, x2 and so on.

        Returns:
            A string, which a notebook shows as HTML.
        """
        return summarise(self, X, y, names, weights=weights, counts=counts, mask=mask)

    def __getitem__(self, key: Any) -> "Fit":
        """Index the batch axes as NumPy would."""
        return Fit(*select(self._solution, self._many, key), self._errors)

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

    def _scalar(self, statistic: Callable[[ModuleType, Solution], Array]) -> Values:
        return read_scalar(statistic, self._solution)


def anova(smaller: Fit, larger: Fit) -> Significance:
    """The classical F test of a model against a larger one that contains it, on the same rows.

    Batch axes broadcast. The test is NaN where `nobs` differ, or where `larger` has no higher rank.

    Example:
        >>> from jaxols import ols
        >>> X, y = np.array([[0, 1], [1, 0], [2, 0], [3, 1], [4, 1]]), [2, 3, 7, 8, 10]
        >>> print(anova(ols(X[:, :1], y), ols(X, y)).pvalue.round(4))
        0.9308
    """
    for name, fit in ("smaller", smaller), ("larger", larger):
        if not isinstance(fit, Fit):
            raise TypeError(f"{name} must be a Fit, got {type(fit).__name__}")
    few, many = smaller.coef.shape[-1], larger.coef.shape[-1]
    # With dropped columns, more coefficients may still be the smaller model.
    if few > many and isinstance(smaller.coef, np.ndarray) and np.all(smaller.ok):
        raise ValueError(f"smaller has {few} coefficients and larger has {many}; swap them")
    check_broadcast({"smaller": smaller.batch_shape, "larger": larger.batch_shape})
    return read(hypotheses.anova, smaller._solution, larger._solution)
