"""The interpreter: NumPy's meaning of each kernel, run on the planned memory.

It is slow and simple. As it uses the same addresses as compiled code, it tests the scheduler and
the allocator too: freed memory is filled with NaN, so that a stale read shows.
"""

from collections.abc import Callable

from glowpy.backend import Backend, Engine
from glowpy.graph import Array, Symbol
from glowpy.graph.types import UINT8
from glowpy.ir import Action, Call, Program, Region, Step, View
from glowpy.ir.follow import follow

_POISON = 0xFF


class InterpreterBackend(Backend):
    activation_codes = UINT8
    fuses_conversions = True

    def build(self, program: Program, weights: Array) -> Engine:
        return _Interpreter(program, weights)


class _Interpreter(Engine):
    def __init__(self, program: Program, weights: Array) -> None:
        self._program = program
        self._own_weights = weights
        self._positions = {step: position for position, step in enumerate(program.steps)}

    def run(
        self,
        weights: Array | None,
        mutable: Array,
        arena: Array,
        threads: int = 1,
        on_step: Callable[[int], None] | None = None,
    ) -> None:
        constants = self._own_weights if weights is None else weights
        regions = {Region.CONSTANT: constants, Region.MUTABLE: mutable, Region.ARENA: arena}
        slots = {
            symbol: mutable[slot.offset :][:8].view(slot.type.dtype)
            for symbol, slot in self._program.dimensions.items()
        }
        sizes = {symbol: int(slot[0]) for symbol, slot in slots.items()}

        def tensor(view: View) -> Array:
            memory = regions[view.buffer.region][view.buffer.offset :][: view.buffer.size]
            return view.layout.apply(memory.view(view.dtype), sizes)

        def read(action: Action) -> int:
            return int(tensor(action.inputs[0]))

        def assign(symbol: Symbol, size: int) -> None:
            slots[symbol][0] = sizes[symbol] = size

        report = on_step or (lambda _: None)
        for instruction in follow(self._program, sizes, read, assign):
            if not isinstance(instruction, Step):
                arena[instruction.buffer.offset :][: instruction.buffer.size] = _POISON
                continue
            report(self._positions[instruction])
            arrays = list(map(tensor, instruction.inputs))
            if isinstance(instruction, Call):
                arrays = instruction.kernel.group.body.evaluate(arrays, sizes)
            tensor(instruction.output)[...] = arrays[0]
        report(len(self._positions))
