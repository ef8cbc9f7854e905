"""Answers from R, from scikit-learn and from textbooks."""

import numpy as np
import pytest
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.testing import assert_allclose
from sklearn.datasets import make_regression

from jaxols import Status, lstsq, ols
from tests.support import assert_close, reference_json, reference_table, with_ones

MODELS = ["ols", "no_intercept", "weighted", "weighted_no_intercept", "zero_weights"]
MODELS += ["rank_deficient", "constant_column"]


def prostate(terms, train=True):
    table = reference_table("prostate.csv")
    table = table[table["train"] == train]
    if terms is None:
        return structured_to_unstructured(table)[:, :8], table["lpsa"]
    columns = {name: table[name] for name in table.dtype.names}
    columns["I(lcavol + 2 * lweight)"] = table["lcavol"] + 2 * table["lweight"]
    return np.column_stack([columns[t] for t in terms if t != "(Intercept)"]), table["lpsa"]


def test_every_model_that_r_fitted_to_prostate_is_tested():
    assert set(reference_json("r/prostate.json")["models"]) == set(MODELS)


@pytest.mark.parametrize("name", MODELS)
def test_prostate_agrees_with_r(name):
    model = reference_json("r/prostate.json")["models"][name]
    terms, summary = model["terms"], model["summary"]
    X, y = prostate(terms)
    if name == "constant_column":
        svi = X[:, 1] == 1
        X, y = X[svi], y[svi]
    weights = np.array(model["weights"], float) if "weights" in model else None
    fit = ols(X, y, intercept="(Intercept)" in terms, weights=weights)

    assert_allclose(fit.coef, np.array(summary["coef"], float), rtol=1e-10)
    assert_allclose(fit.stderr, np.array(summary["se"], float), rtol=1e-11)
    for statistic in ("sigma", "r2", "adj_r2", "rss", "nobs", "rank", "df_resid"):
        assert_allclose(getattr(fit, statistic), summary[statistic], rtol=1e-12, err_msg=statistic)
    kept = np.isin(terms, model["vcov"]["terms"])
    assert fit.status == (0 if kept.all() else Status.RANK_DEFICIENT)
    assert_close(fit.cov[np.ix_(kept, kept)], model["vcov"]["vcov"], axes=2)
    assert np.isnan(fit.cov[~kept]).all()
    assert np.isnan(fit.cov[:, ~kept]).all()
    if "fitted" in model:
        assert_close(fit.predict(X), model["fitted"]["values"], axes=1)
        assert_close(fit.residuals(X, y), model["residuals"]["values"], axes=1)
    if "predict_confidence" in model:
        new, _ = prostate(terms, train=False)
        assert_close(fit.predict(new), model["predict_confidence"]["fit"], axes=1)


def test_prostate_has_the_published_figures():
    fit = ols(*prostate(None))
    assert fit.coef[0] == pytest.approx(0.429170, abs=5e-7)
    assert (fit.nobs, fit.df_resid) == (67, 58)
    assert fit.sigma == pytest.approx(0.7123, abs=5e-5)
    assert fit.r2 == pytest.approx(0.6944, abs=5e-5)
    assert fit.sigma2_mle == pytest.approx(fit.rss / 67, rel=1e-15)
    assert fit.sse(*prostate(None, train=False)) == pytest.approx(15.63822, abs=5e-6)


@pytest.mark.parametrize("own_ones", [False, True])
def test_r2_of_make_regression_follows_from_the_correlations(own_ones):
    X, y = make_regression(n_samples=50, n_features=5, noise=50, random_state=1)
    fit = ols(with_ones(X), y, intercept=False) if own_ones else ols(X, y)
    correlation = np.corrcoef(X.T, y)
    R, r = correlation[:5, :5], correlation[:5, 5]
    assert fit.r2 == pytest.approx(0.7376, abs=5e-5)
    assert fit.r2 == pytest.approx(r @ np.linalg.solve(R, r), rel=1e-13)


def test_two_equations_in_two_unknowns():
    X, y = [[1, 1], [1, 2]], [3, 5]
    fit = ols(X, y, intercept=False)
    assert_allclose(lstsq(X, y), [1, 2], rtol=1e-13)
    assert_allclose(fit.coef, [1, 2], rtol=1e-13)
    assert (fit.rss, fit.r2, fit.df_resid) == (0, 1, 0)
    assert fit.status == Status.NO_DEGREES_OF_FREEDOM
    assert np.isnan([*fit.stderr, fit.sigma, fit.sigma2, fit.adj_r2]).all()
