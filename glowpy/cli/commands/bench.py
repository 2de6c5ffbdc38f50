"""`glowpy bench`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np

from glowpy.cli.destinations import check_destination
from glowpy.cli.flags import ModelFlags
from glowpy.cli.models import compiler_for, open_bundle, open_model, runnable
from glowpy.cli.output import Report
from glowpy.cli.profiler import Layer, by_step, layer_table, repeat, time_calls, trace_events
from glowpy.cli.tensors import bundle_inputs, function_and_inputs, random_inputs
from glowpy.compiler.compiler import Compiler
from glowpy.errors import UsageError
from glowpy.graph import Array, TensorType
from glowpy.options import thread_count
from glowpy.runtime import Compiled, Runnable
from glowpy.support.files import write_file
from glowpy.support.progress import show_activity
from glowpy.support.text import counted


def bench(
    flags: ModelFlags,
    arguments: Sequence[str],
    runs: int | None,
    per_layer: bool,
    trace: Path | None,
) -> Report:
    check_destination("--trace", trace, flags)
    report = Report()
    if bundle := open_bundle(flags):
        if per_layer or trace:
            raise UsageError("--per-layer and --trace need the model, which they compile anew")
        types = bundle.build.signature.input_types
        compiled = Compiled.from_bundle(bundle, flags.threads)
        inputs = (
            bundle_inputs(compiled, arguments)
            if arguments
            else random_inputs(types, compiled.growth)
        )
        _add_latency(report, compiled, compiled.threads, inputs, runs)
        return report

    if flags.devices and (per_layer or trace):
        raise UsageError("--per-layer and --trace time one backend, so they take no --device")
    model = open_model(flags)
    function, inputs, notes = function_and_inputs(model, arguments or None)
    threads = thread_count(flags.threads)
    _add_latency(report, runnable(flags, model, function, report), threads, inputs, runs)
    report.add_notes(notes)
    if per_layer or trace:
        compiler = compiler_for(flags, model).instrumented()
        program = compiler.plan(function)
        calls = time_calls(program, compiler.build(program, model.bounds), inputs, runs)
        if trace:
            write_file(trace, trace_events(calls).encode())
            report.add("Trace", [str(trace)], trace=str(trace))
        if per_layer:
            _add_layers(report, by_step(calls), compiler)
    return report


def _add_latency(
    report: Report,
    compiled: Runnable,
    threads: int,
    inputs: Mapping[str, Array],
    runs: int | None,
) -> None:
    # A cache that is given would be copied on every run.
    inputs = {name: x for name, x in inputs.items() if name not in compiled.growth.caches}

    def measure() -> float:
        start = perf_counter()
        compiled.run(inputs)
        return (perf_counter() - start) * 1e3

    times = repeat(measure, runs)
    figures = {"median": median(times), "best": min(times), "p90": float(np.percentile(times, 90))}
    report.add_tensors("inputs", {name: TensorType.of(array) for name, array in inputs.items()})
    lines = [
        ", ".join(f"{name} {time:.3f} ms" for name, time in figures.items()),
        f"over {counted(len(times), 'run')} on {counted(threads, 'thread')}",
    ]
    report.add("Latency", lines, milliseconds=figures, runs=len(times), threads=threads)


def _add_layers(report: Report, layers: Sequence[Layer], compiler: Compiler) -> None:
    show_activity("Measuring the peak")
    core, threads = compiler.backend.measure_peak(), compiler.options.threads
    peak = core and core * threads
    if core:
        lines = [
            f"{core / 1e9:.1f} GFLOP/s of float32 on one core, times {counted(threads, 'thread')}",
            "Rates count each operator's arithmetic as defined, so Winograd can pass 100%.",
        ]
        report.add("Peak", lines)
    report.lines += ["", *layer_table(layers, peak)]
    report.fields["core_peak_gflops"] = core and core / 1e9
    report.fields["layers"] = [
        asdict(layer) | {"share_of_peak": peak and layer.flops_per_second / peak}
        for layer in layers
    ]
