"""`glowpy inspect`."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from glowpy.cli.commands.compile import add_interface, add_target
from glowpy.cli.destinations import check_destination
from glowpy.cli.flags import ModelFlags
from glowpy.cli.models import compiler_for, open_bundle, open_model
from glowpy.cli.numerics import add_numerics
from glowpy.cli.output import Report, bytes_text, table, type_fields
from glowpy.cli.profiler import time_steps
from glowpy.cli.tensors import function_and_inputs
from glowpy.compiler.compiler import Compiler
from glowpy.compiler.pipeline import LOWERED
from glowpy.compiler.signatures import signature_of
from glowpy.errors import UnboundSizeError, UsageError
from glowpy.frontend import SizedModel
from glowpy.frontend.unbound import bounded, missing_sizes, with_defaults, with_examples
from glowpy.graph import Function, TensorType
from glowpy.graph.text import function_text
from glowpy.ir import Program, build_weights, program_text
from glowpy.report.diagram import diagram
from glowpy.report.facts import Compilation
from glowpy.report.graphviz import dot_text
from glowpy.report.page import page_text
from glowpy.support.files import write_file
from glowpy.support.progress import show_activity
from glowpy.support.text import counted, visible


def inspect(flags: ModelFlags) -> Report:
    report = Report()
    if bundle := open_bundle(flags):
        embedded = ", with embedded weights" if bundle.weights is None else ""
        report.add("Bundle", [bundle.name + embedded], name=bundle.name)
        add_interface(report, bundle)
        add_target(report, bundle)
        return report

    model = open_model(flags)
    if model.unranked:
        _add_outline(report, model)
    else:
        _add_function(report, _as_loaded(model))
    _add_plan(report, flags, model)
    return report


def listing(flags: ModelFlags, stage: str) -> Report:
    text = _stage_text(flags, open_model(flags), stage)
    return Report([text], {"stage": stage, "text": text})


def write_dot(flags: ModelFlags, stage: str, path: Path) -> Report:
    if stage not in ("graph", "lowered", "ir"):
        raise UsageError(f"--dot draws the stages graph, lowered and ir, and {stage} is no graph")
    check_destination("--dot", path, flags)
    boxes = diagram(_stage_function(flags, open_model(flags), stage), as_model=stage == "graph")
    write_file(path, dot_text(boxes).encode())
    report = Report()
    # Nothing is added to a drawing that goes down a pipe.
    report.add("Drawing", [str(path)] if path.is_file() else [], dot=str(path))
    return report


def write_page(flags: ModelFlags, path: Path, arguments: Sequence[str], is_timed: bool) -> Report:
    check_destination("--html", path, flags)
    model, report = open_model(flags), Report()
    compiler, inputs, notes = compiler_for(flags, model), None, list[str]()
    if arguments:
        function, inputs, _ = function_and_inputs(model, arguments)
    else:
        function, notes = with_examples(model)
    program, after_pass = _observed_plan(compiler, function)
    _add_function(report, function)
    _add_program(report, model, program)
    report.add_notes(notes)

    if is_timed:
        times, note = time_steps(compiler, program, model, inputs)
    else:
        times, note = {}, "Not timed, as --no-timing was given."
    name, summary = flags.path.absolute().name, "\n".join(report.lines)
    show_activity("Writing the report")
    compiled = Compilation(name, summary, function, after_pass, program, times, note)
    write_file(path, page_text(compiled).encode())
    report.add("Report", [str(path), note], html=str(path), timed=bool(times))
    return report


def _as_loaded(model: SizedModel) -> Function:
    """The function with its sizes as open as the loader can leave them."""
    show_activity("Converting")
    model.verified()
    draft = model.draft()
    return model.variant.apply(draft) if draft else bounded(model)[0]


def _add_function(report: Report, function: Function) -> None:
    report.add_tensors("inputs", {value.name: value.type for value in function.inputs})
    report.add_tensors("outputs", {name: value.type for name, value in function.outputs.items()})
    report.add_dimensions(function.symbols)
    _add_operators(report, (node.op.name for node in function.nodes))


def _add_outline(report: Report, model: SizedModel) -> None:
    """With an input of unknown rank nothing can be converted, so say what the file itself does."""
    outline, rows, inputs = model.model.outline(model.outputs), [], []
    for name, shape in model.shapes.items():
        type = TensorType(model.model.inputs[name].dtype, shape or ())
        rows.append([visible(name), f"{type.dtype}, of any shape" if shape is None else str(type)])
        inputs.append(
            {"name": name, **type_fields(type), **({"shape": None} if shape is None else {})}
        )
    report.add("Inputs", table(rows), inputs=inputs)
    outputs = [{"name": name, "type": None, "shape": None} for name in outline.outputs]
    report.add("Outputs", map(visible, outline.outputs), outputs=outputs)
    report.add_dimensions(model.symbols)
    _add_operators(report, outline.operators)


def _add_operators(report: Report, names: Iterable[str]) -> None:
    operators = dict(Counter(names).most_common())
    text = ", ".join(f"{name}({count})" for name, count in operators.items())
    report.add("Operators", textwrap.wrap(text, 86), operators=operators)


def _add_plan(report: Report, flags: ModelFlags, model: SizedModel) -> None:
    model, notes = with_defaults(model)
    if not model.is_bounded:
        report.add_notes(f"Memory is not planned, as {missing_sizes(model)}".splitlines())
        return
    try:
        program = compiler_for(flags, model).plan(model.function)
    except UnboundSizeError as error:
        report.add_notes([f"Memory is not planned, as {error}"])
        return
    _add_program(report, model, program)
    report.add_notes(notes)


def _add_program(report: Report, model: SizedModel, program: Program) -> None:
    kernels, peak = len(program.steps), program.peak_live_bytes
    add_numerics(report, model)
    report.add("Compiled", [counted(kernels, "kernel")], kernels=kernels)
    report.add_memory(signature_of(program, model.bounds))
    report.add("", [f"at most {bytes_text(peak)} of activations are live"], peak_live_bytes=peak)


def _observed_plan(compiler: Compiler, function: Function) -> tuple[Program, dict[str, Function]]:
    """The program, and the function after each pass. Of a repeated pass, the last counts."""
    seen: dict[str, Function | Program] = {}
    program = compiler.plan(function, seen.__setitem__)
    return program, {name: x for name, x in seen.items() if isinstance(x, Function)}


def _stage_function(flags: ModelFlags, model: SizedModel, stage: str) -> Function:
    """For "ir", the graph of kernels that the instructions come from."""
    if stage == "graph":
        return _as_loaded(model)
    _, after_pass = _observed_plan(compiler_for(flags, model), bounded(model)[0])
    return after_pass[LOWERED] if stage == "lowered" else list(after_pass.values())[-1]


def _stage_text(flags: ModelFlags, model: SizedModel, stage: str) -> str:
    if stage in ("graph", "lowered"):
        return function_text(_stage_function(flags, model, stage))
    compiler = compiler_for(flags, model)
    program = compiler.plan(bounded(model)[0])
    if stage == "ir":
        return program_text(program)
    show_activity("Compiling")
    return compiler.backend.listing(program, build_weights(program), stage)
