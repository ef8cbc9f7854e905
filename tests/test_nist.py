"""NIST's certified regressions, with default options."""

from fractions import Fraction

import numpy as np
import pytest

from jaxols import ols
from tests.support import reference_json, reference_table

SETS = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
SETS += [f"Wampler{number}" for number in range(1, 6)]
ORDERS = 64


def correct_digits(got, certified):
    """NIST's log relative error, at its worst. It is the absolute error where zero is certified."""
    certified = np.asarray(certified)
    error = np.abs(got - certified) / np.where(certified == 0, 1, np.abs(certified))
    return -np.log10(np.maximum(error.max(), 1e-15))


def fit_in_many_row_orders(name):
    about = reference_json("nist/certified.json")["sets"][name]
    table, model = reference_table(f"nist/{name}.csv"), about["model"]
    if model["degree"] is None:
        X = np.column_stack([table[column] for column in model["columns"]])
    else:
        # Correctly rounded powers: the design that R and the other peers were given.
        powers = range(1, model["degree"] + 1)
        X = np.array([[float(Fraction(x) ** power) for power in powers] for x in table["x"]])
    rows = np.arange(len(X))
    orders = np.random.default_rng(0).permuted(np.tile(rows, (ORDERS, 1)), axis=1)
    orders[:4] = rows, rows[::-1], np.argsort(X[:, 0]), np.argsort(-np.abs(table["y"]))
    return ols(X[orders], table["y"][orders], intercept=model["intercept"]), about


@pytest.mark.parametrize("name", SETS)
def test_certified_digits_in_any_row_order(name):
    fit, about = fit_in_many_row_orders(name)
    certified, r = about["certified"], about["lre"]["peers"]["r_lm"]
    least = 7 if name == "Filip" else 0
    assert fit.ok.all()
    assert correct_digits(fit.coef, certified["coef"]) >= max(min(12, r["coef"] - 1), least)
    needed = max(min(12, r["se"] - 1), least)
    assert correct_digits(fit.stderr, certified["se"]) >= needed
    assert correct_digits(fit.sigma, certified["residual_sd"]) >= needed
    assert correct_digits(fit.r2, certified["r2"]) >= needed
