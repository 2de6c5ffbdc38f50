"""A backend and its options, driven from a function to something that runs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from glowpy.backend import BuildOptions
from glowpy.bundle import Build, check_entries
from glowpy.compiler.pipeline import Observer, collector_paused, compile_function
from glowpy.compiler.signatures import signature_of
from glowpy.errors import UnsupportedError, UsageError
from glowpy.graph import Composite, Function, Node
from glowpy.graph.backward import dependents
from glowpy.graph.composite import bodies_of, weights_of
from glowpy.ir import Program, build_weights
from glowpy.ir.allocate import share_arena
from glowpy.ir.link import link
from glowpy.ir.weights import add_initial_state
from glowpy.ops.dynamic.growth import growth_of
from glowpy.ops.dynamic.ranks import absent_axes
from glowpy.passes.interface_scales import input_scales, output_scales
from glowpy.plugins import find_backend
from glowpy.runtime.compiled import Compiled
from glowpy.spelling import spelled
from glowpy.support.mapped import spilling

_ADDRESS_SPACE = 2**47


Progress: TypeAlias = Callable[[str], None]
"""It is told what the compiler is about to do, in words."""


def silent(activity: str) -> None:
    pass


class Compiler:
    def __init__(self, backend: str, options: BuildOptions, progress: Progress = silent) -> None:
        _check(options)
        self.backend_name = backend
        self.backend = find_backend(backend)(options)
        self.options, self._progress = options, progress
        if options.bundle_api == "dynamic":
            self._need(self.backend.has_glow_api, spelled("bundle_api", "dynamic"))
        if options.share_arena:
            self._need(self.backend.has_glow_api, spelled("share_arena"))
        if options.instrument_ir:
            self._need(self.backend.has_glow_api, spelled("instrument_ir"))

    def instrumented(self) -> Compiler:
        return Compiler(self.backend_name, replace(self.options, instrument=True), self._progress)

    def supports(self, node: Node) -> bool:
        """Whether the backend can run all that the node lowers to."""
        return all(map(self.backend.supports, _lowered(node)))

    def compile(
        self,
        function: Function,
        bounds: Mapping[str, int],
        on_pass: Observer | None = None,
    ) -> Compiled:
        """`bounds` are the user's, for data-dependent sizes."""
        return self.build(self.plan(function, on_pass), bounds)

    def compile_entries(
        self, functions: Mapping[str, Function], bounds: Mapping[str, int]
    ) -> Compiled:
        """One bundle with an entry for each function. The options name the first."""
        able = self.backend.has_entries
        self._need(self.backend.has_glow_api if able is None else able, "several entries")
        check_entries(self.options.name, functions)
        sharing = Compiler(self.backend_name, replace(self.options, shares_weights=True))
        return self.build(link({name: sharing.plan(f) for name, f in functions.items()}), bounds)

    def plan(self, function: Function, on_pass: Observer | None = None) -> Program:
        def observe(name: str, result: Function | Program) -> None:
            self._progress(f"Optimising: {name}")
            if on_pass:
                on_pass(name, result)

        self._progress("Optimising")
        self._refuse_unsupported(function)
        with spilling(weights_of(function)):
            program = compile_function(function, self.backend, observe)
        program.input_scales = input_scales(function)
        program.output_scales = output_scales(function)
        program.absent_axes, program.growth = absent_axes(function), growth_of(function)
        add_initial_state(program, function.initial)
        needed = sum(program.region_sizes.values())
        if needed > _ADDRESS_SPACE:
            raise UsageError(f"the model would need {needed:,} bytes; choose smaller sizes")
        return program

    @collector_paused()
    def build(self, program: Program, bounds: Mapping[str, int]) -> Compiled:
        self._progress(f"Generating {len(program.steps)} kernels")
        if self.options.share_arena:
            if program.entries:
                raise UsageError(
                    f"{spelled('share_arena')} would let one entry spoil another's tensors"
                )
            share_arena(program)
        weights = build_weights(program)
        engine = self.backend.build(program, weights)
        is_embedded = self.options.embed_weights and engine.code is not None
        first = self.options.entry_name
        programs = program.entries or {first: program}
        entries = {name: signature_of(entry, bounds) for name, entry in programs.items()}
        build = Build(self.backend_name, self.options, entries.pop(first), entries)
        return Compiled(build, engine, None if is_embedded else weights, self.options.threads)

    def _refuse_unsupported(self, function: Function) -> None:
        """Only what depends on an input counts, as the rest may well be folded."""
        varying, name = dependents(function.inputs, function.nodes), self.backend_name
        for node in function.nodes:
            if not varying.isdisjoint(node.operands) and not self.supports(node):
                types = ", ".join(str(operand.type) for operand in node.operands)
                place = f" in node {node.origin!r}" if node.origin else ""
                raise UnsupportedError(
                    f"the {name} backend cannot run {node.op.name} of {types}{place}; "
                    f"to share the model with another, use {spelled('devices', [name, 'cpu'])}"
                )

    def _need(self, is_able: bool, feature: str) -> None:
        if not is_able:
            raise UsageError(f"the {self.backend_name} backend cannot honour {feature}; cpu can")


def _check(options: BuildOptions) -> None:
    if options.weights_text and options.embed_weights:
        raise UsageError(
            f"{spelled('embed_weights')} leaves no weights for {spelled('weights_text')}; "
            "choose one"
        )
    if options.entry:
        check_entries(options.name, [options.entry])


def _lowered(node: Node) -> Iterator[Node]:
    """All that a backend would meet for this node, in its bodies too."""
    if isinstance(node.op, Composite):
        inside: Sequence[Function] = [node.op.definition(x.type for x in node.operands)]
    else:
        inside = bodies_of(node.op)
        yield node
    for function in inside:
        for inner in function.nodes:
            yield from _lowered(inner)
