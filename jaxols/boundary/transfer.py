"""Handing arrays to JAX and back, without a change to JAX's global settings."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxols.boundary.inputs import Values
from jaxols.boundary.meshes import gathered
from jaxols.boundary.strided import Buffer


@contextmanager
def own_transfers() -> Iterator[None]:
    """The caller's transfer guard is not meant for the scalars and indices that we send."""
    with jax.transfer_guard_host_to_device("allow"):
        yield


@contextmanager
def eager_scope() -> Iterator[None]:
    """Compute at once, whatever trace the caller is in. One step may leave NaN for the next."""
    with jax.core.eval_context(), own_transfers(), jax.debug_nans(False):
        yield


@contextmanager
def numpy_scope() -> Iterator[None]:
    """Compute in 64 bits, at once and on the CPU, whatever mode the caller is in.

    NumPy's arrays are read where they lie: sending them to an accelerator takes longer than a fit.
    """
    with jax.enable_x64(True), eager_scope(), jax.default_device(host()):
        yield


@cache
def host() -> jax.Device:
    return jax.local_devices(backend="cpu")[0]


def any_jax(values: Iterable[Any]) -> bool:
    return any(isinstance(value, jax.Array) for value in values)


def any_traced(values: Iterable[Any]) -> bool:
    return any(isinstance(value, jax.core.Tracer) for value in values)


def on_one_cpu(values: Iterable[Any]) -> bool:
    """Whether each of the JAX arrays among `values` lies whole on a CPU."""
    arrays = (value for value in values if isinstance(value, jax.Array))
    return all([device.platform for device in array.devices()] == ["cpu"] for array in arrays)


def placed_like[T](values: Iterable[Any], results: T) -> T:
    """`results` as JAX arrays, on the device that one of `values` is committed to, if any."""
    if any_jax(jax.tree.leaves(results)):
        return results
    devices = [v.device for v in values if isinstance(v, jax.Array) and v.committed]
    return jax.device_put(results, next(iter(devices), None))


def on_device(values: Values) -> jax.Array:
    """A JAX array now. An eager backward pass would send NumPy's against the transfer guard."""
    if any_traced([values]):
        return jnp.asarray(values)
    # The mesh of a trace has no devices to put it on.
    with eager_scope(), jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
        return jnp.asarray(values)


def as_jax(values: Values) -> Buffer:
    """A buffer in JAX's current mode. NumPy data that must narrow keeps the rest in `low`.

    A sharded array that has come this far is one that every device needs whole.
    """
    if isinstance(values, jax.Array):
        return Buffer(gathered(values))
    narrow = jax.dtypes.canonicalize_dtype(values.dtype)
    if narrow == values.dtype:
        # A copy, because the caller may change its array while JAX is still at work.
        return Buffer(np.array(values, order="C"))
    with np.errstate(all="ignore"):
        high = values.astype(np.float32, order="C")
        low = np.where(np.isfinite(high), values - high.astype(np.float64), 0)
    return Buffer(high, low=np.asarray(low, np.float32, order="C"))


def fresh[T](tree: T) -> T:
    """New views of the NumPy leaves. JAX confuses one array object seen in both of its modes."""
    return jax.tree.map(lambda leaf: leaf.view() if isinstance(leaf, np.ndarray) else leaf, tree)


@contextmanager
def standard_promotion() -> Iterator[None]:
    """JAX's default rules for dtypes and ranks in this thread, however strict the caller's are."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield
