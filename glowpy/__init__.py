"""An ahead-of-time neural network compiler.

>>> executable = glowpy.compile("model.onnx")
>>> outputs = executable.run({"x": x})
>>> executable.save("bundle")
"""

from importlib import import_module as _import_module
from pathlib import Path as _Path
from typing import TYPE_CHECKING

from glowpy.errors import (
    BundleError,
    GlowError,
    ModelError,
    RunError,
    ShapeError,
    Status,
    UnsupportedError,
    UsageError,
)

# In a checkout, backends/ and loaders/ lie beside this package and not inside it.
if not (_Path(__file__).parent / "backends").is_dir():
    __path__.append(str(_Path(__file__).parent.parent))

__all__ = [
    "BundleError",
    "Context",
    "Executable",
    "GlowError",
    "ImageOptions",
    "ModelError",
    "Module",
    "Profile",
    "RunError",
    "ShapeError",
    "Status",
    "UnsupportedError",
    "UsageError",
    "calibrate",
    "compile",
    "differentiate",
    "export",
    "load",
    "load_bundle",
    "ops",
    "to_networkx",
    "train",
]

if TYPE_CHECKING:
    from glowpy import ops, train
    from glowpy.api import (
        ImageOptions,
        Profile,
        calibrate,
        compile,
        differentiate,
        export,
        load,
        load_bundle,
        to_networkx,
    )
    from glowpy.graph import Module
    from glowpy.runtime import Context, Executable
else:
    # The compiler is imported on first use, so that the command line starts at once.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'glowpy' has no attribute {name!r}")
        if name in ("ops", "train"):
            return _import_module(f"glowpy.{name}")
        return getattr(_import_module("glowpy.api"), name)

    def __dir__() -> list[str]:
        return __all__
