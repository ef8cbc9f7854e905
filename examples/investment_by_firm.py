"""Grunfeld's (1958) investment equation for each firm, and across firms with Fama-MacBeth errors.

The data, 11 US firms from 1935 to 1954, comes with statsmodels.
"""

from statsmodels.datasets import grunfeld

import jaxols

data = grunfeld.load_pandas().data
formula = "invest ~ value + capital"

by_firm = jaxols.lm(formula, data, by="firm")
slopes = by_firm.tidy().pivot(index="firm", columns="term", values="estimate")
print(slopes.join(by_firm.glance().set_index("firm")["r2"]).round(3), end="\n\n")

# A regression across the firms in each year. The spread of its slopes gives their errors.
by_year = jaxols.lm(formula, data, by="year")
print("Fama-MacBeth, with two Newey-West lags:")
print(by_year.fama_macbeth(lags=2).round(4).to_string(index=False))
