"""Tokens a second in int4, beside the faster of llama.cpp and ONNX Runtime."""

import json
import tempfile
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

import glowpy
from tools.benchmark import alternate
from tools.language_models import files, limits
from tools.language_models.engines import Ours, SharedBuffers, Stream
from tools.language_models.llama import Llama

CAPACITY = 1024
_CASES = {
    "Past 32": (32, 1),
    "Past 1000": (1000, 1),
    "Prefill 128": (0, 128),
    "Prefill 512": (0, 512),
}
_TOKENS = np.random.default_rng(0).integers(0, 40000, CAPACITY)


def rows(name: str, thread_counts: list[int], rounds: int, source: str) -> Iterator[dict[str, str]]:
    """`source` is the float32 export, which glowpy quantises, or the file of ONNX Runtime's."""
    config = json.loads((files.exported(name) / "config.json").read_text())
    head = config["hidden_size"] // config["num_attention_heads"]
    options = {"kv_cache": CAPACITY, "precision": "float16", "threads": max(thread_counts)}
    if source == "float32":
        executable = glowpy.compile(files.exported(name), quantize_weights="int4", **options)
    else:
        executable = glowpy.compile(files.built(name), **options)
    with tempfile.TemporaryDirectory() as folder:
        executable.save(folder)
        size = next(Path(folder).glob("*.weights.bin")).stat().st_size
        for threads in thread_counts:
            llamas = {f"llama {x}": Llama(files.q4_0(name), CAPACITY, threads, x) for x in (0, 1)}
            streams: dict[str, Stream] = {
                "glowpy": Ours(glowpy.load_bundle(folder, threads=threads)),
                "ONNX Runtime": SharedBuffers(
                    files.built(name) / "last.onnx", CAPACITY, threads, head
                ),
                **llamas,
            }
            for case, (past, count) in _CASES.items():
                ours, peers, ratio = _speeds(streams, past, count, rounds)
                share = _share(config, size, past, count, threads) * ours
                yield {
                    "Model": name,
                    "Threads": str(threads),
                    "Case": case,
                    "glowpy": f"{ours:.0f}",
                    **{peer: f"{speed:.0f}" for peer, speed in peers.items()},
                    "Ratio": f"{ratio:.2f}",
                    "Share of the limit": f"{share:.0%}",
                }
            for llama in llamas.values():
                llama.close()


def _speeds(
    streams: Mapping[str, Stream], past: int, count: int, rounds: int
) -> tuple[float, dict[str, float], float]:
    """llama.cpp counts with or without flash attention, whichever is faster."""

    def step(stream: Stream, _: object) -> None:
        stream.rewind(past)
        stream.read(_TOKENS[past : past + count])

    for stream in streams.values():
        stream.rewind(0)
        if past:
            stream.read(_TOKENS[:past])
    seconds = alternate({name: partial(step, x) for name, x in streams.items()}, {}, rounds)
    ours, runtime = seconds.pop("glowpy"), seconds.pop("ONNX Runtime")
    peers = {"llama.cpp": min(seconds.values(), key=median), "ONNX Runtime": runtime}
    ratio = median(
        theirs / own for theirs, own in zip(min(peers.values(), key=median), ours, strict=True)
    )
    return count / median(ours), {name: count / median(x) for name, x in peers.items()}, ratio


def _share(config: Mapping[str, int], size: int, past: int, count: int, threads: int) -> float:
    """For a token a second: of the bandwidth in decoding, and of the int8 peak in prefill."""
    width, layers = config["hidden_size"], config["num_hidden_layers"]
    shared = width * config["num_key_value_heads"] // config["num_attention_heads"]
    if count == 1:
        read = size + 2 * layers * past * shared * np.float16().itemsize
        return read / limits.bytes_per_second(read, threads)
    weights = layers * width * (2 * width + 2 * shared + 3 * config["intermediate_size"])
    return 2 * weights / limits.operations_per_second(threads)
