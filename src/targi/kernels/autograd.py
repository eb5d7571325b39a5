"""The static type of the `ctx` argument of a `torch.autograd.Function`, which torch leaves untyped."""

from typing import Protocol

from torch import Tensor


class AutogradContext[GraphT = None](Protocol):
    """The state that an operator's forward pass leaves for its backward pass."""

    graph: GraphT  # the operator's edge layout, which is not a tensor and so cannot go to `save_for_backward`
    needs_input_grad: tuple[bool, ...]
    saved_tensors: tuple[Tensor, ...]

    def save_for_backward(self, *tensors: Tensor) -> None: ...
