"""Linking an object file into this process."""

import struct
import sys
from collections.abc import Iterable, Mapping

import llvmlite.binding as llvm

from glowpy.backends.cpu.codegen.toolchain import initialize
from glowpy.errors import BundleError


class LoadedObject:
    """An object file, linked into this process for as long as this lives."""

    def __init__(
        self, contents: bytes, symbols: Iterable[str], imports: Mapping[str, int] | None = None
    ) -> None:
        """`imports` are the addresses of functions that it calls and this process lacks."""
        initialize()
        contents = _without_unwinding(contents) if sys.platform == "win32" else contents
        builder = llvm.JITLibraryBuilder().add_object_img(contents).add_current_process()
        for symbol in symbols:
            builder.export_symbol(symbol)
        for symbol, address in (imports or {}).items():
            builder.import_symbol(symbol, address)
        # The older linker maps code and constants apart, and aborts if they land 2 GB from each
        # other. llvmlite has only that one on Windows.
        self._jit = llvm.create_lljit_compiler(use_jit_link=sys.platform != "win32")
        try:
            self._library = builder.link(self._jit, "bundle")
        except RuntimeError as error:
            raise BundleError(f"the object file cannot be loaded: {error}") from error

    def address(self, symbol: str) -> int:
        return int(self._library[symbol])


def _without_unwinding(coff: bytes) -> bytes:
    """LLVM's older linker may abort over `.pdata`'s relocations, and makes no use of them."""
    changed, (sections,) = bytearray(coff), struct.unpack_from("<H", coff, 2)
    for header in range(20, 20 + 40 * sections, 40):
        if coff.startswith(b".pdata", header):
            struct.pack_into("<H", changed, header + 32, 0)
    return bytes(changed)
