"""Layers that keep their state in variable tensors."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from glowpy import ops
from glowpy.errors import UnsupportedError
from glowpy.graph import Value, require
from glowpy.graph.types import INT32
from glowpy.loaders.tflite import fixed_functions as fixed
from glowpy.loaders.tflite.call import TANH, Call
from glowpy.loaders.tflite.converters.activations import INT16
from glowpy.loaders.tflite.converters.layers import integer_sums
from glowpy.loaders.tflite.converters.registry import converter
from glowpy.loaders.tflite.numbers import Numbers, Operand, product_factor, single
from glowpy.ops.layers.recurrence import recur

_Cell = Callable[..., Sequence[Value]]
_Inputs = Sequence[Operand | None]

# Where an LSTM has each kind of input. Gates come as input, forget, cell and output.
_WEIGHTS, _RECURRENCES, _PEEPHOLES, _BIASES = slice(0, 4), slice(4, 8), slice(8, 11), slice(11, 15)
_PROJECTION, _STATE, _NORMS = slice(15, 17), slice(17, 19), slice(19, 23)
_GATE_SUMS = Numbers.scaled(INT16, 2.0**-12)
_GATE_SCALE = 2.0**-15


def _assign(op: Call, position: int, value: Value) -> None:
    tensor = op.operator.inputs[position]
    require(tensor is not None and tensor.is_variable, f"its input {position} must be a variable")
    assert tensor
    op.scope.variables[tensor.name] = value


def _dense(x: Value, weights: Value) -> Value:
    return x @ weights.transpose()


def _activated(op: Call, x: Value) -> Value:
    return ops.tanh(x) if op["activation"] == TANH else op.result.clamp(x, op.bounds)


@converter(
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    options="activation:i1 cell_clip:f4 proj_clip:f4 time_major:? asymmetric:? is_diagonal:?",
)
def lstm(op: Call, x: Operand, *given: Operand | None) -> Value:
    inputs = [*given, *[None] * (_NORMS.stop - len(given))]
    output, cell = inputs[_STATE]
    require(x.value.rank == 3 and bool(output and cell), "it needs a sequence and two states")
    assert output and cell
    if op["is_diagonal"]:
        raise UnsupportedError("its diagonal recurrent weights are unsupported")
    if not op["time_major"]:
        x = replace(x, value=x.value.transpose(1, 0, 2))
    rows, step = (_integer_cell if x.is_quantized else _float_cell)(op, x, inputs)
    history, last = recur(step, rows, [s.value.reshape(rows.shape[1], -1) for s in (output, cell)])
    for at, (old, new) in enumerate(zip((output, cell), last, strict=True), _STATE.start + 1):
        _assign(op, at, new.reshape(old.value.shape))
    assert history is not None
    return history if op["time_major"] else history.transpose(1, 0, 2)


def _float_cell(op: Call, x: Operand, inputs: _Inputs) -> tuple[Value, _Cell]:
    """With no weights for the input gate, that is one less the forget gate."""
    reals = [each.real if each else None for each in inputs]
    gates = [at for at, weights in enumerate(reals[_WEIGHTS]) if weights is not None]

    def joined(kind: slice) -> Value:
        return ops.concatenate([each for each in reals[kind] if each is not None])

    peepholes, (projection, shift) = reals[_PEEPHOLES], reals[_PROJECTION]
    peepholes.insert(2, None)
    recurrences, is_normed = joined(_RECURRENCES), reals[_NORMS][-1] is not None

    def step(row: Value, output: Value, cell: Value) -> list[Value]:
        sums = (row + _dense(output, recurrences)).reshape(row.shape[0], len(gates), -1)

        def gate(at: int, seen: Value) -> Value:
            total = sums[:, gates.index(at)]
            if (peephole := peepholes[at]) is not None:
                total = total + seen * peephole
            if is_normed:
                total = total - total.mean(1, keepdims=True)
                total = total / ops.sqrt((total * total).mean(1, keepdims=True) + 1e-8)
                total = total * reals[_NORMS][at] + reals[_BIASES][at]
            return _activated(op, total) if at == 2 else ops.Sigmoid()(total)

        kept = gate(1, cell)
        cell = kept * cell + (gate(0, cell) if 0 in gates else 1 - kept) * gate(2, cell)
        cell = _clipped(cell, op["cell_clip"])
        output = gate(3, cell) * _activated(op, cell)
        if projection is not None:
            output = _dense(output, projection)
            output = _clipped(output if shift is None else output + shift, op["proj_clip"])
        return [output, cell]

    rows = _dense(x.value, joined(_WEIGHTS))
    return rows if is_normed else rows + joined(_BIASES), step


def _clipped(x: Value, limit: float) -> Value:
    return ops.clip(x, -limit, limit) if limit > 0 else x


def _integer_cell(op: Call, x: Operand, inputs: _Inputs) -> tuple[Value, _Cell]:
    """Each product and each sum is brought back to 16 bits."""
    weights, recurrences, biases, (output, cell) = (
        [each for each in inputs[kind] if each]
        for kind in (_WEIGHTS, _RECURRENCES, _BIASES, _STATE)
    )
    if any([*inputs[_PEEPHOLES], *inputs[_PROJECTION], *inputs[_NORMS]]) or len(weights) < 4:
        raise UnsupportedError(
            "in integers, it must have four gates, and no peepholes, projection or norms"
        )
    power = round(math.log2(cell.scale)) + 12

    def gate_sums(x: Operand, matrices: Sequence[Operand], bias: Value | None = None) -> Value:
        joined = replace(matrices[0], value=ops.concatenate([each.value for each in matrices]))
        factors = [
            np.broadcast_to(product_factor(x, each, _GATE_SUMS), each.value.shape[0])  # type: ignore[arg-type]
            for each in matrices
        ]
        return _GATE_SUMS.requantize(integer_sums(_dense, x, joined, bias), np.concatenate(factors))

    def step(row: Value, last: Value, memory: Value) -> list[Value]:
        sums = row.astype(INT32) + gate_sums(replace(output, value=last), recurrences).astype(INT32)
        sums = _GATE_SUMS.saturate(sums).reshape(row.shape[0], 4, -1)
        taken, kept, shown = (
            fixed.short_sigmoid(sums[:, at].astype(INT32) * 3) for at in (0, 1, 3)
        )
        new = taken * fixed.short_tanh(sums[:, 2].astype(INT32) * 3)
        old = cell.requantize(kept * memory.astype(INT32), _GATE_SCALE)
        total = old.astype(INT32) + cell.requantize(new, _GATE_SCALE**2 / cell.scale).astype(INT32)
        memory = _clipped(cell.saturate(total), min(int(op["cell_clip"] / cell.scale), 2**15 - 1))
        steps = memory.astype(INT32) * 3
        steps = steps << power if power >= 0 else steps + (1 << -power >> 1) >> -power
        product = fixed.short_tanh(steps) * shown
        return [output.requantize(product, _GATE_SCALE**2 / output.scale), memory]

    return gate_sums(x, weights, ops.concatenate([bias.value for bias in biases])), step


@converter("SVDF", options="rank:i4 activation:i1")
def svdf(
    op: Call, x: Operand, features: Operand, times: Operand, bias: Operand | None, state: Operand
) -> Value:
    """Each filter's latest result joins its memory, which is then weighted and summed."""
    batch, (filters, length) = x.value.shape[0], times.value.shape
    if x.is_quantized:
        factor = single(single(x.scale * features.scale) / state.scale)
        latest = state.requantize(integer_sums(_dense, x, features, None), factor)
    else:
        latest = _dense(x.value, features.real)
    memory = state.value.reshape(batch, filters, length)
    memory = ops.concatenate([memory[..., 1:], latest[..., None]], 2)
    _assign(op, 4, memory.reshape(state.value.shape))
    terms = state.holding(memory).centred * times.centred if x.is_quantized else memory * times.real
    sums = terms.reshape(batch, filters // op["rank"], -1).sum(2)
    sums = sums + bias.value if bias else sums
    if not x.is_quantized:
        return _activated(op, sums)
    # In integers, TFLite takes the activation to be in the result's range.
    return op.result.requantize(sums, single(single(state.scale * times.scale) / op.result.scale))
