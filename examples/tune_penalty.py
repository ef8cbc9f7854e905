"""Tune a ridge penalty by gradient descent on the held-out error of 400 regressions.

Slopes are drawn with variance 1/16 and noise with variance 1, so the best penalty is their ratio.
"""

import jax
import jax.numpy as jnp
import numpy as np

import jaxols

BEST = 16.0

rng = np.random.default_rng(0)
X = rng.normal(size=(400, 140, 20))
slopes = rng.normal(size=(400, 20, 1)) / BEST**0.5
y = 5 + (X @ slopes)[..., 0] + rng.normal(size=(400, 140))
train, held_out = (X[:, :40], y[:, :40]), (X[:, 40:], y[:, 40:])


@jax.value_and_grad
def held_out_error(log_ridge: jax.Array) -> jax.Array:
    fit = jaxols.ols(*train, ridge=jnp.exp(log_ridge))
    return fit.sse(*held_out).mean() / 100


log_ridge = jnp.zeros(())
for step in range(41):
    error, slope = held_out_error(log_ridge)
    if step % 10 == 0:
        print(f"step {step:2}: ridge {jnp.exp(log_ridge):6.2f}, held-out error {error:.4f}")
    log_ridge -= 3 * slope

np.testing.assert_allclose(jnp.exp(log_ridge), BEST, rtol=0.1)
