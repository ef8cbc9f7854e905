"""Formulas on tables as people have them, in each library."""

import datetime
import pickle
import subprocess
import sys
from decimal import Decimal

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

from jaxols import HAC, Cluster, FitWarning, diagnose, lm, ols
from tests.support import assert_close, reference_file, reference_json

LIBRARIES = {
    "pandas": lambda data: data,
    "polars": pl.from_pandas,
    "pyarrow": lambda data: pa.Table.from_pandas(data, preserve_index=False),
}
ROWS = 60
ESTIMATES = ["estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high"]


@pytest.fixture(params=LIBRARIES)
def library(request):
    return LIBRARIES[request.param]


@pytest.fixture
def data(rng):
    table = pd.DataFrame(rng.normal(size=(ROWS, 4)), columns=["x", "z", "y", "y2"])
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.permutation(3 * ROWS)[:ROWS], "D")
    return table.assign(
        g=rng.permutation([*"cab"] * 20), f=[*"uv"] * 30, w=rng.uniform(1, 2, ROWS), day=days
    )


def as_pandas(table):
    return nw.from_native(table).to_pandas()


def estimates(result):
    bounds = result.conf_int().T.to_numpy()
    return np.array([result.params, result.bse, result.tvalues, result.pvalues, *bounds]).T


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + np.log(w) + I(z**2)",
        "y ~ x * f",
        "y ~ 0 + g",
        "y ~ C(g, Sum) + center(x)",
        "y ~ x:f + z",
    ],
)
def test_formulas_agree_with_statsmodels(data, library, formula):
    tidy = lm(formula, library(data)).tidy()
    assert type(tidy) is type(library(data))
    got, wanted = as_pandas(tidy), smf.ols(formula, data).fit()
    assert list(got) == ["term", *ESTIMATES]
    in_order = [
        part[part[:, 0].argsort()] for part in (got[ESTIMATES].to_numpy(), estimates(wanted))
    ]
    assert_close(*in_order, 1e-9)


def test_groups_with_weights_and_several_outcomes(data, library):
    data.loc[3, "y2"], data.loc[4, "x"], data.loc[5, "w"] = np.nan, np.nan, np.nan
    model = lm("y + y2 ~ x", library(data), by=["g", "f"], weights="w")
    tidy, glance, augmented = map(as_pandas, (model.tidy(), model.glance(), model.augment()))
    assert list(tidy) == ["g", "f", "outcome", "term", *ESTIMATES]
    assert (model.terms, model.dropped) == (["Intercept", "x"], 3)
    assert list(zip(glance.g, glance.f, strict=True))[::2] == [(g, f) for g in "abc" for f in "uv"]
    for (g, f, outcome), part in tidy.groupby(["g", "f", "outcome"]):
        rows = data[(data.g == g) & (data.f == f)].dropna(subset=[outcome, "x", "w"])
        wanted = smf.wls(f"{outcome} ~ x", rows, weights=rows.w).fit()
        assert_close(part[ESTIMATES], estimates(wanted), 1e-9)
        row = glance.set_index(["g", "f", "outcome"]).loc[g, f, outcome]
        assert_close([row.nobs, row.r2, row.loglik], [wanted.nobs, wanted.rsquared, wanted.llf])
        assert_close(augmented.loc[rows.index, f"residual_{outcome}"], wanted.resid, 1e-9)
    assert list(np.flatnonzero(augmented.fitted_y2.isna())) == [3, 4, 5]


@pytest.mark.parametrize(
    ("name", "block", "key"), [("grunfeld", "by_firm", "firm"), ("petersen", "by_year", "year")]
)
def test_groups_and_fama_macbeth_agree_with_r(name, block, key):
    answers = reference_json(f"r/{name}.json")
    table = pd.read_csv(reference_file(f"{name}.csv"))
    formula = "invest ~ value + capital" if name == "grunfeld" else "y ~ x"
    model = lm(formula, table, by=key)
    tidy, glance = model.tidy().set_index(key), model.glance().set_index(key)
    assert len(glance) == len(answers[block]["groups"])
    for label in glance.index:
        wanted = answers[block]["groups"][str(label)]
        columns = [wanted[part] for part in ("coef", "se", "t", "pvalues")]
        assert_close(
            tidy.loc[label, ESTIMATES], np.column_stack([*columns, wanted["confint95"]]), 1e-9
        )
        names = ["sigma", "r2", "adj_r2", "loglik", "aic", "bic"]
        assert_close(glance.loc[label, names], [wanted[part] for part in names], 1e-9)
    means, wanted = lm(formula, table, by="year").fama_macbeth(), answers["fama_macbeth"]
    assert_close(
        means[ESTIMATES[:4]].T, [wanted[part] for part in ("coef", "se", "t", "pvalues")], 1e-9
    )


def test_fama_macbeth_with_lags_leaves_out_a_group_that_lacks_a_coefficient(data):
    data["period"] = np.arange(ROWS) // 5
    data.loc[data.period == 4, "x"] = 1.0
    with pytest.warns(FitWarning, match=r"1 of 12 regressions are not ok \(RANK_DEFICIENT: 1\)"):
        model = lm("y ~ x", data, by="period")
    slopes = np.delete(model.fit.coef[:, 1], 4)
    wanted = sm.OLS(slopes, np.ones(11)).fit(
        cov_type="HAC", cov_kwds={"maxlags": 2, "use_correction": True}, use_t=True
    )
    got = model.fama_macbeth(2).loc[1, ESTIMATES[:4]]
    assert_close(got, [*wanted.params, *wanted.bse, *wanted.tvalues, *wanted.pvalues])


X, Y, BASE = [0, 1, 2, 3, 4], [2, 3, 7, 8, 10], [1.8, 2.1]


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"x": pd.array([*X, None], "Int8"), "y": pd.array([*Y, 1], "Float32")}),
        pd.DataFrame({"x": [*map(Decimal, X), None], "y": np.array([*Y, 1], object)}),
        pd.DataFrame({"x": [*X, 1], "y": [*Y, None]}).convert_dtypes(dtype_backend="pyarrow"),
        pd.DataFrame({"x": np.uint8(X), "y": Y, 3: X}, index=[7, 7, 1, 7, 0]),
        pl.DataFrame(
            {"x": [*map(Decimal, X), None, Decimal(1)], "y": [*Y, 1, np.nan]}, strict=False
        ),
        pa.table({"x": pa.array([*X, None], pa.uint8()), "y": [*map(Decimal, Y), Decimal(1)]}),
    ],
    ids=["nullable", "decimal", "arrow", "index", "polars", "pyarrow"],
)
def test_any_type_of_number_gives_the_same_fit(table):
    model = lm("y ~ x", table)
    assert_close(model.fit.coef, BASE)
    assert_close(as_pandas(model.augment()).fitted[:5], np.polyval(BASE[::-1], X))
    if isinstance(table, pd.DataFrame):
        assert model.augment().index.equals(table.index)
        assert model.predict(table).index.equals(table.index)


def test_narrow_integers_do_not_wrap_and_booleans_are_numbers(library):
    table = pd.DataFrame(
        {"x": np.int32(X) * 30_000, "y": Y, "b": pd.array([1, 0, None, 1, 1], "boolean")}
    )
    assert_close(lm("y ~ I(x**2)", library(table)).fit.coef, [91 / 29, 83 / 156_600_000_000])
    assert_close(lm("y ~ b", library(table)).fit.coef, [3, 11 / 3])


def test_names_are_never_run(library):
    names = ["prix €", "année", "__import__('os').abort()"]
    table = library(pd.DataFrame(dict(zip(names, [Y, X, [1, 0, 0, 1, 1]], strict=True))))
    assert_close(lm("`prix €` ~ année", table).fit.coef, BASE)
    assert_close(lm("I(2 * `prix €`) ~ Q('année')", table).fit.coef, 2 * np.array(BASE))
    assert lm("`prix €` ~ .", table).terms == ["Intercept", *names[1:]]


@pytest.mark.parametrize(
    "keys",
    [
        ["a", None],
        [1.5, np.nan],
        pd.array([2**60, None], "Int64"),
        pd.array([True, None], "boolean"),
        pd.Categorical(["b", None], ["a", "b"]),
        [datetime.date(2020, 1, 1), None],
        pd.to_datetime(["2020-01-01", None]).tz_localize("Asia/Tokyo"),
    ],
    ids=["text", "float", "integer", "boolean", "category", "date", "time"],
)
def test_a_null_key_is_a_group_of_its_own(library, keys):
    g = pd.Series(keys).take([1, 1, 1, 0, 0, 0]).reset_index(drop=True)
    table = library(pd.DataFrame({"g": g, "x": [3, 4, 5, 0, 1, 2], "y": [8, 10, 15, 2, 3, 7]}))
    model = lm("y ~ x", table, by="g")
    assert_close(model.fit.coef, [[1.5, 2.5], [-3, 3.5]])
    keys = nw.from_native(model.glance())["g"]
    assert keys.dtype == nw.from_native(table)["g"].dtype
    assert keys.is_null().to_list() == [False, True]
    assert_close(np.asarray(model.predict(table)), [7.5, 11, 14.5, 1.5, 4, 6.5])


def test_tiny_and_empty_groups_have_a_status_in_words(library):
    table = pd.DataFrame({"g": [*"aaabcc"], "x": range(6), "y": [2, 3, 7, 8, None, None]})
    with pytest.warns(FitWarning, match="2 of 3") as caught:
        glance = as_pandas(lm("y ~ x", library(table), by="g").glance())
    assert len(caught) == 1
    assert list(glance.nobs) == [3, 1, 0]
    assert list(glance.status) == ["ok", "RANK_DEFICIENT|NO_DEGREES_OF_FREEDOM", "EMPTY"]


def test_a_category_missing_from_a_group(library):
    f = pd.Categorical([*"bbccaabbcc", "d"], ["a", "unused", "b", "c", "d"])
    table = pd.DataFrame(
        {"g": [0] * 4 + [1] * 7, "f": f, "y": [1, 3, 6, 10, 0, 1, 2, 4, 7, 9, None]}
    )
    with pytest.warns(FitWarning):
        model = lm("y ~ f", library(table), by="g")
    assert model.terms == ["Intercept", "f[T.b]", "f[T.c]"]
    assert_close(model.fit.coef[0], [8, -6, np.nan])
    assert_close(as_pandas(model.augment()).fitted[:4], [2, 2, 8, 8])
    assert_close(lm("y ~ f", library(table[:4])).fit.coef, [2, 6])


@pytest.mark.parametrize("term", ["f", "C(f)", "C(n)", "np.where(n > 1, f, 'low')"])
def test_what_the_fit_did_not_see_is_not_predicted(data, library, term):
    data["n"] = (data.f == "v") + 1
    model = lm(f"y ~ scale(x) + {term}", data, by="g")
    new = data[:6].copy()
    new.loc[0, "g"], new.loc[1, "x"], new.loc[2, ["f", "n"]] = "new", np.nan, ["new", 3]
    wanted = np.r_[[np.nan] * 3, model.augment().fitted[3:6]]
    assert_close(np.asarray(model.predict(library(new))), wanted)


def test_a_missing_value_does_not_spoil_a_transform_and_the_caller_lends_names(data):
    data.loc[0, "x"], power, scale = np.nan, 2, "not the transform"  # noqa: F841
    model = lm("y ~ scale(x) + I(z**power)", data)
    X = np.column_stack([(data.x - data.x.mean()) / data.x.std(), data.z**2])
    assert_close(model.fit.coef, ols(X[1:], data.y[1:].to_numpy()).coef)
    assert "Rows dropped for a missing value: 1 of 60" in model.summary()


def test_a_cluster_label_goes_with_its_row(library):
    table = pd.DataFrame({"x": [0, 1, 9, 2, 3, 4], "y": [2, 3, None, 7, 8, 10], "c": [*"aadbbc"]})
    model = lm("y ~ x", library(table), cov=Cluster("c"))
    assert_close(model.fit.stderr, [0.445421149, 0.0916515139], 1e-9)


def test_order_by_orders_lags_and_newey_west_errors(data):
    ordered = data.sort_values("day")
    ordered["before"] = ordered.groupby("g").x.shift()
    fit = lm("y ~ lag(x)", data, by="g", order_by="day", cov=HAC(2)).fit
    for g, (_, rows) in enumerate(ordered.dropna().groupby("g")):
        assert_close(fit.stderr[g], ols(rows.before, rows.y, cov=HAC(2)).stderr)


@pytest.mark.parametrize(
    ("options", "weigh"),
    [
        ({"window": 8, "min_periods": 4}, lambda rows, days: rows < 8),
        ({"window": "expanding", "min_periods": 4}, lambda rows, days: rows >= 0),
        ({"window": "60d", "min_periods": 4}, lambda rows, days: days < 60),
        ({"halflife": "30d", "min_periods": 4}, lambda rows, days: 0.5 ** (days / 30)),
    ],
    ids=["rows", "expanding", "time", "halflife"],
)
@pytest.mark.filterwarnings("ignore::jaxols.FitWarning")
def test_windows_within_groups(data, library, options, weigh):
    if "window" not in options or options["window"] == "60d":
        data["day"] = data.day.dt.floor("7D")
    model = lm("y ~ x", library(data), by="g", order_by="day", **options)
    tidy, wanted, fitted = as_pandas(model.tidy()), [], pd.Series(np.nan, data.index)
    ordered = data.sort_values(["g", "day"], kind="stable")
    assert tidy[["g", "day"]][::2].to_numpy().tolist() == ordered[["g", "day"]].to_numpy().tolist()
    for _, group in ordered.groupby("g"):
        for i, row in enumerate(group.itertuples()):
            days = (row.day - group.day).dt.days.to_numpy()
            weights = weigh(i - np.arange(20), days) * (days >= 0)
            enough = np.count_nonzero(weights) >= 4
            wanted.append(
                np.polyfit(group.x, group.y, 1, w=weights**0.5) if enough else [np.nan] * 2
            )
            fitted[row.Index] = np.polyval(wanted[-1], row.x)
    assert_close(tidy.estimate, np.ravel(np.fliplr(wanted)), 1e-9)
    assert_close(as_pandas(model.augment()).fitted, fitted, 1e-9)
    assert_close(np.asarray(model.predict(library(data))), fitted, 1e-9)


def test_warming_up_is_no_cause_for_a_warning(data):
    for window in 8, "expanding":
        assert list(lm("y ~ x", data, by="g", window=window).keys()) == ["g", "row"]


def test_diagnose(data):
    checks, alone = lm("y ~ x + z", data, by="g").diagnose(), lm("y ~ x + z", data).diagnose()
    assert alone.names == ("x", "z")
    for g, (_, rows) in enumerate(data.groupby("g")):
        wanted = diagnose(rows[["x", "z"]], rows.y)
        assert_close(checks.cooks_distance[rows.index], wanted.cooks_distance)
        assert_close(checks.jarque_bera.statistic[g], wanted.jarque_bera.statistic)
        assert_close(checks[g].leverage, wanted.leverage)


def test_later_changes_to_the_table_do_not_reach_the_model(data):
    model = lm("y ~ x", data)
    before = model.augment()
    data.loc[0, "x"], data["y"] = 100.0, 0
    assert model.augment().equals(before)


@pytest.mark.parametrize(
    ("formula", "options", "error", "message"),
    [
        ("y ~ dya", {}, ValueError, "no column 'dya'. Did you mean 'day'"),
        ("y ~ log(W)", {}, ValueError, "no column 'W'. Did you mean 'w'"),
        ("y ~ x", {"by": "G"}, ValueError, "no column 'G'. Did you mean 'g'"),
        ("y ~ x +", {}, ValueError, "cannot be read"),
        ("x + z", {}, ValueError, "outcomes ~ predictors"),
        ("g ~ x", {}, TypeError, "outcome 'g' must be one column of numbers"),
        ("y ~ day", {}, TypeError, "Convert dates"),
        ("y ~ x", {"weights": np.ones(ROWS)}, TypeError, "weights takes the name of a column"),
        ("y ~ x", {"weights": "g"}, TypeError, "weights must be numbers"),
        ("y ~ center(x)", {"window": 9}, ValueError, "each window would see later"),
        ("y ~ I(x - x.mean())", {"window": 9}, ValueError, "each window would see later"),
        ("y ~ lag(x, -1)", {"window": 9}, ValueError, "each window see later"),
        ("y ~ x", {"window": "9d"}, TypeError, "needs order_by to name dates"),
        ("y ~ x", {"window": "3mo", "order_by": "day"}, ValueError, "fixed duration"),
        ("y ~ x", {"min_periods": 3}, ValueError, "min_periods needs a window"),
    ],
)
def test_bad_requests(data, formula, options, error, message):
    with pytest.raises(error, match=message):
        lm(formula, data, **options)


def test_numbers_read_as_text_and_clashing_names_are_refused(data, library):
    text = pd.DataFrame({"y": np.arange(5000.0), "price": np.arange(5000).astype(str)})
    with pytest.raises(ValueError, match="price would make 5,000 dummy columns"):
        lm("y ~ price", library(text))
    model = lm("y ~ x", library(data.assign(term=data.g, fitted=0)), by="term")
    for table, name in (model.tidy, "term"), (model.augment, "fitted"):
        with pytest.raises(ValueError, match=f"has a column '{name}', and so does data"):
            table()


def test_without_the_extra_it_says_how_to_install_it():
    code = "import sys; sys.modules['formulaic'] = None; import jaxols; jaxols.lm('y ~ x', None)"
    finished = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'jaxols.lm needs formulaic: pip install ".[frames]"' in finished.stderr


@pytest.mark.parametrize("term", ["x.shift(1)", "x.cumsum()", "I(x / x.max())", "bs(x, df=4)"])
def test_any_look_at_later_rows_is_refused(data, term):
    newest_first = data.sort_values("day", ascending=False)
    with pytest.raises(ValueError, match="reads later rows"):
        lm(f"y ~ {term}", newest_first, window=9, order_by="day")


def test_a_window_may_use_earlier_rows_and_the_callers_arrays(data):
    factor = data.w.to_numpy()  # noqa: F841
    wanted = lm("y ~ I(x.shift(1) * w)", data, window=9).fit.coef
    assert_close(lm("y ~ I(lag(x) * factor)", data, window=9).fit.coef, wanted)


def test_the_callers_series_must_have_the_index_of_the_data(data):
    shuffled = data.sample(frac=1, random_state=0)
    assert_close(lm("y ~ I(x - shuffled.z)", shuffled).fit.coef, lm("y ~ I(x - z)", data).fit.coef)
    with pytest.raises(ValueError, match="different indexes"):
        lm("y ~ I(x - data.z)", shuffled)


def test_predict_refuses_what_would_mean_something_else(data):
    with pytest.raises(ValueError, match="depends on the other rows"):
        lm("y ~ I(x - x.min())", data).predict(data[-2:])
    with pytest.raises(TypeError, match="'day' held datetime64 values in the fit"):
        lm("y ~ x", data, window=9, order_by="day").predict(data.astype({"day": str}))


@pytest.mark.parametrize(
    "names",
    [("growth %", "growth $"), ("cost", "unit cost"), ("0", "1"), ("class", "µg"), ("a.b", "m²")],
)
def test_any_name_works_in_backticks(data, names):
    a, b = names
    renamed = data[["y", "x", "w"]].set_axis(["y", a, b], axis=1)
    model, wanted = (
        lm(f"y ~ scale(`{a}`) + scale(`{b}`)", renamed),
        lm("y ~ scale(x) + scale(w)", data),
    )
    assert_close(model.predict(renamed[:3]), wanted.augment().fitted[:3])
    assert_close(lm(f"y ~ I(`{a}`/`{b}`)", renamed).fit.coef, lm("y ~ I(x/w)", data).fit.coef)
    assert lm(f"log(`{b}`) ~ .", renamed).terms == ["Intercept", "y", a]


def test_columns_named_by_numbers_are_not_passed_over(data):
    with pytest.raises(ValueError, match="Column names must be text"):
        lm("y ~ .", data[["y", "x"]].set_axis(["y", 0], axis=1))


@pytest.mark.parametrize(
    ("term", "dropped"),
    [
        ("I(x > 0)", 1),
        ("C(x > 0)", 1),
        ("I(a & ~b)", 1),
        ("x.fillna(0)", 0),
        ("C(g, levels=['b', 'a'])", 20),
    ],
)
def test_a_missing_input_does_not_join_the_baseline(data, term, dropped):
    data["a"], data["b"] = (data.z > 0).astype("boolean"), data.w > 1.5
    data.loc[0, "x"], data.loc[1, "a"] = np.nan, None
    model = lm(f"y ~ {term}", data)
    assert (model.dropped, model.predict(data).isna().sum(), len(model.terms)) == (
        dropped,
        dropped,
        2,
    )


def test_arrow_views_and_nanoseconds_and_pickles():
    table = pa.table(pl.DataFrame({"g": ["a"] * 5, "t": np.array(X) * 2**30 + 2**60 + 1, "y": Y}))
    model = pickle.loads(pickle.dumps(lm("y ~ np.abs(t)", table, by="g")))
    assert_close(model.tidy()["estimate"][1].as_py(), 2.1 / 2**30)
    assert_close(np.asarray(model.predict(table)), np.polyval(BASE[::-1], X))


def test_keys_match_across_precisions(data):
    data["key"] = np.where(data.f == "u", 0.1, 1.1)
    wanted = lm("y ~ x", data, by="key").augment().fitted
    for keys in data.key.astype(np.float32), data.key.map(lambda key: Decimal(str(key))):
        assert_close(lm("y ~ x", data.assign(key=keys), by="key").predict(data), wanted)
