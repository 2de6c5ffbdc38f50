"""The loop over tokens, on the public API."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from glowpy.errors import RunError, Status, UsageError
from glowpy.graph import Array, dims
from glowpy.runtime import Executable

# Longer pieces of a prompt fall out of the caches, and are no faster.
_LONGEST_PIECE = 512


class Decoder:
    """One stream of tokens. If the model has an encoder, that reads the prompt."""

    def __init__(self, executable: Executable) -> None:
        entries = executable.entries or {"": executable}
        self._entry = next((name for name, x in entries.items() if "logits" in x.outputs), None)
        if self._entry is None:
            raise UsageError("generating needs a model with the output 'logits'")
        self._encoder = next((name for name in entries if name != self._entry), None)
        self._entries, self._context = entries, executable.context()

    @property
    def has_encoder(self) -> bool:
        return self._encoder is not None

    def encode(self, prompt: Sequence[int]) -> None:
        assert self._encoder is not None
        if len(prompt) > (most := self._most_tokens(self._encoder)):
            raise UsageError(f"the prompt has {len(prompt)} tokens, and the encoder takes {most}")
        self._run(self._encoder, prompt)

    def read(self, tokens: Sequence[int]) -> Array:
        """The logits of the token that follows these."""
        assert self._entry is not None
        piece = min(self._most_tokens(self._entry), _LONGEST_PIECE)
        for start in range(0, len(tokens), piece):
            outputs = self._run(self._entry, tokens[start : start + piece])
        return np.asarray(outputs["logits"][0, -1])

    def continued(self, logits: Array, choose: Callable[[Array], int]) -> Iterator[int]:
        """Tokens, until the cache is full."""
        while True:
            yield (token := choose(logits))
            try:
                logits = self.read([token])
            except RunError as error:
                if error.status is Status.CACHE_FULL:
                    return
                raise

    def _tokens_input(self, entry: str) -> str:
        inputs = self._entries[entry].inputs
        if not (names := [name for name in inputs if name.endswith("input_ids")]):
            raise UsageError(
                f"generating needs the input 'input_ids', not {', '.join(map(repr, inputs))}"
            )
        return names[0]

    def _most_tokens(self, entry: str) -> int:
        shape = self._entries[entry].inputs[self._tokens_input(entry)].shape
        return dims.upper_bound((shape or [1])[-1])

    def _run(self, entry: str, tokens: Sequence[int]) -> dict[str, Array]:
        name = self._tokens_input(entry)
        given = np.array([tokens], self._entries[entry].inputs[name].dtype)
        return self._context.run({name: given}, entry or None)
