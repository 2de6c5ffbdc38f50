"""Finding backends and loaders, ours and other packages', through entry points."""

from __future__ import annotations

from functools import cache
from importlib.metadata import entry_points
from typing import TYPE_CHECKING

from glowpy.engine import BuildOptions, Code, Engine, StandaloneEngine
from glowpy.errors import UsageError

if TYPE_CHECKING:
    from glowpy.backend import Backend
    from glowpy.loader import Loader


@cache
def find_backend(name: str) -> type[Backend]:
    installed = entry_points(group="glowpy.backends")
    if name not in installed.names:
        choices = ", ".join(sorted(installed.names)) or "none, as glowpy itself is not installed"
        raise UsageError(f"there is no backend {name!r}; the backends are: {choices}")
    backend: type[Backend] = installed[name].load()
    return backend


@cache
def find_loaders() -> dict[str, Loader]:
    installed = entry_points(group="glowpy.loaders")
    return {name: installed[name].load()() for name in sorted(installed.names)}


@cache
def find_engine(backend: str) -> type[StandaloneEngine] | None:
    return next((each.load() for each in entry_points(group="glowpy.engines", name=backend)), None)


def load_engine(backend: str, code: Code, options: BuildOptions) -> Engine:
    engine = find_engine(backend)
    return engine(code, options) if engine else find_backend(backend)(options).load(code)
