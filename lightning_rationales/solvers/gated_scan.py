"""A GRU's recurrence under gates, compiled for the CPU, where a loop of torch operations is mostly overhead."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lightning_rationales.solvers import transfer
from lightning_rationales.solvers.compiler import allocating_kernel, inner_kernel
from lightning_rationales.solvers.transfer import Array

SUBJECT = "the GRU"

_HALF = np.float32(0.5)
_ONE = np.float32(1)
_SATURATED = np.float32(10)
_ODD = tuple(np.array([135135, 17325, 378], np.float32))
_EVEN = tuple(np.array([135135, 62370, 3150, 28], np.float32))


def gated_scan(inputs: Tensor, gates: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`state ← state + gate · (GRU(input, state) − state)`, from zeros. Returns every state `[length, batch, size]`.

    Args:
        inputs: `[3, length, batch, size]`: each input's part in the reset, the update and the candidate.
        gates: `[length, batch]`.
        weight: `[3, size, size]`. The state's part in the same is `state @ weight + bias`.
        bias: `[3, 1, size]`.
    """
    is_compiled = transfer.is_on_host(inputs) and inputs.dtype == torch.float32
    return (_Compiled.apply if is_compiled else stepwise_scan)(inputs, gates, weight, bias)


def stepwise_scan(inputs: Tensor, gates: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """The same on any device."""
    states = [torch.zeros_like(inputs[0, 0])]
    for from_input, gate in zip(inputs.unbind(1), gates[..., None], strict=True):
        from_state = states[-1] @ weight + bias
        reset, update = (from_input[:2] + from_state[:2]).sigmoid()
        candidate = (from_input[2] + reset * from_state[2]).tanh()
        states.append(states[-1].lerp(candidate, gate * (1 - update)))
    return torch.stack(states[1:])


class _Compiled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, gates: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        _, length, rows, size = inputs.shape
        states = inputs.new_zeros(length + 1, rows, size)
        trace = inputs.new_empty(length, 4, rows, size)
        _forward(*_arrays(inputs, gates, weight, bias.expand(3, rows, size), states, trace))
        ctx.save_for_backward(gates, weight, states, trace)
        return states[1:]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, of_states: Tensor) -> tuple[Tensor, ...]:
        gates, weight, states, trace = ctx.saved_tensors
        of_inputs = trace.new_empty(3, *of_states.shape)
        of_gates = trace.new_empty(of_states.shape)
        of_weight, of_bias = weight.new_zeros(weight.shape), trace.new_zeros(3, *of_states.shape[1:])
        found = _arrays(of_inputs, of_gates, of_weight, of_bias)
        _backward(found, *_arrays(of_states, gates, weight.mT, states, trace))
        return of_inputs, of_gates.sum(-1), of_weight, of_bias.sum(1, keepdim=True)


def _arrays(*tensors: Tensor) -> tuple[Array, ...]:
    return tuple(tensor.detach().contiguous().numpy() for tensor in tensors)


@inner_kernel
def _tanh(x: Any) -> Any:
    """To float32's precision, and unlike libm's it vectorises: Padé's `p / q` at `x / 2`, with the angle doubled."""
    half = _HALF * (_SATURATED if x > _SATURATED else -_SATURATED if x < -_SATURATED else x)
    square = half * half
    p = half * (_ODD[0] + square * (_ODD[1] + square * (_ODD[2] + square)))
    q = _EVEN[0] + square * (_EVEN[1] + square * (_EVEN[2] + square * _EVEN[3]))
    return (p + p) * q / (p * p + q * q)


@allocating_kernel
def _forward(inputs: Array, gates: Array, weight: Array, bias: Array, states: Array, trace: Array) -> None:
    """`trace` gets each step's reset, update, state's part in the candidate, and candidate."""
    rows, size = states.shape[1:]
    for step in range(len(gates)):
        for part in range(3):
            np.dot(states[step], weight[part], trace[step, part])
            values, offset, from_input = trace[step, part].ravel(), bias[part].ravel(), inputs[part, step].ravel()
            for i in range(rows * size):
                values[i] += offset[i]
            if part < 2:
                for i in range(rows * size):
                    values[i] = _HALF + _HALF * _tanh(_HALF * (values[i] + from_input[i]))
        reset, candidate = trace[step, 0].ravel(), trace[step, 3].ravel()
        for i in range(rows * size):
            candidate[i] = _tanh(from_input[i] + reset[i] * values[i])
        for row in range(rows):
            gate = gates[step, row]
            for j in range(size):
                state = states[step, row, j]
                change = (_ONE - trace[step, 1, row, j]) * (trace[step, 3, row, j] - state)
                states[step + 1, row, j] = state + gate * change


@allocating_kernel
def _backward(found: tuple, of_states: Array, gates: Array, transposed: Array, states: Array, trace: Array) -> None:
    """Each `of_` array is a gradient."""
    of_inputs, of_gates, of_weight, of_bias = found
    rows, size = states.shape[1:]
    carried = np.zeros((rows, size), np.float32)
    of_last_part, gate = np.empty_like(carried), np.empty_like(carried)
    for step in range(len(gates) - 1, -1, -1):
        for row in range(rows):
            gate[row] = gates[step, row]
        reset, update, last_part, candidate = trace[step, 0], trace[step, 1], trace[step, 2], trace[step, 3]
        _add(carried, of_states[step])
        _unmix(carried, gate, update, candidate, states[step], of_gates[step], of_inputs[1, step], of_inputs[2, step])
        _unreset(of_inputs[2, step], reset, last_part, of_inputs[0, step], of_last_part)
        for part in range(3):
            of_part = of_inputs[part, step] if part < 2 else of_last_part
            _add(carried, np.dot(of_part, transposed[part]))
            _add(of_weight[part], np.dot(states[step].T, of_part))
            _add(of_bias[part], of_part)


@inner_kernel
def _add(total: Array, values: Array) -> None:
    for i in range(total.size):
        total.flat[i] += values.flat[i]


@inner_kernel
def _unmix(
    carried: Array, gate: Array, update: Array, new: Array, old: Array, of_gate: Array, of_update: Array, of_new: Array
) -> None:
    """Back through `old + gate · (1 − update) · (new − old)`, and the sigmoid and the tanh before it."""
    for i in range(carried.size):
        of_gate.flat[i] = carried.flat[i] * (_ONE - update.flat[i]) * (new.flat[i] - old.flat[i])
    for i in range(carried.size):
        of_update.flat[i] = -gate.flat[i] * update.flat[i] * of_gate.flat[i]
    for i in range(carried.size):
        moved = carried.flat[i] * gate.flat[i] * (_ONE - update.flat[i])
        of_new.flat[i] = moved * (_ONE - new.flat[i] * new.flat[i])
        carried.flat[i] -= moved


@inner_kernel
def _unreset(of_new: Array, reset: Array, part: Array, of_reset: Array, of_part: Array) -> None:
    """Back through `reset · part`, and the sigmoid before it."""
    for i in range(reset.size):
        of_part.flat[i] = of_new.flat[i] * reset.flat[i]
        of_reset.flat[i] = of_part.flat[i] * part.flat[i] * (_ONE - reset.flat[i])
