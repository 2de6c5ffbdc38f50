"""A program that was written against a release keeps working."""

import importlib
import inspect
import json
import re
from pathlib import Path

import pytest

from glowpy.cli.commands import glowpy
from tests.docs.pages import PAGES, text_of
from tests.sample_models import ROOT

RELEASES = {
    path.parent.name: json.loads(path.read_text())
    for path in sorted(Path(__file__).parent.glob("*/names.json"))
}
PRIMITIVES = "views elementwise reductions linalg windows joining indexing sources control bands"

each_release = pytest.mark.parametrize("names", RELEASES.values(), ids=RELEASES)


def find(name):
    """The thing that `module:Class.member` names."""
    module, _, path = name.partition(":")
    found = importlib.import_module(module)
    for part in path.split("."):
        found = getattr(found, part)
    return found


def breaks(function, released):
    """The ways in which a call that the release accepted would now fail."""
    now = inspect.signature(function).parameters
    for position, (name, kind, was_required) in enumerate(released):
        if kind.startswith("VAR_"):
            if kind not in (parameter.kind.name for parameter in now.values()):
                yield f"it takes no *{name}"
        elif name not in now:
            yield f"{name} is gone"
        elif now[name].default is inspect.Parameter.empty and not was_required:
            yield f"{name} is required"
        elif now[name].kind.name not in (kind, "POSITIONAL_OR_KEYWORD"):
            yield f"{name} is no longer {kind}"
        elif kind != "KEYWORD_ONLY" and list(now).index(name) != position:
            yield f"{name} has moved"
    for name in now.keys() - {name for name, _, _ in released}:
        if now[name].default is inspect.Parameter.empty and "VAR_" not in now[name].kind.name:
            yield f"the new {name} is required"


def test_a_changed_signature_is_noticed():
    released = [["a", "POSITIONAL_OR_KEYWORD", True], ["b", "POSITIONAL_OR_KEYWORD", False]]
    assert not list(breaks(lambda a, b=1, c=2: None, released))
    for changed in (lambda a: 0, lambda a, b: 0, lambda a, *, b=1: 0, lambda a, c=1, b=1: 0):
        assert list(breaks(changed, released))
    assert list(breaks(lambda a, b=1, *, c: None, released))


@each_release
def test_every_name_and_parameter_remains(names):
    found = {name: find(name) for name in names["python"]}
    broken = {
        name: problems
        for name, parameters in names["python"].items()
        if parameters and (problems := list(breaks(found[name], parameters)))
    }
    assert broken == {}


@each_release
def test_every_flag_remains(names):
    for name, flags in names["flags"].items():
        command = glowpy.commands[name]
        context = command.make_context(name, [], resilient_parsing=True)
        context.help_option_names = command.context_settings.get("help_option_names", ["--help"])
        accepted = {flag for parameter in command.get_params(context) for flag in parameter.opts}
        assert set(flags) - accepted == set(), name


def test_a_subclass_of_a_released_class_has_nothing_new_to_define():
    abstract = {
        "glowpy:Executable": {"run", "save"},
        "glowpy.backend:Backend": {"build"},
        "glowpy.backend:Engine": {"run"},
        "glowpy.loader:Loader": {"open"},
        "glowpy.loader:Model": {"convert"},
    }
    assert {name: find(name).__abstractmethods__ for name in abstract} == abstract


@pytest.mark.parametrize("name", [*PRIMITIVES.split(), "precision"])
def test_the_primitives_stay_in_their_modules(name):
    module = importlib.import_module(f"glowpy.ops.{name}")
    assert any(getattr(x, "__module__", None) == module.__name__ for x in vars(module).values())


def test_every_import_that_the_manual_shows_is_promised():
    texts = [*map(text_of, PAGES), *(p.read_text() for p in (ROOT / "examples").rglob("*.py"))]
    imports = re.findall(r"(?m)^ *from (glowpy\.[\w.]+) import (.*)", "\n".join(texts))
    shown = {f"{module}:{name.strip()}" for module, names in imports for name in names.split(",")}
    assert shown
    assert shown - {name for names in RELEASES.values() for name in names["python"]} == set()
