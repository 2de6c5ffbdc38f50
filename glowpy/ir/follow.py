"""A program's control flow, followed in Python."""

from collections.abc import Callable, Iterator

from glowpy.errors import RunError
from glowpy.graph import Sizes, Symbol, dims
from glowpy.ir.nesting import Block, Nest, nested
from glowpy.ir.program import (
    Action,
    Alloc,
    Branch,
    Check,
    Dealloc,
    Measure,
    Program,
    Repeat,
    Step,
)


def follow(
    program: Program,
    sizes: Sizes,
    read: Callable[[Action], int],
    assign: Callable[[Symbol, int], None],
) -> Iterator[Step | Alloc | Dealloc]:
    """The instructions that touch memory, as a run meets them.

    `read` gives the value of an action's one input, and `assign` sets a symbol in `sizes`.
    """

    def run(block: Block) -> Iterator[Step | Alloc | Dealloc]:
        for item in block:
            match item:
                case Step() | Alloc() | Dealloc():
                    yield item
                case Check(condition) if not condition.holds(sizes):
                    needer = item.origin or "the model"
                    raise RunError(item.status, f"{needer} needs {condition}")
                case Measure(symbol):
                    assign(symbol, size := read(item))
                    symbol.checked(size)
                case Nest(Branch() as branch, [if_true, if_false]):
                    yield from run(if_true if read(branch) else if_false)
                case Nest(Repeat() as loop, [body]):
                    for iteration in range(dims.fixed(loop.trips, sizes)):
                        assign(loop.index, iteration)
                        if loop.inputs and not read(loop):
                            break
                        yield from run(body)

    return run(nested(program.instructions))
