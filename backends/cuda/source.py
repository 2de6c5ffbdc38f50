"""NAME.cu: the helpers that a program needs, its kernels, and the host's API."""

import re
from collections.abc import Iterable

from glowpy.backend import BuildOptions
from glowpy.backends.cuda import plan
from glowpy.backends.cuda.functions import Functions
from glowpy.backends.cuda.host_code import TEMPLATES, entry_code, state_ranges
from glowpy.backends.cuda.planning import plan_launches
from glowpy.errors import Status
from glowpy.graph import Array, DType, TensorType, dims
from glowpy.graph.types import HALVES
from glowpy.ir import Call, Program, Region, Step
from glowpy.ir import weights as image
from glowpy.support.c_text import fill_blanks, template_text
from glowpy.support.regions import ALIGNMENT

# In the order in which they use one another, each with the header of CUDA's that it needs.
_LIBRARIES = {
    "run.cuh": None,
    "scalars.cuh": None,
    "float16.cuh": "cuda_fp16.h",
    "bfloat16.cuh": "cuda_bf16.h",
    "rows.cuh": None,
    "scan.cuh": None,
    "sort.cuh": None,
    "product.cuh": None,
    "packed.cuh": None,
    "simple_tile.cuh": None,
    "dot_tile.cuh": None,
    "pipeline.cuh": "cuda_pipeline_primitives.h",
    "tensor_cores.cuh": "mma.h",
}
_ALWAYS = {"run.cuh", "scalars.cuh"}
# Indices of 32 bits are quicker. This leaves them room to overshoot by a tile or a stride.
_SMALL_TENSOR = 2**30

_KERNELS_START = "\n// ---- The model's kernels ----\n"
_KERNELS_END = "\n// ---- The host's side ----\n"


def cuda_files(program: Program, weights: Array, options: BuildOptions) -> dict[str, bytes]:
    """The source and the launches, by suffix."""
    functions, fingerprint = Functions(program.dimensions), image.fingerprint(weights)
    launches = plan_launches(program, functions, fingerprint, options.entry_name)
    programs = program.entries or {options.entry_name: program}
    entries, calls = entry_code(options.name, launches.entries, programs)
    source = fill_blanks(
        template_text(TEMPLATES, "model.cu"),
        NAME=options.name,
        DEVICE_CODE=device_code(functions, program.steps),
        ALIGNMENT=ALIGNMENT,
        CONSTANT_BYTES=program.region_sizes[Region.CONSTANT],
        MUTABLE_BYTES=launches.mutable_bytes,
        ARENA_BYTES=launches.arena_bytes,
        OUTCOME_OFFSET=launches.arena_bytes - plan.RESERVED_BYTES,
        ENTRY_COUNT=len(programs),
        STATES=state_ranges(programs.values()),
        HEADER_BYTES=image.HEADER_SIZE,
        MAGIC=hex(int.from_bytes(image.MAGIC, "little")),
        FINGERPRINT=hex(fingerprint),
        CHECKSUM_STEP=hex(image.CHECKSUM_STEP),
        CHECKSUM_MULTIPLIER=hex(image.CHECKSUM_MULTIPLIER),
        HOST=template_text(TEMPLATES, "host.cuh") + "\n" + template_text(TEMPLATES, "session.cuh"),
        ENTRIES=entries,
        CALLS=calls,
    )
    return {".cu": source.encode(), plan.SUFFIX: launches.to_json()}


def device_code(functions: Functions, steps: list[Step]) -> str:
    """The kernels that were made for these steps, after the helpers that they need."""
    halves = {f"{dtype}.cuh" for dtype in _element_types(steps) & {*HALVES}}
    libraries = [file for file in _LIBRARIES if file in _ALWAYS | halves | functions.libraries]
    helpers = fill_blanks(
        template_text(TEMPLATES, "device.cuh"),
        INCLUDES="".join(f"\n#include <{_LIBRARIES[f]}>" for f in libraries if _LIBRARIES[f]),
        INDEX="int32_t" if _most_elements(steps) < _SMALL_TENSOR else "int64_t",
        STATUS_CODES="\n".join(f"  {status.name} = {status.value}," for status in Status),
        LIBRARY="\n".join(template_text(TEMPLATES, file) for file in libraries),
    )
    return "\n".join([helpers + _KERNELS_START, "\n\n".join(functions.definitions), _KERNELS_END])


def kernel_modules(source: str, count: int) -> list[str]:
    """A source's kernels without the host's side, in at most so many files that build alone."""
    helpers, _, rest = source.partition(_KERNELS_START)
    kernels = re.split(r"(?m)^(?=KERNEL )", rest.partition(_KERNELS_END)[0])[1:]
    # Products take longest. Dealing the kernels out by length spreads them.
    kernels.sort(key=len)
    hands = (kernels[first::count] for first in range(min(count, len(kernels))))
    return [f"#define GLOWPY_KERNELS_ONLY\n{helpers}\n{''.join(hand)}}}\n" for hand in hands]


def kernel_names(module: str) -> list[str]:
    return re.findall(r"(?m)^KERNEL .*\n(\w+)", module)


def _element_types(steps: Iterable[Step]) -> set[DType]:
    bodies = [step.kernel.group.body for step in steps if isinstance(step, Call)]
    in_memory = {view.dtype for step in steps for view in step.views}
    return in_memory | {value.dtype for body in bodies for value in body.users}


def _most_elements(steps: Iterable[Step]) -> int:
    """In any buffer, or in any tensor that a kernel counts through, however it is broadcast."""
    types: list[TensorType] = []
    for step in steps:
        types += [view.type for view in step.views] + [buffer.type for buffer in step.buffers]
        if isinstance(step, Call):
            types += [value.type for value in step.kernel.group.body.users]
    return max((dims.upper_bound(type.size) for type in types), default=0)
