"""Thousands to millions of least-squares regressions in one call, on JAX."""

from jaxols import plot
from jaxols.core.status import Status
from jaxols.frames.lm import FitWarning, lm
from jaxols.front.arrays import lstsq, ols
from jaxols.front.covariances import HAC, Cluster
from jaxols.front.diagnose import diagnose
from jaxols.front.grouped import grouped
from jaxols.front.rolling import rolling
from jaxols.statistics.diagnostics import Diagnostics
from jaxols.statistics.fit import Fit, anova
from jaxols.statistics.hypotheses import Significance

__all__ = [
    "HAC",
    "Cluster",
    "Diagnostics",
    "Fit",
    "FitWarning",
    "Significance",
    "Status",
    "anova",
    "diagnose",
    "grouped",
    "lm",
    "lstsq",
    "ols",
    "plot",
    "rolling",
]
