"""RNN, GRU and LSTM."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from glowpy import ops
from glowpy.graph import Dim, Shape, Value, require
from glowpy.loaders.onnx.call import Call
from glowpy.loaders.onnx.converters.activations import ACTIVATIONS, Activation
from glowpy.loaders.onnx.converters.registry import converter
from glowpy.ops.arrays.shaping import expect
from glowpy.ops.layers.recurrence import recur
from glowpy.ops.precision import widen

_Cell: TypeAlias = Callable[..., Sequence[Value]]

_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_DIRECTIONS["foward"] = [False]  # GRU's default in opset 1


Weights: TypeAlias = Callable[[Call, str, int, Shape], tuple[Value, Activation]]
"""W or R of one direction, as a matrix of this shape, and the product of rows with it."""


def _float_weights(node: Call, name: str, way: int, shape: Shape) -> tuple[Value, Activation]:
    matrix = expect(widen(node.tensor(name))[way].transpose(), shape)
    return matrix, lambda rows: rows @ matrix


@dataclass(frozen=True)
class _Direction:
    """The weights of one direction, with the gates side by side along the last axis."""

    node: Call
    index: int
    hidden: Dim
    recurrent: Value
    recall: Activation
    """The product of a state with `recurrent`."""
    input_bias: Value
    recurrent_bias: Value
    activations: Sequence[Activation]

    def activate(self, which: int, x: Value) -> Value:
        limit = self.node.get("clip")
        return self.activations[which](x if limit is None else ops.clip(x, -limit, limit))

    def gates(self, x: Value, first: int, count: int = 1) -> Value:
        return ops.narrow(x, -1, first * self.hidden, count * self.hidden)

    @property
    def bias(self) -> Value:
        return self.input_bias + self.recurrent_bias


@converter("RNN")
def rnn(node: Call) -> list[Value | None]:
    def cell_of(way: _Direction) -> tuple[Value, _Cell]:
        return way.bias, lambda row, h: [way.activate(0, row + way.recall(h))]

    return _layer(node, cell_of, 1, ["tanh"], ["initial_h"])


@converter("GRU")
def gru(node: Call) -> list[Value | None]:
    def cell_of(way: _Direction) -> tuple[Value, _Cell]:
        def resetting_product(row: Value, h: Value) -> list[Value]:
            product = way.recall(h) + way.recurrent_bias
            gates = way.activate(0, way.gates(row, 0, 2) + way.gates(product, 0, 2))
            return blend(row, h, gates, way.gates(gates, 1) * way.gates(product, 2))

        def resetting_state(row: Value, h: Value) -> list[Value]:
            gates = way.activate(0, way.gates(row, 0, 2) + h @ way.gates(way.recurrent, 0, 2))
            return blend(row, h, gates, (way.gates(gates, 1) * h) @ way.gates(way.recurrent, 2))

        def blend(row: Value, h: Value, gates: Value, recalled: Value) -> list[Value]:
            update = way.gates(gates, 0)
            return [(1 - update) * way.activate(1, way.gates(row, 2) + recalled) + update * h]

        if node.get("linear_before_reset"):
            return way.input_bias, resetting_product
        return way.bias, resetting_state

    return _layer(node, cell_of, 3, ["sigmoid", "tanh"], ["initial_h"])


@converter("LSTM")
def lstm(node: Call, *, weights: Weights = _float_weights) -> list[Value | None]:
    def cell_of(way: _Direction) -> tuple[Value, _Cell]:
        peepholes = widen(node.tensor("P"))[way.index] if "P" in node else None

        def cell(row: Value, h: Value, c: Value) -> list[Value]:
            sums = row + way.recall(h)

            def gate(position: int, memory: Value) -> Value:
                x = way.gates(sums, position)
                if peepholes is not None:
                    x += way.gates(peepholes, position) * memory
                return way.activate(0, x)

            admit = gate(0, c)
            keep = 1 - admit if node["input_forget"] else gate(2, c)
            c = keep * c + admit * way.activate(1, way.gates(sums, 3))
            return [gate(1, c) * way.activations[2](c), c]

        return way.bias, cell

    return _layer(
        node, cell_of, 4, ["sigmoid", "tanh", "tanh"], ["initial_h", "initial_c"], weights
    )


def _layer(
    node: Call,
    cell_of: Callable[[_Direction], tuple[Value, _Cell]],
    gates: int,
    default_activations: list[str],
    states: Sequence[str],
    weights: Weights = _float_weights,
) -> list[Value | None]:
    """`cell_of` gives the bias to add to the projected inputs, and the cell that takes those."""
    backwards = _DIRECTIONS[node.choice("direction", *_DIRECTIONS)]
    ways, per_way = len(backwards), len(default_activations)
    activations = list(_activations(node, default_activations * ways))
    require(len(activations) >= ways * per_way, f"it needs {ways * per_way} activations")

    def batch_second(x: Value) -> Value:
        require(x.rank == 3, f"{x.type} does not have three axes")
        return x.transpose(1, 0, 2) if node.get("layout") else x

    x, dtype = batch_second(widen(node.tensor("X"))), node.tensor("X").dtype
    batch, hidden = x.shape[1], node.get("hidden_size", node.tensor("R").shape[-1])

    def operand(name: str, *shape: Dim) -> Value:
        if name not in node:
            return ops.full((ways, *shape), 0, x.dtype)
        value = widen(node.tensor(name))
        return expect(batch_second(value) if name in states else value, (ways, *shape))

    width = gates * hidden
    require(all(node.tensor(n).shape[:1] == (ways,) for n in "WR"), f"it needs {ways} W and R")
    biases = operand("B", 2 * width).reshape(ways, 2, width)
    lengths = expect(node.tensor("sequence_lens"), (batch,)) if "sequence_lens" in node else None
    histories, finals = [], []
    for at in range(ways):
        own = activations[at * per_way :]
        _, project = weights(node, "W", at, (x.shape[2], width))
        recurrent = weights(node, "R", at, (hidden, width))
        bias, cell = cell_of(
            _Direction(node, at, hidden, *recurrent, biases[at, 0], biases[at, 1], own)
        )
        history, final = recur(
            cell,
            project(x) + bias,
            [operand(name, batch, hidden)[at] for name in states],
            backwards=backwards[at],
            lengths=lengths,
            keeps_history=node.wants(0),
        )
        histories += [] if history is None else [history]
        finals.append(final)

    last = [ops.stack(parts) for parts in zip(*finals, strict=True)]
    if lengths is not None:  # as in ONNX Runtime, an empty sequence ends with no state
        last = [ops.where((lengths > 0)[:, None], state, 0) for state in last]
    every = ops.stack(histories, 1).astype(dtype) if histories else None
    if every is not None and node.get("layout"):
        every = every.transpose(2, 0, 1, 3)
    return [every, *(batch_second(state).astype(dtype) for state in last)]


def _activations(node: Call, defaults: Sequence[str]) -> Iterator[Activation]:
    """The alphas and betas go, in order, to the functions that take one."""
    given = [iter(node.get(name, ())) for name in ("activation_alpha", "activation_beta")]
    for name in [name.decode().lower() for name in node.get("activations", ())] or defaults:
        require(name in ACTIVATIONS, f"{name!r} is not an activation")
        build, parameters = ACTIVATIONS[name]
        yield build(*(next(v, default) for v, default in zip(given, parameters, strict=False)))
