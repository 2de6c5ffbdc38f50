"""A program's kernels as `__global__` functions: one for each distinct text."""

from collections.abc import Iterator, Mapping, Sequence

from glowpy.backends.cuda.codegen.formats import c_type
from glowpy.backends.cuda.codegen.tensor import Tensor
from glowpy.backends.cuda.codegen.writer import BLOCK, KernelWriter
from glowpy.backends.cuda.kernels.base import CudaKernel
from glowpy.backends.cuda.kernels.elementwise import Elements
from glowpy.backends.cuda.plan import ARRIVAL_COUNTERS, Launch, Pointer
from glowpy.graph import Symbol
from glowpy.ir import Action, Buffer, Call, Check, Measure, Region, Repeat, Step, View
from glowpy.passes import Fused


class Functions:
    def __init__(self, slots: Mapping[Symbol, Buffer]) -> None:
        self._slots = slots
        self._names: dict[tuple[int, str, str], str] = {}
        self.definitions: list[str] = []
        self.shared_bytes: dict[str, int] = {}
        self.libraries: set[str] = set()

    def for_step(self, step: Step, writes_state: bool = False) -> Iterator[Launch]:
        if isinstance(step, Call):
            assert isinstance(step.kernel, CudaKernel)
            launches, scratch = step.kernel.launches, [step.scratch.whole] if step.scratch else []
        else:
            identity = Fused.copying(step.output.type)
            launches, scratch = {"copy": Elements(identity).emit}, []
        shared = {step.output.buffer} & {view.buffer for view in step.inputs}
        for kind, emit in launches.items():
            k = KernelWriter(self._slots, writes_state)
            output = _tensor(k, "out", step.output)
            inputs = [_tensor(k, f"in{at}", view) for at, view in enumerate(step.inputs)]
            emit(k, output, inputs)
            parameters = [
                *(
                    f"{'const ' * (x is not output)}{_parameter(x, view.buffer in shared)}"
                    for x, view in zip([output, *inputs], step.views, strict=True)
                ),
                *("uint8_t *scratch" for _ in scratch),
            ]
            arguments = list(map(_pointer, [*step.views, *scratch]))
            yield self._define(kind, k, parameters, arguments, runs_alone=False)

    def for_beginning(self, fingerprint: int) -> Launch:
        k = KernelWriter(self._slots)
        k.threads, k.can_halt = BLOCK, False
        k.line(f"if (threadIdx.x < {ARRIVAL_COUNTERS}) run.arrivals()[threadIdx.x] = 0;")
        k.let("is_wrong", "header[1] != fingerprint", "bool")
        k.line(
            "if (threadIdx.x == 0) *run.outcome = {is_wrong ? WRONG_WEIGHTS : SUCCESS, is_wrong};"
        )
        parameters = ["const uint64_t *header", "uint64_t fingerprint"]
        return self._define("begin", k, parameters, [Pointer("constants", 0), fingerprint])

    def for_checks(self, checks: Sequence[Check]) -> Launch:
        k = KernelWriter(self._slots)
        for check in checks:
            condition = check.condition
            test = f"{k.exact(condition.left)} {condition.relation} {k.exact(condition.right)}"
            k.line(f"if (!run.require({test}, {check.status.name})) return;")
        return self._define("check", k)

    def for_measure(self, measure: Measure) -> Launch:
        k, symbol, (view,) = KernelWriter(self._slots), measure.symbol, measure.inputs
        k.line("if (!run.require(true)) return;  // After an error, the size means nothing.")
        size = k.let("measured", _tensor(k, "in0", view).at(), "int64_t")
        # Stored even when out of range, so that the caller can see what was needed.
        k.line(f"{k.slot(symbol)} = {size};")
        k.line(f"run.require({symbol.low} <= {size} && {size} <= {symbol.high});")
        return self._define("measure", k, ["const int64_t *in0"], [_pointer(view)])

    def for_test(self, action: Action) -> Launch:
        k, (view,) = KernelWriter(self._slots), action.inputs
        k.line(f"run.outcome->decision = {_tensor(k, 'in0', view).at()};")
        return self._define("test", k, ["const uint8_t *in0"], [_pointer(view)])

    def for_trips(self, loop: Repeat) -> Launch:
        k = KernelWriter(self._slots)
        k.line(f"run.outcome->decision = {k.exact(loop.trips)};")
        return self._define("trips", k)

    def for_index(self, loop: Repeat) -> Launch:
        k = KernelWriter(self._slots)
        k.line(f"{k.slot(loop.index)} = iteration;")
        return self._define("count", k, ["int64_t iteration"])

    def _define(
        self,
        kind: str,
        k: KernelWriter,
        parameters: Sequence[str] = (),
        arguments: Sequence[Pointer | int] = (),
        runs_alone: bool = True,
    ) -> Launch:
        signature = ", ".join(["Run run", *parameters])
        key = k.threads, signature, k.body
        if key not in self._names:
            self._names[key] = name = f"{kind}_{len(self._names)}"
            # Without the 1, ptxas spills registers to make room for one more block.
            heading = f"KERNEL __launch_bounds__({k.threads}, 1)\n{name}({signature})"
            self.definitions.append(f"{heading} {{\n{k.body}\n}}")
            self.shared_bytes[name] = k.shared_bytes
            self.libraries |= k.libraries
        blocks = max(1, k.blocks)
        return Launch(self._names[key], blocks, k.threads, k.shared_bytes, arguments, runs_alone)


def _parameter(x: Tensor, is_aliased: bool) -> str:
    promise = "" if is_aliased else "__restrict__ " if x.memory == "weights" else "UNALIASED "
    return f"{c_type(x.dtype)} *{promise}{x.pointer}"


def _tensor(k: KernelWriter, pointer: str, view: View) -> Tensor:
    memory = "weights" if view.buffer.region is Region.CONSTANT else "global"
    return Tensor(k, pointer, view.dtype, view.layout, k.dim(view.start[1]), memory)


def _pointer(view: View) -> Pointer:
    buffer, offset = view.buffer, view.start[0] - view.buffer.offset
    if buffer.region is Region.CONSTANT:
        return Pointer("constants", buffer.offset, offset)
    return Pointer("arena" if buffer.region is Region.ARENA else "tensors", buffer.offset, offset)
