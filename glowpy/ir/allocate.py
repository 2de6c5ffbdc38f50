"""Static allocation: an address for every buffer."""

from collections.abc import Iterable, Iterator, Mapping

from glowpy.ir.liveness import lifetimes, peak_bytes
from glowpy.ir.program import Alloc, Buffer, Dealloc, Program, Region
from glowpy.ir.weights import HEADER_SIZE
from glowpy.support.regions import ALIGNMENT

# How many times to try again with the buffers that ended above the lower bound placed first.
_RETRIES = 6

_Conflicts = Mapping[Buffer, list[Buffer]]
_Spans = Mapping[Buffer, tuple[int, int]]


def allocate(program: Program) -> None:
    """Set every buffer's offset, and the program's sizes."""
    program.peak_live_bytes = peak_bytes(program.actions)
    sizes = {
        # Weights lie in the order in which they are read, which suits prefetching.
        Region.CONSTANT: _place_in_a_row(program.buffers(Region.CONSTANT), HEADER_SIZE),
        Region.MUTABLE: _place_in_a_row(program.buffers(Region.MUTABLE), 0),
        Region.ARENA: _place_overlapping(
            _conflicts(program), lifetimes(program.actions), program.peak_live_bytes
        ),
    }
    program.region_sizes = {region: max(size, ALIGNMENT) for region, size in sizes.items()}


def _place_in_a_row(buffers: Iterable[Buffer], end: int) -> int:
    for buffer in buffers:
        buffer.offset, end = end, end + buffer.size
    return end


def share_arena(program: Program) -> None:
    """Place the inputs, the outputs and the arena's buffers together, in the mutable region.

    The arena's offsets then count from that region's start, and a call overwrites its inputs.
    """
    inputs = {buffer for name, buffer in program.inputs.items() if name not in program.states}
    outputs, end = set(program.outputs.values()), len(program.actions)
    spans = lifetimes(program.actions, inputs | outputs)
    for buffer in program.buffers(Region.MUTABLE):
        first, last = spans.get(buffer, (0, end))
        spans[buffer] = first if buffer in outputs else -1, last if buffer in inputs else end
    conflicts = {
        buffer: [other for other, (a, b) in spans.items() if a <= last and first <= b]
        for buffer, (first, last) in spans.items()
    }
    starts = {first for first, _ in spans.values()}
    peak = max(sum(x.size for x, (a, b) in spans.items() if a <= at <= b) for at in starts)
    size = _place_overlapping(conflicts, spans, peak)
    program.region_sizes |= {Region.MUTABLE: size, Region.ARENA: ALIGNMENT}


def _place_overlapping(conflicts: _Conflicts, spans: _Spans, peak: int) -> int:
    best: dict[Buffer, int] = {}
    for offsets in _packings(conflicts, spans, peak):
        if not best or _extent(offsets) < _extent(best):
            best = offsets
        if _extent(best) == peak:
            break
    for buffer, offset in best.items():
        buffer.offset = offset
    return _extent(best)


def _packings(conflicts: _Conflicts, spans: _Spans, peak: int) -> Iterator[dict[Buffer, int]]:
    """Placements to choose from. The first, largest first, usually meets the lower bound."""
    lengths = {buffer: last - first + 1 for buffer, (first, last) in spans.items()}
    for size_power, length_power in ((1, 0), (1, 1), (0, 1)):
        order = sorted(conflicts, key=lambda b: -(b.size**size_power) * lengths[b] ** length_power)
        for _ in range(_RETRIES):
            yield (offsets := _pack(order, conflicts))
            order.sort(key=lambda b: offsets[b] + b.size <= peak)


def _conflicts(program: Program) -> dict[Buffer, list[Buffer]]:
    """For each arena buffer, those that are live at some time when it is."""
    conflicts: dict[Buffer, list[Buffer]] = {}
    live: dict[Buffer, None] = {}
    for instruction in program.instructions:
        match instruction:
            case Alloc(buffer):
                conflicts[buffer] = list(live)
                for other in live:
                    conflicts[other].append(buffer)
                live[buffer] = None
            case Dealloc(buffer):
                del live[buffer]
    return conflicts


def _pack(order: list[Buffer], conflicts: _Conflicts) -> dict[Buffer, int]:
    """Put each buffer in the tightest gap between those placed before it, or else above them."""
    offsets: dict[Buffer, int] = {}
    for buffer in order:
        taken = sorted(
            (offsets[other], other.size) for other in conflicts[buffer] if other in offsets
        )
        gaps, end = [], 0
        for start, size in taken:
            if start - end >= buffer.size:
                gaps.append((start - end, end))
            end = max(end, start + size)
        offsets[buffer] = min(gaps)[1] if gaps else end
    return offsets


def _extent(offsets: Mapping[Buffer, int]) -> int:
    return max((offset + buffer.size for buffer, offset in offsets.items()), default=0)
