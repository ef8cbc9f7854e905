"""Pictures of fits, drawn with Matplotlib (the `plot` extra).

Each function takes `ax=`, returns what it drew on, and accepts a model from `lm` as its first
argument. Past a few thousand points they show a
density, so a million rows stay legible. Rows are numbered by position, from zero.
"""

from jaxols.plot.checks import histogram, leverage, panels, qq, residuals, scale_location
from jaxols.plot.estimates import coefficients, correlation, line

__all__ = [
    "coefficients",
    "correlation",
    "histogram",
    "leverage",
    "line",
    "panels",
    "qq",
    "residuals",
    "scale_location",
]
