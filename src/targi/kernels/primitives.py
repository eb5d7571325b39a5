"""Subroutines that many kernels share: prefetching, binary search, a dot product and a cost cut-off."""

from functools import partial

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.typing.templates import Signature
from numpy import ndarray

from targi.kernels.jit import jit_inline, jit_subroutine
from targi.kernels.simd import Intrinsic, IRValues, define_intrinsic

CACHE_LINE_BYTES = 64

type Index = int | np.integer


@define_intrinsic
def prefetch_item(_: object, array: types.Array, index: types.Integer) -> Intrinsic[None]:
    """Prefetch one item of a contiguous array. On a large graph, memory latency dominates the time of a query."""

    def generate_code(context: BaseContext, builder: ir.IRBuilder, _: Signature, values: IRValues) -> ir.Value:
        data = context.make_array(array)(context, builder, values[0]).data
        address = builder.gep(data, [context.cast(builder, values[1], index, types.intp)])
        int32 = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        prefetch = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        read_access = int32(0)
        max_locality = int32(3)
        data_cache = int32(1)
        item_bytes = context.get_abi_sizeof(context.get_data_type(array.dtype))
        for offset in range(0, item_bytes, CACHE_LINE_BYTES):
            cache_line = builder.gep(builder.bitcast(address, cgutils.voidptr_t), [int32(offset)])
            builder.call(prefetch, [cache_line, read_access, max_locality, data_cache])
        return context.get_dummy_value()

    return Intrinsic(types.none(array, index), generate_code)


@jit_inline
def find_lower_bound(values: ndarray, start: int, stop: int, target: int) -> int:
    """Return the first index in the sorted `values[start:stop]` whose value is at least `target`, or `stop`."""
    size = stop - start
    if size == 0:
        return stop
    index = start + 0  # the addition promotes a 32-bit `start` to 64 bits
    while size > 1:  # a branchless search: the loop condition is the only branch
        half = size >> 1
        index += half * (values[index + half - 1] < target)
        size -= half
    is_below_target: bool = values[index] < target
    return index + is_below_target


@jit_inline
def binary_search(values: ndarray, start: int, stop: int, target: int) -> int:
    """Return the first index of `target` in the sorted `values[start:stop]`, or -1 if it is absent."""
    index = find_lower_bound(values, start, stop, target)
    return index if index < stop and values[index] == target else -1


@partial(jit_subroutine, fastmath={"reassoc", "contract"})  # reassociation allows LLVM to vectorise the sum
def dot_rows(left: ndarray, left_row: Index, right: ndarray, right_row: Index) -> np.float32:
    """Return the dot product of `left[left_row]` and `right[right_row]`."""
    total = np.float32(0)
    for index in range(left.shape[1]):
        total += left[left_row, index] * right[right_row, index]
    return total


@jit_subroutine
def find_cost_ceiling(costs: ndarray, budget: int) -> int:
    """Return a ceiling such that the `costs` that do not exceed it sum to at most `budget`.

    The ceiling starts at `budget` and shrinks by a third in each pass. `costs` is overwritten.
    """
    ceiling = budget
    cost_count = len(costs)
    while True:
        total = 0
        retained_count = 0
        for index in range(cost_count):
            cost = costs[index]
            costs[retained_count] = cost
            retained_count += cost <= ceiling
            total += cost * (cost <= ceiling)
        if total <= budget:
            return ceiling
        ceiling = ceiling * 2 // 3
        cost_count = retained_count
