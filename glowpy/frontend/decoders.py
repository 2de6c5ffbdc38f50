"""Decoders with a cache of keys and values, known by the names that exporters agree on."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from glowpy import ops
from glowpy.errors import UsageError
from glowpy.frontend.wrapping import WrappedModel
from glowpy.graph import Dim, Symbol, Value, dims
from glowpy.graph.dims import Expr
from glowpy.graph.function import topological_order
from glowpy.graph.tracing import measure
from glowpy.graph.types import BOOL, FLOATS, INT64, INTEGERS, UINT8
from glowpy.loader import Model
from glowpy.ops.axes import replaced
from glowpy.ops.sources import Iota
from glowpy.ops.views import Slice
from glowpy.spelling import spelled

TOKENS = "input_ids", "decoder_input_ids", "inputs_embeds"
_MASKS = "attention_mask", "decoder_attention_mask"
_POSITIONS = "position_ids", "cache_position"
ENCODED, _ENCODER_MASK = "encoder_hidden_states", "encoder_attention_mask"
_HAS_PAST = "use_cache_branch"
_DERIVED = (*_MASKS, *_POSITIONS, _HAS_PAST)

_ROWS = -2
"""The axis along which a past grows."""


def cache_pairs(model: Model) -> dict[str, str]:
    """For each present, its past: `present.0.key` and `past_key_values.0.key`, or the like."""
    pasts = {re.sub("^past(_key_values)?", "", name): name for name in model.inputs}
    endings = {name: re.sub("^present(_key_values)?", "", name) for name in model.outline().outputs}
    return {
        name: pasts[ending]
        for name, ending in endings.items()
        if ending != name and pasts.get(ending, ending) != ending
    }


def holds_encoding(past: str) -> bool:
    """Whether it is of the attention to an encoder's result, which decoding only reads."""
    return re.search("encoder|cross", past) is not None


class CachingModel(WrappedModel):
    """One that says which states it has, and gives ranges to their sizes."""

    def __init__(self, model: Model, capacity: int) -> None:
        super().__init__(model)
        if not isinstance(capacity, int | np.integer) or not 1 < capacity < 2**31:
            raise UsageError(f"{spelled('kv_cache')} needs 2 tokens or more, not {capacity!r}")
        self.capacity = int(capacity)
        self.state: dict[str, str] = {}
        self.symbols: list[Symbol] = []

    @property
    def growing_axes(self) -> dict[str, int]:
        return {name: len(self.inputs[name].shape or ()) + _ROWS for name in self.state.values()}

    def bound(self, name: str, axis: int, low: int, high: int, unnamed: str) -> None:
        """Unless the model fixes that axis of the input, or the user chooses its size."""
        shape = self.inputs[name].shape or ()
        if len(shape) > max(axis, ~axis) and not isinstance(size := shape[axis], int):
            self.name_axis(name, axis, Symbol(size or unnamed, low, high))

    def name_axis(self, name: str, axis: int, size: Symbol) -> None:
        shape = self.inputs[name].shape or ()
        named = replaced(shape, axis % len(shape), size.name)
        self.inputs[name] = replace(self.inputs[name], shape=named)
        self.symbols.append(size)

    def bound_batches(self) -> None:
        for name in self.inputs:
            self.bound(name, 0, 1, 1, "batch_size")


class DecoderModel(CachingModel):
    """It takes the tokens that follow its past, and gives the logits of the last of them."""

    def __init__(
        self, model: Model, capacity: int, all_logits: bool, encoded: int | None = None
    ) -> None:
        """With an encoder, `encoded` is the most rows that its result has."""
        super().__init__(model, capacity)
        self._all_logits, self.state = all_logits, cache_pairs(model)
        self.internal.update(self.state)
        self.tokens = next((name for name in TOKENS if name in model.inputs), "")
        self._check(encoded is not None)
        derived = (*_DERIVED, ENCODED, _ENCODER_MASK) if encoded else _DERIVED
        self.inputs = {name: x for name, x in self.inputs.items() if name not in derived}
        self.bound_batches()
        self.bound(self.tokens, 1, 1, self.capacity, "sequence_length")
        for name in self.state.values():
            if encoded and holds_encoding(name):
                self.name_axis(name, _ROWS, Symbol("encoded_length", 1, encoded))
            else:
                self.name_axis(name, _ROWS, Symbol("past_sequence_length", 0, self.capacity))

    def convert(
        self, inputs: Mapping[str, Value], outputs: Sequence[str] | None = None
    ) -> dict[str, Value]:
        results = self.model.convert(self.completed(inputs, has_past=True), outputs)
        # With a past, a merged decoder gives empty tensors for what it only reads.
        results |= {y: inputs[x] for y, x in self.state.items() if holds_encoding(x)}
        tokens, logits = inputs[self.tokens], results.get("logits")
        if logits is None or logits.rank != 3:
            return results
        if _HAS_PAST in self.model.inputs:
            _check_causal(logits, tokens.shape[1])
        if tokens.dtype in INTEGERS:
            _check_tokens(tokens, logits.shape[2])
        if not self._all_logits and logits.shape[1] == tokens.shape[1]:
            results["logits"] = ops.narrow(logits, 1, logits.shape[1] - 1, 1)
        return results

    def completed(self, given: Mapping[str, Value], has_past: bool) -> dict[str, Value]:
        """With the inputs that follow from these."""
        batch, count = given[self.tokens].shape[:2]
        rows = {holds_encoding(name): given[name].shape[_ROWS] for name in self.state.values()}
        past = rows[False]
        encoded = given[ENCODED].shape[1] if ENCODED in given else rows.get(True, 0)
        inputs = dict(given)
        for name, declared in self.model.inputs.items():
            if name in given:
                continue
            shape: Sequence[int | str | None] = declared.shape or (None, None)
            if name in _POSITIONS:
                positions = Iota(count, past)().astype(declared.dtype)
                inputs[name] = ops.broadcast_to(positions, (batch, count)[-len(shape) :])
            elif name == _HAS_PAST:
                inputs[name] = ops.full((1,) * len(shape), has_past, declared.dtype)
            else:
                inputs[name] = self._ones(name, batch, past + count if name in _MASKS else encoded)
        return inputs

    def _ones(self, name: str, batch: Dim, rows: Dim) -> Value:
        """A mask; or an encoder's result, of which a decoder with a past reads only the shape."""
        declared = self.model.inputs[name]
        width = [size if isinstance(size, int) else 1 for size in (declared.shape or ())[2:]]
        if width and name != ENCODED:
            raise UsageError(
                f"{spelled('kv_cache')} derives a mask of two axes, and {name!r} has more"
            )
        return ops.full((batch, rows, *width), 1, declared.dtype)

    def _check(self, has_encoder: bool) -> None:
        flag, pasts = spelled("kv_cache"), self.state.values()
        if all(map(holds_encoding, pasts)):
            raise UsageError(
                f"{flag} needs a decoder with a past, and this model has no pair such as the input "
                "past_key_values.0.key and the output present.0.key. Export it with a past, or "
                f"name its pairs with {spelled('state')}"
            )
        if not self.tokens:
            raise UsageError(f"{flag} needs an input of tokens, named {' or '.join(TOKENS)}")
        for name in pasts:
            shape = self.inputs[name].shape or ()
            if len(shape) < 3 or (isinstance(shape[_ROWS], int) and not holds_encoding(name)):
                raise UsageError(
                    f"{flag} needs a past whose last axis but one grows, and {name!r} is "
                    f"{list(shape)}; keep it with {spelled('state')}"
                )
        reads_encoding = any(map(holds_encoding, self.inputs))
        if reads_encoding and not has_encoder:
            raise UsageError(f"this decoder reads an encoder's result; add {spelled('encoder')}")
        if has_encoder and not (_HAS_PAST in self.inputs and any(map(holds_encoding, pasts))):
            raise UsageError(
                "an encoder needs the merged decoder, which projects its result once and has the "
                f"input {_HAS_PAST}; optimum names it decoder_model_merged.onnx"
            )


def _check_tokens(tokens: Value, vocabulary: Dim) -> None:
    """A lookup would count a negative one from the end, and ONNX Runtime's gives zeros for any."""
    indices = ops.where(tokens < 0, vocabulary, tokens.astype(INT64))
    # As a size, the lookup is kept though nothing reads it, and it comes first.
    measure(ops.take(ops.full((vocabulary,), 0), indices).max(), "checked_tokens", 0)


def _check_causal(logits: Value, count: Dim) -> None:
    """An exporter that traced the branch with a past on one token may have left its mask out."""
    positions: set[Value] = set()
    for node in topological_order([logits]):
        y = node.results[0]
        if isinstance(node.op, Iota) or (positions & {*node.operands} and y.dtype not in FLOATS):
            positions.add(y)
        is_square = y.rank > 1 and all(isinstance(size, Expr) for size in y.shape[-2:])
        is_cut = isinstance(node.op, Slice) and is_square and y.dtype in (BOOL, UINT8)
        if is_cut or (y in positions and y.dtype == BOOL and is_square):
            return
    if count != 1:
        size = dims.as_symbol(count) or "SIZE"
        raise UsageError(
            "with a past, this decoder has no causal mask, and so takes one token at a time; "
            f"add {spelled('dims', {str(size): 1})}"
        )
