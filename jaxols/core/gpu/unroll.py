"""Turning a JAX function of small arrays into the code of one GPU thread.

XLA makes dozens of kernels of a small solve, and each passes its matrices through memory. Here an
array is a NumPy array of registers, so whatever only moves values costs no instruction. A `scan`
is unrolled, and a `while_loop` stays a loop.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import arith, memref, scf

from jaxols.core.gpu import instructions
from jaxols.core.gpu.instructions import Register, Scalar, apply, value_of

_INDEX = np.dtype(np.int64)


class Memory(NamedTuple):
    """An array that stays in the card's memory, in row-major order."""

    reference: ir.Value
    shape: tuple[int, ...]
    known: Any = None
    """Its values, unless it is traced."""

    def load(self, position: Scalar) -> Register:
        return Register(lambda: memref.load(self.reference, [as_index(position)]))


type Value = np.ndarray | Memory


def as_index(position: Scalar) -> ir.Value:
    return arith.index_cast(ir.IndexType.get(), value_of(position))


def evaluate(program: ClosedJaxpr, *arguments: Value, consts: Any = None) -> list[Any]:
    jaxpr = program.jaxpr
    consts = map(constants, program.consts) if consts is None else consts
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *arguments], strict=True))

    def read(atom: Any) -> Value:
        dtype = atom.aval.dtype
        return constants(atom.val, dtype) if isinstance(atom, Literal) else values[atom]

    for equation in jaxpr.eqns:
        results = _run(equation, [read(atom) for atom in equation.invars])
        results = results if equation.primitive.multiple_results else [results]
        for name, result in zip(equation.outvars, results, strict=True):
            values[name] = result if isinstance(result, Memory) else np.asarray(result, object)
    return [read(atom) for atom in jaxpr.outvars]


def _run(equation: JaxprEqn, operands: list[Any]) -> Any:
    name, params = equation.primitive.name, equation.params
    dtypes = [atom.aval.dtype for atom in equation.invars]  # type: ignore[attr-defined]
    result: Any = equation.outvars[0].aval
    if name == "reshape" and isinstance(operands[0], Memory):
        return operands[0]._replace(shape=result.shape)
    if name == "gather":
        return _gather(operands[0], _registers(operands[1]), dtypes[1], params)
    if name in ("jit", "custom_jvp_call"):
        return evaluate(params["jaxpr" if name == "jit" else "call_jaxpr"], *operands)
    if name == "while":
        return _loop(operands, **params)

    arrays = [_registers(operand) for operand in operands]
    if name in instructions.ELEMENTWISE:
        return _map(partial(apply, name, dtypes[-1], result.dtype), *arrays)
    if name in _COMBINERS:
        combine = partial(apply, _COMBINERS[name], result.dtype, result.dtype)
        terms = _by_term(arrays[0], params["axes"])
        start = constants(np.full(result.shape, name == "reduce_and"), result.dtype)
        return reduce(partial(_map, combine), terms) if terms else start
    if name in _MOVES:
        return _MOVES[name](arrays, result, params)
    return _OTHERS[name](*arrays, **params)


def _array(scalars: Any, shape: tuple[int, ...]) -> np.ndarray:
    return np.fromiter(scalars, object).reshape(shape)


def _map(function: Callable[..., Scalar], *arrays: np.ndarray) -> np.ndarray:
    together = np.broadcast(*arrays)
    return _array(itertools.starmap(function, together), together.shape)


def constants(values: Any, dtype: np.dtype | None = None) -> np.ndarray:
    values = np.asarray(values, dtype)
    return _array(values.flat, values.shape)


def _registers(value: Value) -> np.ndarray:
    if not isinstance(value, Memory):
        return value
    if value.known is not None:
        return constants(jax.device_get(value.known)).reshape(value.shape)
    return _map(value.load, constants(np.arange(np.prod(value.shape, dtype=int)))).reshape(
        value.shape
    )


def _computed(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The same arrays, with all that they wait for emitted now."""
    for scalar in itertools.chain.from_iterable(array.flat for array in arrays):
        if isinstance(scalar, Register):
            scalar.get()
    return list(arrays)


def _by_term(array: np.ndarray, axes: Sequence[int]) -> list[np.ndarray]:
    moved = np.moveaxis(array, axes, range(len(axes)))
    return [moved[(*index, ...)] for index in np.ndindex(moved.shape[: len(axes)])]


def _reduce(*arrays: np.ndarray, jaxpr: ClosedJaxpr, dimensions: Sequence[int], **_: Any) -> Any:
    """Term by term across all the operands, so that a row is finished before the next is read."""
    half = len(arrays) // 2
    sums = arrays[half:]
    for terms in zip(*(_by_term(array, dimensions) for array in arrays[:half]), strict=True):
        sums = _computed(evaluate(jaxpr, *sums, *terms))  # type: ignore[assignment]
    shape = np.delete(arrays[0].shape, dimensions)
    return [np.broadcast_to(total, shape) for total in sums]


def _scan(*arrays: np.ndarray, jaxpr: ClosedJaxpr, length: int, **_: Any) -> list[np.ndarray]:
    """Only as `fori_loop` makes it, with no input or output for each step."""
    split = len(arrays) - len(jaxpr.out_avals)
    state = list(arrays[split:])
    for _step in range(length):
        state = _computed(evaluate(jaxpr, *arrays[:split], *state))
    return state


def _loop(
    operands: list[Value],
    *,
    cond_jaxpr: ClosedJaxpr,
    body_jaxpr: ClosedJaxpr,
    cond_nconsts: int,
    body_nconsts: int,
) -> list[np.ndarray]:
    # What was first needed inside the loop would not be defined after it.
    _computed([operand for operand in operands if not isinstance(operand, Memory)])
    split = cond_nconsts + body_nconsts
    state = [_registers(operand) for operand in operands[split:]]

    def flat(arrays: Sequence[np.ndarray]) -> list[ir.Value]:
        return [value_of(scalar) for array in arrays for scalar in array.flat]

    def shaped(values: Any) -> list[np.ndarray]:
        registers = map(Register.holding, list(values))
        return [_array(itertools.islice(registers, a.size), a.shape) for a in state]

    start = flat(state)
    types = [value.type for value in start]
    loop = scf.WhileOp(types, start)
    with ir.InsertionPoint(before := loop.before.blocks.append(*types)):
        again = evaluate(cond_jaxpr, *operands[:cond_nconsts], *shaped(before.arguments))
        scf.ConditionOp(*flat(again), list(before.arguments))
    with ir.InsertionPoint(after := loop.after.blocks.append(*types)):
        scf.YieldOp(
            flat(evaluate(body_jaxpr, *operands[cond_nconsts:split], *shaped(after.arguments)))
        )
    return shaped(loop.results)


def _gather(source: Value, starts: np.ndarray, dtype: np.dtype, params: dict[str, Any]) -> Any:
    """Slices along the first axis. They may start anywhere in memory, but not among registers."""
    numbers, sizes = params["dimension_numbers"], params["slice_sizes"]
    assert (numbers.start_index_map, sizes[1:]) == ((0,), source.shape[1:]), params
    sizes = sizes[len(numbers.collapsed_slice_dims) :]
    stride, within = np.prod(source.shape[1:], dtype=_INDEX), np.arange(np.prod(sizes, dtype=int))

    def element(start: Scalar, offset: np.int64) -> Scalar:
        position: Any = apply("add", _INDEX, _INDEX, start, offset)
        return source.load(position) if isinstance(source, Memory) else source.flat[position]

    starts = _map(partial(apply, "convert_element_type", dtype, _INDEX), starts)
    starts = _map(lambda start: apply("mul", _INDEX, _INDEX, start, stride), starts)
    slices = _map(element, starts, constants(within)).reshape(starts.shape[:-1] + sizes)
    return np.moveaxis(slices, range(-len(sizes), 0), numbers.offset_dims)


def _broadcast(arrays: list[np.ndarray], result: Any, params: dict[str, Any]) -> np.ndarray:
    new_axes = set(range(result.ndim)) - set(params["broadcast_dimensions"])
    return np.broadcast_to(np.expand_dims(arrays[0], tuple(new_axes)), result.shape)


def _slice(arrays: list[np.ndarray], result: Any, params: dict[str, Any]) -> np.ndarray:
    steps = params["strides"] or [1] * result.ndim
    index: Any = *map(slice, params["start_indices"], params["limit_indices"], steps), ...
    return arrays[0][index]


def _dynamic_slice(arrays: list[np.ndarray], result: Any, _: object) -> np.ndarray:
    starts = [int(start[()]) for start in arrays[1:]]
    return arrays[0][tuple(slice(at, at + n) for at, n in zip(starts, result.shape, strict=True))]


def _pad(arrays: list[np.ndarray], result: Any, params: dict[str, Any]) -> np.ndarray:
    padded = np.broadcast_to(arrays[1], result.shape).copy()
    pairs = zip(params["padding_config"], result.shape, strict=True)
    padded[tuple(slice(low, n - high, gap + 1) for (low, high, gap), n in pairs)] = arrays[0]
    return padded


def _shuffle(values: np.ndarray, lane: np.ndarray) -> np.ndarray:
    def emit(*operands: Scalar) -> Register:
        return Register.holding(instructions.shuffle(*map(value_of, operands)))

    return _map(emit, values, lane)


def _multiply_add(*arrays: np.ndarray) -> np.ndarray:
    operands = [value_of(scalar) for array in arrays for scalar in array.flat]
    return _array(map(Register.holding, instructions.multiply_add(operands)), (2, 2))


_COMBINERS = {"reduce_sum": "add", "reduce_and": "and", "reduce_or": "or"}
_MOVES: dict[str, Callable[[list[np.ndarray], Any, dict[str, Any]], Any]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda arrays, _, params: np.concatenate(arrays, params["dimension"]),
    "dynamic_slice": _dynamic_slice,
    "iota": lambda _, result, p: constants(np.indices(result.shape)[p["dimension"]], result.dtype),
    "optimization_barrier": lambda arrays, *_: arrays,
    "pad": _pad,
    "reshape": lambda arrays, result, _: arrays[0].reshape(result.shape),
    "slice": _slice,
    "squeeze": lambda arrays, result, _: arrays[0].reshape(result.shape),
    "stack": lambda arrays, _, params: np.stack(arrays, params["axis"]),
    "transpose": lambda arrays, _, params: arrays[0].transpose(params["permutation"]),
    "unstack": lambda arrays, _, params: _by_term(arrays[0], [params["axis"]]),
}
_OTHERS: dict[str, Callable[..., Any]] = {
    "reduce": _reduce,
    "scan": _scan,
    "warp_shuffle": _shuffle,
    "warp_multiply_add": _multiply_add,
}
