"""Thousands to millions of least-squares regressions in one call, on JAX."""

from jaxols.core.status import Status
from jaxols.front.arrays import lstsq, ols
from jaxols.statistics.fit import Fit

__all__ = ["Fit", "Status", "lstsq", "ols"]
