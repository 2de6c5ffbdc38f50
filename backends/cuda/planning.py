"""From a program to the launches that run it.

Checks and data-dependent sizes stay on the device. The host waits only to learn which way to go.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby

from glowpy.backends.cuda import plan
from glowpy.backends.cuda.functions import Functions
from glowpy.ir import Branch, Buffer, Check, Measure, Program, Region, Repeat, Step
from glowpy.ir.nesting import Block, Nest, nested
from glowpy.ir.program import Instruction


def plan_launches(
    program: Program, functions: Functions, fingerprint: int, first_entry: str
) -> plan.Plan:
    """The kernels that it names are added to `functions`."""
    entries = {
        name: _Planner(entry, functions).entry(fingerprint)
        for name, entry in (program.entries or {first_entry: program}).items()
    }
    sizes = program.region_sizes
    return plan.Plan(entries, functions.shared_bytes, sizes[Region.MUTABLE], sizes[Region.ARENA])


class _Planner:
    def __init__(self, program: Program, functions: Functions) -> None:
        self._program, self._functions = program, functions
        self._positions = {step: position for position, step in enumerate(program.steps)}
        self._states = [program.inputs[name] for name in program.inputs if name in program.states]

    def entry(self, fingerprint: int) -> plan.Entry:
        program = self._program
        begin = plan.Launches([self._functions.for_beginning(fingerprint)])
        return plan.Entry(
            [begin, *self._items(nested(program.actions))],
            _spans(program.inputs.values()),
            _spans([*self._states, *program.outputs.values()]),
            _spans(program.dimensions.values()),
        )

    def _items(self, block: Block) -> Iterator[plan.Item]:
        for are_checks, items in groupby(block, lambda item: isinstance(item, Check)):
            if are_checks:
                checks = [check for check in items if isinstance(check, Check)]
                yield plan.Launches([self._functions.for_checks(checks)], checks[0].origin)
            else:
                yield from map(self._item, items)

    def _item(self, item: Instruction | Nest) -> plan.Item:
        functions = self._functions
        match item:
            case Step():
                launches = functions.for_step(item, writes_state=item.output.buffer in self._states)
                return plan.Launches(list(launches), item.origin, self._positions[item])
            case Measure():
                return plan.Launches([functions.for_measure(item)], item.origin)
            case Nest(Branch() as branch, blocks):
                if_true, if_false = (list(self._items(block)) for block in blocks)
                return plan.Branch(functions.for_test(branch), if_true, if_false, branch.origin)
            case Nest(Repeat() as loop, [body]):
                return plan.Loop(
                    loop.trips if isinstance(loop.trips, int) else functions.for_trips(loop),
                    functions.for_index(loop),
                    functions.for_test(loop) if loop.inputs else None,
                    list(self._items(body)),
                    loop.origin,
                )
        raise AssertionError(f"{item} launches nothing")


def _spans(buffers: Iterable[Buffer]) -> list[tuple[int, int]]:
    return [(buffer.offset, buffer.type.max_bytes) for buffer in buffers]
