"""Bundles: an object file, its weights, and what a C program needs to use them."""

from glowpy.bundle.contents import Build, Bundle, Signature, Tensor
from glowpy.bundle.header import check_entries
from glowpy.bundle.names import bundle_name, entry_name
from glowpy.bundle.read import is_bundle, read_bundle
from glowpy.bundle.write import Written, write_bundle
from glowpy.graph.interface import Quantization

__all__ = [
    "Build",
    "Bundle",
    "Quantization",
    "Signature",
    "Tensor",
    "Written",
    "bundle_name",
    "check_entries",
    "entry_name",
    "is_bundle",
    "read_bundle",
    "write_bundle",
]
