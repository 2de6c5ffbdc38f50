"""Functions, their control flow and their variables."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from llvmlite import ir

from glowpy.backends.cpu.codegen.index import (
    Builder,
    Index,
    Int,
    Truth,
    equals,
    least,
    negated,
    raw,
)
from glowpy.backends.cpu.targets.target import Target
from glowpy.errors import Status

POINTER = ir.PointerType()
VOID = ir.VoidType()
I1, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))


def index_type(target: Target) -> ir.IntType:
    """C's size_t."""
    return ir.IntType(8 * target.pointer_bytes)


class _Attributes(ir.FunctionAttributes):  # type: ignore[misc]
    """llvmlite refuses attributes that it does not know, such as a function's own features."""

    target: Target | None = None
    """Whose instructions the function may use, beyond those of the rest of the module."""

    def add(self, name: str) -> None:
        set.add(self, name)


def new_function(
    module: ir.Module, name: str, result: ir.Type, *parameters: ir.Type, exported: bool = False
) -> ir.Function:
    # No C name has a dot, so nothing internal can collide with the user's NAME.
    function = ir.Function(
        module, ir.FunctionType(result, parameters), name if exported else f"{name}."
    )
    function.linkage = "" if exported else "internal"
    # Windows needs unwind data of every function, for debuggers and for its own exceptions.
    function.attributes = _Attributes(["nounwind", *["uwtable"] * ("windows" in module.triple)])
    return function


def constant_global(module: ir.Module, name: str, value: ir.Constant) -> ir.Value:
    """A pointer to read-only data, which is defined once under this name."""
    if f"{name}." not in module.globals:
        variable = ir.GlobalVariable(module, value.type, f"{name}.")
        variable.initializer, variable.global_constant, variable.linkage = value, True, "private"
        variable.align, variable.type = 64, POINTER
    return module.globals[f"{name}."]


@dataclass(frozen=True)
class Span:
    """A vector's worth of consecutive elements, of which only the first `count` may exist."""

    lanes: int
    count: Index

    @staticmethod
    def whole(lanes: int) -> Span:
        return Span(lanes, lanes)

    @property
    def is_whole(self) -> bool:
        return self.count == self.lanes


class Emitter:
    """Writes the body of one function."""

    def __init__(self, function: ir.Function, target: Target) -> None:
        self.function, self.target = function, target
        self.module: ir.Module = function.module
        self._entry, start = function.append_basic_block(), function.append_basic_block()
        ir.IRBuilder(self._entry).branch(start)
        self.index_type = index_type(target)
        self.builder = Builder(start, self.index_type)

    def invoke(self, function: ir.Function, *arguments: ir.Value | Index) -> ir.Value:
        """Call one of the module's own functions."""
        values = [
            raw(argument, parameter.type) if isinstance(argument, int | Int) else argument
            for argument, parameter in zip(arguments, function.args, strict=True)
        ]
        return self.builder.call(function, values)

    def call(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        """Call an intrinsic, or a function from outside the module."""
        if name not in self.module.globals:
            ir.Function(self.module, ir.FunctionType(result, [a.type for a in arguments]), name)
        return self.builder.call_by_name(name, result, arguments)

    def call_pointer(self, callee: ir.Value, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        # llvmlite takes the signature from the callee, which an opaque pointer does not have.
        typed = ir.FormattedConstant(POINTER, callee.get_reference())
        typed.function_type = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(typed, arguments)

    def integer(self, value: ir.Value) -> Int:
        """An LLVM integer as an index."""
        is_narrow = value.type.width < self.index_type.width
        return Int(self.builder, self.builder.sext(value, self.index_type) if is_narrow else value)

    def address(self, pointer: ir.Value) -> Int:
        return self.integer(self.builder.ptrtoint(pointer, self.index_type))

    def is_given(self, pointer: ir.Value) -> Truth:
        """Whether `pointer` is not null."""
        return negated(equals(self.address(pointer), 0))

    def offset(self, pointer: ir.Value, size: Index) -> ir.Value:
        """The address `size` bytes on."""
        if size == 0:
            return pointer
        return self.builder.offset(pointer, *self.builder.operands(size))

    def read(self, type: ir.Type, pointer: ir.Value, offset: Index = 0) -> ir.Value:
        return self.builder.load(self.offset(pointer, offset), typ=type)

    def write(self, value: ir.Value, pointer: ir.Value, offset: Index = 0) -> None:
        self.builder.store(value, self.offset(pointer, offset))

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """Emit into the entry block, whose values can be used everywhere."""
        with self.builder.goto_block(self._entry):
            yield

    def stack(self, type: ir.Type, align: int | None = None) -> ir.Value:
        """Stack memory. It is taken in the entry block, so that a loop does not grow the stack."""
        return self.builder.allocate(type, align, self._entry)

    def loop(self, start: Index, stop: Index, step: int = 1) -> Iterator[Index]:
        """`for i in e.loop(a, b):` emits its body once, inside a loop if it can run twice."""
        if isinstance(start, int) and isinstance(stop, int) and stop <= start + step:
            yield from range(start, stop, step)
            return
        builder = self.builder
        first, last = builder.operands(start, stop)
        before = builder.block
        body, after = builder.append_basic_block(), builder.append_basic_block()
        builder.cbranch(raw(start < stop), body, after)
        builder.position_at_end(body)
        counter = builder.phi(first.type)
        yield Int(builder, counter)
        following = builder.add(counter, first.type(step), flags=["nsw"])
        counter.add_incoming(first, before)
        counter.add_incoming(following, builder.block)
        builder.cbranch(builder.icmp_signed("<", following, last), body, after)
        builder.position_at_end(after)

    def loops(self, ranges: Sequence[tuple[Index, Index]]) -> Iterator[list[Index]]:
        """Nested loops, the first outermost."""
        if not ranges:
            yield []
            return
        for outer in self.loop(*ranges[0]):
            yield from ([outer, *inner] for inner in self.loops(ranges[1:]))

    def when(self, condition: Truth) -> Iterator[None]:
        """`for _ in e.when(c):` is an `if`, whose body is not even emitted if `c` is False."""
        if isinstance(condition, bool):
            yield from [None] * condition
            return
        with self.builder.if_then(condition.value):
            yield

    def unless(self, condition: Truth) -> Iterator[None]:
        return self.when(negated(condition))

    def repeat_while(self, condition: Callable[[], Truth]) -> Iterator[None]:
        test = self.builder.append_basic_block()
        self.builder.branch(test)
        self.builder.position_at_end(test)
        with self.builder.if_then(raw(condition())):
            yield
            self.builder.branch(test)

    def vectors(
        self,
        extent: Index,
        lanes: int,
        start: Index = 0,
        stop: Index | None = None,
        narrow: int | None = None,
    ) -> Iterator[tuple[Index, Span]]:
        """Cover `range(extent)`, or the part from `start` to `stop`, with vectors and a tail.

        `start` and `stop` are multiples of `lanes`; `stop` may lie beyond the extent. Where `lanes`
        fill several registers, the tail goes in vectors of `narrow` lanes.
        """
        left_over = extent % lanes
        end = extent - left_over
        if end != 0:
            for position in self.loop(start, end if stop is None else least(stop, end), lanes):
                yield position, Span.whole(lanes)
        if left_over != 0:
            for _ in self.when(negated(equals(left_over, 0)) & (stop is None or stop > end)):
                if narrow and narrow < lanes:
                    yield from ((end + at, span) for at, span in self.vectors(left_over, narrow))
                else:
                    yield end, Span(lanes, left_over)

    def return_failure(self, status: ir.Value) -> None:
        """Pass on the status of a call, unless it succeeded."""
        for _ in self.when(self.integer(status) > Status.SUCCESS.value):
            self.builder.ret(status)

    def fail_when(self, condition: Truth, status: Status) -> None:
        for _ in self.when(condition):
            self.builder.ret(I32(status.value))


class Counter:
    """An index that loops update."""

    def __init__(self, emitter: Emitter, initial: Index, type: ir.IntType = I64) -> None:
        self._emitter, self._type, self._memory = emitter, type, emitter.stack(type)
        self.value = initial

    @property
    def value(self) -> Index:
        return self._emitter.integer(self._emitter.read(self._type, self._memory))

    @value.setter
    def value(self, index: Index) -> None:
        self._emitter.write(raw(index, self._type), self._memory)
