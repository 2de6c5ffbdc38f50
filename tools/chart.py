"""Draw a benchmark's speeds as SVG: python -m tools.chart results.json > docs/performance.svg."""

import json
from typing import TextIO
from xml.sax.saxutils import escape

import click

_LEFT, _TOP, _BAR, _GAP, _PIXELS_PER_UNIT = 130, 34, 12, 10, 240
_COLOURS = ("#1f5fa8", "#e08a1e", "#4a9c5d", "#8a5fb0")


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(text)}</text>'


@click.command()
@click.argument("report", type=click.File())
def main(report: TextIO) -> None:
    """REPORT is the output of `python -m tools.benchmark --json`."""
    speeds = {(r["model"], r["threads"]): r["speed"] for r in json.load(report)["results"]}
    models, counts = (list(dict.fromkeys(column)) for column in zip(*speeds, strict=True))
    pitch = len(counts) * _BAR + _GAP
    width = round(_LEFT + max(speeds.values()) * _PIXELS_PER_UNIT + 50)
    bottom, level = _TOP + len(models) * pitch, _LEFT + _PIXELS_PER_UNIT

    shapes = ['<rect width="100%" height="100%" fill="white"/>']
    for row, model in enumerate(models):
        shapes.append(_text(_LEFT - 8, _TOP + (row + 0.5) * pitch, model, 'text-anchor="end"'))
    for column, (threads, colour) in enumerate(zip(counts, _COLOURS, strict=False)):
        label = f"\N{BLACK SQUARE} {threads} thread{'s' * (threads > 1)}"
        shapes.append(_text(_LEFT + 100 * column, 18, label, f'fill="{colour}"'))
        for row, model in enumerate(models):
            speed, y = speeds[model, threads], _TOP + row * pitch + column * _BAR
            size = f'width="{speed * _PIXELS_PER_UNIT:.0f}" height="{_BAR - 1}"'
            shapes.append(f'<rect x="{_LEFT}" y="{y}" {size} fill="{colour}"/>')
            shapes.append(_text(_LEFT + speed * _PIXELS_PER_UNIT + 4, y + _BAR - 2, f"{speed:.2f}"))
    shapes.append(f'<path d="M{level} {_TOP - 6}V{bottom}" stroke="black" stroke-dasharray="4"/>')
    caption = "the fastest peer"
    shapes.append(_text(level, bottom + 14, caption, 'text-anchor="middle"'))
    click.echo(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 24}" '
        'font-family="sans-serif" font-size="11">'
    )
    click.echo("\n".join([*shapes, "</svg>"]))


if __name__ == "__main__":
    main()
