"""Inference, robust covariances and diagnostics against R's answers, block by block."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxols import HAC, Cluster, anova, diagnose, ols
from tests.support import assert_close, reference_file, reference_json

MODELS = [
    *(("prostate", name) for name in ("ols", "no_intercept", "weighted", "weighted_no_intercept")),
    *(("prostate", name) for name in ("zero_weights", "rank_deficient", "constant_column")),
    *(("grunfeld", name) for name in ("pooled", "weighted", "firm_dummies", "general_motors")),
    ("petersen", "pooled"),
]
BY_ROW = {
    "fitted": "fitted",
    "residuals": "residuals",
    "hatvalues": "leverage",
    "rstandard": "standardized",
    "rstudent": "studentized",
    "cooks_distance": "cooks_distance",
    "dffits": "dffits",
    "dfbetas": "dfbetas",
}


class Model:
    def __init__(self, data, name):
        self.blocks = reference_json(f"r/{data}.json")["models"][name]
        table = pd.read_csv(reference_file(f"{data}.csv"))
        if data == "prostate":
            table["I(lcavol + 2 * lweight)"] = table.lcavol + 2 * table.lweight
            self.test, table = table[table.train == 0], table[table.train == 1]
        if data == "grunfeld":
            table = table.join(pd.get_dummies(table.firm, "firm", "", dtype=float))
        self.table = table.query(
            {"constant_column": "svi == 1", "general_motors": "firm == 'General Motors'"}.get(
                name, "index == index"
            )
        )
        terms = self.blocks["terms"]
        self.X = self.table[[term for term in terms if term != "(Intercept)"]]
        self.y = self.table[{"prostate": "lpsa", "grunfeld": "invest", "petersen": "y"}[data]]
        self.options = {"intercept": "(Intercept)" in terms, "weights": self.blocks.get("weights")}
        self.kept = np.isin(terms, self.blocks["vcov"]["terms"])

    def fit(self, cov="classical"):
        return ols(self.X, self.y, cov=cov, **self.options)

    def named(self, *prefixes):
        return {name: block for name, block in self.blocks.items() if name.startswith(prefixes)}


load = cache(Model)


@pytest.fixture(params=MODELS, ids="-".join)
def model(request):
    return load(*request.param)


def same(got, wanted, tolerance=1e-9):
    assert_allclose(got, np.array(wanted, float), rtol=tolerance)


def assert_summary(fit, summary):
    same(fit.tvalues, summary["t"])
    same(fit.pvalues, summary["pvalues"])
    same(fit.conf_int(), summary["confint95"])
    same(fit.conf_int(0.9), summary["confint90"])
    same(fit.fvalue, summary["f"])
    assert_array_equal(np.transpose([fit.df_model, fit.df_test]), summary["f_df"])
    for name in ("f_pvalue", "loglik", "aic", "bic"):
        same(getattr(fit, name), summary[name])


def test_every_model_is_tested():
    for data in ("prostate", "grunfeld", "petersen"):
        assert [(data, name) for name in reference_json(f"r/{data}.json")["models"]] == [
            model for model in MODELS if model[0] == data
        ]


def test_summary(model):
    fit, summary = model.fit(), model.blocks["summary"]
    assert_summary(fit, summary)
    lines = fit.summary(model.X, model.y, weights=model.options["weights"]).splitlines()
    same(np.array(lines[4].split(), float), summary["residual_quantiles"], 1e-3)


@pytest.mark.parametrize(("data", "key"), [("grunfeld", "firm"), ("petersen", "year")])
def test_a_batch_of_groups(data, key):
    model, groups = load(data, "pooled"), reference_json(f"r/{data}.json")[f"by_{key}"]["groups"]
    rows = np.array([np.flatnonzero(model.table[key].astype(str) == group) for group in groups])
    fit = ols(model.X.to_numpy()[rows], model.y.to_numpy()[rows])
    wanted = list(groups.values())
    assert_summary(fit, {name: [group[name] for group in wanted] for name in wanted[0]})


@pytest.mark.parametrize(
    "model",
    [m for m in MODELS if m[1] not in ("weighted_no_intercept", "constant_column")],
    ids="-".join,
    indirect=True,
)
def test_robust_covariances(model):
    blocks = model.named("hc", "newey_west", "cluster")
    assert blocks
    for name, block in blocks.items():
        kind, *details = name.split("_")
        factor, n, p = 1, len(model.y), model.kept.sum()
        if name == "cluster_two_way":
            cov = Cluster(model.table.firm, model.table.year)
        elif kind == "cluster":
            G = model.table[details[0]].nunique()
            # R's other kinds differ from ours by a factor, except HC2, which we do not have.
            if details[1] == "hc2":
                continue
            factor = {"hc0": (G - 1) / G * (n - p) / (n - 1), "hc3": G / (G - 1)}.get(details[1], 1)
            kind = "jackknife" if details[1] in ("hc3", "jackknife") else "HC1"
            cov = Cluster(model.table[details[0]], kind=kind)
        else:
            cov = HAC(int(details[1][3:])) if kind == "newey" else name.upper()
        fit = model.fit(cov)
        same(fit.stderr[model.kept] * np.sqrt(factor), block["se"])
        scale = np.outer(block["se"], block["se"])
        got = fit.cov[np.ix_(model.kept, model.kept)] * factor
        assert_close(got / scale, block["vcov"] / scale, 1e-9, axes=2, name=name)
        assert np.isnan(fit.stderr[~model.kept]).all()


@pytest.mark.parametrize(
    "model", [MODELS[i] for i in (0, 2, 4, 5, 6, 7, 10, 11)], ids="-".join, indirect=True
)
def test_diagnostics(model):
    checks = diagnose(model.X, model.y, **model.options)
    used = np.array(model.blocks.get("weights", np.ones(len(model.y)))) > 0
    blocks = model.named(*BY_ROW, "breusch_pagan", "jarque_bera", "durbin_watson", "vif")
    assert blocks
    for name, block in blocks.items():
        got = getattr(checks, BY_ROW.get(name, name))
        if name in BY_ROW:
            got = got if name in ("fitted", "residuals") else got[used]
            got = got[:, model.kept] if name == "dfbetas" else got
            assert_close(got[: len(block["values"])], block["values"], 1e-11, got.ndim, name)
        elif "df" in block:
            same([*got], [block["statistic"], *block["df"], block["pvalue"]])
        else:
            same(got, block.get("statistic", block.get("values")))


@pytest.mark.parametrize("name", ["ols", "weighted"])
@pytest.mark.parametrize("kind", ["confidence", "prediction"])
def test_intervals(name, kind):
    model = load("prostate", name)
    block, new = model.blocks[f"predict_{kind}"], model.test[model.X.columns]
    weights = 1 / (1 + new.pgg45 / 20) if "weights =" in block["call"] else 1
    bounds = model.fit().predict_interval(new, kind=kind, weights=weights)
    same(bounds.T, [block["lower"], block["upper"]])


@pytest.mark.parametrize("model", [MODELS[i] for i in (0, 7, 11)], ids="-".join, indirect=True)
def test_wald_tests(model):
    blocks = model.named("f_test")
    assert blocks
    for name, block in blocks.items():
        cov = {"f_test_hc3": "HC3", "f_test_cluster": Cluster(model.table.get("firm"))}
        test = model.fit(cov.get(name, "classical")).wald_test(block["R"], block["q"])
        same(test.statistic, block["statistic"])
        if name == "f_test_cluster":
            assert test.df == (1, 10), "R keeps the residual degrees of freedom"
        else:
            assert list(test.df) == block["df"]
            same(test.pvalue, block["pvalue"])


def test_anova():
    model = load("prostate", "ols")
    block, larger = model.blocks["f_test_zero"], model.fit()
    smaller = ols(model.X[["lcavol", "lweight", "lbph", "svi"]], model.y)
    test = anova(smaller, larger)
    same(
        [test.statistic, *test.df, test.pvalue], [block["statistic"], *block["df"], block["pvalue"]]
    )
