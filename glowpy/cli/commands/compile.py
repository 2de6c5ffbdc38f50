"""`glowpy compile`."""

import shlex
import time
from functools import partial
from pathlib import Path

from glowpy.bundle import Bundle, write_bundle
from glowpy.bundle.manifest import target_fields
from glowpy.cli.building import link_shared_library, write_depfile
from glowpy.cli.flags import ModelFlags
from glowpy.cli.models import cached, compiler_for, open_models
from glowpy.cli.numerics import add_numerics
from glowpy.cli.output import Report, bytes_text, table
from glowpy.compiler.driver import chosen_entry, compile_entries
from glowpy.frontend.unbound import bounded
from glowpy.graph import Function
from glowpy.graph.composite import weights_of
from glowpy.ir import Program
from glowpy.runtime import Compiled
from glowpy.spelling import spelled
from glowpy.support.addresses import address_of
from glowpy.support.c_text import fill_blanks
from glowpy.support.progress import show_activity
from glowpy.support.text import counted

_NOTABLE_BYTES = 2**16


def compile_bundle(
    flags: ModelFlags,
    folder: Path,
    with_starters: bool = True,
    is_shared: bool = False,
    depfile: Path | None = None,
) -> Report:
    start = time.perf_counter()
    models, growth = open_models(flags), _WeightGrowth()
    model, notes = chosen_entry(models, flags.entry), list[str]()
    if len(models) > 1:
        compiled = compile_entries(models, flags, show_activity)
    else:
        compiler = compiler_for(flags, model)
        function, notes = bounded(model)
        compile = partial(compiler.compile, function, model.bounds, on_pass=growth.observe)
        found, shelf = cached(flags, model, function, compile)
        assert isinstance(found, Compiled)
        compiled, growth.needed = found, growth.needed or shelf.recall("weights") or 0
        shelf.remember("weights", growth.needed)
    bundle = compiled.bundle
    show_activity(f"Writing {folder}")
    written = write_bundle(bundle, folder, with_starters)
    if is_shared:
        library = link_shared_library(compiled, folder)
        written.sizes[library.name] = library.stat().st_size
    if depfile:
        sources = [flags.path, flags.profile, flags.init_net, flags.encoder]
        sources += [file for each in models.values() for file in each.companions or ()]
        write_depfile(depfile, folder / f"{bundle.name}.o", [Path(x) for x in sources if x])
    seconds = time.perf_counter() - start

    report = Report([f"Compiled {flags.path} into {folder} in {seconds:.1f} s."])
    report.fields.update(name=bundle.name, folder=str(folder), seconds=seconds)
    own = {file: size for file, size in written.sizes.items() if file.startswith(f"{bundle.name}.")}
    lines = table([[file, bytes_text(size)] for file, size in own.items()], right=[1])
    starters = [file for file in written.sizes if file not in own]
    report.add("Files", [*lines, ", ".join(starters)] if starters else lines, files=written.sizes)
    add_interface(report, bundle)
    add_numerics(report, model)
    add_target(report, bundle)
    _add_commands(report, compiled, folder, "main.c" in written.sizes and not written.kept)
    kept = [f"Your own {folder / file} was left as it is." for file in written.kept]
    report.add_notes([*notes, *growth.notes(bundle), *kept])
    return report


class _WeightGrowth:
    """What the kernels' own forms of the weights add to those that the graph needs."""

    def __init__(self) -> None:
        self.needed = 0

    def observe(self, name: str, result: Function | Program) -> None:
        if name == "fuse" and isinstance(result, Function):
            # A tied weight is two views of one stretch of memory.
            stretches = {(address_of(array), array.nbytes) for array in weights_of(result)}
            self.needed = sum(size for _, size in stretches)

    def notes(self, bundle: Bundle) -> list[str]:
        build = bundle.build
        saved = build.signature.constant_bytes - self.needed
        is_a_choice = build.backend == "cpu" and build.options.optimize == "speed"
        if not is_a_choice or not self.needed or saved < max(self.needed // 10, _NOTABLE_BYTES):
            return []
        flag = spelled("optimize", "size")
        return [f"{flag} would save about {bytes_text(saved)} of the weights, and run slower."]


def add_interface(report: Report, bundle: Bundle) -> None:
    entries = list(bundle.build.entries)
    report.add("Entries", entries if entries != [bundle.name] else [], entries=entries)
    report.add_signature(bundle.build.signature)
    report.add_memory(bundle.build.signature)


def add_target(report: Report, bundle: Bundle) -> None:
    code, threads = bundle.code, bundle.build.options.threads
    sharing = f", up to {counted(threads, 'thread')}" if bundle.packaging.uses_threads else ""
    lines = [f"{code.triple}, {code.cpu}{sharing}", *code.needs]
    without = bundle.packaging.portable_cpus
    older = [without[feature] for feature in without if feature in code.features]
    if older:
        lines.append(f"for older machines too, give --cpu {','.join([*older, code.cpu])}")
    report.add("Target", lines, target=target_fields(code), threads=threads)


def _add_commands(report: Report, compiled: Compiled, folder: Path, has_program: bool) -> None:
    bundle = compiled.bundle
    linker = [fill_blanks(word, CPU=bundle.code.cpu) for word in bundle.packaging.linker]
    code = [str(folder / (bundle.name + suffix)) for suffix in bundle.code.files]
    make = shlex.join(["make", "-C", str(folder)])
    trial = f"{make} && {_command(folder / bundle.name)}"
    if compiled.is_foreign:
        linker[0], trial = "CROSS_CC", f"{make} CC=CROSS_CC"
    link = shlex.join([*linker, f"-I{folder}", "app.c", *code])
    hint = ["where CROSS_CC is your C compiler for the target"] * compiled.is_foreign
    report.add("Link", [link, *hint], link=link)
    report.add("Try", [trial] * has_program)


def _command(program: Path) -> str:
    return shlex.quote(str(program) if len(program.parts) > 1 else f"./{program}")
