"""An ahead-of-time neural network compiler.

>>> executable = glowpy.compile("model.onnx")
>>> outputs = executable.run({"x": x})
>>> executable.save("bundle")
"""

# Nothing is imported that Python has not loaded: Ctrl-C here would still print a traceback.
import os as _os

TYPE_CHECKING = False

# In a checkout, backends/ and loaders/ lie beside this package and not inside it.
if not _os.path.isdir(f"{__path__[0]}/backends"):  # noqa: PTH112
    __path__.append(_os.path.dirname(__path__[0]))  # noqa: PTH120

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
    from glowpy.graph import Module
    from glowpy.runtime import Context, Executable
else:
    # The compiler is imported on first use, so that the command line starts at once.
    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name not in (*__all__, "errors"):
            raise AttributeError(f"module 'glowpy' has no attribute {name!r}")
        if name in ("errors", "ops", "train"):
            return import_module(f"glowpy.{name}")
        is_error = name.endswith("Error") or name == "Status"
        home = (
            "errors" if is_error else "compiling" if name in ("compile", "load_bundle") else "api"
        )
        return getattr(import_module(f"glowpy.{home}"), name)

    def __dir__() -> list[str]:
        return __all__
