"""Parsing a model in any of ONNX's encodings."""

import re
from pathlib import Path

import onnx
import onnx.parser
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError

from glowpy.errors import ModelError
from glowpy.loader.files import is_text, read_message, refuse_deep_text, refuse_lookalike

# A binary model starts with field 1, the IR version.
_STARTS_AS_ONNX = re.compile(rb"\x08[\x01-\x3f]")

_TEXT_ERRORS = (
    *(text_format.ParseError, json_format.ParseError, onnx.parser.ParseError, DecodeError),
    *(ValueError, IndexError, RuntimeError),  # ONNX's parser, on a number that is out of range
)


def read_model(path: Path) -> onnx.ModelProto | None:
    """The model in a file, unless the file may be another format's. External data stays put."""
    try:
        data = read_message(path)
    except ModelError:  # If no other loader takes it, the frontend says what is wrong.
        return None
    # Other formats are protobuf messages too, so a damaged one is ours only by its name.
    if path.suffix.lower() == ".onnx" and _STARTS_AS_ONNX.match(data):
        return parse_model(data, str(path))
    return _parse(data, str(path))


def parse_model(data: bytes, label: str) -> onnx.ModelProto:
    if not data:
        raise ModelError(f"{label} is empty; download or export it again")
    refuse_lookalike(data, label)
    if (model := _parse(data, label)) is not None:
        return model
    if _STARTS_AS_ONNX.match(data):
        raise ModelError(f"{label} is cut off or damaged; download or export it again")
    raise ModelError(f"{label} is not an ONNX model; export the model to ONNX")


def _parse(data: bytes, label: str) -> onnx.ModelProto | None:
    """The encoding is told from the content, as file names are not to be trusted."""
    model = _parse_text(data, label) if is_text(data) else _parse_binary(data)
    is_whole = model is not None and model.HasField("graph") and model.opset_import
    return model if is_whole else None


def _parse_binary(data: bytes) -> onnx.ModelProto | None:
    model = onnx.ModelProto()
    try:
        model.ParseFromString(data)
    except DecodeError:
        return None
    return model


def _parse_text(data: bytes, label: str) -> onnx.ModelProto | None:
    if not re.search(rb"ir_?[vV]ersion", data):
        return None
    model = onnx.ModelProto()
    try:
        text = data.decode()
        refuse_deep_text(text, label)
        if re.match(r"(\s|#.*)*+<", text):
            return onnx.parser.parse_model(text)
        (json_format if text.lstrip().startswith("{") else text_format).Parse(text, model)
    except _TEXT_ERRORS as error:
        (first, *_) = error.args
        detail = first.decode(errors="replace") if isinstance(first, bytes) else str(error)
        raise ModelError(f"{label} is not valid ONNX text: {detail[:300]}") from None
    return model
