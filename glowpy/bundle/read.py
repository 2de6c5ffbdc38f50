"""Reading a bundle back, with the checks that keep a damaged one from being run."""

from dataclasses import replace
from pathlib import Path

from glowpy.bundle.contents import STEP_INFO_SUFFIX, WEIGHTS_SUFFIX, Bundle
from glowpy.bundle.manifest import Manifest, hash_of, is_manifest, manifests_in, read_manifest
from glowpy.errors import BundleError
from glowpy.graph import Array
from glowpy.support.files import Contents
from glowpy.support.parallel import on_cores
from glowpy.support.regions import new_region

_PIECE_BYTES = 1 << 24


def is_bundle(path: Path) -> bool:
    """Whether the path is a manifest, or a folder with one."""
    return is_manifest(path) or bool(manifests_in(path))


def read_bundle(path: Path, entry: str | None = None, hashes_weights: bool = True) -> Bundle:
    """The bundle, with `entry` as its first. Unless it `hashes_weights`, the caller does."""
    try:
        manifest_path = _find_manifest(path)
        manifest = read_manifest(manifest_path)
        folder, options = manifest_path.parent, manifest.build.options
        files = {s: _read_code(folder / (options.name + s), manifest) for s in manifest.code.files}
        weights_path = folder / (options.name + WEIGHTS_SUFFIX)
        weights = None if options.embed_weights else _read_weights(weights_path, manifest)
        if hashes_weights and weights is not None:
            _check_hash(weights_path, weights.data, manifest)
        info_path = folder / (options.name + STEP_INFO_SUFFIX)
        info = _read_code(info_path, manifest).decode() if options.instrument_ir else ""
    except OSError as error:
        raise BundleError(f"cannot read {error.filename or path}: {error.strerror}") from error
    code = replace(manifest.code, files=files, step_info=info)
    build = manifest.build if entry is None else manifest.build.starting_at(entry)
    return Bundle(build, code, weights)


def _find_manifest(path: Path) -> Path:
    if is_manifest(path):
        return path
    if not path.exists():
        raise BundleError(f"{path} does not exist")
    found = manifests_in(path)
    if not found:
        raise BundleError(f"{path} is not a bundle, which is a folder with a NAME.json manifest")
    if len(found) > 1:
        raise BundleError(f"{path} holds several bundles; name one: {', '.join(map(str, found))}")
    return found[0]


def _read_code(path: Path, manifest: Manifest) -> bytes:
    contents = path.read_bytes()
    _check_hash(path, contents, manifest)
    return contents


def _read_weights(path: Path, manifest: Manifest) -> Array:
    found, expected = path.stat().st_size, manifest.build.signature.constant_bytes
    if found != expected:
        raise BundleError(f"{path} has {found:,} bytes, but the bundle needs {expected:,}")
    # Read and not mapped, so that nothing done to the file can harm a running model.
    weights = new_region(expected)

    def read(start: int) -> None:
        with path.open("rb") as file:
            file.seek(start)
            file.readinto(weights[start : start + _PIECE_BYTES].data)

    on_cores(read, range(0, expected, _PIECE_BYTES))
    return weights


def _check_hash(path: Path, contents: Contents, manifest: Manifest) -> None:
    if hash_of(contents) != manifest.hashes.get(path.name):
        raise BundleError(f"{path} is damaged or comes from another compilation")
