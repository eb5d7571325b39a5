"""Selection of an operator's implementation by device and dtype."""

from enum import Enum, auto
from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor

MIN_COMPUTE_CAPABILITY = (8, 0)  # the oldest that Triton supports, and the first with TF32
BUFFERS_PER_DEVICE = 32  # a batch holds up to 8 buffers at once, and so takes at most a quarter of the memory
MAX_BUFFER_FLOATS = 1 << 27  # larger batches are no faster
MAX_DENSE_GRADIENT_FLOATS = 1 << 25  # on a GPU, a dense update of a smaller table is faster than a sparse one

rejected_devices: set[torch.device] = set()  # on which a Triton operator disagreed with its reference


class Backend(Enum):
    """The implementations of an operator: Numba on the CPU, Triton on CUDA, and plain torch on any device."""

    NUMBA = auto()
    TRITON = auto()
    REFERENCE = auto()


def select_backend(device: torch.device, dtype: torch.dtype = torch.float32) -> Backend:
    """Return the fastest implementation that supports tensors of `dtype` on `device`.

    Triton's attention gradients use atomic additions, so `torch.use_deterministic_algorithms` selects the reference.
    """
    if dtype != torch.float32:
        return Backend.REFERENCE
    if supports_triton(device) and device not in rejected_devices and not torch.are_deterministic_algorithms_enabled():
        return Backend.TRITON
    return Backend.NUMBA if device.type == "cpu" else Backend.REFERENCE


@cache
def get_buffer_floats(device: torch.device) -> int:
    """Return the number of float32 values in the largest buffer that a batch may allocate on a CUDA `device`."""
    total_floats = torch.cuda.get_device_properties(device).total_memory // 4
    return min(MAX_BUFFER_FLOATS, total_floats // BUFFERS_PER_DEVICE)


def promote_half(*tensors: Tensor) -> list[Tensor]:
    """Convert the 16-bit tensors that autocast produces to float32, in which every kernel computes."""
    return [tensor.float() if tensor.element_size() == 2 else tensor for tensor in tensors]


@cache
def supports_triton(device: torch.device) -> bool:
    """Return whether `device` is a recent NVIDIA GPU and Triton is installed, as it is with torch on Linux."""
    if device.type != "cuda" or torch.version.cuda is None or find_spec("triton") is None:
        return False
    return torch.cuda.get_device_capability(device) >= MIN_COMPUTE_CAPABILITY
