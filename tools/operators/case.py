"""A row of the benchmark."""

from collections.abc import Callable
from dataclasses import dataclass

from tools.operators.graphs import Apply, Bounded, fed, op, stored


@dataclass(frozen=True)
class Case:
    root: Apply
    label: str = ""
    tolerance: float = 1e-4
    """How far from ONNX Runtime's an output may be, as a share of its largest magnitude."""

    @property
    def name(self) -> str:
        return self.label or str(self.root)


def cases(*rows: Apply | Case) -> list[Case]:
    return [row if isinstance(row, Case) else Case(row) for row in rows]


def rounded(root: Apply, label: str = "") -> Case:
    """One whose result has 8 or 16 bits, so that engines may differ by a step or two."""
    return Case(root, label, tolerance=2e-2)


def between_convolutions(
    middle: Callable[[Apply], Apply], channels: int, size: int | Bounded, after: int = 0
) -> Case:
    """The neighbours are pointwise, and so cheap: what shows is the layout that it leaves them."""
    image = fed(1, channels, size, size)
    before = op.Conv(image, stored(channels, channels, 1, 1))
    node = middle(before)
    root = op.Conv(node, stored(channels, after or channels, 1, 1))
    return Case(root, f"{str(node).replace(str(before), str(image))} between convolutions")
