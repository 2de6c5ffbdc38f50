"""The report as one HTML file, which needs nothing else."""

import base64
import hashlib
import json

from glowpy.report.facts import Compilation, facts
from glowpy.support.c_text import fill_blanks, template_text

_SCRIPTS = ("common", "layout", "graph", "passes", "tables", "arena", "main")


def page_text(compilation: Compilation) -> str:
    """The model's own text is all in the JSON, from which the scripts make only text nodes."""
    script = "\n".join(_template(f"{name}.js") for name in _SCRIPTS).rstrip("\n")
    style = _template("page.css").rstrip("\n")
    # Without "<", no name can close the element or open a comment in it.
    data = json.dumps(facts(compilation), separators=(",", ":")).replace("<", "\\u003c")
    policy = f"default-src 'none'; script-src {_allowed(script)}; style-src {_allowed(style)}"
    return fill_blanks(_template("page.html"), POLICY=policy, STYLE=style, DATA=data, SCRIPT=script)


def _template(name: str) -> str:
    return template_text("glowpy.report", name)


def _allowed(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
