"""JAX's elementwise primitives as single instructions of one GPU thread."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import arith, math
from jax.interpreters.mlir import dtype_to_ir_type
from jaxlib.mlir.dialects import llvm


class Register:
    """A value that is computed where it is first needed, so that few are alive at once."""

    __slots__ = "_emit", "_value"

    def __init__(self, emit: Callable[[], ir.Value]) -> None:
        self._emit, self._value = emit, None

    @staticmethod
    def holding(value: ir.Value) -> "Register":
        return Register(lambda: value)

    def get(self) -> ir.Value:
        if self._value is None:
            self._value = self._emit()
        return self._value


type Scalar = Register | np.generic


def type_of(dtype: np.dtype) -> ir.Type:
    if dtype.kind in "iu":
        return ir.IntegerType.get_signless(8 * dtype.itemsize)
    return dtype_to_ir_type(dtype)


def value_of(scalar: Scalar) -> ir.Value:
    if isinstance(scalar, Register):
        return scalar.get()
    number = float(scalar) if _is_float(scalar.dtype) else int(scalar)
    return arith.constant(type_of(scalar.dtype), number)


def apply(name: str, given: np.dtype, result: np.dtype, *operands: Scalar) -> Scalar:
    """The primitive `name`, on operands of the `given` type. Constants give a constant."""
    if name == "select_n" and not isinstance(operands[0], Register):
        return operands[1 + int(operands[0])]
    if not any(isinstance(operand, Register) for operand in operands):
        with np.errstate(all="ignore"):
            return np.asarray(_on_constants(name, result, *operands)).astype(result)[()]
    return Register(lambda: _emit(name, given, result, *map(value_of, operands)))


def shuffle(value: ir.Value, lane: ir.Value) -> ir.Value:
    """The float64 `value` of another lane of the warp."""
    code = (
        "{ .reg .b32 a, b; mov.b64 {a, b}, $1; shfl.sync.idx.b32 a, a, $2, 31, -1; "
        "shfl.sync.idx.b32 b, b, $2, 31, -1; mov.b64 $0, {a, b}; }"
    )
    return llvm.inline_asm(value.type, [value, lane], code, "=d,d,r", has_side_effects=True)


def multiply_add(operands: Sequence[ir.Value]) -> list[ir.Value]:
    """The tensor cores' product of float64 matrices: see `warp.multiply_add`."""
    code = (
        "mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 "
        "{$0, $1, $2, $3}, {$4, $5}, {$6}, {$7, $8, $9, $10};"
    )
    four = ir.Type.parse("!llvm.struct<(f64, f64, f64, f64)>")
    result = llvm.inline_asm(
        four, operands, code, "=d," * 4 + "d," * 6 + "d", has_side_effects=True
    )
    return [llvm.extractvalue(ir.F64Type.get(), result, [i]) for i in range(4)]


def _is_float(dtype: np.dtype) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.floating))


def _fused(operation: Callable[..., ir.Value]) -> Callable[..., ir.Value]:
    return lambda a, b: operation(a, b, fastmath=arith.FastMathFlags.contract)


def _truncating_divide(a: Any, b: Any) -> Any:
    return a / b if _is_float(a.dtype) else (a - np.fmod(a, b)) // b


# For constants, for floats, and for signed integers or booleans.
_OPERATIONS: dict[str, tuple[Any, Any, Any]] = {
    "add": (np.add, _fused(arith.addf), arith.addi),
    "sub": (np.subtract, _fused(arith.subf), arith.subi),
    "mul": (np.multiply, _fused(arith.mulf), arith.muli),
    "div": (_truncating_divide, arith.divf, arith.divsi),
    "rem": (np.fmod, None, arith.remsi),
    "max": (np.maximum, arith.maximumf, arith.maxsi),
    "min": (np.minimum, arith.minimumf, arith.minsi),
    "and": (np.bitwise_and, None, arith.andi),
    "or": (np.bitwise_or, None, arith.ori),
    "not": (np.invert, None, lambda a: arith.xori(a, arith.constant(a.type, -1))),
    "shift_left": (np.left_shift, None, arith.shli),
    "shift_right_arithmetic": (np.right_shift, None, arith.shrsi),
    "sign": (np.sign, None, lambda a: llvm.intr_scmp(a.type, a, arith.constant(a.type, 0))),
    "neg": (np.negative, arith.negf, None),
    "abs": (np.abs, math.absf, None),
    "floor": (np.floor, math.floor, None),
    "log": (np.log, math.log, None),
    "sqrt": (np.sqrt, math.sqrt, None),
    "rsqrt": (lambda a: 1 / np.sqrt(a), math.rsqrt, None),
    "square": (np.square, lambda a: _fused(arith.mulf)(a, a), None),
    "select_n": (None, *[lambda which, no, yes: arith.select(which, yes, no)] * 2),
}
_COMPARISONS: dict[str, tuple[Any, str, str]] = {
    "eq": (np.equal, "OEQ", "eq"),
    "ne": (np.not_equal, "UNE", "ne"),
    "lt": (np.less, "OLT", "slt"),
    "le": (np.less_equal, "OLE", "sle"),
    "gt": (np.greater, "OGT", "sgt"),
    "ge": (np.greater_equal, "OGE", "sge"),
}
ELEMENTWISE = {*_OPERATIONS, *_COMPARISONS, "convert_element_type", "bitcast_convert_type"}


def _on_constants(name: str, result: np.dtype, *operands: Any) -> Any:
    if name == "convert_element_type":
        return operands[0]
    if name == "bitcast_convert_type":
        return operands[0].view(result)
    return (_OPERATIONS.get(name) or _COMPARISONS[name])[0](*operands)


def _emit(name: str, given: np.dtype, result: np.dtype, *values: ir.Value) -> ir.Value:
    if name == "convert_element_type":
        return _convert(values[0], given, result)
    if name == "bitcast_convert_type":
        return arith.bitcast(type_of(result), *values)
    if name in _OPERATIONS:
        return _OPERATIONS[name][1 if _is_float(given) else 2](*values)
    if _is_float(given):
        return arith.cmpf(arith.CmpFPredicate[_COMPARISONS[name][1]], *values)
    return arith.cmpi(arith.CmpIPredicate[_COMPARISONS[name][2]], *values)


def _convert(value: ir.Value, given: np.dtype, result: np.dtype) -> ir.Value:
    to, widens, signed = type_of(result), result.itemsize > given.itemsize, given.kind == "i"
    if to == value.type:
        return value
    if _is_float(given) and _is_float(result):
        return (arith.extf if widens else arith.truncf)(to, value)
    if _is_float(result):
        return (arith.sitofp if signed else arith.uitofp)(to, value)
    if _is_float(given):
        # Like XLA's, this conversion saturates.
        return llvm.call_intrinsic(to, "llvm.fptosi.sat", [value], [], [])
    return ((arith.extsi if signed else arith.extui) if widens else arith.trunci)(to, value)
