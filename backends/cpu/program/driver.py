"""The code that runs a program: its checks and control flow, and its steps from a table.

A table keeps this code small however many steps there are.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import chain, count, groupby

from llvmlite import ir

from glowpy.backends.cpu.codegen.dimensions import Dimensions
from glowpy.backends.cpu.codegen.emitter import (
    I8,
    I32,
    I64,
    POINTER,
    VOID,
    Counter,
    Emitter,
    constant_global,
    new_function,
)
from glowpy.backends.cpu.codegen.index import Index, Truth, equals, greatest, least, negated, raw
from glowpy.backends.cpu.program.regions import BASES, Regions, Side
from glowpy.backends.cpu.program.steps import Callee, KernelCall
from glowpy.backends.cpu.runtime.pool import STOP
from glowpy.backends.cpu.targets.target import Target
from glowpy.errors import Status
from glowpy.graph import dims
from glowpy.ir import Action, Branch, Check, Measure, Program, Region, Repeat, Step
from glowpy.ir.nesting import Block, Nest, nested
from glowpy.ir.program import Instruction
from glowpy.support.regions import ALIGNMENT

# The fields of a glowpy_pool, in words of a pointer's size.
_POOL_THREADS, _POOL_PARALLEL_FOR, _POOL_CONTEXT = range(3)
# The fields of the frame that a step's threads share, in bytes: first the five bases.
_FRAME_ROW, _FRAME_WORKERS, _FRAME_STATUS, _FRAME_SIZE = 40, 48, 56, 64
# A step's row in the table: these words, and then its offsets.
_ROW_CALLEE, _ROW_WORKERS, _ROW_STEP, _ROW_SIZE, _ROW_OFFSETS = range(5)
_LATER_PHASE = -1

_LONG_LOOP = 4096


def heeds_stop(action: Action, target: Target) -> bool:
    """Only where Python can run the code, and so be interrupted."""
    is_long = isinstance(action, Repeat) and dims.upper_bound(action.trips) > _LONG_LOOP
    return is_long and target.triple.startswith(("x86_64", "aarch64", "arm64"))


class Driver:
    """Emits a run of the program into a function, which returns from it on an error."""

    def __init__(
        self,
        emitter: Emitter,
        program: Program,
        levels: Sequence[Sequence[KernelCall]],
        level: Index,
        is_instrumented: bool,
    ) -> None:
        """Each level has a call for every step, and its own part of the table. `level` runs."""
        self.e, self.program, self.is_instrumented = emitter, program, is_instrumented
        distinct = dict.fromkeys(call.callee for call in chain(*levels))
        callees = {callee: case for case, callee in enumerate(distinct)}
        words: list[int] = []
        self.rows: dict[Step, tuple[int, int]] = {}
        positions = {step: position for position, step in enumerate(program.steps)}
        for calls in levels:
            rows: dict[Step, tuple[int, int]] = {}
            for call in calls:
                size, step = _ROW_OFFSETS + len(call.offsets), call.step
                reported = _LATER_PHASE if step in rows else positions[step]
                rows[step] = rows.get(step, (len(words),))[0], len(words) + size
                words += [callees[call.callee], call.workers, reported, size, *call.offsets]
            self.rows = self.rows or rows
        self.first_word = level * (len(words) // len(levels))
        table = ir.ArrayType(emitter.index_type, len(words))(words)
        self.table = constant_global(emitter.module, "table", table)
        self.word_bytes = emitter.target.pointer_bytes
        self.shared = any(callee.is_shared for callee in callees)
        self.run_steps = self._define_run_steps(list(callees))

    def emit(
        self,
        regions: Regions,
        pool: ir.Value,
        on_step: ir.Value,
        span: range | None = None,
        around: Callable[[Step], AbstractContextManager[None]] | None = None,
    ) -> None:
        """Run the actions in `span`, or all. `around` emits code before and after each step."""
        e, self.around = self.e, around
        actions = self.program.actions
        self.regions = regions
        self.dimensions = Dimensions(e, regions.mutable, self.program.dimensions)
        frame = e.stack(ir.ArrayType(I8, _FRAME_SIZE), align=ALIGNMENT)
        for position, base in enumerate(regions.bases.values()):
            e.write(base, frame, 8 * position)
        e.write(I32(Status.SUCCESS.value), frame, _FRAME_STATUS)
        self.context = frame, pool, on_step
        self._block(nested(actions if span is None else actions[span.start : span.stop]))
        self._report(e, on_step, len(self.rows))

    def _block(self, block: Block) -> None:
        for are_steps, items in groupby(block, lambda item: isinstance(item, Step)):
            if are_steps:
                self._steps([step for step in items if isinstance(step, Step)])
            else:
                for item in items:
                    self._control(item)

    def _control(self, item: Instruction | Nest) -> None:
        e = self.e
        match item:
            case Check(condition):
                e.fail_when(negated(self.dimensions.holds(condition)), item.status)
            case Measure(symbol):
                # Stored even when out of range, so that the caller can see what was needed.
                self.dimensions.set(symbol, size := self._scalar(item))
                e.fail_when((size < symbol.low) | (size > symbol.high), Status.BAD_DIMENSION)
            case Nest(Branch() as branch, blocks):
                is_true = self._scalar(branch) > 0
                for test, block in zip((is_true, negated(is_true)), blocks, strict=True):
                    for _ in e.when(test):
                        self._block(block)
            case Nest(Repeat() as loop, [body]):
                self._repeat(loop, body)

    def _repeat(self, loop: Repeat, body: Block) -> None:
        trips, index = self.dimensions.current(loop.trips), Counter(self.e, 0)

        def goes_on() -> Truth:
            return (index.value < trips) & (self._scalar(loop) > 0 if loop.inputs else True)

        for _ in self.e.repeat_while(goes_on):
            pool = self.context[1]
            for _ in self.e.when(heeds_stop(loop, self.e.target) and self.e.is_given(pool)):
                threads = self.e.builder.load_atomic(pool, "monotonic", 4, typ=I32)
                self.e.fail_when(equals(self.e.integer(threads), STOP), Status.BAD_DIMENSION)
            self.dimensions.set(loop.index, index.value)
            self._block(body)
            index.value += 1

    def _scalar(self, action: Action) -> Index:
        """The action's one input: an int64, or a bool as a number."""
        e, (view,) = self.e, action.inputs
        size = view.dtype.itemsize
        offset = view.buffer.offset + self.dimensions.current(view.layout.offset) * size
        value = e.read(ir.IntType(8 * size), self.regions.base_of(view.buffer), offset)
        return e.integer(e.builder.zext(value, I64))

    def _steps(self, steps: Sequence[Step]) -> None:
        if self.around is None:
            self._run(steps[0], steps[-1])
            return
        for step in steps:
            with self.around(step):
                self._run(step, step)

    def _run(self, first: Step, last: Step) -> None:
        """Run these two steps and those between, whose rows follow one another in the table."""
        span = self.first_word + self.rows[first][0], self.first_word + self.rows[last][1]
        self.e.return_failure(self.e.invoke(self.run_steps, *self.context, *span))

    def _begin(self, name: str, result: ir.Type, *parameters: ir.Type) -> Emitter:
        return Emitter(new_function(self.e.module, name, result, *parameters), self.e.target)

    def _word(self, e: Emitter, row: ir.Value, position: int) -> Index:
        return e.integer(e.read(e.index_type, row, position * self.word_bytes))

    def _define_run_steps(self, callees: Sequence[Callee]) -> ir.Function:
        """status run_steps(frame, pool, on_step, start, stop), for those words of the table."""
        word, task = self.e.index_type, self._define_task(callees)
        e = self._begin("run_steps", I32, POINTER, POINTER, POINTER, word, word)
        frame, pool, on_step, start, stop = e.function.args
        threads, position = Counter(e, 1, word), Counter(e, e.integer(start), word)
        for _ in e.when(self.shared and e.is_given(pool)):
            threads.value = greatest(e.integer(e.read(I32, pool, _POOL_THREADS)), 1)
        for _ in e.repeat_while(lambda: position.value < e.integer(stop)):
            row = e.offset(self.table, position.value * self.word_bytes)
            self._report(e, on_step, self._word(e, row, _ROW_STEP))
            workers = least(self._word(e, row, _ROW_WORKERS), threads.value) if self.shared else 1
            if any(callee.shares for callee in callees):
                workers = self._useful_workers(e, frame, row, callees, workers)
            e.write(row, frame, _FRAME_ROW)
            e.write(raw(workers, word), frame, _FRAME_WORKERS)
            for _ in e.when(workers > 1):
                parallel_for = e.read(POINTER, pool, _POOL_PARALLEL_FOR * self.word_bytes)
                context = e.read(POINTER, pool, _POOL_CONTEXT * self.word_bytes)
                e.call_pointer(parallel_for, VOID, context, task, frame, raw(workers, I32))
            for _ in e.unless(workers > 1):
                e.builder.call(task, [frame, I32(0)])
            e.return_failure(e.read(I32, frame, _FRAME_STATUS))
            position.value += self._word(e, row, _ROW_SIZE)
        e.builder.ret(I32(Status.SUCCESS.value))
        return e.function

    def _useful_workers(
        self, e: Emitter, frame: ir.Value, row: ir.Value, callees: Sequence[Callee], most: Index
    ) -> Index:
        """As many as the step has work for, at this call's sizes."""
        workers, cases = Counter(e, most, e.index_type), self._word(e, row, _ROW_CALLEE)
        for _ in e.when(most > 1):
            mutable = e.read(POINTER, frame, 8 * BASES.index(Region.MUTABLE))
            dimensions = Dimensions(e, mutable, self.program.dimensions)
            for case, callee in enumerate(callees):
                if callee.shares:
                    work, share = callee.shares
                    for _ in e.when(equals(cases, case)):
                        workers.value = least(
                            most, greatest(dimensions.current(work), share) // share
                        )
        return workers.value

    def _define_task(self, callees: Sequence[Callee]) -> ir.Function:
        """void task(frame, worker): one worker's share of the step that the frame describes."""
        e = self._begin("task", VOID, POINTER, I32)
        frame, worker = e.function.args
        regions = Regions(e, [e.read(POINTER, frame, 8 * at) for at in range(len(BASES))], {})
        row, mutable = e.read(POINTER, frame, _FRAME_ROW), regions.mutable
        given = e.integer(worker), e.integer(e.read(e.index_type, frame, _FRAME_WORKERS))
        dimensions = Dimensions(e, mutable, self.program.dimensions)

        def address(words: Iterator[Index], base: Region | Side, extra: Index) -> ir.Value:
            offset = next(words) + extra
            if isinstance(base, Side):
                return e.offset(regions.tensor_base(base, next(words), next(words)), offset)
            return e.offset(regions.bases[base], offset)

        done = e.function.append_basic_block()
        switch = e.builder.switch(raw(self._word(e, row, _ROW_CALLEE), I32), done)
        for case, callee in enumerate(callees):
            e.builder.position_at_end(e.function.append_basic_block())
            switch.add_case(case, e.builder.block)
            share, workers = given if callee.is_shared else (0, 1)
            words = (self._word(e, row, position) for position in count(_ROW_OFFSETS))
            scratch = address(words, Region.ARENA, share * callee.worker_bytes)
            operands = [
                address(words, x.base, dimensions.current(x.extra)) for x in callee.operands
            ]
            status = e.invoke(callee.function, mutable, share, workers, scratch, *operands)
            # A kernel can fail in one way only, so threads agree, and no target needs atomics.
            for _ in e.when(e.integer(status) > Status.SUCCESS.value):
                e.write(status, frame, _FRAME_STATUS)
            e.builder.ret_void()
        e.builder.position_at_end(done)
        e.builder.ret_void()
        return e.function

    def _report(self, e: Emitter, on_step: ir.Value, step: Index) -> None:
        for _ in e.when(self.is_instrumented and e.is_given(on_step) & (step > _LATER_PHASE)):
            e.call_pointer(on_step, VOID, raw(step, I32))
