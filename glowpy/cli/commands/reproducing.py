"""Saving what `glowpy check` found as a small ONNX file, with its inputs."""

import os
import shlex
import shutil
import tempfile
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path
from typing import TypeAlias

from glowpy.api import export
from glowpy.cli.flags import ModelFlags, flag_words
from glowpy.cli.output import Report
from glowpy.cli.tensors import write_npz
from glowpy.errors import GlowError
from glowpy.graph import Module
from glowpy.report.shrinking import Case, shrink
from glowpy.support.c_text import legalised
from glowpy.support.progress import show_activity
from glowpy.support.text import counted, visible

ErrorOf: TypeAlias = Callable[[ModelFlags, Sequence[str]], float]
"""The largest error that `check` finds, given its flags and those of --input."""

_MODEL, _INPUTS = "model.onnx", "inputs.npz"
# The others chose the model's sizes, outputs and numbers, which the file has built in.
_KEPT_FLAGS = (
    "backend",
    "threads",
    "target",
    "cpu",
    "optimize",
    "plain_arithmetic",
    "memory_limit",
)


def add_reproducer(
    report: Report, flags: ModelFlags, case: Case, tolerance: float, error_of: ErrorOf, place: Path
) -> None:
    """Save the smallest failing part in a new folder within `place`, or say why that failed."""

    def fails(part: Case) -> bool:
        # Each part is judged as a file, so the one that is saved is known to show the fault.
        with tempfile.TemporaryDirectory(prefix="glowpy-") as name:
            try:
                _write(part, Path(name))
                inputs = [str(Path(name, _INPUTS))]
                return error_of(_flags_for(part, flags, Path(name)), inputs) > tolerance
            except GlowError:
                return False

    try:
        show_activity("Shrinking")
        smallest = shrink(case, fails)
        folder = _saved(smallest or case, place, f"{legalised(flags.path.stem)[:100]}-difference")
    except (GlowError, OSError) as error:
        report.add("Not saved", [str(error)])
        return

    case = smallest or case
    nodes = list(dict.fromkeys(node.origin for node in case.function.nodes if node.origin))
    command = _command(case, flags, folder, tolerance)
    lines = [f"{folder / _MODEL}, with {counted(len(nodes), 'node')} of the model, and its inputs"]
    if not smallest:
        lines.append("It holds all that leads there, but as an ONNX file shows no difference.")
    saved = {"folder": str(folder), "nodes": nodes, "differs": bool(smallest), "command": command}
    report.add("Saved", lines, saved=saved)
    report.add("Rerun", [visible(command)])


def _write(case: Case, folder: Path) -> None:
    export(Module.of(case.function), folder / _MODEL)
    write_npz(folder / _INPUTS, case.inputs)


def _saved(case: Case, place: Path, name: str) -> Path:
    """Only a folder that this call made is written into."""
    place.mkdir(parents=True, exist_ok=True)
    for number in count(1):
        folder = place / (name if number == 1 else f"{name}-{number}")
        if not os.path.lexists(folder):
            break
    folder.mkdir()
    try:
        _write(case, folder)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return folder


def _flags_for(case: Case, flags: ModelFlags, folder: Path) -> ModelFlags:
    kept = {name: getattr(flags, name) for name in _KEPT_FLAGS}
    ranges = {symbol.name: (symbol.low, symbol.high) for symbol in case.function.symbols}
    return ModelFlags(folder / _MODEL, dims=ranges or None, **kept)


def _command(case: Case, flags: ModelFlags, folder: Path, tolerance: float) -> str:
    words = ["glowpy", "check", str(folder / _MODEL), "--input", str(folder / _INPUTS)]
    for name, value in _flags_for(case, flags, folder).given().items():
        words += flag_words(name, value)
    return shlex.join([*words, "--tolerance", repr(tolerance), "--no-save"])
