"""The second stage of Fama and MacBeth (1973): inference on the mean of many coefficients."""

import numpy as np
from scipy.special import stdtr, stdtrit

from jaxols.boundary.options import check_level
from jaxols.front.arrays import ols
from jaxols.front.covariances import HAC


def fama_macbeth(coef: np.ndarray, lags: int, level: float) -> tuple[np.ndarray, ...]:
    """From (periods, ..., p): the mean, its standard error, t, p-value, and lower and upper bound.

    The variance has the factor T / (T - 1) at any `lags`, so that zero gives the usual one.
    """
    series = np.moveaxis(coef, 0, -1)
    # Beside a dropped column, the other coefficients estimate something else.
    complete = np.isfinite(series).all(-2, keepdims=True)
    nothing = np.empty((1,) * (series.ndim - 1) + (len(coef), 0))
    fit = ols(nothing, series, mask=complete, cov=HAC(lags))
    df = np.where(fit.df_resid > 0, fit.df_resid, np.nan)
    mean, error = np.asarray(fit.coef)[..., 0], np.asarray(fit.stderr)[..., 0] * np.sqrt(1 + 1 / df)
    with np.errstate(all="ignore"):
        t, margin = mean / error, -stdtrit(df, check_level(level) / 2) * error
    return mean, error, t, 2 * stdtr(df, -np.abs(t)), mean - margin, mean + margin
