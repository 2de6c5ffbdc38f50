"""Caffe2 models: a predict net, and an init net that makes its weights."""

from pathlib import Path

from glowpy.loader import Loader, Model
from glowpy.loaders.caffe2.files import find_nets, model_name, read_nets
from glowpy.loaders.caffe2.model import Caffe2Model

__all__ = ["Caffe2Loader"]


class Caffe2Loader(Loader):
    """Opens a folder with both nets, the predict net's file, or the paths of the two."""

    def open(self, source: object) -> Model | None:
        match find_nets(source) if isinstance(source, Path) else source:
            case (Path() as predict, Path() as init):
                model = Caffe2Model(model_name(predict), read_nets(predict, init))
                model.companions = predict, init
                return model
        return None
