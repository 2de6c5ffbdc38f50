"""What a caller must know of a planned program."""

from collections.abc import Mapping

from glowpy.bundle import Signature, Tensor
from glowpy.graph import dims
from glowpy.graph.tracing import bound_name
from glowpy.ir import Measure, Program, Region


def signature_of(program: Program, bounds: Mapping[str, int]) -> Signature:
    """`bounds` are the user's, for sizes that data decides."""
    limits = {
        action.symbol: name
        for action in program.actions
        if isinstance(action, Measure)
        and (name := bound_name(action.symbol.name)) in bounds
        and action.symbol.high >= bounds[name]
    }
    # A program has further slots, such as loop counters, that are no business of the caller's.
    interface = [*program.inputs.values(), *program.outputs.values()]
    symbols = dims.symbols_in(dim for buffer in interface for dim in buffer.type.shape)
    symbols += program.absent_axes.values()
    initial = {name: constant.offset for name, constant in program.initial.items()}
    return Signature(
        {
            name: Tensor(
                buffer.type, buffer.offset, program.input_scales.get(name), initial.get(name)
            )
            for name, buffer in program.inputs.items()
        },
        {
            name: Tensor(
                buffer.type,
                buffer.offset,
                program.output_scales.get(name),
                absent_axes=program.absent_axes.get(name),
            )
            for name, buffer in program.outputs.items()
        },
        {symbol: program.dimensions[symbol].offset for symbol in (*symbols, *limits)},
        limits,
        tuple(name for name in program.inputs if name in program.states),
        program.region_sizes[Region.CONSTANT],
        program.region_sizes[Region.MUTABLE],
        program.region_sizes[Region.ARENA],
        program.growth,
    )
