"""Replay of a loss's forward and backward passes as one CUDA graph.

A step on a benchmark graph launches hundreds of kernels that each run for microseconds, so the host is the
bottleneck. The replayed loss is an ordinary autograd node. Gradient accumulation, clipping, DDP and the optimizer
therefore run outside the graph, unchanged.
"""

import gc
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from lightning_utilities import apply_to_collection
from torch import Tensor, nn

from targi.errors import TargiError
from targi.kernels.dispatch import MAX_DENSE_GRADIENT_FLOATS, Backend, select_backend
from targi.kernels.verification import MAX_RELATIVE_ERROR, compute_relative_error
from targi.models.embeddings import ComplEx, RotatE
from targi.models.ingram import InGram
from targi.models.losses import LogisticLoss, MarginLoss, SoftmaxLoss
from targi.models.nbfnet import NBFNet
from targi.models.targi import Targi
from targi.models.ultra import Ultra
from targi.sampling.degree import DegreeSampler
from targi.sampling.lwd import LwdSampler
from targi.sampling.mixture import MixtureSampler
from targi.sampling.relation import RelationSampler
from targi.sampling.self_adversarial import SelfAdversarialSampler
from targi.sampling.uniform import UniformSampler
from targi.training.negatives import NegativeLayout

# Classes whose work in a step is tensor operations of fixed shapes. Subclasses do not count: they may read the step's
# number or keep state, which a replay would ignore.
CAPTURABLE_TYPES: set[type] = {
    *(Targi, InGram, Ultra, NBFNet, ComplEx, RotatE),
    *(MarginLoss, LogisticLoss, SoftmaxLoss),
    *(UniformSampler, DegreeSampler, LwdSampler, RelationSampler, SelfAdversarialSampler, MixtureSampler),
    NegativeLayout,
}
MAX_SIGNATURES = 512  # each graph keeps a copy of its inputs; arguments of further shapes run eagerly
MAX_MEMORY_FRACTION = 1 / 3  # a graph's private pool doubles the memory of a step, and a step this large gains nothing

type LossFunction = Callable[..., tuple[Tensor, dict[str, Tensor]]]


class CudaGraphCache:
    """Captures `function` the second time that its arguments have the same shapes, and replays it from then on.

    Args:
        function: Returns a scalar loss and a dict of diagnostic tensors.
        module: Owns the parameters that the loss depends on.
    """

    def __init__(self, function: LossFunction, module: nn.Module) -> None:
        self.function = _FunctionModule(function, module)
        self.parameters = dict(self.function.named_parameters())
        self.device = next(iter(self.parameters.values())).device
        self.graphs: dict[Hashable, _CapturedLoss | None] = {}  # None after one eager call, which compiles kernels
        self._is_rejected = False
        self._settings: tuple[object, ...] | None = None
        self._latest: _CapturedLoss | None = None  # keeps the shared memory pool alive when `graphs` is cleared

    def try_replay(self, components: Sequence[object], *arguments: object) -> tuple[Tensor, dict[str, Tensor]] | None:
        """Return `function(*arguments)` from a graph, or None if the caller must compute it eagerly.

        Args:
            components: The model, loss and sampler. Graphs are discarded when one's attributes change, as a
                curriculum's mix does, and none is used unless all are of `CAPTURABLE_TYPES`.
            arguments: Tensors and hashable values, nested in tuples, lists and dicts.
        """
        if self._is_rejected or not supports_capture(self.device):
            return None
        if (settings := describe_settings(components, self.parameters)) is None:
            return None
        if settings != self._settings:
            self.graphs.clear()
            self._settings = settings

        inputs: list[Tensor] = []
        signature = flatten_arguments(arguments, inputs)
        graph = self.graphs.get(signature)
        if graph is None:
            if signature not in self.graphs or not _has_spare_memory():
                if len(self.graphs) < MAX_SIGNATURES:
                    self.graphs[signature] = None
                return None
            try:
                graph = _CapturedLoss(self.function, self.parameters, arguments, self._latest)
            except RuntimeError as error:
                raise TargiError(f"CUDA graph capture failed; set use_cuda_graphs=false. The cause: {error}") from error
            if self._latest is None and not self._verify_graph(graph, arguments, inputs):
                warnings.warn("a CUDA graph's results differ from an eager step's, so none is used", stacklevel=2)
                self._is_rejected = True
                return None
            self.graphs[signature] = self._latest = graph
        return graph.replay(inputs)

    def _verify_graph(self, graph: _CapturedLoss, arguments: tuple[object, ...], inputs: list[Tensor]) -> bool:
        """Return whether a replay gives the loss and the gradients of an eager call, with the same random numbers."""
        results = []
        for compute_loss in (partial(graph.replay, inputs), partial(self.function, *arguments)):
            with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
                loss, _ = compute_loss()
            results.append([loss.detach(), *torch.autograd.grad(loss, graph.parameters)])
        return compute_relative_error(*results) <= MAX_RELATIVE_ERROR


class _FunctionModule(nn.Module):
    """Exposes a function to `functional_call`, which can only call a module's `forward`."""

    def __init__(self, function: LossFunction, module: nn.Module) -> None:
        super().__init__()
        self.function = function
        self.module = module

    def forward(self, *arguments: object) -> tuple[Tensor, dict[str, Tensor]]:
        return self.function(*arguments)


class _CapturedLoss:
    """One CUDA graph, with the static tensors that it reads and writes."""

    def __init__(
        self,
        function: nn.Module,
        parameters: dict[str, nn.Parameter],
        arguments: tuple[object, ...],
        previous: _CapturedLoss | None,
    ) -> None:
        arguments = apply_to_collection(arguments, Tensor, torch.clone)
        self.inputs: list[Tensor] = []
        flatten_arguments(arguments, self.inputs)
        # Aliases get new autograd nodes. The parameters' own belong to the default stream, which capture cannot use.
        aliases = {
            name: weight.detach().requires_grad_() for name, weight in parameters.items() if weight.requires_grad
        }
        self.graph = torch.cuda.CUDAGraph()
        self.stream: torch.cuda.Stream = previous.stream if previous else torch.cuda.Stream()
        gc_was_enabled = gc.isenabled()
        gc.disable()  # collecting an earlier run's graph would invalidate this capture
        with torch.cuda.stream(self.stream):
            self.graph.capture_begin(previous.graph.pool() if previous else None, capture_error_mode="thread_local")
            try:
                loss, diagnostics = torch.func.functional_call(function, aliases, arguments)
                with torch.autocast("cuda", enabled=False):
                    gradients = torch.autograd.grad(loss, list(aliases.values()), allow_unused=True)
                used = {
                    name: gradient for name, gradient in zip(aliases, gradients, strict=True) if gradient is not None
                }
                self.gradients = torch.cat([gradient.flatten() for gradient in used.values()])
            finally:
                self.graph.capture_end()
                if gc_was_enabled:
                    gc.enable()
        self.loss = loss.detach()
        self.diagnostics = diagnostics
        self.parameters = [parameters[name] for name in used]

    def replay(self, inputs: list[Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        """The results are copies, because all graphs share one memory pool and overwrite each other's outputs."""
        by_dtype = defaultdict(list)
        for pair in zip(self.inputs, inputs, strict=True):
            by_dtype[pair[0].dtype].append(pair)
        for pairs in by_dtype.values():  # one kernel launch for each dtype
            destinations, sources = zip(*pairs, strict=True)
            torch._foreach_copy_(destinations, sources)
        self.graph.replay()
        loss = _PrecomputedGradients.apply(self.loss, self.gradients.clone(), *self.parameters)
        return loss, {name: value.clone() for name, value in self.diagnostics.items()}


class _PrecomputedGradients(torch.autograd.Function):
    """Connects a loss to `parameters`, given its concatenated `gradients` with respect to them."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, gradients: Tensor, *parameters: Tensor) -> Tensor:
        ctx.gradients = gradients
        ctx.parameters = parameters
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, d_loss: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *torch._utils._unflatten_dense_tensors(ctx.gradients * d_loss, ctx.parameters)


def supports_capture(device: torch.device) -> bool:
    """The reference operators synchronise with the host, and float16 needs its loss scaled before the backward pass."""
    is_float16 = torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda") == torch.float16
    is_eager_required = is_float16 or torch.is_anomaly_enabled() or not torch.is_grad_enabled()
    return device.type == "cuda" and select_backend(device) is Backend.TRITON and not is_eager_required


def _has_spare_memory() -> bool:
    return torch.cuda.memory_reserved() < MAX_MEMORY_FRACTION * torch.cuda.get_device_properties().total_memory


def describe_settings(components: Sequence[object], parameters: dict[str, nn.Parameter]) -> tuple[object, ...] | None:
    """Return every value besides the arguments that a graph would hold constant, or None if capture is impossible."""
    components = [part for component in components for part in _list_parts(component)]
    types = {type(component) for component in components}
    # `LwdSampler.probability`, which only a corrected loss calls, has data-dependent shapes.
    has_dynamic_shapes = LwdSampler in types and any(getattr(part, "corrected", False) for part in components)
    if has_dynamic_shapes or not types <= CAPTURABLE_TYPES:
        return None
    if any(
        weight.dtype != torch.float32 or weight.numel() > MAX_DENSE_GRADIENT_FLOATS for weight in parameters.values()
    ):
        return None
    return (
        tuple((type(component), _describe_attribute(vars(component))) for component in components),
        tuple((weight.data_ptr(), weight.requires_grad) for weight in parameters.values()),
        torch.is_autocast_enabled("cuda"),
        torch.get_float32_matmul_precision(),
    )


def _list_parts(component: object) -> list[object]:
    """Return `component` and, for a mixture, the samplers within it."""
    samplers = component.samplers.values() if isinstance(component, MixtureSampler) else ()
    return [component, *(part for sampler in samplers for part in _list_parts(sampler))]


def _describe_attribute(value: object) -> Hashable:
    match value:
        case int() | float() | str():
            return value
        case dict():
            return tuple((key, _describe_attribute(item)) for key, item in value.items() if key[0] != "_")
    return None


def flatten_arguments(value: object, tensors: list[Tensor]) -> Hashable:
    """Append the tensors within `value` to `tensors`, and return its structure, shapes and other values."""
    match value:
        case Tensor():
            tensors.append(value)
            return value.shape, value.dtype
        case np.ndarray():  # only the reference and CPU implementations read these
            return None
        case tuple() | list():
            return tuple(flatten_arguments(item, tensors) for item in value)
        case dict():
            return tuple((key, flatten_arguments(item, tensors)) for key, item in value.items())
    return value
