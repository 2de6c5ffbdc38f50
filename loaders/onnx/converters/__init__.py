"""Converters from ONNX's operators, one family to a file.

An operator that has none is inlined from the function body in its schema.
"""

import importlib
import pkgutil

from glowpy.loaders.onnx.converters.registry import CONVERTERS, find_converter, refusal_of

__all__ = ["CONVERTERS", "find_converter", "refusal_of"]

for _family in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_family.name)
