"""The Triton kernels of `propagation`'s state update: two products, layer normalisation, ReLU and the residual sum.

Each program keeps the layer's weights on chip and loops over tiles of rows. `d_x` is a gradient.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from targi.kernels import constants
from targi.kernels.autograd import AutogradContext

MAX_WIDTH = 64  # wider weights and their gradients exceed a multiprocessor's shared memory
MAX_PROGRAMS = 512
NORM_EPSILON = tl.constexpr(constants.NORM_EPSILON)
FORWARD_OPTIONS = {"ROW_BLOCK": 64, "num_warps": 4}
BACKWARD_OPTIONS = {"ROW_BLOCK": 32, "num_warps": 4}


class TritonUpdate(torch.autograd.Function):
    """Maps `states` and `messages` `[M, D]`, and one layer of `PropagationWeights`, to new states `[M, D]`."""

    @staticmethod
    def forward(ctx: AutogradContext, *inputs: Tensor) -> Tensor:
        inputs = tuple(tensor.contiguous() for tensor in inputs)
        ctx.save_for_backward(*inputs)
        row_count, width = inputs[0].shape
        out = torch.empty_like(inputs[0])
        program_count = min(MAX_PROGRAMS, triton.cdiv(row_count, FORWARD_OPTIONS["ROW_BLOCK"]))
        with torch.cuda.device_of(out):
            _update_rows[(program_count,)](*inputs, out, row_count, **_get_constants(width), **FORWARD_OPTIONS)
        return out

    @staticmethod
    def backward(ctx: AutogradContext, d_out: Tensor) -> tuple[Tensor, ...]:
        row_count, width = d_out.shape
        program_count = min(MAX_PROGRAMS, triton.cdiv(row_count, BACKWARD_OPTIONS["ROW_BLOCK"]))
        d_states = d_out.new_empty(row_count, width)
        d_messages = d_out.new_empty(row_count, width)
        d_weights = d_out.new_empty(program_count, 2 * width + 3, width)
        _differentiate_rows[(program_count,)](
            *(*ctx.saved_tensors, d_out.contiguous(), d_states, d_messages, d_weights, row_count),
            **_get_constants(width),
            **BACKWARD_OPTIONS,
        )
        d_self_weight, d_incoming, d_vectors = d_weights.sum(0).split([width, width, 3])
        return d_states, d_messages, d_self_weight, d_incoming, *d_vectors


def _get_constants(width: int) -> dict[str, int | str]:
    """Products follow torch's float32 matmul precision. Three TF32 products give float32's accuracy."""
    precision = "tf32x3" if torch.get_float32_matmul_precision() == "highest" else "tf32"
    return {"WIDTH": width, "WIDTH_BLOCK": max(16, triton.next_power_of_2(width)), "PRECISION": precision}


@triton.jit
def _load_weights(self_weight, incoming, bias, gain, shift, WIDTH: tl.constexpr, WIDTH_BLOCK: tl.constexpr):
    row = tl.arange(0, WIDTH_BLOCK)[:, None]
    column = tl.arange(0, WIDTH_BLOCK)[None, :]
    mask = (row < WIDTH) & (column < WIDTH)
    return (
        tl.load(self_weight + row * WIDTH + column, mask, 0.0),
        tl.load(incoming + row * WIDTH + column, mask, 0.0),
        tl.load(bias + column, column < WIDTH, 0.0),
        tl.load(gain + column, column < WIDTH, 0.0),
        tl.load(shift + column, column < WIDTH, 0.0),
    )


@triton.jit
def _average_columns(tile, WIDTH: tl.constexpr):
    return tl.sum(tile, 1, keep_dims=True) / WIDTH


@triton.jit
def _normalize_products(
    state, message, self_weight, incoming, bias, column, WIDTH: tl.constexpr, PRECISION: tl.constexpr
):
    """Return the layer's pre-activations with mean 0 and variance 1 in each row, and the rows' scale factors."""
    state_product = tl.dot(state, self_weight, input_precision=PRECISION)
    preactivation = tl.dot(message, incoming, state_product, input_precision=PRECISION) + bias
    centered = tl.where(column < WIDTH, preactivation - _average_columns(preactivation, WIDTH), 0.0)
    scale = tl.rsqrt(_average_columns(centered * centered, WIDTH) + NORM_EPSILON)
    return centered * scale, scale


@triton.jit
def _apply_relu(tile):
    return tl.where(tile < 0, 0.0, tile)  # unlike tl.maximum, this propagates NaN


@triton.jit(do_not_specialize=["row_count"])
def _update_rows(
    states, messages, self_weight, incoming, bias, gain, shift, out, row_count,
    WIDTH: tl.constexpr, WIDTH_BLOCK: tl.constexpr, PRECISION: tl.constexpr, ROW_BLOCK: tl.constexpr,
):  # fmt: skip
    self_weight, incoming, bias, gain, shift = _load_weights(
        self_weight, incoming, bias, gain, shift, WIDTH, WIDTH_BLOCK
    )
    column = tl.arange(0, WIDTH_BLOCK)[None, :]
    start = tl.program_id(0) * ROW_BLOCK
    while start < row_count:
        row = (start + tl.arange(0, ROW_BLOCK)[:, None]).to(tl.int64)
        mask = (row < row_count) & (column < WIDTH)
        state = tl.load(states + row * WIDTH + column, mask, 0.0)
        message = tl.load(messages + row * WIDTH + column, mask, 0.0)
        normalized, _scale = _normalize_products(state, message, self_weight, incoming, bias, column, WIDTH, PRECISION)
        tl.store(out + row * WIDTH + column, state + _apply_relu(normalized * gain + shift), mask)
        start += tl.num_programs(0) * ROW_BLOCK


@triton.jit(do_not_specialize=["row_count"])
def _differentiate_rows(
    states, messages, self_weight, incoming, bias, gain, shift, d_out, d_states, d_messages, d_weights, row_count,
    WIDTH: tl.constexpr, WIDTH_BLOCK: tl.constexpr, PRECISION: tl.constexpr, ROW_BLOCK: tl.constexpr,
):  # fmt: skip
    """`d_weights[program]` receives `d_self_weight`, `d_incoming`, `d_bias`, `d_gain` and `d_shift`."""
    self_weight, incoming, bias, gain, shift = _load_weights(
        self_weight, incoming, bias, gain, shift, WIDTH, WIDTH_BLOCK
    )
    column = tl.arange(0, WIDTH_BLOCK)[None, :]
    d_self_weight = tl.zeros_like(self_weight)
    d_incoming = tl.zeros_like(self_weight)
    d_bias = tl.zeros_like(bias)
    d_gain = tl.zeros_like(bias)
    d_shift = tl.zeros_like(bias)
    start = tl.program_id(0) * ROW_BLOCK
    while start < row_count:
        row = (start + tl.arange(0, ROW_BLOCK)[:, None]).to(tl.int64)
        mask = (row < row_count) & (column < WIDTH)
        state = tl.load(states + row * WIDTH + column, mask, 0.0)
        message = tl.load(messages + row * WIDTH + column, mask, 0.0)
        d_new_state = tl.load(d_out + row * WIDTH + column, mask, 0.0)
        normalized, scale = _normalize_products(state, message, self_weight, incoming, bias, column, WIDTH, PRECISION)
        d_update = tl.where(normalized * gain + shift > 0, d_new_state, 0.0)
        d_normalized = d_update * gain
        d_centered = d_normalized - normalized * _average_columns(d_normalized * normalized, WIDTH)
        d_preactivation = tl.where(mask, (d_centered - _average_columns(d_normalized, WIDTH)) * scale, 0.0)
        d_state = d_new_state + tl.dot(d_preactivation, tl.trans(self_weight), input_precision=PRECISION)
        tl.store(d_states + row * WIDTH + column, d_state, mask)
        tl.store(
            d_messages + row * WIDTH + column,
            tl.dot(d_preactivation, tl.trans(incoming), input_precision=PRECISION),
            mask,
        )
        d_self_weight = tl.dot(tl.trans(state), d_preactivation, d_self_weight, input_precision=PRECISION)
        d_incoming = tl.dot(tl.trans(message), d_preactivation, d_incoming, input_precision=PRECISION)
        d_bias += tl.sum(d_preactivation, 0, keep_dims=True)
        d_gain += tl.sum(d_update * normalized, 0, keep_dims=True)
        d_shift += tl.sum(d_update, 0, keep_dims=True)
        start += tl.num_programs(0) * ROW_BLOCK

    destination = d_weights + tl.program_id(0) * (2 * WIDTH + 3) * WIDTH + column
    weight_row = tl.arange(0, WIDTH_BLOCK)[:, None]
    weight_mask = (weight_row < WIDTH) & (column < WIDTH)
    tl.store(destination + weight_row * WIDTH, d_self_weight, weight_mask)
    tl.store(destination + (WIDTH + weight_row) * WIDTH, d_incoming, weight_mask)
    tl.store(destination + 2 * WIDTH * WIDTH, d_bias, column < WIDTH)
    tl.store(destination + (2 * WIDTH + 1) * WIDTH, d_gain, column < WIDTH)
    tl.store(destination + (2 * WIDTH + 2) * WIDTH, d_shift, column < WIDTH)
