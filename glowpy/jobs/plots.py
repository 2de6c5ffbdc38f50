"""Curves, as SVG files."""

from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path

import numpy as np

from glowpy.support.files import write_file

Curve = Sequence[tuple[float, float]]

_LEFT, _TOP, _WIDTH, _HEIGHT = 70, 40, 600, 300
_COLOURS = "#2166ac", "#d6600a"


def draw(
    path: Path, curves: Mapping[str, Curve], unit: str, last: int, first_is_dots: bool = False
) -> None:
    """Two curves by their names, over so many units."""
    values = [value for curve in curves.values() for _, value in curve]
    low, high = min([0.0, *values]), max([1e-30, *values])

    def at(step: float, value: float) -> tuple[float, float]:
        y = _TOP + _HEIGHT * (high - value) / (high - low)
        return round(_LEFT + _WIDTH * step / last, 1), round(y, 1)

    parts = []
    for share in np.linspace(0, 1, 5):
        step, value = round(share * last), low + share * (high - low)
        x, y = at(step, value)
        parts += [
            f'<path d="M{_LEFT},{y}h{_WIDTH}" stroke="#ddd"/>',
            f'<text x="{_LEFT - 8}" y="{y + 4}" text-anchor="end">{value:.3g}</text>',
            f'<text x="{x}" y="{_TOP + _HEIGHT + 20}" text-anchor="middle">{step}</text>',
        ]
    for index, ((name, curve), colour) in enumerate(zip(curves.items(), _COLOURS, strict=True)):
        points = [at(*point) for point in curve]
        lines = [[point] for point in points] if first_is_dots and not index else [points]
        if curve:
            parts += [
                *(_line(line, colour) for line in lines),
                f'<text x="{_LEFT + 120 * index}" y="24" fill="{colour}">{escape(name)}</text>',
            ]
    page = [
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 700 390" font-family="sans-serif"',
        ' font-size="13"><rect width="700" height="390" fill="white"/>',
        *parts,
        f'<text x="{_LEFT + _WIDTH // 2}" y="382" text-anchor="middle">{unit}</text></svg>\n',
    ]
    write_file(path, "\n".join(page).encode())


def _line(points: Sequence[tuple[float, float]], colour: str) -> str:
    """The first point is doubled, so that a lone one shows as a dot."""
    text = " ".join(f"{x},{y}" for x, y in [points[0], *points])
    width = 2 if len(points) > 1 else 6
    style = f'fill="none" stroke="{colour}" stroke-width="{width}" stroke-linecap="round"'
    return f'<polyline points="{text}" {style}/>'
