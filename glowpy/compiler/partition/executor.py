"""Running the parts in turn. Tensors pass between them through the host's memory."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from glowpy.compiler.partition.cutting import Part
from glowpy.errors import BundleError
from glowpy.graph import Array, Function, Node, Value
from glowpy.graph.arrays import as_arrays, sizes_of
from glowpy.ops.dynamic.growth import growth_of
from glowpy.runtime import Compiled, Memory, Runnable


@dataclass(frozen=True)
class Stage:
    device: str
    part: Part
    compiled: Compiled

    @property
    def memory(self) -> int:
        signature = self.compiled.build.signature
        return signature.constant_bytes + signature.mutable_bytes + signature.arena_bytes

    def __str__(self) -> str:
        origins = [x.origin for x in self.part.steps if isinstance(x, Node) and x.origin]
        span = f" {origins[0]!r} to {origins[-1]!r}," if origins else ""
        received = sum(value.type.max_bytes for value in self.part.reads.values())
        return f"{self.device}:{span} holds {self.memory:,} bytes, receives {received:,}"


class Partitioned(Runnable):
    def __init__(self, whole: Function, stages: Sequence[Stage]) -> None:
        super().__init__([state.name for state in whole.updates])
        self.stages = stages
        self.input_types = self._input_types = {x.name: x.type for x in whole.inputs}
        self.growth = growth_of(whole)
        self.outputs = {name: y.type for name, y in whole.outputs.items()}
        self._whole = whole
        roots = set(whole.roots)
        self._last_reader = {
            value: stage
            for stage in stages
            for value in stage.part.reads.values()
            if value not in roots
        }

    @property
    def initial_state(self) -> Mapping[str, Array]:
        return self._whole.initial

    def execute(self, memory: Memory, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        whole, given = self._whole, as_arrays(self._input_types, inputs)
        sizes = sizes_of(self._input_types, given)
        arrays: dict[Value, Array] = dict(zip(whole.inputs, given, strict=True))
        for stage in self.stages:
            part = stage.part
            operands = {name: np.empty((0, sizes[s]), bool) for name, s in part.sizes.items()}
            for name, value in part.reads.items():
                is_last = self._last_reader.get(value) is stage
                operands[name] = arrays.pop(value) if is_last else arrays[value]
            results = stage.compiled.execute(memory, operands)
            arrays |= {part.writes[name]: y for name, y in results.items()}
            sizes |= {s: int(arrays[whole.measures[s]]) for s in part.function.measures}
        # Copies, as one value may be several outputs and a state.
        memory.state |= {x.name: arrays[value].copy() for x, value in whole.updates.items()}
        return {name: arrays[value].copy() for name, value in whole.outputs.items()}

    def save(self, folder: str | os.PathLike[str]) -> None:
        raise BundleError("a model that is split over devices cannot be saved as a bundle")

    def __repr__(self) -> str:
        parts = "".join(f"\n  {stage}" for stage in self.stages)
        return f"<Executable in parts:{parts}>"
