"""Compiles each kernel that the operators launch, for sm_80 and sm_90, with no GPU. Prints a line for each."""

import torch
import triton
from operator_cases import (
    compute_output_and_gradients,
    flatten_signature,
    make_attention_case,
    make_distance_case,
    make_propagation_case,
)
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction, mangle_type

from targi.kernels import dispatch, verification
from targi.kernels.attention import compute_attention
from targi.kernels.distances import compute_distances
from targi.kernels.propagation import propagate_states

MAX_SHARED_BYTES = 99 * 1024  # on sm_86 and sm_89, the smallest among supported GPUs


def compile_instead_of_launching(kernel, *arguments, grid, warmup, num_warps=4, **constants):
    signature = {name: mangle_type(value) for name, value in zip(kernel.arg_names, arguments, strict=False)}
    constants |= {name: None for name, value in zip(kernel.arg_names, arguments, strict=False) if value is None}
    signature |= dict.fromkeys(constants, "constexpr")
    aligned = {(index,): [["tt.divisibility", 16]] for index, value in enumerate(arguments) if torch.is_tensor(value)}
    for capability in (80, 90):
        source = ASTSource(kernel, signature, constants, aligned)
        compiled = triton.compile(source, GPUTarget("cuda", capability, 32), {"num_warps": num_warps})
        assert compiled.asm["cubin"]
        assert compiled.metadata.shared <= MAX_SHARED_BYTES, (compiled.name, compiled.metadata.shared)
        print(compiled.name, f"sm_{capability}")


if __name__ == "__main__":
    JITFunction.run = compile_instead_of_launching
    dispatch.supports_triton = lambda device: True
    verification.MAX_RELATIVE_ERROR = torch.inf  # no kernel runs, so outputs are uninitialised
    cpu = torch.device("cpu")
    compute_output_and_gradients(compute_attention, *make_attention_case(cpu, 9, 150, 128, 8))
    compute_output_and_gradients(flatten_signature(propagate_states), *make_propagation_case(cpu, 14, 130, 5, 1, 64))
    for shared in (True, False):
        compute_output_and_gradients(compute_distances, make_distance_case(cpu, 3, 35, 128, shared))
