"""Holding a bundle for several CPUs to one of its lower levels, on a machine that has more."""

from dataclasses import replace

from glowpy.backend import Code
from glowpy.backends.cpu.program.cpuid import requirement
from glowpy.backends.cpu.targets.names import resolve_target


def as_if_on(cpu: str, code: Code) -> Code:
    """The same object, but the levels that `cpu` cannot run ask for more than any CPU has."""
    contents, features = code.files[".o"], set(resolve_target(code.triple, cpu).features)
    rows = [requirement(level.features) for level in code.levels]
    kept = [
        row if features.issuperset(level.features) else b"\xff" * len(row)
        for row, level in zip(rows, code.levels, strict=True)
    ]
    before, after = contents.split(b"".join(rows))
    return replace(code, files={".o": b"".join([before, *kept, after])})
