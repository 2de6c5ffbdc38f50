"""Running the manual's commands as a reader would, in the current folder."""

import re
import shlex
import shutil
import sys
from pathlib import Path

from click.testing import CliRunner

from glowpy.cli.commands import glowpy
from tests.c_programs import execute
from tests.sample_models import ROOT

# What the reader builds with, and then runs.
_TOOLS = r"make -C |(\S+-g)?cc |wasm-ld |dot |bundle/|\./"
_SETS_UP_THE_MACHINE = r"pip install |sudo apt-get install |\. \.venv/bin/activate$"
# Only tests/jobs starts Ray, and only tests/serving a server, so these are parsed and not run.
_ON_RAY = r"glowpy (serve|.*--(workers|address|url))\b"


def install_plugin(source, site):
    """Into `site`, with no network, and from a copy, as building litters the source."""
    copy = shutil.copytree(source, site.with_name(f"{site.name}-source"))
    flags = "--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"
    execute(sys.executable, "-m", "pip", "install", *flags, "--target", site, copy)


class Shell:
    def __init__(self, monkeypatch):
        self._monkeypatch = monkeypatch
        self.missing = set()
        """The tools for want of which a command was left out."""

    def script(self, text):
        for line in _joined(text).splitlines():
            for command in re.sub(r"(^|\s)#.*", "", line).split("&&"):
                if command.strip():
                    self._run(command.strip())

    def session(self, text):
        """Commands after `$ `, each with some of the lines that it prints. Numbers may differ."""
        for exchange in re.split(r"(?m)^\$ ", _joined(text))[1:]:
            command, *shown = exchange.splitlines()
            fails = any(line.startswith("Error:") for line in shown)
            printed = list(map(_blurred, self._glowpy(command, fails).splitlines()))
            for line in shown:
                assert line.strip() == "..." or _blurred(line) in printed, (line, printed)

    def _run(self, command):
        program = command.split()[0]
        if re.match(_ON_RAY, command):
            _, name, *arguments = shlex.split(command)
            glowpy.commands[name].make_context(name, arguments)
        elif program == "glowpy":
            self._glowpy(command)
        elif plugin := re.fullmatch(r"pip install (\./examples/\w+)", command):
            install_plugin(plugin[1], Path.cwd() / "site")
            self._monkeypatch.syspath_prepend(Path.cwd() / "site")
        elif re.match(_TOOLS, command):
            if "/" not in program and not shutil.which(program):
                self.missing.add(program)
            elif not self.missing and not list(Path().glob("bundle/*.cu")):  # That needs a GPU.
                execute("sh", "-c", command)
        elif program == "python":
            _check_flags(*shlex.split(command.replace("python -m ", "python "))[1:])
        elif program == "make":
            makefile = Path("Makefile" if Path("Makefile").exists() else ROOT / "Makefile")
            assert re.search(rf"(?m)^{command.split()[1]}:", makefile.read_text()), command
        else:
            assert re.match(_SETS_UP_THE_MACHINE, command), f"no way to test {command!r}"

    def _glowpy(self, command, fails=False):
        result = CliRunner().invoke(glowpy, shlex.split(command)[1:], catch_exceptions=False)
        assert result.exit_code == int(fails), f"{command}\n{result.output}"
        return result.output


def _check_flags(program, *arguments):
    """A tool or an example needs large models or data, so its command is only read."""
    path = ROOT / (program if program.endswith(".py") else program.replace(".", "/"))
    path = path / "__main__.py" if path.is_dir() else path.with_suffix(".py")
    beside = path.parent.glob("*.py") if program.startswith("examples/") else ()
    source = "".join(file.read_text() for file in (path, *beside))
    flags = [word.partition("=")[0] for word in arguments if word.startswith("-")]
    assert [flag for flag in flags if f'"{flag}"' not in source] == [], program


def _joined(text):
    return text.replace("\\\n", " ")


def _blurred(line):
    return re.sub(r"\d[\d,.]*", "0", " ".join(line.split()))
