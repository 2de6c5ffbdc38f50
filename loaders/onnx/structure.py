"""Graphs and functions as ONNX stores them: who makes each tensor, and in what order."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import onnx

from glowpy.errors import ModelError
from glowpy.support import limits


def require_text(*names: object) -> None:
    """Protobuf gives bytes for a string that is not UTF-8."""
    for name in names:
        if not isinstance(name, str):
            raise ModelError(f"the name {name!r} is not UTF-8; download or export the model again")


def domain_name(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def opset_versions(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_name(entry.domain): entry.version for entry in imports}


@dataclass(eq=False)
class Step:
    """One node of the file."""

    proto: onnx.NodeProto
    reads: list[str]
    """Its inputs, and the outer tensors that its subgraphs use."""
    subgraphs: list[Body]

    @staticmethod
    def of(proto: onnx.NodeProto, depth: int) -> Step:
        require_text(proto.name, proto.domain, proto.op_type, *proto.input, *proto.output)
        subgraphs = [Body.of(a.g, depth + 1) for a in proto.attribute if a.HasField("g")]
        captured = [name for subgraph in subgraphs for name in subgraph.free_names()]
        return Step(proto, [name for name in (*proto.input, *captured) if name], subgraphs)

    @property
    def name(self) -> str:
        """Nodes need no name, and one that has none goes by its first output."""
        return str(self.proto.name or next(filter(None, self.proto.output), ""))

    @property
    def domain(self) -> str:
        return domain_name(self.proto.domain)

    @property
    def operator(self) -> str:
        return f"{self.domain}.{self.proto.op_type}" if self.domain else str(self.proto.op_type)


@dataclass
class Body:
    """A graph, a subgraph or a function."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    initializers: dict[str, onnx.TensorProto | onnx.SparseTensorProto] = field(default_factory=dict)
    producers: dict[str, Step] = field(default_factory=dict)
    size: int = 0
    """Its nodes and those of their subgraphs, needed or not."""

    @staticmethod
    def of(proto: onnx.GraphProto | onnx.FunctionProto, depth: int = 0) -> Body:
        limits.NESTING.check(depth, "the model")
        if isinstance(proto, onnx.FunctionProto):
            body = Body(list(proto.input), list(proto.output))
        else:
            body = Body([x.name for x in proto.input], [y.name for y in proto.output])
            body.initializers.update({t.name: t for t in proto.initializer})
            body.initializers.update({t.values.name: t for t in proto.sparse_initializer})
        given = {*body.inputs, *body.initializers}
        require_text(*given, *body.outputs)
        for step in (Step.of(node, depth) for node in proto.node):
            body.size += 1 + sum(subgraph.size for subgraph in step.subgraphs)
            for name in filter(None, step.proto.output):
                if name in body.producers or name in given:
                    raise ModelError(f"node {step.name!r} defines {name!r}, which already exists")
                body.producers[name] = step
        return body

    @property
    def parameters(self) -> list[str]:
        """The inputs that a caller must give. IR version 3 lists the initialisers too."""
        return [name for name in self.inputs if name not in self.initializers]

    def all_steps(self) -> Iterator[Step]:
        """Those of its subgraphs too."""
        for step in dict.fromkeys(self.producers.values()):
            yield step
            for subgraph in step.subgraphs:
                yield from subgraph.all_steps()

    def names(self) -> set[str]:
        return {*self.inputs, *self.initializers, *self.producers}

    def free_names(self) -> list[str]:
        defined = self.names()
        read = [name for step in self.producers.values() for name in step.reads]
        return [name for name in dict.fromkeys([*read, *self.outputs]) if name not in defined]

    def steps_for(self, wanted: Iterable[str], given: Container[str] = ()) -> list[Step]:
        """The nodes behind `wanted`, each after those that it reads, whatever the file's order."""
        finished: dict[Step, None] = {}
        started: set[Step] = set()
        stack: list[str | Step] = [*reversed(list(wanted))]
        while stack:
            item = stack.pop()
            if isinstance(item, Step):
                finished[item] = None
            elif item not in given and (step := self.producers.get(item)) and step not in finished:
                if step in started:
                    raise ModelError(f"node {step.name!r} depends on its own output {item!r}")
                started.add(step)
                stack += [step, *reversed(step.reads)]
        return list(finished)
