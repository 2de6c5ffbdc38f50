"""An encoder and its decoder, as two entries that share their caches."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from glowpy import ops
from glowpy.errors import UsageError
from glowpy.frontend.decoders import (
    ENCODED,
    TOKENS,
    CachingModel,
    DecoderModel,
    cache_pairs,
    holds_encoding,
)
from glowpy.frontend.sized_model import SizedModel
from glowpy.frontend.sizing import check_names
from glowpy.frontend.sources import parse_model
from glowpy.frontend.unbound import bounded
from glowpy.graph import Value, dims
from glowpy.loader import Model
from glowpy.options import ModelOptions
from glowpy.support.files import folder_name

ENCODER, DECODER = "encoder", "decoder"

_MASK = "attention_mask"
# What optimum calls the files of an export.
_DECODER_FILES = "decoder_model_merged.onnx", "model.onnx"
_ENCODER_FILE = "encoder_model.onnx"


def open_entries(source: object, options: ModelOptions) -> dict[str, SizedModel]:
    """For `kv_cache`: the decoder, and any encoder. Either may be in a dict, or in a folder."""
    if isinstance(source, Mapping):
        models = {name: parse_model(each) for name, each in source.items()}
        names = sorted(models, key=lambda name: not cache_pairs(models[name]))
        if len(names) != 2 or options.encoder is not None:
            raise UsageError("with a cache, several entries must be an encoder and its decoder")
        pair = dict(zip(names, _paired(models[names[0]], models[names[1]], options), strict=True))
        return {name: pair[name] for name in source}
    decoder, encoder = source, options.encoder
    if isinstance(source, str | os.PathLike) and (folder := Path(source)).is_dir():
        decoder = next((folder / x for x in _DECODER_FILES if (folder / x).is_file()), folder)
        if encoder is None and (folder / _ENCODER_FILE).is_file():
            encoder = folder / _ENCODER_FILE
    model = parse_model(decoder)
    if decoder is not source:
        model.name = folder_name(Path(str(source)))
    if encoder is None:
        return {DECODER: SizedModel.open(model, options)}
    return dict(zip((DECODER, ENCODER), _paired(model, parse_model(encoder), options), strict=True))


def _paired(decoder: Model, encoder: Model, options: ModelOptions) -> list[SizedModel]:
    assert options.kv_cache is not None
    capacity, options = options.kv_cache, replace(options, encoder=None)
    alone, _ = bounded(_open(_EncoderModel(encoder, capacity), replace(options, outputs=None)))
    rows = max(2, dims.upper_bound(alone.results[0].shape[1]))
    decoding = DecoderModel(decoder, capacity, options.all_logits, rows)
    encoding = _EncoderModel(encoder, capacity, decoding)
    encoding.name = decoding.name
    check_names(options.shapes or (), {**encoding.inputs, **decoding.inputs}, "input")
    check_names(options.dims or (), sorted(_sizes(encoding) | _sizes(decoding)), "dimension")
    return [_open(decoding, options), _open(encoding, replace(options, outputs=None))]


def _open(model: Model, options: ModelOptions) -> SizedModel:
    """With those of the sizes that are this model's."""
    shapes = {name: x for name, x in (options.shapes or {}).items() if name in model.inputs}
    sizes = {name: x for name, x in (options.dims or {}).items() if name in _sizes(model)}
    return SizedModel.open(model, replace(options, shapes=shapes, dims=sizes))


def _sizes(model: Model) -> set[str]:
    return {size for x in model.inputs.values() for size in x.shape or () if isinstance(size, str)}


class _EncoderModel(CachingModel):
    """It leaves in the decoder's caches what that reads of its result, and empties the others."""

    def __init__(self, model: Model, capacity: int, decoder: DecoderModel | None = None) -> None:
        super().__init__(model, capacity)
        self._decoder = decoder
        self._tokens = next((name for name in TOKENS if name in self.inputs), None)
        if self._tokens:
            self.inputs.pop(_MASK, None)
            self.bound(self._tokens, 1, 1, self.capacity, "encoder_sequence_length")
        if decoder:
            self.state = decoder.state
            self.internal.update(self.state)
            self.inputs |= {name: decoder.inputs[name] for name in self.state.values()}
            sizes = {(self.inputs[x].shape or ())[axis] for x, axis in self.growing_axes.items()}
            self.symbols += [replace(x, low=0) for x in decoder.symbols if x.name in sizes]
        self.bound_batches()

    def convert(
        self, inputs: Mapping[str, Value], outputs: Sequence[str] | None = None
    ) -> dict[str, Value]:
        own = {name: x for name, x in inputs.items() if name in self.model.inputs}
        if self._tokens and (mask := self.model.inputs.get(_MASK)):
            own[_MASK] = ops.full(inputs[self._tokens].shape[:2], 1, mask.dtype)
        results = self.model.convert(own)
        if (decoder := self._decoder) is None:
            return results

        encoded, declared = next(iter(results.values())), decoder.inputs[decoder.tokens]
        given = {name: inputs[name] for name in self.state.values()} | {ENCODED: encoded}
        given[decoder.tokens] = ops.full((encoded.shape[0], 1), 0, declared.dtype)
        wanted = [present for present, past in self.state.items() if holds_encoding(past)]
        projected = decoder.model.convert(decoder.completed(given, has_past=False), wanted)
        emptied = {y: ops.narrow(inputs[x], -2, 0, 0) for y, x in self.state.items()}
        return emptied | projected
