"""`glowpy check`: a backend against each operator's NumPy meaning, or int8 against float."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from glowpy.calibration.accuracy import layer_errors, measure
from glowpy.cli.commands.reproducing import add_reproducer
from glowpy.cli.data_flags import DataFlags
from glowpy.cli.flags import ModelFlags
from glowpy.cli.models import compiler_for, open_model
from glowpy.cli.numerics import add_accuracy, trial_for
from glowpy.cli.output import Report, finite, table
from glowpy.cli.tensors import function_and_inputs
from glowpy.compiler.compiler import Compiler
from glowpy.errors import UsageError
from glowpy.frontend import SizedModel
from glowpy.graph import Array, Function, Value
from glowpy.graph.arrays import sizes_of
from glowpy.graph.function import topological_order
from glowpy.graph.types import BFLOAT16, BYTES, FLOAT16, FLOAT32, FLOAT64, FLOATS
from glowpy.ops.layers.blocks import RoundBlocks
from glowpy.ops.layers.quantization import Quantize
from glowpy.quantize import Numerics
from glowpy.report.shrinking import Case
from glowpy.runtime import Memory
from glowpy.support.progress import show_activity
from glowpy.support.text import counted, visible

_TOLERANCES = {FLOAT16: 1e-2, BFLOAT16: 5e-2, FLOAT32: 1e-4, FLOAT64: 1e-9}
_INT8_TOLERANCE = 0.1


def check(
    flags: ModelFlags, arguments: Sequence[str], tolerance: float | None, save_in: Path | None
) -> Report:
    model = open_model(flags)
    compiler = compiler_for(flags, model)
    function, inputs, notes = function_and_inputs(model, arguments or None)
    quantised = _computed_from_quantized(function)

    def allowed(value: Value) -> float:
        if tolerance is not None:
            return tolerance
        # A last digit can tip a rounding to narrower numbers, and the step spreads from there.
        if value in quantised and value.dtype in (*FLOATS, *BYTES):
            return _INT8_TOLERANCE
        dtype = np.dtype(flags.precision) if value.dtype == FLOAT32 else value.dtype
        return _TOLERANCES.get(dtype, 0)

    def up_to(value: Value) -> Function:
        return function.replace(outputs={value.name: value}, updates={})

    def differs(value: Value) -> bool:
        show_activity(f"Checking {visible(value.name)}")
        return _errors(up_to(value), model, compiler, inputs)[value.name] > allowed(value)

    show_activity("Checking")
    errors = _errors(function, model, compiler, inputs)
    wrong = {name: v for name, v in _results(function).items() if errors[name] > allowed(v)}

    verdict = "differs from" if wrong else "agrees with"
    report = Report([f"The {flags.backend_name} backend {verdict} the unoptimised graph."])
    rows = [[visible(n), f"{e:.1e}", "differs" if n in wrong else "ok"] for n, e in errors.items()]
    described = [
        {"name": n, "error": finite(e), "agrees": n not in wrong} for n, e in errors.items()
    ]
    report.add("Error", table(rows), agrees=not wrong, outputs=described, first_difference=None)
    if wrong:
        culprit = _first_difference(list(wrong.values()), differs)
        _add_culprit(report, culprit)
        if save_in:
            case = Case(up_to(culprit), inputs)
            add_reproducer(report, flags, case, allowed(culprit), _largest_error, save_in)
    report.add_notes(notes)
    return report


def check_accuracy(flags: ModelFlags, data: DataFlags, tolerance: float | None) -> Report:
    """What narrower numbers cost on a data set."""
    model = open_model(flags)
    numerics = model.variant
    if not isinstance(numerics, Numerics) or numerics == Numerics():
        raise UsageError(
            "--data compares with the float model, so add --profile or --precision, "
            "or --quantize-weights"
        )
    trial = trial_for(model, compiler_for(flags, model), data)
    show_activity("Checking")
    accuracy = measure(trial, numerics)
    errors = layer_errors(trial, numerics)

    samples = counted(accuracy.samples, "sample")
    report = Report([f"Root mean square errors over {samples}, relative to the float model."])
    add_accuracy(report, accuracy)
    rows = [[f"{error:.2%}", visible(label)] for label, error in errors.items()]
    described = [{"node": label, "error": finite(error)} for label, error in errors.items()]
    report.add("Layers", table(rows, right=[0]), layers=described)
    holds = tolerance is None or max(accuracy.errors.values(), default=0) <= tolerance
    report.add("", [] if holds else [f"An output's error is above {tolerance:.2%}."], agrees=holds)
    return report


def relative_error(actual: Array, expected: Array) -> float:
    """The largest difference over the largest finite value. NaN and infinity must match."""
    if actual.shape != expected.shape:
        return np.inf
    is_float = expected.dtype in FLOATS
    kind = np.float64 if is_float else object  # Python's integers lose no digit.
    unequal = (actual != expected) & ~((actual != actual) & (expected != expected))
    if not unequal.any():
        return 0.0
    difference = float(np.abs(actual[unequal].astype(kind) - expected[unequal].astype(kind)).max())
    magnitudes = np.abs(expected.astype(np.float64))
    largest = float(magnitudes.max(where=np.isfinite(magnitudes), initial=0))
    return difference / (largest or 1) if np.isfinite(difference) else np.inf


def _computed_from_quantized(function: Function) -> set[Value]:
    """What follows the rounding of an activation. A quantised weight is the same every time."""
    varying: set[Value] = set(function.inputs)
    rounded: set[Value] = set()
    for node in function.nodes:
        if varying.intersection(node.operands):
            varying.update(node.results)
            if isinstance(node.op, Quantize | RoundBlocks) or rounded.intersection(node.operands):
                rounded.update(node.results)
    return rounded


def _errors(
    function: Function, model: SizedModel, compiler: Compiler, inputs: Mapping[str, Array]
) -> dict[str, float]:
    outputs = compiler.compile(function, model.bounds).execute(memory := Memory(), inputs)
    actual = [*outputs.values(), *(np.asarray(memory.state[x.name]) for x in function.updates)]
    arrays = [inputs[value.name].astype(value.dtype, copy=False) for value in function.inputs]
    sizes = sizes_of({value.name: value.type for value in function.inputs}, arrays)
    errors = map(relative_error, actual, function.evaluate(arrays, sizes))
    return dict(zip(_results(function), errors, strict=True))


def _largest_error(flags: ModelFlags, arguments: Sequence[str]) -> float:
    model = open_model(flags)
    function, inputs, _ = function_and_inputs(model, arguments)
    return max(_errors(function, model, compiler_for(flags, model), inputs).values())


def _results(function: Function) -> dict[str, Value]:
    return function.outputs | {f"{x.name} (state)": new for x, new in function.updates.items()}


def _first_difference(wrong: list[Value], differs: Callable[[Value], bool]) -> Value:
    """A value that differs though the named values behind it do not, found by bisection."""
    culprit = next((value for value in _history(wrong) if value in wrong), wrong[0])
    cleared: set[Value] = set()
    while suspects := [v for v in _history(culprit.operands) if v.name and v not in cleared]:
        middle = suspects[len(suspects) // 2]
        if differs(middle):
            culprit = middle
        else:
            cleared.update(_history([middle]))
    return culprit


def _history(values: Sequence[Value]) -> list[Value]:
    """The computed values behind these, and these, in order."""
    return [result for node in topological_order(values) for result in node.results]


def _add_culprit(report: Report, value: Value) -> None:
    node = value.node.origin if value.node else ""
    report.add(
        "First at",
        [f"node {node!r}, whose result is {value.name!r}: {value.type}"],
        first_difference={"node": node, "tensor": value.name},
    )
