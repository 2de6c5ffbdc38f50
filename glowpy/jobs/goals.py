"""Which evaluation is the best."""

import math
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Goal:
    name: str
    is_maximised: bool

    @staticmethod
    def parse(text: str) -> "Goal":
        """A result's name, perhaps after "max" or "min". By default an accuracy is maximised."""
        first, _, rest = text.partition(" ")
        if first.lower() in ("max", "min") and rest:
            return Goal(rest.strip(), first.lower() == "max")
        return Goal(text, "accuracy" in text)

    def best(self, values: Mapping[int, float]) -> int | None:
        """The key of the best value, and of equal ones the first."""
        finite = [key for key, value in values.items() if math.isfinite(value)]
        return (max if self.is_maximised else min)(finite, key=values.__getitem__, default=None)
