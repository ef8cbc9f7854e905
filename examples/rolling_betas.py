"""The market beta of three simulated stocks over the last 180 days, with a plot.

Usage: python examples/rolling_betas.py [picture.png]
"""

import sys

import numpy as np
import pandas as pd

import jaxols

rng = np.random.default_rng(0)
days = pd.bdate_range("2020-01-01", "2024-12-31")
market, time = rng.normal(0, 0.01, len(days)), np.linspace(0, 1, len(days))
betas = {"steady": 0.4 + 0 * time, "drifting": 0.8 + 0.6 * time, "sudden": 2 - (time > 0.5)}
returns = pd.concat(
    pd.DataFrame({"stock": name, "day": days, "market": market, "beta": beta})
    for name, beta in betas.items()
)
returns["gain"] = returns.beta * returns.market + rng.normal(0, 0.006, len(returns))
# A tenth of the days have no trade, so the rows are unevenly spaced.
returns = returns.sample(frac=0.9, random_state=0)

model = jaxols.lm(
    "gain ~ market", returns, by="stock", order_by="day", window="180d", min_periods=60
)
latest = model.tidy().query("term == 'market'").groupby("stock").tail(1)
print(latest[["stock", "day", "estimate", "conf_low", "conf_high"]].to_string(index=False))

ax = jaxols.plot.coefficients(model, terms="market")
ax.set_ylabel("Beta")
if len(sys.argv) > 1:
    ax.figure.savefig(sys.argv[1], dpi=80, metadata={"Software": None})
