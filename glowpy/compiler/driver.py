"""From a model and the user's options to an executable. Every front end comes this way."""

import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from glowpy.backend import BuildOptions
from glowpy.bundle import bundle_name, entry_name
from glowpy.compiler.compiler import Compiler, Progress, silent
from glowpy.compiler.fallback import Fallback, Shapes, assumes_anything
from glowpy.compiler.partition import Partitioner
from glowpy.compiler.recalled import BOUNDED, remember
from glowpy.compiler.shelf import Shelf
from glowpy.compiler.specialising import Specialising
from glowpy.errors import UsageError
from glowpy.frontend import SizedModel
from glowpy.frontend.encoders import open_entries
from glowpy.frontend.sizing import check_names
from glowpy.graph import Function, Module
from glowpy.options import CodeOptions, CompileOptions, cpu_list, part_of, thread_count
from glowpy.quantize import Numerics
from glowpy.runtime import Compiled, Runnable
from glowpy.spelling import spelled
from glowpy.support.byte_counts import byte_count


def compile_model(source: object, options: CompileOptions, shelf: Shelf | None = None) -> Runnable:
    """`source` is a model, or a dict of them by the names of their entries."""
    if isinstance(source, Mapping) and source:
        named = _named_entries(source, options)
        options = replace(options, entry=next(iter(named)))
        source = named if len(named) > 1 else next(iter(named.values()))
    models = open_models(source, options)
    if len(models) > 1:
        return compile_entries(models, options)
    (model,), shelf = models.values(), shelf or Shelf()
    shelf.reads_too(model.companions)
    compiler, settled = compiler_or_partitioner(options, model), model.settled()
    if warning := settled.repeats_draws:
        logging.getLogger("glowpy").warning(warning)
    source = Path(source).absolute() if isinstance(source, str | os.PathLike) else source
    runnable = _compile_sized(model, settled, compiler, source, options, shelf)
    remember(shelf, runnable, warning)
    return runnable


def _compile_sized(
    model: SizedModel,
    settled: SizedModel,
    compiler: Compiler | Partitioner,
    source: object,
    options: CompileOptions,
    shelf: Shelf,
) -> Runnable:
    runnable: Runnable
    if settled.is_bounded and not settled.guessed:
        runnable = shelf.get(BOUNDED, lambda: compiler.compile(settled.function, settled.bounds))
    else:
        # Not the settled model: once the sizes are known, one of them may be a 1 that broadcasts.
        runnable = Specialising(model.verified(), compiler, settled, shelf)
    if assumes_anything(model):
        runnable.fallback = Fallback(model, source, partial(_recompile, compiler, source, options))
    return runnable


def _recompile(
    compiler: Compiler | Partitioner, source: object, options: CompileOptions, shapes: Shapes
) -> Runnable:
    options = replace(options, shapes={**(options.shapes or {}), **shapes})
    model = open_model(source, options)
    return _compile_sized(model, model.settled(), compiler, source, options, Shelf())


def open_models(source: object, options: CompileOptions) -> dict[str, SizedModel]:
    """By the names of their entries, which mean nothing if there is only one."""
    numerics = Numerics.of(options)
    if options.kv_cache is not None:
        models = open_entries(source, options)
    else:
        sources = source if isinstance(source, Mapping) and source else {"": source}
        models = {entry: SizedModel.open(each, options) for entry, each in sources.items()}
    return {entry: model.varied(replace(numerics)) for entry, model in models.items()}


def open_model(source: object, options: CompileOptions) -> SizedModel:
    return chosen_entry(open_models(source, options), options.entry)


def chosen_entry(models: Mapping[str, SizedModel], entry: str | None) -> SizedModel:
    """By default the first."""
    if len(models) == 1 or entry is None:
        return next(iter(models.values()))
    check_names([entry], models, "entry")
    return models[entry]


def compiler_for(
    options: CompileOptions, model: SizedModel | str, progress: Progress = silent
) -> Compiler:
    return Compiler(options.backend_name, _build_options(options, model), progress)


def compiler_or_partitioner(
    options: CompileOptions, model: SizedModel | str, progress: Progress = silent
) -> Compiler | Partitioner:
    if options.devices is None:
        if options.placement is not None:
            example = spelled("devices", ["cuda", "cpu"])
            raise UsageError(f"{spelled('placement')} needs devices, such as {example}")
        return compiler_for(options, model, progress)
    if options.backend_name != "cpu":
        raise UsageError(f"give either {spelled('backend')} or {spelled('devices')}, not both")
    progress("Splitting")
    return Partitioner(options.devices, options.placement or {}, _build_options(options, model))


def _build_options(options: CompileOptions, model: SizedModel | str) -> BuildOptions:
    """`model` may be only a name."""
    name, preparation = (
        (model, "") if isinstance(model, str) else (model.model.name, model.preparation)
    )
    given = part_of(options, CodeOptions)
    given["entry"] = entry_name(options.entry)
    return BuildOptions(
        bundle_name(options.name, name),
        thread_count(options.threads),
        cpu=cpu_list(options.cpu),
        memory_limit=byte_count(options.memory_limit, spelled("memory_limit")),
        preparation=preparation,
        **given,
    )


def _named_entries(sources: Mapping[str, object], options: CompileOptions) -> dict[str, object]:
    """By their identifiers in C."""
    if None in sources or options.entry is not None:
        raise UsageError("give either a dict of models by their entries' names, or one model")
    named = {str(entry_name(name)): _as_model(source) for name, source in sources.items()}
    if len(named) < len(sources):
        raise UsageError(f"two of the entries {', '.join(map(repr, sources))} have one name in C")
    return named


def _as_model(source: object) -> object:
    if not isinstance(source, Function):
        return source
    module = Module()
    module.add(source)
    return module


def compile_entries(
    models: Mapping[str, SizedModel], options: CompileOptions, progress: Progress = silent
) -> Compiled:
    if options.devices is not None:
        raise UsageError("a model with several entries cannot be split over devices")
    options = replace(options, entry=options.entry or next(iter(models)))
    chosen_entry(models, options.entry)
    models = {entry: model.settled() for entry, model in models.items()}
    for entry, model in models.items():
        if names := [*(symbol.name for symbol in model.unbound), *model.unranked]:
            raise UsageError(
                f"several entries need a bound on every size, but {entry!r} leaves open "
                f"{', '.join(map(repr, names))}; give dims or shapes, here or to glowpy.load"
            )
    compiler = compiler_for(options, next(iter(models.values())).model.name, progress)
    bounds = {name: high for model in models.values() for name, high in model.bounds.items()}
    return compiler.compile_entries({entry: m.function for entry, m in models.items()}, bounds)
