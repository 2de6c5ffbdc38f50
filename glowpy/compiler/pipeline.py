"""The passes, in order: from a function of any operators to a program with static memory."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TypeAlias

from glowpy.backend import Backend
from glowpy.compiler.strip_mining.limit import arena_bytes, fit, too_large
from glowpy.errors import UsageError
from glowpy.graph import Function, dims
from glowpy.ir import Action, Program, Region
from glowpy.ir.allocate import allocate
from glowpy.ir.copies import eliminate_copies
from glowpy.ir.generate import generate
from glowpy.ir.liveness import with_lifetimes
from glowpy.ir.program import Instruction
from glowpy.ir.schedule import schedule
from glowpy.ir.updates import update_in_place
from glowpy.ops.layers.blocks import PackedProduct, RoundBlocks
from glowpy.passes import (
    Rule,
    absorb,
    algebra,
    constants,
    control,
    fuse,
    integers,
    layout,
    lowering,
    rewrite,
    views,
)
from glowpy.passes.concats import extend_concats
from glowpy.passes.heads import share_repeated_matrices
from glowpy.passes.integers import blocks, conversions
from glowpy.passes.integers.packing import Packer
from glowpy.passes.integers.products import widen_product
from glowpy.passes.integers.pruning import prune_channels
from glowpy.passes.rematerialize import rematerialize
from glowpy.passes.slicing import hoist_slices

Passes: TypeAlias = dict[str, Callable[[Function], Function]]
IrPass: TypeAlias = Callable[[Program], None]
Observer: TypeAlias = Callable[[str, Function | Program], None]
"""It sees the result of each pass. The IR's passes all change one program."""

LOWERED = "extend concats"
"""The last pass that is the same for every backend."""

_SIMPLIFY = (*views.RULES, *constants.RULES, *algebra.RULES, *control.RULES)


def graph_passes(backend: Backend) -> Passes:
    byte_type = backend.activation_codes
    packing = Packer(backend.block_columns).rules(PackedProduct in backend.routines)
    prepare = [*_SIMPLIFY, *packing, share_repeated_matrices, blocks.pack_table]
    prepare += [widen_product] * (byte_type is None)
    prepare += [conversions.lower_conversion] * (not backend.fuses_conversions)
    # Kernels that unpack weights to floats gain nothing from rounded activations.
    takes_floats = PackedProduct in backend.routines and RoundBlocks not in backend.routines
    lower = [blocks.skip_rounding] * (backend.options.plain_arithmetic or takes_floats)
    return {
        "lower": partial(rewrite, rules=[*lower, integers.lowering_all_but(backend.routines)]),
        "keep conditions": lowering.keep_conditions,
        "simplify": partial(rewrite, rules=_SIMPLIFY),
        "use integers": partial(
            integers.use_integers,
            simplify=_SIMPLIFY,
            dtype=byte_type,
            has_floats=backend.has_floats,
        ),
        "hoist slices": hoist_slices,
        "choose layouts": partial(rewrite, rules=(*_SIMPLIFY, *layout.RULES)),
        "absorb": partial(absorb.absorb, simplify=_SIMPLIFY),
        "prune channels": prune_channels,
        LOWERED: extend_concats,
        "prepare for backend": partial(_prepare, backend=backend, rules=prepare),
        "rematerialize": rematerialize,
        "fuse": partial(fuse, rules=backend.fusion),
        "lower conversions": partial(conversions.lower_in_groups, simplify=_SIMPLIFY),
    }


def _prepare(function: Function, backend: Backend, rules: Sequence[Rule]) -> Function:
    """Blocks are lowered only once packing and the backend's rules have passed them over."""
    rules = [*rules, *backend.rules(function)]
    function = rewrite(function, rules)
    has_blocks = any(blocks.lower_blocks.matches(node.op) for node in function.nodes)
    return rewrite(function, [blocks.lower_blocks, *rules]) if has_blocks else function


def kernel_passes(backend: Backend) -> Passes:
    """Those that follow. Under a memory limit, they run again for each way of splitting layers."""
    return {
        "select kernels": backend.select,
        "pack weights": partial(rewrite, rules=(*views.RULES, constants.fold_packing)),
    }


def _on_actions(run_pass: Callable[[Sequence[Action]], Sequence[Instruction]]) -> IrPass:
    def run(program: Program) -> None:
        program.instructions = list(run_pass(program.actions))

    return run


IR_PASSES: dict[str, IrPass] = {
    "eliminate copies": _on_actions(eliminate_copies),
    "schedule": _on_actions(schedule),
    "update in place": update_in_place,
    "mark lifetimes": _on_actions(with_lifetimes),
    "allocate": allocate,
}


@contextmanager
def collector_paused() -> Iterator[None]:
    """On a large graph, Python would spend a third of its time scanning objects that are alive."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@collector_paused()
def compile_function(
    function: Function, backend: Backend, on_pass: Observer | None = None
) -> Program:
    for symbol in function.symbols:
        if symbol.high == dims.UNBOUNDED:
            raise UsageError(f"the dimension {symbol.name!r} needs an upper bound")
    fused = _run(graph_passes(backend), function, on_pass)
    program = _plan(fused, backend, on_pass)
    limit = backend.options.memory_limit
    if limit is None or arena_bytes(program) <= limit:
        return program
    split = fit(fused, program, limit, partial(_plan, backend=backend, on_pass=on_pass))
    if arena_bytes(split) > limit:
        raise too_large(min(program, split, key=arena_bytes), limit, function)
    return split


def _run(passes: Passes, function: Function, on_pass: Observer | None) -> Function:
    for name, run_pass in passes.items():
        function = control.everywhere(run_pass, function)
        if on_pass:
            on_pass(name, function)
    return function


def _plan(fused: Function, backend: Backend, on_pass: Observer | None) -> Program:
    program = generate(_run(kernel_passes(backend), control.number_loops(fused), on_pass))
    for name, run_pass in IR_PASSES.items():
        run_pass(program)
        if on_pass:
            on_pass(name, program)
    program.region_sizes[Region.ARENA] += backend.reserved_arena_bytes
    return program
