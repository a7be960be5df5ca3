"""A Numba vector type of LANES floats that is held in SIMD registers.

The kernels sum a few shifted copies of a short row and keep the maximum. Automatic vectorisation stores every
partial sum in memory; with this type they stay in registers. LLVM lowers it to the target CPU's vector width.
Loads and stores are not bounds-checked, so callers pad their arrays by LANES.

Numba's cache tracks only the file that defines a kernel: after editing this file, delete `__pycache__`.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 16
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
IntrinsicDefinition = tuple[Any, Callable[..., Any]]


class LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


Lanes = LanesType()


@register_model(LanesType)
class LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _get_vector_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), _VECTOR.as_pointer())


@intrinsic
def load_vector(_typing: Any, array: Any, start: Any) -> IntrinsicDefinition:
    """Return array[start : start + LANES] of a contiguous float64 array."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_get_vector_pointer(context, builder, signature, args), align=8, typ=_VECTOR)

    return Lanes(array, types.intp), codegen


@intrinsic
def store_vector(_typing: Any, array: Any, start: Any, lanes: Any) -> IntrinsicDefinition:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _get_vector_pointer(context, builder, signature, args), align=8)
        return context.get_dummy_value()

    return types.none(array, types.intp, Lanes), codegen


@intrinsic
def broadcast_scalar(_typing: Any, value: Any) -> IntrinsicDefinition:
    """Return a vector with `value` in every lane."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        index_type = ir.IntType(32)
        first = builder.insert_element(ir.Constant(_VECTOR, ir.Undefined), args[0], index_type(0))
        return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(index_type, LANES), None))

    return Lanes(types.float64), codegen


@intrinsic
def multiply_add(_typing: Any, left: Any, right: Any, total: Any) -> IntrinsicDefinition:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function_type = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        fused = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.fmuladd.v{LANES}f64")
        return builder.call(fused, args)

    return Lanes(Lanes, Lanes, Lanes), codegen


@intrinsic
def select_maximum(
    _typing: Any, value: Any, index: Any, best: Any, best_index: Any, tolerance: Any
) -> IntrinsicDefinition:
    """Return (value, index) in the lanes where value - tolerance > best, and (best, best_index) elsewhere."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_greater = builder.fcmp_ordered(">", builder.fsub(args[0], args[4]), args[2])
        selected = [builder.select(is_greater, args[0], args[2]), builder.select(is_greater, args[1], args[3])]
        return context.make_tuple(builder, signature.return_type, selected)

    return types.UniTuple(Lanes, 2)(*[Lanes] * 5), codegen
