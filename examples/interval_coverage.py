"""How often each 95% interval holds the true slope, over 1,000 simulated data sets.

The data sets are a batch, so each cell of the table is one call.
"""

import numpy as np

import jaxols

SETS, ROWS, DRAWS, SLOPE = 1000, 120, 399, 2.0

rng = np.random.default_rng(0)
firm = np.arange(ROWS) // 4
x, noise = rng.normal(size=(2, SETS, ROWS))
shared_x, shared_noise = rng.normal(size=(2, SETS, ROWS // 4))[..., firm]
worlds = {
    "equal": (x, noise),
    "unequal": (x, noise * np.abs(x)),
    "clustered": (x + 2 * shared_x, noise + 2 * shared_noise),
}
methods = {
    "residual": {"scheme": "residual"},
    "pairs": {},
    "wild": {"scheme": "wild"},
    "pairs, studentized": {"interval": "studentized", "cov": "HC1"},
    "clusters": {"clusters": firm},
    "clusters, studentized": {"interval": "studentized", "cov": jaxols.Cluster(firm)},
}


def coverage(x: np.ndarray, errors: np.ndarray, options: dict) -> float:
    result = jaxols.bootstrap(x[..., None], SLOPE * x + errors, key=0, draws=DRAWS, **options)
    low, high = result.conf_int()[:, 1].T
    return np.mean((low < SLOPE) & (high > SLOPE))


print(f"{'Errors':22}", *(f"{name:>10}" for name in worlds))
table = {}
for name, options in methods.items():
    table[name] = [coverage(*world, options) for world in worlds.values()]
    print(f"{name:22}", *(f"{share:10.1%}" for share in table[name]))

np.testing.assert_allclose(table["clusters, studentized"], 0.95, atol=0.03)
