"""TensorFlow Lite models, from files or from their bytes."""

from pathlib import Path

from glowpy.loader import Loader, Model
from glowpy.loader.files import is_tflite

__all__ = ["TfliteLoader"]


class TfliteLoader(Loader):
    def open(self, source: object) -> Model | None:
        if not isinstance(source, Path | bytes) or not is_tflite(source):
            return None
        # Other formats need not wait for these.
        from glowpy.loaders.tflite.file import read_subgraphs
        from glowpy.loaders.tflite.model import TfliteModel

        name = source.stem if isinstance(source, Path) else "model"
        return TfliteModel(name, read_subgraphs(source))
