"""Bootstrap a regression: 50,000 resamples of the US states, fitted in one call.

The data is in the public domain; data/README.md gives its sources.
"""

import statistics
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np

import jaxols

RESAMPLES = 50_000
PREDICTORS = ["hs_grad", "single", "urban"]

states = np.genfromtxt(Path(__file__).parent / "data/us_states_2009.csv", delimiter=",", names=True)
rows = np.random.default_rng(0).integers(len(states), size=(RESAMPLES, len(states)))
X = np.column_stack([states[name] for name in PREDICTORS])[rows]  # (resamples, states, predictors)
y = states["poverty"][rows]  # (resamples, states)

start = timeit.default_timer()
fit = jaxols.ols(X, y)
first_call = timeit.default_timer() - start

print(f"poverty ~ {' + '.join(PREDICTORS)}, on {RESAMPLES:,} resamples of {len(states)} rows\n")
print(f"{'':14}{'median':>9}{'2.5%':>9}{'97.5%':>9}")
estimates = dict(zip(["intercept", *PREDICTORS], fit.coef.T, strict=True))
for name, draws in (estimates | {"MLE variance": fit.sigma2_mle, "R-squared": fit.r2}).items():
    print(f"{name:14}" + "".join(f"{q:9.3f}" for q in np.percentile(draws, [50, 2.5, 97.5])))


# The rest times that call against NumPy's fastest route, the batched normal equations.

design = np.insert(X, 0, 1, axis=-1)


def with_jaxols() -> tuple[np.ndarray, ...]:
    fit = jaxols.ols(X, y)
    return fit.coef, fit.sigma2_mle, fit.r2


def with_numpy() -> np.ndarray:
    return np.linalg.solve(design.mT @ design, design.mT @ y[..., None])[..., 0]


def per_second(fit_all: Callable[[], object]) -> float:
    return RESAMPLES / statistics.median(timeit.repeat(fit_all, number=1, repeat=9))


np.testing.assert_allclose(fit.coef, with_numpy(), atol=1e-6)
print(f"\njaxols {per_second(with_jaxols):12,.0f} regressions/s, with variance and R-squared")
print(f"NumPy  {per_second(with_numpy):12,.0f} regressions/s, coefficients alone")
print(f"jaxols compiles once for each shape, so its first call took {first_call:.1f} s.")
