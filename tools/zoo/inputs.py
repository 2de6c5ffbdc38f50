"""Seeded inputs that resemble what each kind of model sees in use."""

import string
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from tools.zoo.photos import IMAGENET_MEAN, IMAGENET_STD, Channels, imagenet_photos, photo_pixels

Shapes = Mapping[str, tuple[int, ...]]
Tensors = dict[str, NDArray[Any]]
InputMaker = Callable[[Shapes, Generator], Tensors]

_SAMPLE_RATE = 16_000


def photo(
    shapes: Shapes, rng: Generator, mean: Channels = IMAGENET_MEAN, std: Channels = IMAGENET_STD
) -> Tensors:
    """A normalised ImageNet photo."""
    ((name, (batch, _, size, _)),) = shapes.items()
    images, _ = imagenet_photos(size, mean, std)
    return {name: rng.choice(images, batch)}


def vit_photo(shapes: Shapes, rng: Generator) -> Tensors:
    """An ImageNet photo scaled to -1..1."""
    return photo(shapes, rng, mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5))


def photo_bytes(shapes: Shapes, rng: Generator) -> Tensors:
    """An ImageNet photo as a decoder gives it: rows of RGB bytes."""
    ((name, (batch, size, *_)),) = shapes.items()
    return {name: rng.choice(photo_pixels(size), batch, replace=False)}


def printed_text(shapes: Shapes, rng: Generator) -> Tensors:
    """Lines of black letters on white, scaled to -1..1."""
    ((name, shape),) = shapes.items()
    height, width = shape[2:]
    line_height, margin = 48, 8
    font = ImageFont.load_default(size=28)
    page = Image.new("L", (width, height), "white")
    letters = list(string.ascii_lowercase)
    for top in range(margin, height, line_height):
        words = ["".join(rng.choice(letters, rng.integers(3, 8))) for _ in range(width // 96)]
        ImageDraw.Draw(page).text((margin, top), " ".join(words), fill="black", font=font)
    return {name: np.broadcast_to(np.asarray(page, np.float32) / 127.5 - 1, shape).copy()}


def bert_tokens(shapes: Shapes, rng: Generator) -> Tensors:
    """[CLS], random words and [SEP], then masked padding."""
    pad, cls, sep, first_word, vocabulary = 0, 101, 102, 1996, 30522
    shape = shapes["input_ids"]
    end = rng.integers(shape[1] // 2, shape[1])
    tokens = rng.integers(first_word, vocabulary, shape, np.int64)
    tokens[:, 0], tokens[:, end], tokens[:, end + 1 :] = cls, sep, pad
    return {
        "input_ids": tokens,
        "attention_mask": (tokens != pad).astype(np.int64),
        "token_type_ids": np.zeros_like(tokens),
    }


def gpt2_tokens(shapes: Shapes, rng: Generator) -> Tensors:
    """Random tokens, none of them masked."""
    vocabulary = 50257
    tokens = rng.integers(0, vocabulary, shapes["input_ids"], np.int64)
    return {name: tokens if name == "input_ids" else np.ones_like(tokens) for name in shapes}


def log_mel(shapes: Shapes, rng: Generator) -> Tensors:
    """Noise in the range of Whisper's spectrograms, louder in the low bands."""
    ((name, shape),) = shapes.items()
    band_levels = np.linspace(0.5, -0.5, shape[1])[:, np.newaxis]
    return {name: rng.normal(band_levels, 0.3, shape).clip(-0.8, 1.2).astype(np.float32)}


def voice(shapes: Shapes, rng: Generator) -> Tensors:
    """Harmonics of a speaking pitch, over a little noise."""
    ((name, shape),) = shapes.items()
    phase = 2 * np.pi * rng.uniform(100, 220) * np.arange(shape[1]) / _SAMPLE_RATE
    wave = sum(0.2 / harmonic * np.sin(harmonic * phase) for harmonic in range(1, 16))
    return {name: rng.normal(wave, 0.01, shape).astype(np.float32)}


def voiced_audio(shapes: Shapes, rng: Generator) -> Tensors:
    """The first chunk of a stream."""
    return voice({"input": shapes["input"]}, rng) | {
        "state": np.zeros(shapes["state"], np.float32),
        "sr": np.array(_SAMPLE_RATE, np.int64),
    }


def phonemes(shapes: Shapes, rng: Generator) -> Tensors:
    """Random phonemes framed as Piper frames them, with the noise off so that runs repeat."""
    start, stop, first_letter, last_letter = 1, 2, 14, 38
    batch, length = shapes["input"]
    ids = rng.integers(first_letter, last_letter + 1, (batch, length), np.int64)
    ids[:, 1::2] = 0  # Padding follows every phoneme.
    ids[:, 0], ids[:, -1] = start, stop
    return {
        "input": ids,
        "input_lengths": np.full(batch, length, np.int64),
        "scales": np.array([0, 1, 0], np.float32),  # Noise, duration, noise in the duration.
    }


def styled_phonemes(shapes: Shapes, rng: Generator) -> Tensors:
    """Kokoro's: random phonemes between two pads, in a random voice."""
    ids = rng.integers(43, 160, shapes["input_ids"], np.int64)
    ids[:, 0] = ids[:, -1] = 0
    style = rng.normal(0, 0.1, shapes["style"]).astype(np.float32)
    return {"input_ids": ids, "style": style, "speed": np.ones(1, np.float32)}


def first_whisper_step(shapes: Shapes, rng: Generator) -> Tensors:
    """A prompt, a random encoding, and caches that are not read."""
    inputs: Tensors = {
        name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()
    }
    start_of_transcript = 50258
    prompt = np.broadcast_to(np.arange(shapes["input_ids"][1]), shapes["input_ids"])
    return inputs | {
        "input_ids": prompt + start_of_transcript,
        "use_cache_branch": np.array([False]),
    }
