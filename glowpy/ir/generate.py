"""From a graph of kernels to actions over buffers, with a copy wherever one might be needed."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from glowpy.errors import Status
from glowpy.graph import Condition, Constant, Dim, Function, Node, Symbol, TensorType, Value, dims
from glowpy.graph.types import INT64
from glowpy.ir.kernel import Kernel
from glowpy.ir.program import (
    Assign,
    Branch,
    Buffer,
    Call,
    Check,
    Copy,
    Else,
    End,
    Instruction,
    Measure,
    Program,
    Region,
    Repeat,
    View,
)
from glowpy.ops.axes import replaced
from glowpy.ops.control import If, Loop
from glowpy.ops.dynamic.growth import cache_updates
from glowpy.ops.joining import Concat
from glowpy.ops.views import Broadcast, Layout, Reshape, Slice, ViewOp


def generate(function: Function) -> Program:
    """Every result gets a buffer of its own, and is copied from there to any output."""
    inputs = {x.name: Buffer(x.name, x.type, Region.MUTABLE) for x in function.inputs}
    outputs = {name: Buffer(name, y.type, Region.MUTABLE) for name, y in function.outputs.items()}
    program = Program(inputs, outputs, {}, [], frozenset(x.name for x in function.updates))

    block = _Block(program, {})
    for symbol in function.symbols:
        block.declare(symbol)
        block.emit(Check(Condition(symbol.low, "<=", symbol.dim)))
        block.emit(Check(Condition(symbol.dim, "<=", symbol.high)))
    places = {x: inputs[x.name].whole for x in function.updates}
    updates, capacities = dict(function.updates), []
    for update in cache_updates(function):
        cache, axis = update.cache, update.axis
        updates[cache] = update.rows
        places[cache] = _part_of(places[cache], axis, 0, update.rows.shape)
        capacities.append(Condition(update.length, "<=", cache.shape[axis]))
        if update.held:
            block.homes[update.rows] = places[cache]
    checks = [Check(x, Status.CACHE_FULL) for x in dict.fromkeys(capacities) if not x.always]
    given = [inputs[x.name].whole for x in function.inputs]
    results = block.run(function.replace(updates=updates), given, checks)
    for result, (name, buffer) in zip(results, outputs.items(), strict=True):
        block.copy(result, buffer.whole, name)
    block.assign(list(map(block.view, updates.values())), list(places.values()), "")
    return program


class _Block:
    """Generates one function: the program's own, or a body."""

    def __init__(self, program: Program, constants: dict[Hashable, View]) -> None:
        self._program, self._constants = program, constants
        self._views: dict[Value, View] = {}
        self._dense_copies: dict[View, View] = {}
        self.homes: dict[Value, View] = {}
        """For a concatenation that extends a cache, the rows of that cache."""

    def run(
        self, function: Function, inputs: Sequence[View], first: Sequence[Check] = ()
    ) -> list[View]:
        self._views.update(zip(function.inputs, inputs, strict=True))
        # Each condition is checked as soon as the last of its dimensions is known.
        order = {symbol: position for position, symbol in enumerate(function.measures)}
        checks: dict[int, list[Check]] = {}
        own = (Check(condition, origin=origin) for condition, origin in function.conditions.items())
        for check in (*first, *own):
            last = max((order.get(symbol, -1) for symbol in check.condition.symbols), default=-1)
            checks.setdefault(last, []).append(check)
        self.emit(*checks.get(-1, ()))
        for item in function.schedule:
            if isinstance(item, Symbol):
                self.declare(item)
                self.emit(Measure(item, inputs=(self.view(function.measures[item]),)))
                self.emit(*checks.get(order[item], ()))
            else:
                self._views.update(zip(item.results, self._results(item), strict=True))
        return list(map(self.view, function.results))

    def view(self, value: Value) -> View:
        if not isinstance(value, Constant):
            return self._views[value]
        buffer = Buffer(value.name, value.type, Region.CONSTANT, value.array)
        view = self._constants.setdefault(value.place, buffer.whole)
        return replace(view, layout=Layout.dense(value.shape), path=(Reshape(value.shape),))

    def emit(self, *instructions: Instruction) -> None:
        self._program.instructions += instructions

    def declare(self, symbol: Symbol) -> None:
        slot = Buffer(symbol.name, TensorType(INT64, ()), Region.MUTABLE)
        self._program.dimensions.setdefault(symbol, slot)

    def copy(self, source: View, destination: View, origin: str, kind: type[Copy] = Copy) -> None:
        if 0 not in source.shape and source != destination:
            self.emit(kind(destination, inputs=(source,), origin=origin))

    def assign(self, sources: Sequence[View], variables: Sequence[View], origin: str) -> None:
        """Assign all at once: a source that lies in one of the variables is first set aside."""
        changed = [(a, b) for a, b in zip(sources, variables, strict=True) if a != b]
        buffers = {variable.buffer for _, variable in changed}
        safe = [self._dense(a, origin, Assign) if a.buffer in buffers else a for a, _ in changed]
        for source, (_, variable) in zip(safe, changed, strict=True):
            self.copy(source, variable, origin, Assign)

    def _results(self, node: Node) -> Sequence[View]:
        op, operands = node.op, list(map(self.view, node.operands))
        if isinstance(op, ViewOp):
            view = operands[0].through(op) or self._dense(operands[0], node.origin).through(op)
            assert view is not None
            return [view]
        results = [self.homes.get(y) or Buffer(y.name, y.type).whole for y in node.results]
        match op:
            case Kernel():
                self._call(op, operands, results[0], node.origin)
            case Concat(axis):
                start: Dim = 0
                for part in operands:
                    self.copy(part, _part_of(results[0], axis, start, part.shape), node.origin)
                    start += part.shape[axis]
            case If():
                self._branch(op, operands, results, node.origin)
            case Loop():
                self._loop(op, operands, results, node.origin)
            case _:
                raise AssertionError(f"no kernel was chosen for {node}")
        return results

    def _dense(self, source: View, origin: str, kind: type[Copy] = Copy) -> View:
        if source not in self._dense_copies or kind is not Copy:
            self._dense_copies[source] = Buffer("", source.type).whole
            self.copy(source, self._dense_copies[source], origin, kind)
        return self._dense_copies[source]

    def _readable(self, kernel: Kernel, position: int, view: View, origin: str) -> View:
        """The operand, or else a copy: if the kernel allows, one that repeats no element."""
        if kernel.can_read(position, view.layout):
            return view
        steps = zip(view.shape, view.layout.strides, strict=True)
        once = tuple(1 if step == 0 < dims.lower_bound(size) else size for size, step in steps)
        repeat = Broadcast(view.shape)
        repeats = once != view.shape and 0 not in view.shape
        if repeats and kernel.can_read(position, repeat.view(Layout.dense(once))):
            copy = self._dense(_part_of(view, 0, 0, once), origin).through(repeat)
            assert copy is not None
            return copy
        return self._dense(view, origin)

    def _call(self, kernel: Kernel, operands: list[View], result: View, origin: str) -> None:
        inputs = tuple(self._readable(kernel, *each, origin) for each in enumerate(operands))
        scratch_type = TensorType(np.dtype(np.uint8), (kernel.scratch_bytes,))
        scratch = Buffer("scratch", scratch_type) if kernel.scratch_bytes else None
        if 0 not in result.shape:
            self.emit(Call(result, kernel, scratch, inputs=inputs, origin=origin))

    def _branch(self, op: If, operands: list[View], results: list[View], origin: str) -> None:
        test, *inputs = operands
        for opening, body in zip(
            (Branch(inputs=(test,), origin=origin), Else()), op.bodies, strict=True
        ):
            self.emit(opening)
            values = _Block(self._program, self._constants).run(body, inputs)
            for value, result in zip(values, results, strict=True):
                self.copy(value, result, origin)
        self.emit(End())

    def _loop(self, op: Loop, operands: list[View], results: list[View], origin: str) -> None:
        carried, stacks = results[: op.carried], results[op.carried :]
        self.assign(operands[: op.carried], carried, origin)
        self.declare(op.index)
        test = tuple(carried[:1]) if op.stops_early else ()
        self.emit(Repeat(op.index, op.trips, inputs=test, origin=origin))
        inner = _Block(self._program, self._constants)
        values = inner.run(op.bodies[0], [*carried, *operands[op.carried :]])
        for row, stack in zip(values[op.carried :], stacks, strict=True):
            place = stack.through(*op.place_of(row.shape))
            assert place is not None
            inner.copy(row, place, origin)
        inner.assign(values[: op.carried], carried, origin)
        self.emit(End())


def _part_of(whole: View, axis: int, start: Dim, shape: dims.Shape) -> View:
    rank = len(shape)
    part = whole.through(Slice(replaced((0,) * rank, axis, start), shape, (1,) * rank))
    assert part is not None
    return part
