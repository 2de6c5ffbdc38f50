"""Recurrent layers, on [batch, time, features]. Gates are in PyTorch's order."""

from collections.abc import Callable, Sequence

from glowpy import ops
from glowpy.graph import Value, require
from glowpy.ops.arrays.shaping import expect
from glowpy.ops.layers.recurrence import recur
from glowpy.train.layer import Layer
from glowpy.train.layers import uniform_weights

_sigmoid = ops.Sigmoid()


class _Recurrent(Layer):
    gates = 1
    state_parts = 1

    def __init__(self, inputs: int, hidden: int, backwards: bool = False) -> None:
        self.hidden, self.backwards = hidden, backwards
        width = self.gates * hidden
        self.weight = uniform_weights((inputs, width), hidden)
        self.bias = uniform_weights((width,), hidden)
        self.recurrent_weight = uniform_weights((hidden, width), hidden)

    def forward(
        self, x: Value, state: Value | Sequence[Value] | None = None, lengths: Value | None = None
    ) -> tuple[Value, Value | tuple[Value, ...]]:
        """The output at every time, and the last state. The first is zeros unless it is given.

        Beyond its length, a sequence keeps its state and its output is zero.
        """
        require(x.rank == 3, f"{x.type} is not [batch, time, features]")
        shape = x.shape[0], self.hidden
        if state is None:
            state = [ops.full(shape, 0, x.dtype)] * self.state_parts
        parts = [expect(part, shape) for part in ([state] if isinstance(state, Value) else state)]
        require(len(parts) == self.state_parts, f"the state needs {self.state_parts} tensors")
        rows = x.transpose(1, 0, 2) @ self.weight + self.bias
        history, last = recur(self.cell, rows, parts, backwards=self.backwards, lengths=lengths)
        assert history is not None
        return history.transpose(1, 0, 2), last[0] if len(last) == 1 else tuple(last)

    cell: Callable[..., Sequence[Value]]
    """The next state, from one time's projected input and the state."""

    def _split(self, sums: Value) -> list[Value]:
        return [ops.narrow(sums, 1, at * self.hidden, self.hidden) for at in range(self.gates)]


class RNN(_Recurrent):
    """`h = tanh(x @ weight + bias + h @ recurrent_weight)`, at each time."""

    def cell(self, row: Value, h: Value) -> list[Value]:
        return [ops.tanh(row + h @ self.recurrent_weight)]


class GRU(_Recurrent):
    """A gated recurrent unit. As in PyTorch, the reset gate applies after the product."""

    gates = 3

    def __init__(self, inputs: int, hidden: int, backwards: bool = False) -> None:
        super().__init__(inputs, hidden, backwards)
        self.recurrent_bias = uniform_weights((3 * hidden,), hidden)

    def cell(self, row: Value, h: Value) -> list[Value]:
        new, old = self._split(row), self._split(h @ self.recurrent_weight + self.recurrent_bias)
        reset, keep = _sigmoid(new[0] + old[0]), _sigmoid(new[1] + old[1])
        candidate = ops.tanh(new[2] + reset * old[2])
        return [candidate + keep * (h - candidate)]


class LSTM(_Recurrent):
    """Its state is the pair (h, c)."""

    gates = 4
    state_parts = 2

    def cell(self, row: Value, h: Value, c: Value) -> list[Value]:
        admit, keep, candidate, show = self._split(row + h @ self.recurrent_weight)
        c = _sigmoid(keep) * c + _sigmoid(admit) * ops.tanh(candidate)
        return [_sigmoid(show) * ops.tanh(c), c]
