"""Pictures of fits, drawn with Matplotlib (the `plot` extra).

Each function takes `ax=` and returns what it drew on. Those of a fit accept a model from `lm` as
their first argument. Past a few thousand points they show a density, so a million rows stay
legible. Rows are numbered by position, from zero.
"""

from jaxols.plot.checks import histogram, leverage, panels, qq, residuals, scale_location
from jaxols.plot.estimates import coefficients, correlation, line
from jaxols.plot.resampling import bootstrap, cross_validation

__all__ = [
    "bootstrap",
    "coefficients",
    "correlation",
    "cross_validation",
    "histogram",
    "leverage",
    "line",
    "panels",
    "qq",
    "residuals",
    "scale_location",
]
