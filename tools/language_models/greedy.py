"""Greedy decoding in float32: tokens against PyTorch's, and each step against ONNX Runtime's."""

import tempfile
import time
from pathlib import Path

import numpy as np

import glowpy
from glowpy.generation.vocabulary import Vocabulary
from tools import zoo
from tools.benchmark import PAUSE_SECONDS
from tools.language_models import files
from tools.language_models.engines import Ours, Presents
from tools.zoo import sources

_SCRIPT = Path(sources.__file__).parent / "exporters/greedy_tokens.py"
_PROMPT = "translate English to German: The old house by the river has a garden full of roses."
# Start, English, transcribe, no timestamps.
_WHISPER_START = (50258, 50259, 50359, 50363)
_CAPACITY, _STEPS, _ROUNDS = 448, 48, 7


def row(name: str, threads: int) -> dict[str, str]:
    folder = files.exported(name)
    source, start = _beginning(name, folder)
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(file := Path(scratch, "tokens.npz"), tokens=start, **source)
        sources.TRANSFORMERS.run(_SCRIPT, files.CHECKPOINTS[name], str(_STEPS), file)
        tokens, expected = (np.load(file)[key] for key in ("tokens", "logits"))
    ours = Ours(glowpy.compile(folder, kv_cache=_CAPACITY, threads=threads))
    peer = Presents(folder, threads)

    def begin(source: dict[str, np.ndarray]) -> None:
        ours.context.reset()
        if source:
            ours.context.run(source, "encoder")

    pieces = [start, *tokens[len(start) : -1, None]]
    seconds, chosen = np.zeros((2, _ROUNDS, _STEPS)), np.zeros((2, _STEPS), int)
    for turn in range(_ROUNDS):
        for engine, (stream, restart) in enumerate([(ours, begin), (peer, peer.begin)]):
            time.sleep(PAUSE_SECONDS)
            before = time.perf_counter()  # The first step takes in the encoder's time.
            restart(source)
            for step, piece in enumerate(pieces):
                chosen[engine, step] = stream.read(piece)[-1].argmax()
                before, earlier = time.perf_counter(), before
                seconds[engine, turn, step] = before - earlier
    ratios = np.median(seconds[1] / seconds[0], 0)

    errors = []
    for first, second in (len(tokens) - 1, 0), (5, len(tokens) - 6):  # Whole, and in pieces.
        begin(source)
        errors.append(_error(ours.read(tokens[:first]), expected[first - 1]))
        if second:
            errors.append(_error(ours.read(tokens[first:-1]), expected[-1]))
    ours.rewind(3)
    errors.append(_error(ours.read(tokens[3:20]), expected[19]))
    return {
        "Model": name,
        "Threads": str(threads),
        "Tokens as PyTorch's": f"{(chosen[0] == tokens[len(start) :]).sum()} of {_STEPS}",
        "Error in pieces": f"{max(errors):.0e}",
        "First step": f"{ratios[0]:.2f}",
        "Later steps": f"{np.median(ratios[1:]):.2f}",
        "The worst of them": f"{ratios[1:].min():.2f}",
    }


def _error(logits: np.ndarray, expected: np.ndarray) -> float:
    return float(abs(logits[-1] - expected).max() / abs(expected).max())


def _beginning(name: str, folder: Path) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The encoder's inputs, if there is one, and the decoder's first tokens."""
    if name.startswith("whisper"):
        return zoo.MODELS["whisper-encoder"].inputs(), np.array(_WHISPER_START)
    vocabulary = Vocabulary(folder, folder)
    prompt = np.array(vocabulary.encode(_PROMPT))
    if (folder / "encoder_model.onnx").exists():
        return {"input_ids": prompt[None]}, np.array([vocabulary.start_token])
    return {}, prompt
