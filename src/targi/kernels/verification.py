"""Comparison of each Triton operator with its reference implementation, on the inputs of its first call.

Triton compiles a kernel anew for each GPU, width and precision, so most variants that users run were never tested.
"""

import warnings
from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor

from targi.kernels import dispatch

MAX_RELATIVE_ERROR = 0.05  # in the 2-norm; TF32 rounding moves a few activations across a ReLU's threshold

type Operator = Callable[..., Tensor]

_verified_variants: set[Hashable] = set()


def run_verified(variant: Hashable, operator: Operator, reference: Operator, inputs: Sequence[Tensor]) -> Tensor:
    """Return `operator(*inputs)`. If it differs from `reference`, warn and stop using Triton on this device.

    Args:
        variant: The operator's name and its compile-time sizes. Each variant is verified once in a process.
        operator: The Triton implementation.
        reference: The plain torch implementation.
        inputs: The differentiable inputs. Gradients are compared too, for those that require one.
    """
    device = inputs[0].device
    requires_grad = tuple(torch.is_grad_enabled() and tensor.requires_grad for tensor in inputs)
    key = variant, device, requires_grad, torch.get_float32_matmul_precision()
    if key not in _verified_variants:
        expected = _evaluate_operator(reference, inputs, requires_grad)
        error = compute_relative_error(_evaluate_operator(operator, inputs, requires_grad), expected)
        if error > MAX_RELATIVE_ERROR:
            warnings.warn(
                f"the Triton operator {variant} has a relative error of {error:.2g} on {device}, "
                "so the slower reference implementations are used",
                stacklevel=2,
            )
            dispatch.rejected_devices.add(device)
            return reference(*inputs)
        _verified_variants.add(key)
    return operator(*inputs)


def _evaluate_operator(operator: Operator, inputs: Sequence[Tensor], requires_grad: Sequence[bool]) -> list[Tensor]:
    """Return the output and the gradients for a fixed output gradient, without drawing from the default generator."""
    inputs = [tensor.detach().requires_grad_(flag) for tensor, flag in zip(inputs, requires_grad, strict=True)]
    with torch.autocast(inputs[0].device.type, enabled=False):
        output = operator(*inputs)
        if not any(requires_grad):
            return [output]
        generator = torch.Generator(output.device).manual_seed(0)
        d_output = torch.randn(output.shape, generator=generator, device=output.device)
        return [output.detach(), *torch.autograd.grad(output, [x for x in inputs if x.requires_grad], d_output)]


def compute_relative_error(actual: list[Tensor], expected: list[Tensor]) -> float:
    """Return the largest error of any tensor. Inputs for which the reference is not finite cannot be compared."""
    norms = torch.stack([tensor.norm() for tensor in expected])
    if not norms.isfinite().all():
        return 0.0
    errors = torch.stack([(left - right).norm() for left, right in zip(actual, expected, strict=True)])
    floor = 1e-3 * norms.max() + 1e-30  # a gradient that is zero in exact arithmetic is only rounding noise
    return (errors / (norms + floor)).nan_to_num(torch.inf).max().item()
