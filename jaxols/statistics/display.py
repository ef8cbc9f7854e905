"""A `Fit` in one line."""

import jax
import numpy as np

from jaxols.core.solution import Solution
from jaxols.core.status import Status
from jaxols.statistics import scalars


def describe(solution: Solution) -> str:
    coef = solution.outcome.coef
    if isinstance(coef, jax.core.Tracer) or not isinstance(coef, np.ndarray | jax.Array):
        return f"Fit(coef={coef!r})"
    if coef.ndim > 1:
        status = np.asarray(solution.outcome.flags) & int(~Status(0))
        counts = {"ok": np.sum(status == 0)} | {s.name: np.sum(status & s != 0) for s in Status}
        listed = ", ".join(f"{name}={n}" for name, n in counts.items() if n or name == "ok")
        return f"Fit(batch_shape={coef.shape[:-1]}, coefficients={coef.shape[-1]}, {listed})"
    solution = jax.tree.map(np.asarray, solution)
    with np.errstate(all="ignore"):
        r2, sigma = scalars.r2(np, solution), scalars.sigma(np, solution)
    shown = [f"{value:.6g}" for value in np.asarray(coef)]
    if len(shown) > 10:
        shown[6:-2] = ["..."]
    health = Status(int(scalars.status(np, solution))).name or "ok"
    return (
        f"Fit(coef=[{', '.join(shown)}], r2={r2:.4g}, sigma={sigma:.4g}, "
        f"nobs={solution.design.nobs}, status={health})"
    )
