"""`glowpy run`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from glowpy.cli.destinations import check_destination
from glowpy.cli.flags import ModelFlags
from glowpy.cli.models import open_bundle, open_model, runnable
from glowpy.cli.output import Report, table, type_fields
from glowpy.cli.tensors import bundle_inputs, function_and_inputs, write_npz
from glowpy.graph import Array, TensorType
from glowpy.graph.types import INTEGERS
from glowpy.runtime import Compiled, Runnable
from glowpy.support.progress import show_activity
from glowpy.support.text import visible

_SHOWN_ELEMENTS = 4


def run(flags: ModelFlags, arguments: Sequence[str], file: Path | None) -> Report:
    check_destination("-o", file, flags)
    report, notes = Report(), list[str]()
    if bundle := open_bundle(flags):
        loaded = Compiled.from_bundle(bundle, flags.threads)
        compiled: Runnable = loaded
        inputs = bundle_inputs(loaded, arguments)
    else:
        model = open_model(flags)
        function, inputs, notes = function_and_inputs(model, arguments)
        compiled = runnable(flags, model, function, report)
    show_activity("Running")
    outputs = compiled.run(inputs)

    rows = [[visible(name), str(TensorType.of(a)), _preview(a)] for name, a in outputs.items()]
    described = [{"name": name, **type_fields(TensorType.of(a))} for name, a in outputs.items()]
    report.add("Outputs", table(rows), outputs=described)
    if file:
        write_npz(file, outputs)
        report.add("Written to", [str(file)], file=str(file))
    report.add_notes(notes)
    return report


def _preview(array: Array) -> str:
    values = array.ravel() if array.dtype in INTEGERS else array.astype(np.float64).ravel()
    style = "d" if array.dtype in INTEGERS else "g"
    shown = " ".join(format(value, style) for value in values[:_SHOWN_ELEMENTS])
    if values.size <= _SHOWN_ELEMENTS:
        return shown
    return f"{shown} ...; the largest is {values.max():{style}}, at {values.argmax()}"
