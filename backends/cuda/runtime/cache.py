"""Compiled kernels on disk, so that only the first process to run a model waits for them."""

from glowpy.backends.cuda.runtime.toolchain import Toolchain
from glowpy.support import disk_cache


def compile_cached(toolchain: Toolchain, source: str, architecture: str) -> bytes:
    if not toolchain.identity:
        return toolchain.compile(source, architecture)
    key = disk_cache.key_of(toolchain.identity, architecture, source)
    if (image := disk_cache.read("cuda", key)) is None:
        disk_cache.write("cuda", key, image := toolchain.compile(source, architecture))
    return image
