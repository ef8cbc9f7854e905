"""What the pictures hold."""

import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import stats

from jaxols import bootstrap, cross_validate, diagnose, lm, ols, plot
from tests.support import B, K, N, regressions

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def _every_figure_can_be_drawn():
    yield
    for number in pyplot.get_fignums():
        pyplot.figure(number).canvas.draw()
    pyplot.close("all")


@pytest.fixture
def checks(rng):
    X, y = regressions(rng, ())
    X[7], y[7] = 4, -9
    return diagnose(pd.DataFrame(X, columns=["$a_{", r"$\bad$", "<b>"]), y)


def dots(ax):
    return np.asarray(ax.collections[0].get_offsets()).T


def test_the_four_panels(checks):
    axes = plot.panels(checks).ravel()
    assert all(ax.get_xlabel() and ax.get_ylabel() and ax.get_title() for ax in axes)
    assert all("7" in [text.get_text() for text in ax.texts] for ax in axes)
    assert_allclose(dots(axes[0]), [checks.fitted, checks.residuals])
    normal = stats.norm.ppf((np.arange(N) + 0.5) / N)
    assert_allclose(dots(axes[1]), [normal, np.sort(checks.standardized)], atol=1e-12)
    assert_allclose(dots(axes[2])[1] ** 2, np.abs(checks.standardized))
    assert_allclose(dots(axes[3]), [checks.leverage, checks.standardized])
    contour = next(line for line in axes[3].lines if line.get_label() == "Cook's distance 0.5")
    h, r = contour.get_xydata()[:100].T
    assert_allclose(r**2 * h / (1 - h) / (K + 1), 0.5)


def test_a_row_of_leverage_one_is_marked(rng):
    X, y = regressions(rng, ())
    X[5, 0] = 1e12
    ax = plot.leverage(diagnose(X, y))
    assert ax.get_xlim()[1] >= 1
    assert "5" in [text.get_text() for text in ax.texts]
    assert "Leverage one" in ax.get_legend_handles_labels()[1]


def test_given_axes_are_drawn_on_and_returned(checks):
    for draw in plot.residuals, plot.qq, plot.scale_location, plot.leverage, plot.histogram:
        _, ax = pyplot.subplots()
        assert draw(checks, ax=ax) is ax
        assert ax.has_data()
    assert len(pyplot.get_fignums()) == 5
    assert sum(bar.get_height() * bar.get_width() for bar in ax.patches) == pytest.approx(1)


def test_names_are_not_read_as_mathematics(checks):
    ax = plot.correlation(checks)
    assert_allclose(ax.images[0].get_array(), checks.correlation)
    assert ax.get_yticklabels()[1].get_text() == r"\$\bad\$"
    ax = plot.coefficients(checks.fit, names=checks.names)
    assert_allclose(np.array(ax.collections[0].get_segments())[..., 0], checks.fit.conf_int())


def test_a_line_leaves_out_the_rows_that_the_fit_did():
    x = pd.Series([0, 1, 9, 2, 3, 4], name="$x^{$")
    ax = plot.line(x, [2, 3, np.nan, 7, 8, 10], missing="drop", level=0.9)
    assert_allclose(dots(ax), [np.arange(5), [2, 3, 7, 8, 10]])
    grid, fitted = ax.lines[0].get_xydata().T
    assert_allclose(fitted, 1.8 + 2.1 * grid)
    band = ax.collections[1].get_paths()[0].vertices
    assert band[:, 1].min() == pytest.approx(1.8 - stats.t.isf(0.05, 3) * 0.6164414003)


def test_coefficients_across_a_batch_and_along_time(rng):
    fit = ols(*regressions(rng))
    axes = plot.coefficients(fit, along=list("abcde$"))
    assert [ax.get_ylabel() for ax in axes] == ["Intercept", "x1", "x2", "x3"]
    assert_allclose(np.array(axes[2].collections[0].get_segments())[..., 1], fit.conf_int()[:, 2])
    days = pd.Series(pd.date_range("2020", periods=B, tz="UTC")[::-1], name="day")
    ax = plot.coefficients(fit, along=days, terms=1)
    assert ax.get_xlabel() == "day"
    assert_allclose(ax.lines[0].get_ydata(), fit.coef[::-1, 1])

    months = [*pd.period_range("2020-01", periods=B - 1, freq="M"), None]
    ax = plot.coefficients(fit, along=months, terms="x2")
    assert_allclose(ax.lines[0].get_ydata(), fit.coef[:-1, 2])

    ax = plot.coefficients(fit[np.where(np.arange(20_000) == 777, 1, 0)], terms=1)
    shown = ax.collections[1].get_paths()[0].vertices[:, 1]
    assert len(shown) < 3000
    assert_allclose(np.unique(shown), np.sort(fit.coef[:2, 1]))


def test_many_points_become_a_density_that_keeps_the_outlier(rng):
    X, y = regressions(rng, (), 30_011, 2)
    y[123] = 40
    checks = diagnose(X, y)
    cells = plot.residuals(checks).collections[0]
    assert cells.get_array().sum() == len(y)
    assert len(cells.get_array()) < 4000
    _, shown = dots(plot.qq(checks))
    assert len(shown) < 4000
    assert shown.max() == checks.standardized[123]


def test_bad_arguments(rng):
    X, y = regressions(rng)
    with pytest.raises(ValueError, match=r"checks\[i\]"):
        plot.panels(diagnose(X, y))
    with pytest.raises(TypeError, match="diagnose"):
        plot.qq(ols(X, y))
    with pytest.raises(ValueError, match="NON_FINITE"):
        plot.qq(diagnose(X, y * np.nan)[0])
    with pytest.raises(ValueError, match=r"\(n,\)"):
        plot.line(X[0], y[0])
    with pytest.raises(ValueError, match="along"):
        plot.coefficients(ols(X, y), along=[1, 2])
    with pytest.raises(ValueError, match="terms"):
        plot.coefficients(ols(X, y), terms=[9])
    assert not pyplot.get_fignums()


def test_without_matplotlib_it_says_how_to_install_it():
    code = "import sys, jaxols; sys.modules['matplotlib'] = None; jaxols.plot.marks.new_axes()"
    finished = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[plot]"' in finished.stderr


@pytest.fixture
def table(rng):
    X, y = regressions(rng, (), 2 * N, 1)
    return pd.DataFrame({"x": X[:, 0], "y": y, "g": ["$a_{", "_b"] * N, "t": np.arange(2 * N)})


def test_a_model_stands_for_its_rows_and_names(table):
    model = lm("y ~ x", table)
    assert_allclose(dots(plot.residuals(model)), model.augment()[["fitted", "residual"]].T)
    ax = plot.line(model)
    assert_allclose(dots(ax), table[["x", "y"]].T)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x", "y")
    with pytest.raises(ValueError, match=r"model.diagnose\(\)\[i\]"):
        plot.qq(lm("y ~ x", table, by="g"))


def test_the_coefficients_of_a_model_run_along_its_keys(table):
    model = lm("y ~ x", table, by="g")
    ax = plot.coefficients(model, terms="x")
    assert_allclose(ax.lines[0].get_ydata(), model.fit.coef[:, 1])
    assert ax.get_xlabel() == "g"

    model = lm("y ~ x", table, by="g", order_by="t", window=9)
    ax = plot.coefficients(model, terms="x")
    assert_allclose(ax.lines[1].get_xydata().T, [table.t[1::2], model.fit.coef[N:, 1]])
    assert [text.get_text() for text in ax.get_legend().texts] == [r"\$a_{", "_b"]


def test_a_bootstrap_distribution(rng):
    result = bootstrap(*regressions(rng, ()), key=0, draws=500)
    axes = plot.bootstrap(result, names=["one", r"$\bad$", "b", "c"], level=0.9)
    assert axes[1].get_xlabel() == r"\$\bad\$"
    assert sum(bar.get_height() for bar in axes[1].patches) == 500
    marks = [line.get_xdata()[0] for line in axes[1].lines]
    assert_allclose(marks, [result.estimate[1], *result.conf_int(0.9)[1]])
    assert plot.bootstrap(result, terms=-1).get_xlabel() == "Term 3"


def test_a_cross_validation_curve(rng):
    result = cross_validate(*regressions(rng, ()), folds=5, ridge=[30, 0, 0.5])
    curve, best = plot.cross_validation(result).lines
    assert_allclose(curve.get_xydata().T, [[0, 0.5, 30], result.mse[[1, 2, 0]]])
    assert_allclose(best.get_xydata(), [[result.best_ridge, result.mse.min()]])
