"""PyTorch's modules and programs, by way of its own ONNX exporter."""

import inspect
import io
import logging
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from typing import Any

from glowpy.errors import UnsupportedError, UsageError
from glowpy.options import ModelOptions
from glowpy.spelling import spelled


def from_pytorch(source: Any, options: ModelOptions) -> object:
    """An ONNX model, if the source is PyTorch's. Any other is given back."""
    torch, examples = sys.modules.get("torch"), options.example_inputs
    if torch and isinstance(source, torch.nn.Module):
        if examples is None:
            example = spelled("example_inputs", "(x,)").replace("'", "")
            raise UsageError(f"a PyTorch module is traced, so give its arguments, as in {example}")
        if source.training:
            logging.getLogger("glowpy").warning("The module is in training mode. Call its eval()")
        return _traced(source, examples, options.shapes or {})
    if examples is not None:
        raise UsageError(f"{spelled('example_inputs')} is only for a torch.nn.Module")
    if torch and isinstance(source, torch.export.ExportedProgram):
        return to_onnx(source)
    return source.model_proto if torch and isinstance(source, torch.onnx.ONNXProgram) else source


def _traced(module: Any, examples: Any, shapes: Mapping[str, Sequence[object]]) -> object:
    """A size that `shapes` gives may differ from the example's."""
    import torch

    positional = () if isinstance(examples, Mapping) else examples
    positional = tuple(positional) if isinstance(positional, tuple | list) else (positional,)
    named = dict(examples) if isinstance(examples, Mapping) else {}
    try:
        given = inspect.signature(module.forward).bind(*positional, **named).arguments
    except TypeError as error:
        raise UsageError(f"{spelled('example_inputs')} do not suit the module: {error}") from None
    varying = torch.export.ShapesCollection()
    for name in shapes.keys() & given.keys():
        axes = enumerate(zip(shapes[name], given[name].shape, strict=False))
        varying[given[name]] = {at: torch.export.Dim.DYNAMIC for at, (a, b) in axes if a != b}
    with exporting():
        program = torch.export.export(module, positional, named, dynamic_shapes=varying)
    return to_onnx(program)


def to_onnx(program: Any) -> Any:
    import torch

    with exporting():
        # glowpy makes the optimiser's rewrites itself.
        return torch.onnx.export(program, dynamo=True, optimize=False, verbose=False).model_proto


@contextmanager
def exporting() -> Iterator[None]:
    """Keep the exporter quiet, and make its failure one of ours."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    try:
        logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    except ImportError as error:
        raise UsageError(f"{error}; install glowpy[torch]") from error
    except Exception as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UnsupportedError(f"PyTorch cannot export it to ONNX: {cause}") from error
    finally:
        logger.setLevel(level)
