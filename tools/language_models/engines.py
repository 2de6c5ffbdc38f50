"""glowpy and ONNX Runtime as streams of tokens, with the methods that `Llama` has."""

from pathlib import Path
from typing import Protocol

import numpy as np

import glowpy
from tools.peers import onnxruntime


class Stream(Protocol):
    def rewind(self, length: int) -> None: ...

    def read(self, tokens: np.ndarray) -> np.ndarray:
        """A row of logits for the last of them, or for each."""


class Ours:
    def __init__(self, executable: glowpy.Executable) -> None:
        self.context = executable.context()
        self.rewind = self.context.rewind

    def read(self, tokens: np.ndarray) -> np.ndarray:
        return self.context.run({"input_ids": tokens[None]})["logits"][0]


def session_of(path: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


class SharedBuffers:
    """A file of the GenAI builder's, with each past and its present bound to one buffer."""

    def __init__(self, path: Path, capacity: int, threads: int, head: int) -> None:
        self._session, self._length = session_of(path, threads), 0
        self._binding, self._buffers = self._session.io_binding(), []
        for past in (x for x in self._session.get_inputs() if x.name.startswith("past")):
            zeros = np.zeros((1, past.shape[1], capacity, head), np.float32)
            self._buffers.append(onnxruntime.OrtValue.ortvalue_from_numpy(zeros))
            self._binding.bind_ortvalue_input(past.name, self._buffers[-1])
            present = past.name.replace("past_key_values", "present")
            self._binding.bind_ortvalue_output(present, self._buffers[-1])
        width = next(y for y in self._session.get_outputs() if y.name == "logits").shape[-1]
        self._logits = np.zeros((1, 1, width), np.float32)
        self._buffers.append(onnxruntime.OrtValue.ortvalue_from_numpy(self._logits))
        self._binding.bind_ortvalue_output("logits", self._buffers[-1])

    def rewind(self, length: int) -> None:
        self._length = length

    def read(self, tokens: np.ndarray) -> np.ndarray:
        self._length += len(tokens)
        mask = np.ones((1, self._length), np.int64)
        self._binding.bind_cpu_input("input_ids", tokens[None])
        self._binding.bind_cpu_input("attention_mask", mask)
        self._session.run_with_iobinding(self._binding)
        return self._logits[0]


class Presents:
    """An export of optimum's, whose presents are fed back as they are."""

    def __init__(self, folder: Path, threads: int) -> None:
        has_encoder = (folder / "encoder_model.onnx").exists()
        self._encoder = has_encoder and session_of(folder / "encoder_model.onnx", threads)
        file = "decoder_model_merged.onnx" if has_encoder else "model.onnx"
        self._session = session_of(folder / file, threads)
        self._inputs = {x.name: x for x in self._session.get_inputs()}
        self._outputs = [y.name for y in self._session.get_outputs()]
        self.begin({})

    def begin(self, source: dict[str, np.ndarray]) -> None:
        self._length, self._given = 0, {}
        for name, x in self._inputs.items():
            if name.startswith("past"):
                self._given[name] = np.zeros((1, x.shape[1], 0, x.shape[3]), np.float32)
        if source:
            tokens = source.get("input_ids")
            masks = {} if tokens is None else {"attention_mask": np.ones_like(tokens)}
            (self._given["encoder_hidden_states"],) = self._encoder.run(None, source | masks)
            self._given |= {f"encoder_{name}": mask for name, mask in masks.items()}

    def read(self, tokens: np.ndarray) -> np.ndarray:
        past, self._length = self._length, self._length + len(tokens)
        derived = {
            "input_ids": tokens[None],
            "attention_mask": np.ones((1, self._length), np.int64),
            "position_ids": np.arange(past, self._length)[None],
            "use_cache_branch": np.array([past > 0]),
        }
        given = self._given | {name: x for name, x in derived.items() if name in self._inputs}
        logits, *presents = self._session.run(None, given)
        for name, present in zip(self._outputs[1:], presents, strict=True):
            if past == 0 or "encoder" not in name:
                self._given[name.replace("present", "past_key_values")] = present
        return logits[0]
