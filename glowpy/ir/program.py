"""The low-level IR: instructions over views of buffers, in three regions of memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Self, TypeAlias

from glowpy.errors import Status
from glowpy.graph import Array, Condition, Dim, DType, Shape, Symbol, TensorType, dims
from glowpy.graph.interface import Growth, Quantization
from glowpy.ir.kernel import Kernel
from glowpy.ops.views import Layout, ViewOp
from glowpy.support.regions import aligned


class Region(Enum):
    CONSTANT = "constant"
    MUTABLE = "mutable"
    ARENA = "arena"


@dataclass(eq=False)
class Buffer:
    """Memory for a tensor at its largest. The allocator sets `offset`, in bytes."""

    name: str
    type: TensorType
    region: Region = Region.ARENA
    contents: Array | None = None
    offset: int = -1

    @property
    def size(self) -> int:
        return aligned(self.type.max_bytes)

    @property
    def whole(self) -> View:
        return View(self, self.type.dtype, Layout.dense(self.type.shape))


@dataclass(frozen=True)
class View:
    """A tensor that lies somewhere in a buffer."""

    buffer: Buffer
    dtype: DType
    layout: Layout
    path: tuple[ViewOp, ...] = field(default=(), compare=False)
    """How it derives from the whole buffer, so that it can follow the buffer to another place."""

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype, self.shape)

    @property
    def start(self) -> tuple[int, Dim]:
        """The bytes into its region that are fixed, and then the elements that are not."""
        offset = 0 if 0 in self.shape else self.layout.offset
        if isinstance(offset, int):
            return self.buffer.offset + offset * self.dtype.itemsize, 0
        return self.buffer.offset, offset

    def through(self, *ops: ViewOp) -> View | None:
        """The view that these operators make of this one, if strides can express it."""
        layout = self.layout
        for op in ops:
            if (viewed := op.view(layout)) is None:
                return None
            layout = viewed
        return View(self.buffer, self.dtype, layout, (*self.path, *ops))


@dataclass(eq=False, kw_only=True)
class Action:
    """An instruction that runs: a step, a check or a piece of control flow."""

    inputs: tuple[View, ...] = ()
    origin: str = ""

    @property
    def views(self) -> tuple[View, ...]:
        return self.inputs

    @property
    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys(view.buffer for view in self.views))

    def accepts(self, views: Sequence[View]) -> bool:
        """Whether it could run on these views in place of its own."""
        return True

    def with_views(self, views: Sequence[View]) -> Self:
        return replace(self, inputs=tuple(views))


@dataclass(eq=False)
class Step(Action):
    """An action that computes or moves data."""

    output: View

    @property
    def views(self) -> tuple[View, ...]:
        return (self.output, *self.inputs)

    def with_views(self, views: Sequence[View]) -> Self:
        return replace(self, output=views[0], inputs=tuple(views[1:]))


@dataclass(eq=False)
class Copy(Step):
    """Copy the elements of the one input to the output."""


@dataclass(eq=False)
class Assign(Copy):
    """A copy into memory that holds several values in turn: state, or what a loop carries.

    Other memory is written once, so this is the only step that can neither move nor be dropped.
    """


@dataclass(eq=False)
class Call(Step):
    """Run a kernel. An input may be the very view that is the output, if the kernel allows."""

    kernel: Kernel
    scratch: Buffer | None = None

    @property
    def buffers(self) -> list[Buffer]:
        return super().buffers + ([self.scratch] if self.scratch else [])

    def accepts(self, views: Sequence[View]) -> bool:
        output, *inputs = (view.layout for view in views)
        readable = map(self.kernel.can_read, range(len(inputs)), inputs)
        return self.kernel.can_write(output) and all(readable)


@dataclass(eq=False)
class Check(Action):
    """Stop unless the condition holds."""

    condition: Condition
    status: Status = Status.BAD_DIMENSION


@dataclass(eq=False)
class Measure(Action):
    """Set a dimension to the one input, and stop like a `Check` if that is out of its range."""

    symbol: Symbol


@dataclass(eq=False)
class Branch(Action):
    """If the one input is true, run up to the matching `Else`, and if not from there to `End`."""


@dataclass(eq=False)
class Else(Action):
    pass


@dataclass(eq=False)
class Repeat(Action):
    """Run up to the matching `End` for each `index` below `trips`, while any input is true."""

    index: Symbol
    trips: Dim


@dataclass(eq=False)
class End(Action):
    pass


@dataclass(eq=False)
class Alloc:
    """An arena buffer's life begins. This is a fact for the allocator, and runs no code."""

    buffer: Buffer


@dataclass(eq=False)
class Dealloc:
    """An arena buffer's life ends."""

    buffer: Buffer


Instruction: TypeAlias = Action | Alloc | Dealloc


@dataclass
class Program:
    inputs: dict[str, Buffer]
    outputs: dict[str, Buffer]
    dimensions: dict[Symbol, Buffer]
    """The int64 slots, in the mutable region, of every symbol: the inputs' come first."""
    instructions: list[Instruction]
    """A flat list. Control flow is marked by instructions that open and close blocks."""
    states: frozenset[str] = frozenset()
    """The inputs that a call updates."""
    region_sizes: dict[Region, int] = field(default_factory=dict)
    peak_live_bytes: int = 0
    """The most arena memory in use at once: a lower bound on the arena's size."""
    initial: dict[str, Buffer] = field(default_factory=dict)
    """For the states that do not start as zeros, the constants that they start as."""
    input_scales: dict[str, Quantization] = field(default_factory=dict)
    output_scales: dict[str, Quantization] = field(default_factory=dict)
    entries: dict[str, Program] = field(default_factory=dict)
    """If it was linked from several programs: those, whose instructions it holds in turn."""
    absent_axes: dict[str, Symbol] = field(default_factory=dict)
    """For an output whose rank varies, the dimension whose bits mark the axes that it lacks."""
    growth: Growth = field(default_factory=Growth)

    @property
    def actions(self) -> list[Action]:
        return [action for action in self.instructions if isinstance(action, Action)]

    @property
    def steps(self) -> list[Step]:
        return [step for step in self.instructions if isinstance(step, Step)]

    @property
    def interface(self) -> list[Buffer]:
        """The inputs, the outputs, and the slots of the dimensions that shape them."""
        if self.entries:
            return [buffer for entry in self.entries.values() for buffer in entry.interface]
        tensors = [*self.inputs.values(), *self.outputs.values()]
        symbols = dims.symbols_in(dim for buffer in tensors for dim in buffer.type.shape)
        return [*tensors, *(self.dimensions[symbol] for symbol in symbols)]

    def buffers(self, region: Region) -> Iterator[Buffer]:
        """A region's buffers: the interface's first, then the rest in order of first use."""
        named = [*self.inputs.values(), *self.outputs.values(), *self.dimensions.values()]
        used = [buffer for action in self.actions for buffer in action.buffers]
        buffers = dict.fromkeys([*named, *used, *self.initial.values()])
        return (buffer for buffer in buffers if buffer.region is region)


def block_ends(instructions: Sequence[Instruction]) -> dict[int, int]:
    """For the position of each `Branch`, `Else` and `Repeat`, that of what closes its block."""
    ends: dict[int, int] = {}
    open_blocks: list[int] = []
    for position, instruction in enumerate(instructions):
        if isinstance(instruction, Else | End):
            ends[open_blocks.pop()] = position
        if isinstance(instruction, Branch | Else | Repeat):
            open_blocks.append(position)
    return ends
