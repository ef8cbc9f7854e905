"""Fit sums of exponentials by variable projection (Golub and Pereyra, 1973).

500 noisy curves share three decay rates, and each has amplitudes of its own. For given rates the
amplitudes are a regression, so the optimiser sees three unknowns and not 1,503.
"""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize

import jaxols

jax.config.update("jax_enable_x64", True)

RATES = np.array([0.3, 1.5, 6.0])

rng = np.random.default_rng(0)
time = np.linspace(0, 8, 200)
amplitudes = rng.uniform(0, 2, size=(3, 500))
curves = np.exp(-np.outer(time, RATES)) @ amplitudes + 0.01 * rng.normal(size=(200, 500))


def fit_amplitudes(log_rates: jax.Array) -> jaxols.Fit:
    return jaxols.ols(jnp.exp(-jnp.outer(time, jnp.exp(log_rates))), curves, intercept=False)


@jax.jit
@jax.value_and_grad
def loss(log_rates: jax.Array) -> jax.Array:
    return jnp.log(fit_amplitudes(log_rates).rss.sum())


best = scipy.optimize.minimize(loss, np.log([0.1, 1.0, 2.0]), jac=True)
log_rates = jnp.sort(best.x)
fit = fit_amplitudes(log_rates)

print(f"true rates      {RATES}")
print(f"recovered rates {np.exp(log_rates).round(3)} after {best.nfev} evaluations")
print(f"noise           {fit.sigma.mean():.4f}, where the truth is 0.01")
np.testing.assert_allclose(np.exp(log_rates), RATES, rtol=0.01)
np.testing.assert_allclose(fit.coef.T, amplitudes, atol=0.1)
