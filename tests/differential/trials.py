"""One seed's trial: a graph, a way to compile it, and all that must then hold."""

import itertools
import tempfile
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

import glowpy
from glowpy.backends.cpu import backend as cpu_backend
from glowpy.backends.cpu.kernels import products, winograd
from glowpy.backends.cpu.passes import selection
from glowpy.backends.cpu.targets.names import resolve_target
from glowpy.compiler.strip_mining.limit import MemoryLimitError, arena_bytes
from glowpy.errors import Status
from glowpy.graph import Module
from glowpy.graph.arrays import sizes_of
from glowpy.ir import Call
from glowpy.quantize import Numerics
from tests.compiling import CPUS, Runner
from tests.differential.graphs import BOUNDS, IntegerGraph, QuantisedGraph, WideGraph, integers
from tests.differential.graphs.builder import node_count
from tests.differential.oracles import distances, rounding_spread, second_opinions
from tests.safety import abuse

KINDS = [
    *["float32"] * 6,
    *["integers"] * 4,
    *["quantised"] * 4,
    *("float64", "float16", "bfloat16", "--profile", "--precision", "--precision"),
]
_TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 4e-3, "bfloat16": 3e-2}
_MOST_BYTES = 2**25
_SCHEMAS = ["asymmetric", "symmetric", "symmetric_with_uint8", "symmetric_with_power2_scale"]


def treat_as_large(monkeypatch):
    """Bring the kernels that are meant for large tensors, and threads, to bear on small ones."""
    monkeypatch.setattr(
        cpu_backend, "resolve_target", lambda *names: replace(resolve_target(*names), l2_bytes=1024)
    )
    monkeypatch.setattr(products, "LONGEST_SUM", 8)
    monkeypatch.setattr(selection, "_LEAST_CYCLES_PER_WORKER", 1)
    monkeypatch.setattr(winograd, "_WORTHWHILE", float("inf"))


def _features_of(program):
    """The kinds of kernel and of action in it, to show what the trials leave untried."""
    features = {type(action).__name__ for action in program.actions if not isinstance(action, Call)}
    states = [program.inputs[name] for name in program.states]
    for call in (action for action in program.actions if isinstance(action, Call)):
        name, anchor = type(call.kernel).__name__, call.kernel.group.anchor
        is_product = anchor is not None and name in ("Gemm", "Channelwise")
        features.add(f"{name} of {anchor.operands[0].dtype}" if is_product else name)
        if call.output.buffer in states:
            features.add("state updated in place")
    return features


class Trial:
    """`run` raises if anything is wrong. `facts` says what was tried, and how it went."""

    def __init__(self, seed, most_nodes=None):
        self.most_nodes = most_nodes
        self.seed, self.kind = seed, KINDS[seed % len(KINDS)]
        self.rng = np.random.default_rng([seed, 1])
        self.facts = {"kind": self.kind}

    def run(self):
        self._build()
        with pytest.MonkeyPatch.context() as monkeypatch:
            if self._choose("treated as large", [False, True]):
                treat_as_large(monkeypatch)
            self._compile()
        self.facts["reached"] = sorted(_features_of(self.cpu.program))
        # A convolution whose input is no longer codes is a float one, and this method rounds.
        self.facts["exact"] &= "Winograd" not in self.facts["reached"]
        for attempt in range(2 if self.facts["bounded"] else 1):
            self.inputs = self.graph.random_inputs() if attempt else self.inputs
            self.arrays = list(self.inputs.values())
            self.sizes = sizes_of({x.name: x.type for x in self.function.inputs}, self.arrays)
            self._compare(with_oracles=not attempt)
        self._abuse()

    def _choose(self, fact, choices):
        self.facts[fact] = choices[self.rng.integers(len(choices))]
        return self.facts[fact]

    def _build(self):
        is_bounded = self._choose("bounded", [False, False, True])
        self.precision = self.kind if self.kind in _TOLERANCES else "float32"
        # Sizes that are known only at run time can multiply, in a long graph, beyond any patience.
        for attempt in itertools.count():
            graph = self._graph([self.seed, attempt] if attempt else self.seed, is_bounded)
            function = glowpy.load(graph.model(), dims=BOUNDS if is_bounded else None).main
            if max(value.type.max_bytes for value in function.users) < _MOST_BYTES:
                break
        # The last outputs become the inputs' next values.
        states = list(graph.inputs) if self._choose("state", [False, False, True]) else []
        alike = [name for name, shape in graph.shapes.items() if shape == graph.inputs["x0"]]
        for _ in states:
            graph.outputs.append(graph.node("Identity", graph.pick([*alike, alike[-1]])))
        self.graph, self.model, self.inputs = graph, graph.model(), graph.random_inputs()
        function = glowpy.load(self.model, dims=BOUNDS if is_bounded else None).main
        if self.kind.startswith("--"):
            function = self._narrowed(function)
        outputs = dict(function.outputs)
        updates = [outputs.pop(name) for name in graph.outputs[len(outputs) - len(states) :]]
        self.function = function.replace(
            outputs=outputs, updates=dict(zip(function.inputs, updates, strict=False))
        )
        self.facts["exact"] = graph.is_exact
        self.facts["nodes, to the next ten"] = -(-node_count(graph.nodes) // 10) * 10

    def _graph(self, seed, is_bounded):
        most_nodes = self.most_nodes and self.most_nodes - 2  # Each state takes one more.
        if self.kind == "integers":
            dtype = self._choose("type", [dtype.name for dtype in integers.TYPES])
            return IntegerGraph(seed, is_bounded, dtype, most_nodes)
        if self.kind == "quantised":
            return QuantisedGraph(seed, is_bounded, self.rng.random() < 0.75, most_nodes)
        dtype = getattr(ml_dtypes, self.precision, self.precision)
        return WideGraph(seed, is_bounded, dtype, most_nodes)

    def _narrowed(self, function):
        if self.kind == "--precision":
            self.precision = self._choose("type", ["float16", "bfloat16", "bfloat16"])
            return Numerics(precision=self.precision).apply(function)
        dims = BOUNDS if self.facts["bounded"] else None
        profile = glowpy.calibrate(self.model, [self.inputs], backend="interpreter", dims=dims)
        function = Numerics(profile=profile, schema=self._choose("schema", _SCHEMAS)).apply(
            function
        )
        with tempfile.TemporaryDirectory() as folder:
            glowpy.export(Module.of(function, "narrow"), path := Path(folder, "narrow.onnx"))
            self.model = onnx.load(path)
        return function

    def _compile(self):
        self.interpreter = Runner(self.function, "interpreter")
        options = {
            "cpu": self._choose("cpu", [*CPUS, "native"] * 3 + [",".join(CPUS[:2])]),
            "threads": self._choose("threads", [1, 2, 3, 4]),
            "optimize": self._choose("optimize", ["speed", "speed", "speed", "size"]),
        }
        if not self._choose("memory limit", [False, False, False, False, True]):
            self.cpu = Runner(self.function, **options)
            return
        limit = max(int(arena_bytes(self.interpreter.program) * self.rng.uniform(0.2, 0.9)), 1)
        try:
            self.cpu = Runner(self.function, memory_limit=limit, **options)
        except MemoryLimitError as error:
            self.cpu = Runner(self.function, memory_limit=(limit := error.needed), **options)
        assert arena_bytes(self.cpu.program) <= limit

    def _compare(self, with_oracles):
        defined = self.function.evaluate(self.arrays, self.sizes)
        interpreted = self.interpreter(self.arrays, self.sizes)
        compiled = abuse.steady_outcome(self.cpu, self.arrays, self.sizes, abuse.CALLERS)
        for name, results in ("the interpreter", interpreted), ("the CPU", compiled):
            assert self._agrees(results, defined), f"{name} is off by {distances(results, defined)}"
            assert [y.dtype for y in results] == [y.dtype for y in defined]
        if with_oracles:
            self._consult(defined)

    def _consult(self, defined):
        """Either oracle may be wrong, so one on our side is enough."""
        dissent = {}
        for name, results in second_opinions(self.model, self.inputs):
            if self._agrees(list(results), defined, least_tolerance=1e-4):
                self.facts |= {"confirmed by": name, "outvoted": bool(dissent)}
                return
            dissent[name] = distances(list(results), defined)
        assert not dissent, f"the oracles differ: {dissent}"
        self.facts["confirmed by"] = "neither"

    def _agrees(self, results, defined, least_tolerance=0):
        errors = distances(results, defined)
        if self.facts["exact"]:
            return not errors.any()
        tolerance = max(_TOLERANCES[self.precision], least_tolerance)
        if (errors <= tolerance).all():
            return True
        noise = min(tolerance, 1e-4) / 50
        spread = rounding_spread(self.function, self.arrays, self.sizes, noise)
        if (errors > tolerance + 3 * spread).any():
            return False
        self.facts["sensitive"] = True
        return True

    def _abuse(self):
        abuse.assert_refuses_wrong_sizes(self.cpu, self.arrays, self.sizes)
        for _ in range(2):
            arrays = [abuse.with_extremes(array, self.rng) for array in self.arrays]
            found = abuse.steady_outcome(self.cpu, arrays, self.sizes)
            if isinstance(found, Status):
                self.facts["stopped by"] = found.name
            if self.kind == "integers":  # These have a right answer even so.
                expected = abuse.outcome(self.interpreter, arrays, self.sizes)
                assert isinstance(found, Status) == isinstance(expected, Status), "one run failed"
                assert isinstance(found, Status) or not distances(found, expected).any(), "extremes"
