"""Writing C++ a line at a time, and the body of a kernel in particular."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from glowpy.backends.cuda.codegen.arithmetic import dim_text, times
from glowpy.graph import Dim, Symbol, dims
from glowpy.ir import Buffer

WARP = 32
BLOCK = 256
"""The threads in a block, where nothing speaks for another number."""


class Writer:
    """The statements of a function."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._depth = 1
        self._uses: Counter[str] = Counter()

    def line(self, text: str) -> None:
        self.lines.append(text if text.startswith("#") else "  " * self._depth + text)

    @contextmanager
    def block(self, heading: str, closing: str = "}") -> Iterator[None]:
        self.line(f"{heading} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line(closing)

    def name(self, stem: str) -> str:
        """A name that this function has not used yet."""
        self._uses[stem] += 1
        return stem if self._uses[stem] == 1 else f"{stem}_{self._uses[stem]}"

    def let(self, stem: str, value: str, type: str = "Index") -> str:
        name = self.name(stem)
        self.line(f"const {type} {name} = {value};")
        return name

    @contextmanager
    def loop(self, stem: str, end: str, start: str = "0", step: int = 1) -> Iterator[str]:
        name = self.name(stem)
        advance = f"++{name}" if step == 1 else f"{name} += {step}"
        with self.block(f"for (Index {name} = {start}; {name} < {end}; {advance})"):
            yield name


class KernelWriter(Writer):
    """A kernel reads the dimensions on the device, and its grid is made for their upper bounds."""

    def __init__(self, slots: Mapping[Symbol, Buffer], writes_state: bool = False) -> None:
        super().__init__()
        self.blocks = self.threads = 1
        self.shared_bytes = 0
        """Of dynamic shared memory."""
        self.libraries: set[str] = set()
        """The templates whose functions it calls."""
        self.can_halt = True
        self.awaits_operands = False
        """Whether its own statements call `await_operands`, so that they can read weights first."""
        self._writes_state = writes_state
        self._slots = slots
        self._prologue = Writer()
        self._symbols: dict[Symbol, str] = {}
        self._sizes: dict[Dim, str] = {}

    @property
    def body(self) -> str:
        guards = Writer()
        if self.can_halt:
            guards.line("if (run.is_halted()) return;")
        guards.lines += self._prologue.lines
        if self._writes_state or not self.awaits_operands:
            guards.line("await_operands();")
        if self._writes_state:
            guards.line("if (run.has_failed()) return;  // A run that fails changes no state.")
        return "\n".join([*guards.lines, *self.lines])

    def slot(self, symbol: Symbol) -> str:
        return f"run.dimension({self._slots[symbol].offset})"

    def exact(self, dim: Dim) -> str:
        """The dimension in 64 bits."""
        return dim_text(dim, self._symbol)

    def dim(self, dim: Dim) -> str:
        """The dimension as a number, or as an `Index` that is worked out once."""
        if isinstance(dim, int):
            return str(dim)
        if dim not in self._sizes:
            self._sizes[dim] = self._prologue.let("size", self.exact(dim))
        return self._sizes[dim]

    def each_block(self, count: Dim, threads: int) -> str:
        """Launch a block for each of `count` pieces of work, and name this one's number."""
        self.blocks, self.threads = dims.upper_bound(count), threads
        block = self.let("block", "blockIdx.x")
        if not isinstance(count, int):
            # The next kernel waits only for this one, which so must not end before the last.
            wait = " await_operands()" if self.awaits_operands else ""
            self.line(f"if ({block} >= {self.dim(count)}) return{wait};")
        return block

    def each_thread(self, stem: str, count: Dim, width: int = 1) -> str:
        """Launch a thread for each `width` of `count` things, and name this one's first."""
        needed = max(1, -(-dims.upper_bound(count) // width))
        self.threads = min(BLOCK, -(-needed // WARP) * WARP)
        self.blocks = -(-needed // self.threads)
        first = self.let(stem, times("thread_in_grid()", str(width)))
        self.line(f"if ({first} >= {self.dim(count)}) return;")
        return first

    def _symbol(self, symbol: Symbol) -> str:
        if symbol not in self._symbols:
            letters = re.sub(r"[^A-Za-z0-9]", "", symbol.name)[:24]
            self._symbols[symbol] = self._prologue.let(
                f"dim_{letters}", self.slot(symbol), "int64_t"
            )
        return self._symbols[symbol]
