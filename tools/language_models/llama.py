"""llama.cpp, built for this CPU. The build takes several minutes, once."""

import ctypes
import os
import sys
from functools import cache
from pathlib import Path
from types import ModuleType

import numpy as np

from tools.zoo.packages import Environment

_LLAMA = Environment("llama", ("llama-cpp-python==0.3.38", "diskcache"), with_dependencies=False)
_LONGEST_PROMPT = 1024
_SILENT = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)(lambda *_: None)


@cache
def library() -> ModuleType:
    os.environ["CMAKE_ARGS"] = "-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF"
    sys.path.append(str(_LLAMA.folder()))
    import llama_cpp

    llama_cpp.llama_log_set(_SILENT, None)
    llama_cpp.llama_backend_init()
    return llama_cpp


class Llama:
    """Its C API, with the default cache of float16."""

    def __init__(self, path: Path, capacity: int, threads: int, flash: bool = False) -> None:
        self._llama = llama = library()
        self._model = llama.llama_model_load_from_file(
            bytes(path), llama.llama_model_default_params()
        )
        settings = llama.llama_context_default_params()
        settings.n_ctx, settings.flash_attn_type = capacity, int(flash)
        settings.n_threads = settings.n_threads_batch = threads
        self._context = llama.llama_init_from_model(self._model, settings)
        self._batch, self._length = llama.llama_batch_init(_LONGEST_PROMPT, 0, 1), 0
        self._width = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(self._model))
        for at in range(_LONGEST_PROMPT):
            self._batch.n_seq_id[at], self._batch.seq_id[at][0] = 1, 0

    def rewind(self, length: int) -> None:
        memory = self._llama.llama_get_memory(self._context)
        self._llama.llama_memory_seq_rm(memory, 0, length, -1)
        self._length = length

    def read(self, tokens: np.ndarray, all_logits: bool = False) -> np.ndarray:
        batch, count = self._batch, len(tokens)
        batch.n_tokens = count
        for at, token in enumerate(tokens.tolist()):
            batch.token[at], batch.pos[at] = token, self._length + at
            batch.logits[at] = all_logits or at == count - 1
        if self._llama.llama_decode(self._context, batch):
            raise RuntimeError("llama.cpp could not decode")
        self._length += count
        logits = self._llama.llama_get_logits(self._context)
        return np.ctypeslib.as_array(logits, (count if all_logits else 1, self._width))

    def close(self) -> None:
        self._llama.llama_free(self._context)
        self._llama.llama_model_free(self._model)
