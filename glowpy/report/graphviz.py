"""A diagram in Graphviz's language."""

from collections.abc import Iterator, Sequence

from glowpy.report.diagram import Box, Kind
from glowpy.support.text import visible

_FILLS: dict[Kind, str] = {
    "input": "#dcf2e3",
    "output": "#dcf2e3",
    "operator": "#e8ecf2",
    "view": "#ffffff",
    "kernel": "#dbe8fd",
    "control": "#ece2fa",
}
_LONGEST_LINE = 80


def dot_text(boxes: Sequence[Box]) -> str:
    lines = [
        "digraph model {",
        '  graph [fontname="Helvetica", fontsize=11, compound=true];',
        '  node [fontname="Helvetica", fontsize=11, shape=box, style="filled,rounded"];',
        *_statements(boxes, "n", "  "),
        "}",
    ]
    return "\n".join(lines) + "\n"


def _statements(boxes: Sequence[Box], prefix: str, indent: str) -> Iterator[str]:
    for position, box in enumerate(boxes):
        name, label = f"{prefix}{position}", _label(box.title, box.type, box.origin)
        yield f'{indent}{name} [label={label}, fillcolor="{_FILLS[box.kind]}"];'
        yield from (f"{indent}{prefix}{source} -> {name};" for source in box.sources)
        for role, body in box.bodies.items():
            inner = f"{name}_{role}"
            yield f"{indent}subgraph cluster_{inner} {{"
            yield f"{indent}  label={_label(role)};"
            yield from _statements(body, inner, f"{indent}  ")
            yield f"{indent}}}"
            if body:
                yield f"{indent}{name} -> {inner}0 [style=dashed, lhead=cluster_{inner}];"


def _label(*lines: str) -> str:
    return '"' + "\\n".join(_escaped(line) for line in lines if line) + '"'


def _escaped(line: str) -> str:
    """Graphviz gives a meaning to backslashes and to HTML's entities, even between quotes."""
    text = visible(line)
    text = text if len(text) <= _LONGEST_LINE else f"{text[: _LONGEST_LINE - 3]}..."
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
