"""What a caller must know of a function's inputs and outputs, beyond their types."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Quantization:
    """An integer `q` stands for `scale * (q - zero_point)`."""

    scale: float
    zero_point: int


@dataclass(frozen=True)
class Growth:
    """The states that callers leave to the model."""

    caches: tuple[str, ...] = ()
    lengths: Mapping[str, int] = field(default_factory=dict)
    """Those of the caches that a call adds to, each with its capacity."""

    @staticmethod
    def shared(entries: Collection[Growth], inputs: Collection[str]) -> Growth:
        """For an entry with these inputs, of a bundle that has several."""
        return Growth(
            tuple(name for name in inputs if any(name in each.caches for each in entries)),
            {
                name: high
                for each in entries
                for name, high in each.lengths.items()
                if name in inputs
            },
        )

    def __contains__(self, name: object) -> bool:
        return name in self.caches or name in self.lengths
