"""What standard errors, tests and diagnostics cost, beside the fit alone and beside statsmodels."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from statsmodels.stats.diagnostic import het_breuschpagan
from statsmodels.stats.stattools import durbin_watson, jarque_bera

import jaxols
from harness.problems import CPU_SHAPES
from harness.timing import Timing

# The loop is timed on this many regressions, and scaled up.
SAMPLE = 20
TARGETS = {"HC1": 4, "cluster": 4, "HC3": 6, "HAC": None, "jackknife": None}


def inference(X, y):
    fit = jaxols.ols(X, y)
    return fit.coef, fit.stderr, fit.pvalues, fit.conf_int()


def inference_by_statsmodels(X, y):
    fit = sm.OLS(y, X).fit()
    return fit.params, fit.bse, fit.pvalues, fit.conf_int()


def diagnostics(X, y):
    checks = jaxols.diagnose(X, y)
    rows = checks.fitted, checks.residuals, checks.leverage, checks.standardized
    tests = checks.durbin_watson, checks.breusch_pagan.pvalue, checks.jarque_bera.pvalue
    return *rows, checks.cooks_distance, checks.condition_number, *tests


def diagnostics_by_statsmodels(X, y):
    """Only what it has in closed form: it refits for `studentized`, `dfbetas` and `vif`."""
    fit = sm.OLS(y, X).fit()
    influence = fit.get_influence()
    rows = fit.fittedvalues, fit.resid, influence.hat_matrix_diag
    rows += influence.resid_studentized_internal, influence.cooks_distance[0]
    tests = durbin_watson(fit.resid), het_breuschpagan(fit.resid, X)[1], jarque_bera(fit.resid)[1]
    return *rows, fit.condition_number, *tests


def agrees_with(theirs):
    def check(problem, answer):
        tolerance = 1e-7 if problem.X.dtype == np.float64 else 2e-3
        for i in 0, len(problem) - 1:
            for got, wanted in zip(answer, theirs(*problem.regression(i)[:2]), strict=True):
                scale = max(np.abs(wanted).max(), 1e-30)
                np.testing.assert_allclose(got[i], wanted, rtol=0, atol=tolerance * scale)

    return check


def time_loop(stopwatch, theirs, problem):
    sample = [problem.regression(i)[:2] for i in range(min(SAMPLE, len(problem)))]
    seconds, _ = stopwatch.time(lambda: [theirs(X, y) for X, y in sample])
    return Timing(seconds * len(problem) / len(sample), scaled=True)


def time_coef(stopwatch, library, problem):
    return stopwatch.time(library.bind(lambda X, y: jaxols.ols(X, y).coef, problem.X, problem.y))


@pytest.fixture
def problem(problem):
    return replace(problem, intercept=True)


@pytest.mark.shapes(*CPU_SHAPES)
def test_inference(measure, stopwatch, problem, library):
    call = library.bind(inference, problem.X, problem.y)
    row = measure(problem, call, agrees_with(inference_by_statsmodels))
    row.cost("coef", time_coef(stopwatch, library, problem), at_most=2)
    row.speedup("statsmodels", time_loop(stopwatch, inference_by_statsmodels, problem), at_least=75)


@pytest.mark.shapes(*CPU_SHAPES)
@pytest.mark.parametrize("kind", TARGETS)
def test_robust(measure, stopwatch, problem, library, shape, kind):
    ids = np.random.default_rng(1).permutation(shape.n) % int(shape.n**0.5)
    cov, options = {
        "cluster": (jaxols.Cluster(ids), {"cov_type": kind, "cov_kwds": {"groups": ids}}),
        "HAC": (jaxols.HAC(4), {"cov_type": kind, "cov_kwds": {"maxlags": 4}}),
        "jackknife": (jaxols.Cluster(ids, kind="jackknife"), None),
    }.get(kind, (kind, {"cov_type": kind}))

    def theirs(X, y):
        if options:
            return [sm.OLS(y, X).fit(**options).bse]
        refits = [np.linalg.lstsq(X[ids != g], y[ids != g])[0] for g in range(-1, ids.max() + 1)]
        return [np.sqrt(np.square(refits - refits[0]).sum(0) * ids.max() / (ids.max() + 1))]

    call = library.bind(lambda X, y: [jaxols.ols(X, y, cov=cov).stderr], problem.X, problem.y)
    row = measure(problem, call, agrees_with(theirs))
    row.cost("coef", time_coef(stopwatch, library, problem), at_most=TARGETS[kind])


@pytest.mark.shapes(*CPU_SHAPES)
def test_diagnose(measure, stopwatch, problem, library):
    call = library.bind(diagnostics, problem.X, problem.y)
    row = measure(problem, call, agrees_with(diagnostics_by_statsmodels))
    loop = time_loop(stopwatch, diagnostics_by_statsmodels, problem)
    row.speedup("statsmodels", loop, at_least=30)
