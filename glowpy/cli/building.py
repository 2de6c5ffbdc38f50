"""What `glowpy compile` does for a user's build: a shared library, and a list of what it read."""

import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

from glowpy.errors import BundleError, UsageError
from glowpy.runtime import Compiled
from glowpy.support.files import write_file


def link_shared_library(compiled: Compiled, folder: Path) -> Path:
    """With the compiler that CC names. The thread pool is in it too."""
    bundle = compiled.bundle
    name, triple = bundle.name, bundle.code.triple
    if "glowpy_threads.c" not in bundle.packaging.starter_files:
        raise UsageError("--shared is for the cpu backend; link this bundle's object yourself")
    if compiled.is_foreign and "CC" not in os.environ:
        raise UsageError(f"--shared needs a C compiler for {triple}; name it in the variable CC")
    file, flags = f"lib{name}.so", [f"-Wl,-soname,lib{name}.so", "-pthread"]
    if "windows" in triple:
        file, flags = f"{name}.dll", []
    elif "apple" in triple:
        file, flags = f"lib{name}.dylib", [f"-Wl,-install_name,@rpath/lib{name}.dylib"]
    inputs = [folder.absolute() / each for each in (f"{name}.o", "glowpy_threads.c")]
    command = [*shlex.split(os.environ.get("CC", "cc")), "-O2", "-fPIC", "-shared", *flags]
    with tempfile.TemporaryDirectory() as area:
        made = subprocess.run([*command, *inputs, "-o", Path(area, file)], capture_output=True)
        if made.returncode:
            raise BundleError(f"{command[0]} could not link {file}: {os.fsdecode(made.stderr)}")
        write_file(folder / file, Path(area, file).read_bytes())
    return folder / file


def write_depfile(path: Path, made: Path, sources: Iterable[Path]) -> None:
    """A rule with no recipe, as make, Ninja and CMake read it."""

    def word(file: Path) -> str:
        if re.search(r"[\r\n]", text := file.absolute().as_posix()):
            raise UsageError(f"--depfile cannot name {text!r}")
        return re.sub(r"([ \t#;=|%*?[]|(?<!^.):)", r"\\\1", text).replace("$", "$$")

    write_file(path, os.fsencode(f"{word(made)}: {' '.join(map(word, sources))}\n"))
