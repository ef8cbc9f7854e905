"""Time each public function and option through each way in, on inputs of random shapes.

Each case runs in a new process, beside the same work by hand in NumPy and under `jax.jit`. A peer
counts only if its answer agrees, and may work in float64 to get there. The worst come first.
"""

import argparse
import itertools
import multiprocessing
import random
import re
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow as pa

from harness.features import ARRAYS, FEATURES, TABLES, Feature
from harness.fresh import MEASURES_MEMORY, forget_peak, peak_resident_bytes
from harness.libraries import JAX
from harness.report import aligned, environment, number
from harness.samples import KINDS, Sample, Settings, draw
from harness.timing import Stopwatch

SIZES, DTYPES = ("large", "small"), ("float64", "float32")
STOPWATCH = Stopwatch(min_rounds=3, min_seconds=0.2)


class Case(NamedTuple):
    feature: str
    way: str
    size: str
    dtype: str
    kind: str
    seed: int


class Result(NamedTuple):
    case: Case
    shape: str
    first: float
    warm: float
    memory: float
    ratio: float
    """The fastest peer's time over jaxols's. NaN if none agrees."""
    growth: float

    def cells(self) -> dict[str, str]:
        figures = {
            "first s": self.first,
            "warm ms": 1e3 * self.warm,
            "peak MB": self.memory / 1e6,
            "vs fastest": self.ratio,
            "x 10 costs": self.growth,
        }
        named = dict(zip(Case._fields[:-1], self.case, strict=False), shape=self.shape)
        return named | {name: "" if x != x else number(x) for name, x in figures.items()}


def transformed(way: str, function: Callable[[Sample], Any], d: Sample, batched: bool) -> Any:
    """`function` of JAX arrays, as a call to time. Without a batch, `vmap` gets one of one."""
    if way == "grad":

        def loss(X: jax.Array, d: Sample) -> jax.Array:
            # A plain sum of residuals is zero, and would leave no gradient to compare.
            return jnp.square(jnp.nan_to_num(function(d._replace(X=X)))).sum()

        return JAX.bind(jax.jit(lambda d: jax.grad(loss)(d.X, d)), d)
    if way != "vmap":
        return JAX.bind(jax.jit(function) if way == "jit" else function, d)
    mapped = jax.vmap(function, (Sample(0, 0, 0, 0, 0, None),))
    if batched:
        return JAX.bind(jax.jit(mapped), d)
    one = Sample(*(array[None] for array in d[:-1]), d.codes)
    return JAX.bind(jax.jit(lambda d: mapped(d)[0]), one)


def as_table(way: str, d: Sample) -> Any:
    columns = {f"x{j}": np.ascontiguousarray(x) for j, x in enumerate(d.X.T)}
    columns |= {"y": d.y, "g": d.codes}
    if way == "polars":
        import polars

        return polars.DataFrame(columns)
    return pd.DataFrame(columns) if way == "pandas" else pa.table(columns)


def our_call(case: Case, feature: Feature, d: Sample, s: Settings) -> Callable[[], Any]:
    if case.way == "numpy":
        return partial(feature.ours, d, s)
    if case.way in ARRAYS:
        is_batch = feature.family in ("batch", "wide")
        return transformed(case.way, lambda d: feature.ours(d, s), d, is_batch)
    table, names = as_table(case.way, d), [f"x{j}" for j in range(d.X.shape[1])]
    if feature.ways == TABLES:
        return partial(feature.ours, table, s)
    X = table.select(names) if case.way == "pyarrow" else table[names]
    return partial(feature.ours, d._replace(X=X, y=table["y"], codes=table["g"]), s)


def peer_calls(case: Case, feature: Feature, d: Sample, s: Settings) -> Iterator[Callable[[], Any]]:
    """From arrays, a peer is given its column of ones for free. From a table it builds them."""
    k, ones = d.X.shape[-1], int(feature.ones)
    for dtype in dict.fromkeys([case.dtype, "float64"]):

        def peer(xp: Any, d: Sample, dtype: str = dtype) -> Any:
            wide = {name: xp.asarray(getattr(d, name), dtype) for name in ("X", "y")}
            return feature.peer(xp, d._replace(**wide), s)

        if case.way in TABLES:
            table = as_table(case.way, d)

            def of_table(table: Any = table, peer: Any = peer) -> Any:
                columns = [np.ones_like(d.y), *(np.asarray(table[f"x{j}"]) for j in range(k))]
                return peer(np, d._replace(X=np.array(columns).T, y=np.asarray(table["y"])))

            yield of_table
            continue
        given = d._replace(X=np.concatenate([np.ones_like(d.X[..., :ones]), d.X], -1))
        if case.way != "grad":
            yield partial(peer, np, given)
        if not feature.random:
            with jax.enable_x64(dtype == "float64"):
                call = transformed(
                    "grad" if case.way == "grad" else "jit", partial(peer, jnp), given, False
                )
                yield (lambda call=call: call()[..., ones:]) if case.way == "grad" else call


def agrees(ours: Any, theirs: Any, tolerance: float) -> bool:
    known = np.isfinite(ours)
    gap = np.linalg.norm(np.where(known, ours - np.asarray(theirs), 0))
    return bool(known.mean() > 0.5 and gap <= tolerance * np.linalg.norm(ours[known]))


def run(case: Case) -> Result:
    warnings.simplefilter("ignore")
    jax.config.update("jax_enable_compilation_cache", False)
    jax.config.update("jax_enable_x64", case.dtype == "float64")
    feature = FEATURES[case.feature]
    make = partial(draw, feature.family, case.kind, case.size, case.dtype, case.seed)
    d, s = make()
    call = our_call(case, feature, d, s)

    start = time.perf_counter()
    answer = np.asarray(call(), np.float64)
    first = time.perf_counter() - start
    before = forget_peak() if MEASURES_MEMORY else 0
    warm = STOPWATCH.time(call).seconds
    memory = peak_resident_bytes() - before if MEASURES_MEMORY else np.nan

    tolerance = 0.3 if feature.random else 1e-6 if case.dtype == "float64" else 1e-3
    times = [np.nan]
    for peer in peer_calls(case, feature, d, s):
        try:
            right = agrees(answer, peer(), tolerance)
        except np.linalg.LinAlgError:
            right = False
        times += [STOPWATCH.time(peer).seconds] if right else []
    growth = np.nan
    if (case.way, case.size) == ("numpy", "large"):
        growth = warm / STOPWATCH.time(our_call(case, feature, *make(0.1))).seconds
    shape = "x".join(map(str, [*d.y.shape[d.X.ndim - 1 :], *[s.draws] * (s.draws > 0), *d.X.shape]))
    return Result(case, shape, first, warm, memory, np.fmin.reduce(times) / warm, growth)


def cases(options: argparse.Namespace) -> Iterator[Case]:
    """The same seed gives a case the same data, whichever others are chosen."""
    for name, size in itertools.product(FEATURES, options.sizes):
        for way in FEATURES[name].ways if re.search(options.k, name) else ():
            rng = random.Random(f"{options.seed} {name} {way} {size}")
            dtype, kind, seed = rng.choice(DTYPES), rng.choice(KINDS), rng.getrandbits(32)
            for each in (DTYPES if options.both else [dtype]) if way in options.ways else ():
                yield Case(name, way, size, each, kind, seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="a pattern that the features' names must match")
    parser.add_argument("--ways", nargs="+", choices=ARRAYS + TABLES, default=ARRAYS + TABLES)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--both", action="store_true", help="both precisions, not one at random")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    # JAX is safe after `fork` until its back end starts, and this saves importing it each time.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["jaxols.frames.model"])
    results, failures = [], []
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for case, future in [(case, pool.submit(run, case)) for case in cases(options)]:
            if error := future.exception():
                error.add_note(f"In {case}")
                failures.append(error)
                print(*case, repr(error), file=sys.stderr)
                continue
            result = future.result()
            print(*result.cells().values(), file=sys.stderr)
            results.append(result)
    results.sort(key=lambda result: (result.case.size, np.nan_to_num(result.ratio)))
    print(aligned([result.cells() for result in results]), environment(), sep="\n\n")
    if failures:
        raise BaseExceptionGroup("Some cases failed", failures)


if __name__ == "__main__":
    main()
