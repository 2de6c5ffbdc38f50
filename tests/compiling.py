"""Compiling under test: with the verifiers on, and into dirty memory between guard pages."""

import numpy as np

from glowpy.backend import BuildOptions
from glowpy.backends.cpu.runtime.engine import NativeEngine
from glowpy.backends.cpu.targets.host import host_features
from glowpy.backends.cpu.targets.names import resolve_target
from glowpy.compiler.pipeline import compile_function
from glowpy.errors import RunError
from glowpy.graph import Function, Module, dims
from glowpy.graph.verify import verify_function
from glowpy.ir import Measure, Region, build_weights, verify_program
from glowpy.plugins import find_backend
from tests.safety.guards import guarded

_HOST = resolve_target()
_LEVELS = ["x86-64", "x86-64-v3", "x86-64-v4"] if _HOST.is_x86 else [_HOST.cpu]
CPUS = [cpu for cpu in _LEVELS if host_features().issuperset(resolve_target(cpu=cpu).features)]
"""One CPU for each vector width that this machine can run."""


def function_of(build, *shapes, dtype=np.float32):
    """The function that `build` makes of inputs of these shapes, with one or more results."""
    module = Module()
    results = build(*(module.input(f"x{i}", shape, dtype) for i, shape in enumerate(shapes)))
    results = results if isinstance(results, tuple | list) else [results]
    return module.define({f"y{i}": value for i, value in enumerate(results)})


def bounded(name, low, high):
    return dims.Symbol(name, low, high).dim


def random_arrays(function, sizes=None, seed=0):
    rng = np.random.default_rng(seed)
    return [
        (
            rng.integers(-9, 10, shape) if x.dtype.kind in "iub" else rng.standard_normal(shape)
        ).astype(x.dtype)
        for x in function.inputs
        for shape in [dims.fixed_shape(x.shape, sizes)]
    ]


def plan(function, backend="interpreter", **options):
    """The verified program, and the function as it was after each pass."""
    return _plan(function, find_backend(backend)(BuildOptions(**options)))


def _plan(function, backend):
    seen = {}
    program = compile_function(function, backend, seen.__setitem__)
    stages = {name: stage for name, stage in seen.items() if isinstance(stage, Function)}
    for stage in stages.values():
        verify_function(stage)
    verify_program(program)
    return program, stages


class Runner:
    def __init__(self, function: Function, backend="cpu", **options):
        self.backend = find_backend(backend)(BuildOptions(**options))
        self.program, _ = _plan(function, self.backend)
        self.weights = build_weights(self.program)
        self.engine = self.backend.build(self.program, self.weights)

    def __call__(self, arrays, sizes=None, threads=1, dirt=0xFF, tight="end"):
        """Run in regions that are filled with `dirt`, and touch a guard page at their `tight` side.

        Whether it succeeds or fails, the inputs must stay as they were. So must state, if it fails.
        """
        program, sizes = self.program, dict(sizes or {})
        mutable, arena = (
            guarded(np.full(program.region_sizes[region], dirt, np.uint8), tight)
            for region in (Region.MUTABLE, Region.ARENA)
        )

        def memory(buffer):
            return mutable[buffer.offset :][: buffer.size].view(buffer.type.dtype)

        def assert_unchanged(names):
            for name, array in zip(program.inputs, map(np.asarray, arrays), strict=True):
                found = memory(program.inputs[name])[: array.size]
                assert name not in names or found.tobytes() == array.tobytes(), f"{name} changed"

        for symbol, value in sizes.items():
            if symbol in program.dimensions:
                memory(program.dimensions[symbol])[0] = value
        for buffer, array in zip(program.inputs.values(), arrays, strict=True):
            memory(buffer)[: np.size(array)] = np.ravel(array)
        weights = guarded(self.weights, tight, read_only=True)
        before = mutable.copy()
        try:
            self.engine.run(weights, mutable, arena, threads)
        except RunError:
            assert_unchanged(program.inputs)
            raise
        assert_unchanged(program.inputs.keys() - program.states)
        for symbol, slot in program.dimensions.items():
            sizes[symbol] = int(memory(slot)[0])
        states = [buffer for name, buffer in program.inputs.items() if name in program.states]
        results = (*program.outputs.values(), *states)
        found = [buffer.whole.layout.apply(memory(buffer), sizes).copy() for buffer in results]
        if isinstance(self.engine, NativeEngine):
            regions = weights, guarded(before, tight), arena
            again = self._run_in_place(regions, threads, arrays, found, sizes, tight)
            assert [x.tobytes() for x in again] == [x.tobytes() for x in found], (
                "the CPU is off in one of its entries"
            )
        return found

    def _run_in_place(self, regions, threads, arrays, results, sizes, tight):
        """The same run, with each tensor against a guard page of its own, at its actual size."""
        program = self.program

        def placed(array, read_only=False):
            data = np.frombuffer(array.tobytes(), np.uint8)
            return guarded(data, tight, read_only).view(array.dtype) if data.size else None

        inputs = {
            name: placed(np.asarray(array, buffer.type.dtype), name not in program.states)
            for (name, buffer), array in zip(program.inputs.items(), arrays, strict=True)
        }
        is_known = not any(isinstance(action, Measure) for action in program.actions)
        outputs = [
            placed(np.zeros_like(y)) if is_known else None for y in results[: len(program.outputs)]
        ]
        self.engine.run_in_place(*regions, threads, list(inputs.values()), outputs)
        states = [(inputs[n], x) for n, x in program.inputs.items() if n in program.states]
        return [
            buffer.whole.layout.apply(regions[1][buffer.offset :].view(buffer.type.dtype), sizes)
            if array is None
            else array
            for array, buffer in [*zip(outputs, program.outputs.values(), strict=True), *states]
        ]


def assert_close(actual, expected, tolerance=1e-5):
    """Floats agree within `tolerance` of the largest finite value, and everything else exactly."""
    assert len(actual) == len(expected)
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if got.dtype.kind in "iub":
            np.testing.assert_array_equal(got, wanted)
        else:
            got, wanted = got.astype(np.float64), wanted.astype(np.float64)
            largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=1e-3)
            np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * largest)


def assert_backend_agrees(function, sizes=None, tolerance=1e-5, backend="cpu", **options):
    """The compiled function gives what its operators mean, on random inputs."""
    arrays = random_arrays(function, sizes)
    actual = Runner(function, backend, **options)(arrays, sizes, options.get("threads", 1))
    assert_close(actual, function.evaluate(arrays, sizes), tolerance)
