"""Thousands to millions of least-squares regressions in one call, on JAX."""

from jaxols import plot
from jaxols.core.status import Status
from jaxols.frames.lm import FitWarning, lm
from jaxols.front.accumulator import Accumulator, accumulate
from jaxols.front.arrays import lstsq, ols
from jaxols.front.covariances import HAC, Cluster
from jaxols.front.diagnose import diagnose
from jaxols.front.grouped import grouped
from jaxols.front.rolling import rolling
from jaxols.resampling.bootstrap import bootstrap
from jaxols.resampling.cross_validation import CrossValidation, cross_validate
from jaxols.resampling.intervals import Bootstrap
from jaxols.resampling.permutation import PermutationTest, permutation_test
from jaxols.resampling.schemes import Block
from jaxols.resampling.wild import WildClusterTest, wild_cluster_test
from jaxols.statistics.diagnostics import Diagnostics
from jaxols.statistics.fit import Fit, anova
from jaxols.statistics.hypotheses import Significance

__all__ = [
    "HAC",
    "Accumulator",
    "Block",
    "Bootstrap",
    "Cluster",
    "CrossValidation",
    "Diagnostics",
    "Fit",
    "FitWarning",
    "PermutationTest",
    "Significance",
    "Status",
    "WildClusterTest",
    "accumulate",
    "anova",
    "bootstrap",
    "cross_validate",
    "diagnose",
    "grouped",
    "lm",
    "lstsq",
    "ols",
    "permutation_test",
    "plot",
    "rolling",
    "wild_cluster_test",
]
