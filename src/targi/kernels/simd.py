"""A fixed-width float32 vector for Numba, so that kernels read like their formulas and compile to SIMD code.

`view_as_vectors(tensor, width)` presents a tensor to Numba as an array whose items are vectors. The width is part of
that array's type, so Numba compiles, and caches, one kernel for each width in use.

The operations are Numba intrinsics, which only kernels can call. Each definition receives a typing context and the
Numba types of its arguments, and returns its signature and a function that generates its LLVM IR.
"""

# The Numba classes that this module extends have no annotations.
# mypy: allow-untyped-calls

import operator
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self, cast

import numpy as np
from llvmlite import ir
from numba import extending
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.typing.templates import Signature
from numba.extending import models, overload, register_model

if TYPE_CHECKING:
    from torch import Tensor

FMA_FLAGS = ("contract",)  # allow LLVM to fuse a multiplication and an addition
FLOAT_BYTES = 4
MANTISSA_BITS = 23
EXPONENT_BIAS = 127
MIN_EXP_ARGUMENT = -60.0  # keeps the results of `compute_exp`, and products with them, out of the slow subnormal range

type IRValues = Sequence[ir.Value]


class FloatVector(Protocol):
    """The static type of a vector within a kernel. Arithmetic is lane by lane."""

    def __add__(self, other: Self) -> Self: ...
    def __sub__(self, other: Self) -> Self: ...
    def __mul__(self, other: Self) -> Self: ...
    def __truediv__(self, other: Self) -> Self: ...


class FloatVectorType(types.Type):
    """The Numba type of a vector of `width` float32 lanes."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.llvm_type = ir.VectorType(ir.FloatType(), width)
        super().__init__(f"FloatVector{width}")


@register_model(FloatVectorType)
class _FloatVectorModel(models.PrimitiveModel):
    def __init__(self, manager: object, vector_type: FloatVectorType) -> None:
        super().__init__(manager, vector_type, vector_type.llvm_type)


class Intrinsic[ResultT](NamedTuple):
    """The result of an intrinsic's definition. `ResultT` is the static type of what a kernel gets from calling it."""

    signature: Signature
    generate_code: Callable[[BaseContext, ir.IRBuilder, Signature, IRValues], ir.Value]


def define_intrinsic[ResultT](
    definition: Callable[..., Intrinsic[ResultT]], *, prefer_literal: bool = False
) -> Callable[..., ResultT]:
    """Apply `numba.extending.intrinsic`, whose stubs describe the definition and not what a kernel calls."""
    return cast(Callable[..., ResultT], extending.intrinsic(prefer_literal=prefer_literal)(definition))


def view_as_vectors(tensor: Tensor, width: int) -> np.ndarray:
    """View a float32 tensor `[A, B * width]` as vectors `[A, B]`. It is copied only if it is not contiguous."""
    return tensor.detach().contiguous().numpy().view(_get_vector_dtype(width))


@cache
def _get_vector_dtype(width: int) -> np.dtype:
    """Return the same object for each `width`, because Numba's dispatcher recognises it faster than an equal one."""
    return np.dtype([("lanes", np.float32, (width,))])


def _get_item_type(array: types.Array) -> FloatVectorType:
    """Return the vector type of the items of an array that `view_as_vectors` gave."""
    return FloatVectorType(cast(types.Record, array.dtype).size // FLOAT_BYTES)


def _emit_item_pointer(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: IRValues) -> ir.Value:
    """Return a pointer to the vector `array[row, column]`, given those as the first three arguments."""
    array_type = signature.args[0]
    array = context.make_array(array_type)(context, builder, values[0])
    indices = [context.cast(builder, values[index], signature.args[index], types.intp) for index in (1, 2)]
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, indices)
    return builder.bitcast(pointer, _get_item_type(array_type).llvm_type.as_pointer())


def _emit_flat_pointer(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: IRValues, vector_type: FloatVectorType
) -> ir.Value:
    """Return a pointer to the vector that begins at `array.flat[start]`, given those as the first two arguments."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    start = context.cast(builder, values[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(array.data, [start]), vector_type.llvm_type.as_pointer())


def _emit_shuffle(builder: ir.IRBuilder, vector: ir.Value, lanes: list[int]) -> ir.Value:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes))


def _emit_fold(builder: ir.IRBuilder, vector: ir.Value, width: int, output_width: int) -> ir.Value:
    """Sum a vector's slices of `output_width` lanes, as a tree with one level for each prime factor of their number."""
    while width > output_width:
        part_count = next(count for count in range(2, width + 1) if width // output_width % count == 0)
        width //= part_count
        lane_ranges = [range(index * width, (index + 1) * width) for index in range(part_count)]
        parts = [_emit_shuffle(builder, vector, list(lanes)) for lanes in lane_ranges]
        vector = parts[0]
        for part in parts[1:]:
            vector = builder.fadd(vector, part)
    return vector


def _emit_polynomial(builder: ir.IRBuilder, x: ir.Value, coefficients: Sequence[float]) -> ir.Value:
    """Evaluate a polynomial by Horner's method. `coefficients` start with that of the highest power."""
    result = _splat_constant(x.type, coefficients[0])
    for coefficient in coefficients[1:]:
        product = builder.fmul(result, x, flags=FMA_FLAGS)
        result = builder.fadd(product, _splat_constant(x.type, coefficient), flags=FMA_FLAGS)
    return result


def _splat_constant(llvm_type: ir.VectorType, value: float) -> ir.Constant:
    return ir.Constant(llvm_type, [value] * llvm_type.count)


@define_intrinsic
def load(_: object, array: types.Array, row: types.Integer, column: types.Integer) -> Intrinsic[FloatVector]:
    """Return the vector `array[row, column]`."""

    def generate_code(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: IRValues) -> ir.Value:
        return builder.load(_emit_item_pointer(context, builder, signature, values), align=FLOAT_BYTES)

    return Intrinsic(_get_item_type(array)(array, row, column), generate_code)


@define_intrinsic
def store(
    _: object, array: types.Array, row: types.Integer, column: types.Integer, vector: FloatVectorType
) -> Intrinsic[None]:
    """Set `array[row, column]` to `vector`."""

    def generate_code(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: IRValues) -> ir.Value:
        builder.store(values[3], _emit_item_pointer(context, builder, signature, values), align=FLOAT_BYTES)
        return context.get_dummy_value()

    return Intrinsic(types.none(array, row, column, vector), generate_code)


@define_intrinsic
def load_lane(
    _: object, array: types.Array, row: types.Integer, column: types.Integer, lane: types.Integer
) -> Intrinsic[np.float32]:
    """Return one lane of the vector `array[row, column]`."""

    def generate_code(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: IRValues) -> ir.Value:
        vector_pointer = _emit_item_pointer(context, builder, signature, values)
        float_pointer = builder.bitcast(vector_pointer, ir.FloatType().as_pointer())
        return builder.load(builder.gep(float_pointer, [context.cast(builder, values[3], lane, types.intp)]))

    return Intrinsic(types.float32(array, row, column, lane), generate_code)


@partial(define_intrinsic, prefer_literal=True)
def load_flat(
    _: object, array: types.Array, start: types.Integer, width: types.IntegerLiteral
) -> Intrinsic[FloatVector]:
    """Return `array.flat[start : start + width]` of a contiguous float32 array. `width` must be a constant."""
    vector_type = FloatVectorType(width.literal_value)

    def generate_code(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: IRValues) -> ir.Value:
        return builder.load(_emit_flat_pointer(context, builder, signature, values, vector_type), align=FLOAT_BYTES)

    return Intrinsic(vector_type(array, start, width), generate_code)


@define_intrinsic
def store_flat(_: object, array: types.Array, start: types.Integer, vector: FloatVectorType) -> Intrinsic[None]:
    """Write `vector` to a contiguous float32 array, from `array.flat[start]` onwards."""

    def generate_code(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: IRValues) -> ir.Value:
        builder.store(values[2], _emit_flat_pointer(context, builder, signature, values, vector), align=FLOAT_BYTES)
        return context.get_dummy_value()

    return Intrinsic(types.none(array, start, vector), generate_code)


@define_intrinsic
def get_nonzero_mask(_: object, vector: FloatVectorType) -> Intrinsic[int]:
    """Return an int64 whose bit `i` is set if lane `i` is not zero. `vector` must have 64 lanes."""

    def generate_code(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: IRValues) -> ir.Value:
        is_nonzero = builder.fcmp_unordered("!=", values[0], _splat_constant(vector.llvm_type, 0.0))
        return builder.bitcast(is_nonzero, ir.IntType(64))

    return Intrinsic(types.int64(vector), generate_code)


@define_intrinsic
def count_trailing_zeros(_: object, bits: types.Integer) -> Intrinsic[int]:
    """Return the index of the lowest set bit. `bits` must not be zero."""

    def generate_code(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: IRValues) -> ir.Value:
        return builder.cttz(values[0], ir.IntType(1)(1))

    return Intrinsic(bits(bits), generate_code)


@define_intrinsic
def sum_lanes(_: object, vector: FloatVectorType) -> Intrinsic[np.float32]:
    """Return the sum of all lanes."""

    def generate_code(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: IRValues) -> ir.Value:
        return builder.extract_element(_emit_fold(builder, values[0], vector.width, 1), ir.IntType(32)(0))

    return Intrinsic(types.float32(vector), generate_code)


@define_intrinsic
def full_like(_: object, template: FloatVectorType, value: types.Number) -> Intrinsic[FloatVector]:
    """Return a vector as wide as `template`, with `value` in every lane."""

    def generate_code(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: IRValues) -> ir.Value:
        scalar = context.cast(builder, values[1], value, types.float32)
        vector = builder.insert_element(values[0], scalar, ir.IntType(32)(0))
        return _emit_shuffle(builder, vector, [0] * template.width)

    return Intrinsic(template(template, value), generate_code)


@define_intrinsic
def tile_like(_: object, vector: FloatVectorType, template: FloatVectorType) -> Intrinsic[FloatVector]:
    """Repeat `vector` until it is as wide as `template`."""

    def generate_code(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: IRValues) -> ir.Value:
        return _emit_shuffle(builder, values[0], [lane % vector.width for lane in range(template.width)])

    return Intrinsic(template(vector, template), generate_code)


@define_intrinsic
def fold_like(_: object, vector: FloatVectorType, template: FloatVectorType) -> Intrinsic[FloatVector]:
    """Add lane `i` of `vector` into lane `i % width`, for the width of `template`: the transpose of `tile_like`."""

    def generate_code(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: IRValues) -> ir.Value:
        return _emit_fold(builder, values[0], vector.width, template.width)

    return Intrinsic(template(vector, template), generate_code)


@define_intrinsic
def select_if_greater(
    _: object, left: FloatVectorType, right: FloatVectorType, if_true: FloatVectorType, if_false: FloatVectorType
) -> Intrinsic[FloatVector]:
    """Return `if_true if left > right else if_false`, lane by lane. A comparison with NaN is false."""

    def generate_code(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: IRValues) -> ir.Value:
        return builder.select(builder.fcmp_ordered(">", values[0], values[1]), values[2], values[3])

    return Intrinsic(if_true(left, right, if_true, if_false), generate_code)


@define_intrinsic
def compute_exp(_: object, vector: FloatVectorType) -> Intrinsic[FloatVector]:
    """Return `e ** x` for `x <= 0`, to float32 precision.

    Range reduction gives `x = k * log(2) + remainder`, and a Taylor series of degree 6 gives `e ** remainder`.
    """

    def generate_code(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: IRValues) -> ir.Value:
        floats = vector.llvm_type
        integers = ir.VectorType(ir.IntType(32), vector.width)
        minimum = _splat_constant(floats, MIN_EXP_ARGUMENT)
        x = builder.select(builder.fcmp_ordered("<", values[0], minimum), minimum, values[0])
        log2_result = builder.fmul(x, _splat_constant(floats, 1 / np.log(2)))
        k = builder.fptosi(builder.fsub(log2_result, _splat_constant(floats, 0.5)), integers)
        log_scale = builder.fmul(builder.sitofp(k, floats), _splat_constant(floats, np.log(2)), flags=FMA_FLAGS)
        remainder = builder.fsub(x, log_scale)
        series = _emit_polynomial(builder, remainder, (1 / 720, 1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0))
        biased_exponent = builder.add(k, _splat_constant(integers, EXPONENT_BIAS))
        scale_bits = builder.shl(biased_exponent, _splat_constant(integers, MANTISSA_BITS))
        return builder.fmul(series, builder.bitcast(scale_bits, floats))

    return Intrinsic(vector(vector), generate_code)


@define_intrinsic
def compute_log(_: object, vector: FloatVectorType) -> Intrinsic[FloatVector]:
    """Return `log(x)` for `x >= 1`, to float32 precision.

    Range reduction gives `x = 2 ** k * m` with `m` near 1, and a series gives `log(m) = 2 * atanh((m - 1) / (m + 1))`.
    """

    def generate_code(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: IRValues) -> ir.Value:
        floats = vector.llvm_type
        integers = ir.VectorType(ir.IntType(32), vector.width)
        one = _splat_constant(floats, 1.0)
        mantissa_bits = _splat_constant(integers, MANTISSA_BITS)
        sqrt_half_bits = _splat_constant(integers, int(np.float32(0.5**0.5).view(np.int32)))
        x_bits = builder.bitcast(values[0], integers)
        k = builder.ashr(builder.sub(x_bits, sqrt_half_bits), mantissa_bits)
        m = builder.bitcast(builder.sub(x_bits, builder.shl(k, mantissa_bits)), floats)
        ratio = builder.fdiv(builder.fsub(m, one), builder.fadd(m, one))
        series = _emit_polynomial(builder, builder.fmul(ratio, ratio), (2 / 9, 2 / 7, 2 / 5, 2 / 3, 2.0))
        log_scale = builder.fmul(builder.sitofp(k, floats), _splat_constant(floats, np.log(2)), flags=FMA_FLAGS)
        return builder.fadd(builder.fmul(series, ratio, flags=FMA_FLAGS), log_scale, flags=FMA_FLAGS)

    return Intrinsic(vector(vector), generate_code)


def _overload_operators(instruction: str, *operators: Callable[..., object]) -> None:
    """Implement Python's binary `operators` on two vectors of equal width with the LLVM `instruction`."""

    @define_intrinsic
    def apply_instruction(_: object, left: FloatVectorType, right: FloatVectorType) -> Intrinsic[FloatVector]:
        def generate_code(context: BaseContext, builder: ir.IRBuilder, _: Signature, values: IRValues) -> ir.Value:
            return getattr(builder, instruction)(*values, flags=FMA_FLAGS)

        return Intrinsic(left(left, right), generate_code)

    def select_implementation(left: types.Type, right: types.Type) -> Callable[..., FloatVector] | None:
        if isinstance(left, FloatVectorType) and left == right:
            return lambda left, right: apply_instruction(left, right)
        return None

    for python_operator in operators:
        overload(python_operator, strict=False)(select_implementation)


_overload_operators("fadd", operator.add, operator.iadd)
_overload_operators("fsub", operator.sub)
_overload_operators("fmul", operator.mul)
_overload_operators("fdiv", operator.truediv)
