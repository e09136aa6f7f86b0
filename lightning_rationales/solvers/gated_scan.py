"""A GRU's recurrence under gates, compiled for the CPU, where a loop of torch operations is mostly overhead."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lightning_rationales.solvers import transfer
from lightning_rationales.solvers.transfer import Array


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
        from lightning_rationales.solvers.kernels.recurrence import forward

        _, length, rows, size = inputs.shape
        states = inputs.new_zeros(length + 1, rows, size)
        trace = inputs.new_empty(length, 4, rows, size)
        forward(*_arrays(inputs, gates, weight, bias.expand(3, rows, size), states, trace))
        ctx.save_for_backward(gates, weight, states, trace)
        return states[1:]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, of_states: Tensor) -> tuple[Tensor, ...]:
        from lightning_rationales.solvers.kernels.recurrence import backward

        gates, weight, states, trace = ctx.saved_tensors
        of_inputs = trace.new_empty(3, *of_states.shape)
        of_gates = trace.new_empty(of_states.shape)
        of_weight, of_bias = weight.new_zeros(weight.shape), trace.new_zeros(3, *of_states.shape[1:])
        backward(*_arrays(of_states, gates, weight.mT, states, trace, of_inputs, of_gates, of_weight, of_bias))
        return of_inputs, of_gates.sum(-1), of_weight, of_bias.sum(1, keepdim=True)


def _arrays(*tensors: Tensor) -> list[Array]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]
