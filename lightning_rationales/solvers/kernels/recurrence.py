"""The steps of `gated_scan`, in float32."""

from typing import Any

import numpy as np

from lightning_rationales.solvers.kernels.compiler import Array, allocating_kernel, inner_kernel

SUBJECT = "the GRU"

_HALF = np.float32(0.5)
_ONE = np.float32(1)
_SATURATED = np.float32(10)
_ODD = tuple(np.array([135135, 17325, 378], np.float32))
_EVEN = tuple(np.array([135135, 62370, 3150, 28], np.float32))


@inner_kernel
def _tanh(x: Any) -> Any:
    """To float32's precision, and unlike libm's it vectorises: Padé's `p / q` at `x / 2`, with the angle doubled."""
    half = _HALF * (_SATURATED if x > _SATURATED else -_SATURATED if x < -_SATURATED else x)
    square = half * half
    p = half * (_ODD[0] + square * (_ODD[1] + square * (_ODD[2] + square)))
    q = _EVEN[0] + square * (_EVEN[1] + square * (_EVEN[2] + square * _EVEN[3]))
    return (p + p) * q / (p * p + q * q)


@allocating_kernel
def forward(inputs: Array, gates: Array, weight: Array, bias: Array, states: Array, trace: Array) -> None:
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
def backward(
    of_states: Array,
    gates: Array,
    transposed: Array,
    states: Array,
    trace: Array,
    of_inputs: Array,
    of_gates: Array,
    of_weight: Array,
    of_bias: Array,
) -> None:
    """Each `of_` array is a gradient."""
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
