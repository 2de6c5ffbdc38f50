"""What imports what. Asking for help does not wait for the compiler."""

import re
import sys

import networkx

from glowpy.cli.commands import glowpy
from tests.c_programs import execute
from tests.sample_models import FASHION, ROOT

SCRIPT = """
import sys
before = set(sys.modules)
from glowpy.cli import glowpy
for command in [], *([name] for name in glowpy.commands):
    glowpy([*command, "--help"], standalone_mode=False)
print(*(set(sys.modules) - before), file=sys.stderr)
"""


def test_help_imports_nothing_but_click_and_the_standard_library():
    process = execute(sys.executable, "-c", SCRIPT)
    assert process.stdout.count("Usage:") == 1 + len(glowpy.commands)
    packages = {module.partition(".")[0] for module in process.stderr.split()}
    assert packages - sys.stdlib_module_names == {"click", "glowpy"}


def test_compiling_does_not_import_networkx():
    script = f"import sys, glowpy; glowpy.compile({str(FASHION)!r}); print(*sys.modules)"
    assert "networkx" not in execute(sys.executable, "-c", script).stdout.split()


def test_no_operators_import_each_other_in_a_circle():
    """Imports inside functions count too. A package may import its own modules."""
    graph = networkx.DiGraph()
    for path in (ROOT / "glowpy" / "ops").rglob("[!_]*.py"):
        name = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        graph.add_edges_from((name, x) for x in re.findall(r"from (\S+) import", path.read_text()))
    assert len(graph) > 40
    assert list(networkx.simple_cycles(graph)) == []
