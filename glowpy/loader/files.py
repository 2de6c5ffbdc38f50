"""Reading a model's file, and saying what a file is when it is no model."""

import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from glowpy.errors import ModelError
from glowpy.support import limits

LARGEST_MESSAGE = 2**31 - 1
"""The most bytes that a protobuf message can have."""

_EXPORT = "export the model with torch.onnx.export"

# Each pattern matches the start of a file that is often mistaken for a model.
_LOOKALIKES = {
    rb"version https://git-lfs": "a Git LFS pointer, not the model; fetch it with `git lfs pull`",
    rb"/annex/objects/": "a git-annex pointer, not the model; fetch it with `git annex get`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml)": (
        "a web page, not a model; download it again from the link to the raw file"
    ),
    rb"PK\x03\x04.{26,200}?(data\.pkl|/version|/code/|/data/|\.format_version)": (
        f"a PyTorch checkpoint, not an ONNX model; {_EXPORT}"
    ),
    rb"\x80[\x02-\x05]": f"a Python pickle, such as a PyTorch checkpoint; {_EXPORT}",
    rb"PK\x03\x04|\x1f\x8b|\xfd7zXZ|BZh|.{257}ustar": "an archive; unpack the model from it",
    rb'.{4}\0{4}\{\s*"': f"a safetensors file, which has weights but no graph; {_EXPORT}",
    rb"GGUF": "a GGUF file, not an ONNX model; export the original model to ONNX",
    rb"\x89HDF": "an HDF5 file, such as a Keras model; convert it to ONNX",
    rb".{4}ORTM": "in ONNX Runtime's own format; use the .onnx file that it was made from",
    rb"\x93NUMPY": "a NumPy array, not a model",
}

_TELLING_BYTES = 512


def refuse_stranger(path: Path) -> None:
    """Say why a file holds no protobuf message, if that is plain to see."""
    refuse_lookalike(_start(path), str(path))
    if path.stat().st_size > LARGEST_MESSAGE:
        raise ModelError(
            f"{path} is over 2 GB, more than a model's file can hold; if it holds a model's "
            "external data, name the .onnx file beside it"
        )


def read_message(path: Path) -> bytes:
    """The contents of a file that should hold one protobuf message."""
    refuse_stranger(path)
    with reading(path):
        return path.read_bytes()


def _start(path: Path) -> bytes:
    with reading(path):
        if path.exists() and not path.is_file():  # A pipe or a device might never end.
            raise ModelError(f"{path} is not a regular file; save the model to one")
        with path.open("rb") as file:
            return file.read(_TELLING_BYTES)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        cause = "is a link to a file that does not exist" if path.is_symlink() else "does not exist"
        raise ModelError(f"{path} {cause}; check the path") from None
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from None


def refuse_lookalike(data: bytes, label: str) -> None:
    for pattern, description in _LOOKALIKES.items():
        if re.match(pattern, data[:_TELLING_BYTES], re.DOTALL):
            raise ModelError(f"{label} is {description}")


def refuse_deep_text(text: str, label: str) -> None:
    """Parsers recurse, and one in native code would overflow the stack."""
    tokens = re.findall(r'"(?:[^"\\]++|\\.)*+"?|#.*|([][(){}])', text)
    steps = (1 if bracket in "[({" else -1 for bracket in tokens if bracket)
    limits.BRACKETS.check(max(itertools.accumulate(steps), default=0), label)


def is_text(data: bytes) -> bool:
    return re.match(rb"[\t\n\r -~]{16}", data) is not None


def is_tflite(source: Path | bytes) -> bool:
    """By its mark, or else by its name. Protobuf has no mark, and must not be tried on one."""
    if isinstance(source, bytes):
        return source[4:8] == b"TFL3"
    return source.is_file() and (source.suffix.lower() == ".tflite" or is_tflite(_start(source)))
