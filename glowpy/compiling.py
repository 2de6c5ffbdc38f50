"""`compile` and `load_bundle`. They import the compiler only once they need it."""

import inspect
import os
import textwrap
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any, ParamSpec, Protocol, TypeVar

from glowpy.bundle import read_bundle
from glowpy.compiler.recalled import recalled
from glowpy.compiler.shelf import Shelf
from glowpy.options import CompileOptions, help_for
from glowpy.runtime import Compiled, Executable, Runnable

_Keywords = ParamSpec("_Keywords")
_Result = TypeVar("_Result", covariant=True)


class _OfModel(Protocol[_Keywords, _Result]):
    def __call__(self, model: object, *_: _Keywords.args, **__: _Keywords.kwargs) -> _Result: ...


def spell_out(function: Any, options: Any) -> None:
    """Show a dataclass's fields in place of `**keywords`, to `help` and to `inspect`."""
    signature = inspect.signature(function)
    *own, _ = signature.parameters.values()
    added = inspect.signature(options).parameters.values()
    function.__signature__ = signature.replace(parameters=[*own, *added])
    text = inspect.cleandoc(function.__doc__ or "")
    lines = (f"{option.name}: {help_for(option)}" for option in fields(options))
    wrapped = (
        textwrap.fill(x, 96, initial_indent=" " * 4, subsequent_indent=" " * 8) for x in lines
    )
    function.__doc__ = "\n".join([text if "Args:" in text else f"{text}\n\nArgs:", *wrapped])


def taking(
    options: Callable[_Keywords, object],
) -> Callable[[Callable[..., _Result]], _OfModel[_Keywords, _Result]]:
    """As `spell_out`, and to type checkers too."""

    def decorate(function: Any) -> Any:
        spell_out(function, options)
        return function

    return decorate


@taking(CompileOptions)
def compile(model: object, **keywords: Any) -> Executable:
    """Compile a path, an `onnx.ModelProto`, a `Module` or PyTorch's; or a dict of them, by entry.

    A size is a number, or a (low, high) pair for one that is chosen at run time. If any dimension
    is left unbound, the model is compiled for the sizes that `run` sees.
    """
    options = CompileOptions(**keywords)
    return compile_with(model, options, Shelf(model, options))


def compile_with(model: object, options: CompileOptions, shelf: Shelf) -> Executable:
    source = Path(model).absolute() if isinstance(model, str | os.PathLike) else model

    def anew() -> Runnable:
        from glowpy.compiler.driver import compile_model

        # The process may have changed its folder since.
        is_moved = isinstance(model, str | os.PathLike) and Path(model).absolute() != source
        return compile_model(source if is_moved else model, options, shelf)

    return recalled(shelf, anew)


def load_bundle(
    path: str | os.PathLike[str], *, threads: int | None = None, device: str | None = None
) -> Executable:
    """Load a bundle's folder, or one of several bundles in a folder by its manifest.

    A bundle holds machine code, so load only those that you trust. `device` is one of its
    backend's, such as "cuda:1".
    """
    bundle = read_bundle(Path(path))
    return Compiled.from_bundle(bundle if device is None else bundle.on_device(device), threads)
