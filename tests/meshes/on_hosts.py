"""One of two processes that each hold half of the rows. Arguments: the port, and its number."""

import sys
from functools import partial

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from jaxlib import _jax

import jaxols

# Gloo would listen on the address of the host's name, and JAX has no setting for that.
_jax.make_gloo_tcp_collectives = partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
address, number = f"127.0.0.1:{sys.argv[1]}", int(sys.argv[2])
jax.distributed.initialize(
    address, 2, number, coordinator_bind_address=address, cluster_detection_method="deactivate"
)
rng = np.random.default_rng(0)
X, y = rng.normal(size=(200, 3)), rng.normal(size=200)
by_row = NamedSharding(jax.make_mesh((2,), ("rows",)), PartitionSpec("rows"))
own = [jax.make_array_from_process_local_data(by_row, np.split(a, 2)[number]) for a in (X, y)]

fit = jaxols.ols(*own)
coef, rss, *_ = np.linalg.lstsq(np.column_stack([np.ones(200), X]), y)
assert not own[0].is_fully_addressable
np.testing.assert_allclose([*np.asarray(fit.coef), fit.rss], [*coef, *rss], 1e-12)
print("agreed on", int(fit.nobs), "rows")
