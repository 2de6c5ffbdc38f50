"""What 4 bits lose on the Penn Treebank's test text. Its validation text is for calibration."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import glowpy
from glowpy.generation.vocabulary import Vocabulary
from glowpy.options import thread_count
from tools.language_models import files
from tools.language_models.engines import Ours, Stream
from tools.language_models.llama import Llama

_WINDOW, _CALIBRATION_WINDOWS = 512, 8


def rows(name: str, windows: int, text: Path | None) -> Iterator[dict[str, str]]:
    import treebank

    folder = files.exported(name)
    encode = partial(Vocabulary(folder, folder).encode, is_raw=True)
    tested = _windows(encode(text.read_text() if text else treebank.penn["test"]), windows)
    samples = {"input_ids": _windows(encode(treebank.penn["valid"]), _CALIBRATION_WINDOWS)}
    profile = glowpy.calibrate(folder, samples, kv_cache=_WINDOW)

    def ours(model: Path, **options: object) -> tuple[float, int]:
        executable = glowpy.compile(model, kv_cache=_WINDOW, all_logits=True, **options)
        with tempfile.TemporaryDirectory() as bundle:
            executable.save(bundle)
            size = next(Path(bundle).glob("*.weights.bin")).stat().st_size
        return _perplexity(stream := Ours(executable), stream.read, tested), size

    def row(label: str, perplexity: float, size: int) -> dict[str, str]:
        return {
            "Model": name,
            "Weights": label,
            "MB": f"{size / 1e6:.1f}",
            "Perplexity": f"{perplexity:.2f}",
            "Loss over Q4_0's": f"{(perplexity - exact) / (theirs - exact):.2f}",
        }

    exact, size = ours(folder)
    llama = Llama(files.q4_0(name), _WINDOW, thread_count(None))
    theirs = _perplexity(llama, partial(llama.read, all_logits=True), tested)
    yield row("float32", exact, size)
    yield row("llama.cpp's Q4_0", theirs, files.q4_0(name).stat().st_size)
    halves = {"precision": "float16"}
    yield row("int4", *ours(folder, quantize_weights="int4", **halves))
    yield row(
        "int4, with a profile", *ours(folder, quantize_weights="int4", profile=profile, **halves)
    )
    yield row("int8", *ours(folder, quantize_weights="int8", **halves))
    yield row("the GenAI builder's int4", *ours(files.built(name), **halves))


def _windows(tokens: list[int], count: int) -> np.ndarray:
    return np.array(tokens[: min(count, len(tokens) // _WINDOW) * _WINDOW]).reshape(-1, _WINDOW)


def _perplexity(
    stream: Stream, read: Callable[[np.ndarray], np.ndarray], text: np.ndarray
) -> float:
    losses = []
    for window in text:
        stream.rewind(0)
        logits = read(window)[:-1]
        logits = logits - logits.max(1, keepdims=True)
        losses.append(np.log(np.exp(logits).sum(1)) - logits[np.arange(len(logits)), window[1:]])
    return float(np.exp(np.mean(losses, dtype=np.float64)))
