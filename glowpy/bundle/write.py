"""Writing a bundle into a folder that may hold the user's own files."""

import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from glowpy.bundle.contents import STEP_INFO_SUFFIX, WEIGHTS_SUFFIX, WEIGHTS_TEXT_SUFFIX, Bundle
from glowpy.bundle.header import header_text, is_header
from glowpy.bundle.manifest import (
    Manifest,
    hash_of,
    is_manifest,
    manifest_text,
    manifests_in,
    read_manifest,
)
from glowpy.bundle.template import fill, read_template
from glowpy.errors import BundleError, UsageError
from glowpy.graph import Array
from glowpy.support.files import Contents, write_files

_BYTES_PER_LINE = 20
# The systems, as a whole triple names them, that the program and the thread pool cannot run on.
_WITHOUT_THREADS = re.compile(r"[^-]+-[^-]+-(none|unknown|wasi|emscripten)")


@dataclass(frozen=True)
class Written:
    sizes: dict[str, int]
    """The bytes in each file that was written, by name."""
    kept: list[str]
    """Starter files that were not written, as the folder has the user's own by those names."""


def write_bundle(bundle: Bundle, folder: Path, with_starters: bool = True) -> Written:
    name, code, options = bundle.name, bundle.code, bundle.build.options
    _refuse_strangers(folder / f"{name}.h", folder / f"{name}.json")

    files: dict[str, Contents] = {name + suffix: data for suffix, data in code.files.items()}
    files[f"{name}.h"] = header_text(bundle).encode()
    if bundle.weights is not None:
        files[name + WEIGHTS_SUFFIX] = bundle.weights.data
        if options.weights_text:
            files[name + WEIGHTS_TEXT_SUFFIX] = _initialiser(bundle.weights)
    if options.instrument_ir:
        files[name + STEP_INFO_SUFFIX] = code.step_info.encode()
    starters = _starter_files(bundle) if with_starters else {}
    files |= starters

    ours = _recorded_files(folder) | {(file, hash_of(text)) for file, text in starters.items()}

    def is_ours(file: str) -> bool:
        path = folder / file
        return path.is_file() and (file, hash_of(path.read_bytes())) in ours

    kept = [file for file in starters if (folder / file).exists() and not is_ours(file)]
    written: dict[str, Contents | Iterator[bytes]] = {n: files[n] for n in files if n not in kept}
    written[f"{name}.json"] = _manifest(bundle, files)
    optional = (name + suffix for suffix in (WEIGHTS_SUFFIX, WEIGHTS_TEXT_SUFFIX, STEP_INFO_SUFFIX))
    stale = [file for file in optional if file not in files and is_ours(file)]
    write_files(folder, {**dict.fromkeys(stale), **written})
    return Written({file: (folder / file).stat().st_size for file in written}, kept)


def _manifest(bundle: Bundle, files: Mapping[str, Contents]) -> Iterator[bytes]:
    """Hashing the weights takes as long as writing them, so it goes on meanwhile."""
    hashes: dict[str, str] = {}
    hashing = threading.Thread(target=lambda: hashes.update({n: hash_of(files[n]) for n in files}))
    hashing.start()

    def text() -> Iterator[bytes]:
        hashing.join()
        yield manifest_text(Manifest(bundle.build, bundle.code, hashes)).encode()

    return text()


def _initialiser(weights: Array) -> Contents:
    """The bytes as Glow spells them, for a program to include between braces."""
    words = np.array([b" 0X%02X," % byte for byte in range(256)])
    lines, rest = divmod(len(weights), _BYTES_PER_LINE)
    line = np.dtype([("words", words.dtype, _BYTES_PER_LINE), ("end", "S1")])
    ending = words[weights[len(weights) - rest :]].tobytes() + b"\n"
    text = bytearray(lines * line.itemsize + len(ending))
    whole = np.frombuffer(text, line, lines)
    whole["words"] = words[weights[: len(weights) - rest].reshape(lines, _BYTES_PER_LINE)]
    whole["end"], text[-len(ending) :] = b"\n", ending
    return memoryview(text)


def _starter_files(bundle: Bundle) -> dict[str, bytes]:
    package, name = bundle.packaging.templates, bundle.name
    blanks = {"NAME": name, "PREFIX": name.upper(), "CPU": bundle.code.cpu}
    blanks["ENTRY"] = bundle.build.options.entry_name
    blanks |= {"POOL": read_template("pool.h"), "RUNNER": fill("runner.c", package, **blanks)}
    files = bundle.packaging.starter_files
    if _WITHOUT_THREADS.match(bundle.code.triple):
        files = ["CMakeLists.txt"]
    return {file: fill(file, package, **blanks).encode() for file in files}


def _refuse_strangers(header: Path, manifest: Path) -> None:
    """A header or a JSON file with the model's name may well be the user's own."""
    if not is_header(header) and not is_manifest(manifest):
        for path in filter(Path.exists, (header, manifest)):
            raise UsageError(
                f"{path} is not part of a glowpy bundle and would be lost; "
                "remove it, or choose another folder or name"
            )


def _recorded_files(folder: Path) -> set[tuple[str, str]]:
    """The name and hash of every file that an earlier compilation wrote here."""
    recorded = set()
    for path in manifests_in(folder):
        with suppress(BundleError):
            recorded |= {(file, str(hash)) for file, hash in read_manifest(path).hashes.items()}
    return recorded
