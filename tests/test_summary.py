"""What `summary()` prints."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest

from jaxols import Cluster, Status, ols
from tests.support import B, K, N, regressions

BASE = """\
Linear regression on 5 rows, with classical standard errors

Residuals:
     Min      1Q  Median     3Q    Max
 -0.9000 -0.2000 -0.1000 0.2000 1.0000

Coefficients:
          Estimate Std. Error t value Pr(>|t|)
Intercept    1.800     0.6164   2.920   0.0615 .
x1           2.100     0.2517   8.345  0.00361 **

Signif. codes: 0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1

Residual standard error: 0.7958 on 3 degrees of freedom
MLE variance (RSS / n): 0.38
Multiple R-squared: 0.9587, Adjusted R-squared: 0.9449
F-statistic: 69.63 on 1 and 3 DF, p-value: 0.003608"""


def test_the_base_fit():
    x, y = [0, 1, 2, 3, 4], [2, 3, 7, 8, 10]
    summary = ols(x, y).summary(x, y)
    assert summary == repr(summary) == BASE
    assert pickle.loads(pickle.dumps(summary))._repr_html_() == summary._repr_html_()
    assert "Residuals" not in ols(x, y).summary()


def test_names_stay_text(rng):
    X, y = regressions(rng, ())
    X[:, 2] = X[:, 0]
    table = pd.DataFrame(X, columns=["price $ in $", "two\nlines\x1b[0m", "<script>&"])
    summary = ols(table, y).summary(table, y)
    assert "two\\nlines\\x1b[0m" in summary
    assert "Dropped columns: <script>&" in summary
    assert "<script>" not in summary._repr_html_()
    assert summary._repr_html_().count("&lt;script&gt;&amp;") == 2


def test_every_status_is_explained(rng):
    X, y = regressions(rng)
    weights = np.ones((B, N))
    X[0, :, 1], weights[1, K + 1 :], y[2, 0], weights[3, 0], weights[4] = 0, 0, np.nan, -1, 0
    X[5, :, 1] = X[5, :, 0] + 5e-14 * X[5, :, 1]
    fit = ols(X, y, weights=weights)
    whole = fit.summary(names=["a", "b", "c"])
    for one, flag in zip(fit, Status, strict=True):
        assert f"{flag.name}: " in one.summary(X[0], y[0])
        assert f"{flag.name}: 1." in whole
    assert "Columns dropped in some: b" in whole
    assert "ridge=0" in ols(X, y, weights=weights, ridge=np.ones(B))[0].summary()


def quantiles(summary):
    return np.array(summary.splitlines()[4].split(), float)


def test_residual_quantiles_are_of_the_rows_that_were_used(rng):
    X, y = regressions(rng, ())
    weights, counts, mask = rng.uniform(0.2, 5, N), np.arange(N) % 3, np.arange(N) > 2
    X[0] = np.nan
    options = {"weights": weights, "counts": counts, "mask": mask}
    fit = ols(X, y, **options)
    rows = np.repeat(fit.residuals(X, y) * np.sqrt(weights), counts * mask)
    summary = fit.summary(X, y, **options)
    assert "Weighted residuals:" in summary
    assert quantiles(summary) == pytest.approx(np.quantile(rows, np.linspace(0, 1, 5)), rel=1e-3)
    assert "Residuals (unweighted) of the 22 rows given:" in fit.summary(X, y)


def test_clusters_and_tiny_p_values(rng):
    X, y = regressions(rng, ())
    summary = ols(X, y, cov=Cluster(np.arange(N) % 7)).summary()
    assert "on 23 rows in 7 clusters, with clustered standard errors" in summary
    assert "on 3 and 6 DF" in summary
    assert "<1e-" in ols(X, y, counts=np.full(N, 1000)).summary()


def test_a_large_batch_takes_one_screen(rng):
    X, y = regressions(rng)
    fit = ols(X, y)
    lines = fit[np.arange(200_000) % B].summary().splitlines()
    assert len(lines) < 24
    count, least, *_, most = next(line for line in lines if line.startswith("x2")).split()[1:]
    assert count == "200,000"
    wanted = fit.coef[:, 2].min(), fit.coef[:, 2].max()
    assert (float(least), float(most)) == pytest.approx(wanted, rel=1e-3)
    assert "0 linear regressions" in fit[:0].summary()


def test_bad_arguments(rng):
    X, y = regressions(rng, ())
    fit = ols(X, y)
    with pytest.raises(ValueError, match="3 columns"):
        fit.summary(names=["a"])
    with pytest.raises(ValueError, match="weights"):
        fit.summary(X, y, weights=[1, 2])
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(lambda fit: fit.summary())(fit)
