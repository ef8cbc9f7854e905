"""Train features for few-shot classification, through a ridge head (Bertinetto et al., 2019).

Each task has five new classes and five examples of each. Only 4 of the 32 inputs tell classes
apart, and the network must find that out. Its head has 1,600 features and 25 rows, so jaxols
solves it in the dimension of the rows.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxols

WAYS, SHOTS, INPUTS, USEFUL, FEATURES = 5, 5, 32, 4, 1600
LABELS = jax.nn.one_hot(jnp.arange(WAYS * SHOTS) % WAYS, WAYS)

Parameters = dict[str, jax.Array]
rng = np.random.default_rng(0)


def draw_tasks(tasks: int) -> np.ndarray:
    """The examples to learn from and those to classify: (2, tasks, rows, inputs)."""
    useful = np.arange(INPUTS) < USEFUL
    centres = rng.normal(size=(tasks, WAYS, INPUTS)) * useful
    noise = rng.normal(size=(2, tasks, WAYS * SHOTS, INPUTS)) * np.where(useful, 0.3, 2.0)
    return (np.tile(centres, (SHOTS, 1)) + noise).astype(np.float32)


def loss(parameters: Parameters, tasks: jax.Array) -> tuple[jax.Array, jax.Array]:
    support, query = jnp.tanh((tasks * parameters["gates"]) @ parameters["layer"])
    head = jaxols.lstsq(support, LABELS[None], ridge=jnp.exp(parameters["log_ridge"]))
    logits = 10 * query @ head
    accuracy = jnp.mean(logits.argmax(-1) == LABELS.argmax(-1))
    return optax.softmax_cross_entropy(logits, LABELS[None]).mean(), accuracy


optimiser = optax.adam(0.03)


@jax.jit
def step(
    parameters: Parameters, state: optax.OptState, tasks: jax.Array
) -> tuple[Parameters, optax.OptState, jax.Array]:
    gradient, accuracy = jax.grad(loss, has_aux=True)(parameters, tasks)
    updates, state = optimiser.update(gradient, state)
    return optax.apply_updates(parameters, updates), state, accuracy


parameters = {
    "gates": jnp.ones(INPUTS),
    "layer": jnp.asarray(rng.normal(size=(INPUTS, FEATURES)) / INPUTS**0.5),
    "log_ridge": jnp.array(4.0, jnp.float32),
}
state = optimiser.init(parameters)

# Every step has new tasks, so its accuracy is on unseen classes.
accuracies = []
for _ in range(120):
    parameters, state, accuracy = step(parameters, state, draw_tasks(8))
    accuracies.append(float(accuracy))

before, after = np.mean(accuracies[:3]), np.mean(accuracies[-20:])
found = np.sort(np.argsort(-np.abs(parameters["gates"]))[:USEFUL])
print(f"accuracy on new classes: {before:.0%} at first, {after:.0%} after training")
print(f"the inputs with the widest gates: {found}")
assert before < 0.45 < 0.85 < after
np.testing.assert_array_equal(found, range(USEFUL))
