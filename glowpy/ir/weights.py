"""The constant region, byte for byte.

It begins with a header: 8 bytes of magic that end in the format's version, then the checksum of
all that follows the header. Compiled code compares that one word on every call, as a fingerprint.
"""

from collections.abc import Mapping

import numpy as np

from glowpy.errors import UsageError
from glowpy.graph import Array, TensorType
from glowpy.ir.program import Buffer, Program, Region
from glowpy.support.mapped import is_large_and_mapped, temporary_array
from glowpy.support.parallel import on_cores
from glowpy.support.regions import ALIGNMENT, new_region

MAGIC = b"GLOWPY\x00\x01"
FINGERPRINT_OFFSET = len(MAGIC)
HEADER_SIZE = ALIGNMENT

# The checksum is the sum of mix(word + index * STEP) over little-endian 64-bit words, where
# mix(x) = y ^ (y >> 32) for y = x * MULTIPLIER. It finds accidents, not forgeries.
CHECKSUM_STEP = 0x9E3779B97F4A7C15
CHECKSUM_MULTIPLIER = 0xD1342543DE82EF95
_WORDS_AT_ONCE = 1 << 15


def add_initial_state(program: Program, arrays: Mapping[str, Array]) -> None:
    """Store what these states of an allocated program start as, after its other constants."""
    for name, array in arrays.items():
        if name not in program.states:
            raise UsageError(f"{name!r} is not a state, so it cannot have an initial value")
        type, end = program.inputs[name].type, program.region_sizes[Region.CONSTANT]
        if TensorType.of(array) != type:
            raise UsageError(
                f"the state {name!r} is {type}, and cannot start as {TensorType.of(array)}"
            )
        program.initial[name] = Buffer(name, type, Region.CONSTANT, array, end)
        program.region_sizes[Region.CONSTANT] += program.initial[name].size


def build_weights(program: Program) -> Array:
    """Large weights that were mapped from files give an image that is mapped too."""
    buffers = list(program.buffers(Region.CONSTANT))
    is_mapped = is_large_and_mapped(x.contents for x in buffers if x.contents is not None)
    image = (temporary_array if is_mapped else new_region)(program.region_sizes[Region.CONSTANT])

    def place(buffer: Buffer) -> None:
        contents = buffer.contents
        assert contents is not None
        room = image[buffer.offset :][: contents.nbytes]
        room.view(contents.dtype).reshape(contents.shape)[...] = contents

    on_cores(place, buffers)
    header = MAGIC + checksum(image[HEADER_SIZE:]).to_bytes(8, "little")
    image[: len(header)] = np.frombuffer(header, np.uint8)
    return image


def fingerprint(weights: Array) -> int:
    return int.from_bytes(weights[FINGERPRINT_OFFSET:][:8].tobytes(), "little")


def checksum(data: Array) -> int:
    words = data.view("<u8")
    steps = np.arange(_WORDS_AT_ONCE, dtype=np.uint64) * np.uint64(CHECKSUM_STEP)
    total = 0
    for start in range(0, len(words), _WORDS_AT_ONCE):
        chunk = words[start : start + _WORDS_AT_ONCE]
        mixed = chunk + steps[: len(chunk)]
        mixed += np.uint64(start * CHECKSUM_STEP % 2**64)
        mixed *= np.uint64(CHECKSUM_MULTIPLIER)
        mixed ^= mixed >> np.uint64(32)
        total += int(mixed.sum())
    return total % 2**64
