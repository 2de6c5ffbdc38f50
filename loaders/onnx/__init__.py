"""ONNX models, from files or from memory."""

import os
from pathlib import Path

import onnx

from glowpy.graph import Module
from glowpy.loader import Loader, Model
from glowpy.loader.files import is_tflite
from glowpy.loaders.onnx.files import parse_model, read_model
from glowpy.loaders.onnx.model import OnnxModel

__all__ = ["OnnxLoader", "OnnxModel"]


class OnnxLoader(Loader):
    """Opens a file in any of ONNX's encodings, an `onnx.ModelProto`, or one serialised."""

    def open(self, source: object) -> Model | None:
        if isinstance(source, OnnxModel):
            return source
        if isinstance(source, onnx.ModelProto):
            return OnnxModel(source)
        if isinstance(source, bytes) and not is_tflite(source):
            return OnnxModel(parse_model(source, "the serialised model"))
        if isinstance(source, str | os.PathLike) and not Path(source).is_dir():
            proto = None if is_tflite(Path(source)) else read_model(Path(source))
            return None if proto is None else OnnxModel(proto, Path(source))
        return None

    def write(self, module: Module, path: Path) -> bool:
        if path.suffix.lower() != ".onnx":
            return False
        from glowpy.loaders.onnx.export import write_model  # Compiling need not wait for it.

        write_model(module, path)
        return True
