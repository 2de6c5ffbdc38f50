"""One function for each operator, a family to a file. Importing a file registers its functions."""

from glowpy.loaders.tflite.converters import (  # noqa: F401
    activations,
    arithmetic,
    control,
    detection,
    indexing,
    layers,
    recurrent,
    reductions,
    resize,
    shapes,
)
from glowpy.loaders.tflite.converters.registry import CONVERTERS

__all__ = ["CONVERTERS"]
