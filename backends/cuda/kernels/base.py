"""What all CUDA kernels have in common."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from glowpy.backends.cuda.codegen.expressions import Expression
from glowpy.backends.cuda.codegen.formats import c_type
from glowpy.backends.cuda.codegen.lanes import Lanes
from glowpy.backends.cuda.codegen.tensor import Counter, Tensor
from glowpy.backends.cuda.codegen.writer import KernelWriter
from glowpy.graph import Value
from glowpy.ir import Kernel

Emit: TypeAlias = Callable[[KernelWriter, Tensor, Sequence[Tensor]], None]


@dataclass(frozen=True)
class CudaKernel(Kernel):
    """It takes operands with any strides."""

    def emit(self, k: KernelWriter, output: Tensor, inputs: Sequence[Tensor]) -> None:
        """Write the kernel's body, and choose its grid."""
        raise NotImplementedError

    @property
    def launches(self) -> dict[str, Emit]:
        """What writes each of its functions, by name. They run in turn, and share `scratch`."""
        return {type(self).__name__.lower(): self.emit}

    def store_results(
        self,
        output: Tensor,
        inputs: Sequence[Tensor],
        place: Sequence[Counter],
        width: int = 1,
        anchor_result: Callable[[str], str] | None = None,
        held: str = "",
    ) -> None:
        """Do the element-wise work for `width` elements along the last counter, and store them.

        `anchor_result` gives the anchor's element for a lane. `held` names a struct with a pack of
        each other operand, if those are loaded already.
        """
        k, body = output.k, self.group.body
        lanes, skipped = Lanes(k, place, width), len(self.anchor.operands) if anchor_result else 0
        operands = zip(body.inputs[skipped:], inputs[skipped:], strict=True)
        elements: dict[Value, str] = {
            x: f"{held}.{tensor.pointer}.lanes[{lanes.lane}]" if held else lanes.read(tensor)
            for x, tensor in operands
        }

        def result() -> str:
            known = {}
            if anchor_result:
                value = self.anchor.result
                known[value] = k.let("v", anchor_result(lanes.lane), c_type(value.dtype))
            return Expression(k, elements.__getitem__, known)[body.results[0]]

        lanes.write(output, result)
