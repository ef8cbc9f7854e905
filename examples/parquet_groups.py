"""Fit a price elasticity for each store from a folder of Parquet files, a file at a time.

Every store has rows in every file, and none of them is moved or collected.
"""

import tempfile
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd

import jaxols

STORES, MONTHS, SALES_A_MONTH = 200, 12, 50_000

rng = np.random.default_rng(0)
elasticity = rng.normal(-1.5, 0.4, STORES)


def month_of_sales() -> pd.DataFrame:
    store, price = rng.integers(STORES, size=SALES_A_MONTH), rng.uniform(2, 9, SALES_A_MONTH)
    day = rng.choice(["weekday", "weekend"], SALES_A_MONTH)
    demand = 5 + elasticity[store] * np.log(price) + 0.3 * (day == "weekend")
    units = np.exp(demand + rng.normal(0, 0.2, SALES_A_MONTH))
    return pd.DataFrame({"store": store, "price": price, "day": day, "units": units})


with tempfile.TemporaryDirectory() as folder:
    for month in range(MONTHS):
        month_of_sales().to_parquet(Path(folder) / f"{month:02}.parquet")
    model = jaxols.lm("log(units) ~ log(price) + day", dd.read_parquet(folder), by="store")

table = model.tidy().query("term == 'log(price)'")
print(table.nsmallest(5, "estimate").round(3).to_string(index=False))
np.testing.assert_allclose(table["estimate"], elasticity, atol=0.05)
