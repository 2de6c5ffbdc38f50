"""The low-level IR, and the passes that plan its memory."""

from glowpy.ir.kernel import Kernel
from glowpy.ir.program import (
    Action,
    Alloc,
    Branch,
    Buffer,
    Call,
    Check,
    Copy,
    Dealloc,
    Else,
    End,
    Measure,
    Program,
    Region,
    Repeat,
    Step,
    View,
)
from glowpy.ir.text import program_text
from glowpy.ir.verify import verify_program
from glowpy.ir.weights import build_weights
from glowpy.support.regions import ALIGNMENT, new_region

__all__ = [
    "ALIGNMENT",
    "Action",
    "Alloc",
    "Branch",
    "Buffer",
    "Call",
    "Check",
    "Copy",
    "Dealloc",
    "Else",
    "End",
    "Kernel",
    "Measure",
    "Program",
    "Region",
    "Repeat",
    "Step",
    "View",
    "build_weights",
    "new_region",
    "program_text",
    "verify_program",
]
