"""From a command's path to a bundle or a model, and the driver with its progress shown."""

from collections.abc import Callable

from glowpy.bundle import Bundle, is_bundle, read_bundle
from glowpy.cli.flags import ModelFlags
from glowpy.cli.output import Report
from glowpy.compiler import driver
from glowpy.compiler.compiler import Compiler
from glowpy.compiler.partition.executor import Partitioned
from glowpy.compiler.shelf import Shelf
from glowpy.errors import UsageError
from glowpy.frontend import SizedModel
from glowpy.graph import Function
from glowpy.runtime import Runnable
from glowpy.spelling import spelled
from glowpy.support.progress import show_activity
from glowpy.support.text import visible


def open_bundle(flags: ModelFlags) -> Bundle | None:
    """The bundle, if that is what the path names."""
    if not is_bundle(flags.path):
        return None
    for name, value in flags.given().items():
        if name not in ("threads", "entry", "devices") and (name, value) != ("backend", "cpu"):
            raise UsageError(f"{flags.path} is already compiled, so {spelled(name)} does not apply")
    devices = dict(flags.devices or {})  # type: ignore[arg-type]
    if len(devices) > 1 or any(limit is not None for limit in devices.values()):
        raise UsageError(f"{flags.path} is compiled, so it takes one --device, with no limit")
    bundle = read_bundle(flags.path, flags.entry)
    return bundle.on_device(*devices) if devices else bundle


def open_model(flags: ModelFlags) -> SizedModel:
    return driver.chosen_entry(open_models(flags), flags.entry)


def open_models(flags: ModelFlags) -> dict[str, SizedModel]:
    if is_bundle(flags.path):
        raise UsageError(f"{flags.path} is a bundle, and this needs the model that it came from")
    show_activity(f"Reading {flags.path}")
    models = driver.open_models(flags.path, flags)
    show_activity("Converting")
    return models


def compiler_for(flags: ModelFlags, model: SizedModel) -> Compiler:
    return driver.compiler_for(flags, model, show_activity)


def runnable(flags: ModelFlags, model: SizedModel, function: Function, report: Report) -> Runnable:
    """The function on the flags' backend, or else split over their devices, as the report tells."""
    compiler = driver.compiler_or_partitioner(flags, model, show_activity)
    compiled = cached(flags, model, function, lambda: compiler.compile(function, model.bounds))[0]
    if isinstance(compiled, Partitioned):
        described = [{"device": stage.device, "bytes": stage.memory} for stage in compiled.stages]
        report.add("Parts", [visible(str(stage)) for stage in compiled.stages], parts=described)
    return compiled


def cached(
    flags: ModelFlags, model: SizedModel, function: Function, compile: Callable[[], Runnable]
) -> tuple[Runnable, Shelf]:
    shelf = Shelf(flags.path, flags)
    shelf.reads_too(model.companions)
    sizes = (
        [str(x.type) for x in function.inputs],
        [(x.name, x.low, x.high) for x in function.symbols],
    )
    return shelf.get(sizes, compile), shelf
