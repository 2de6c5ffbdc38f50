"""Python packages kept in the cache, away from the developer's environment and each other."""

import hashlib
import os
import subprocess
import sys
import venv
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

from tools.zoo import cache

_ERROR_LINES = 20


def _run(task: str, *command: str | Path, env: dict[str, str] | None = None) -> None:
    """Run a command, showing its chatter only if it fails."""
    process = subprocess.run(
        command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    )
    if process.returncode != 0:
        tail = process.stdout.splitlines()[-_ERROR_LINES:]
        raise cache.ZooError("\n".join([f"could not {task}:", *tail]))


def wheel(requirement: str) -> zipfile.ZipFile:
    """Open a wheel for the data inside it, without installing it."""

    def download(folder: Path) -> None:
        options = ["--no-deps", "--only-binary=:all:", f"--dest={folder}"]
        pip = (sys.executable, "-m", "pip")
        _run(f"download {requirement}", *pip, "download", *options, requirement)

    folder = cache.entry(f"wheels/{requirement.replace('==', '-')}", download)
    return zipfile.ZipFile(next(folder.glob("*.whl")))


@dataclass(frozen=True)
class Environment:
    """Packages to run a script with, installed on first use."""

    name: str
    requirements: tuple[str, ...]
    with_dependencies: bool = True
    isolated: bool = False
    """A virtual environment of its own, where the default is a layer over the current one."""
    on: "Environment | None" = field(default=None, repr=False)
    """A layer beneath this one."""

    def run(self, script: Path, *arguments: str | Path) -> None:
        """Run a Python script that can import these packages."""
        layers = [layer.folder() for layer in (self, self.on) if layer]
        env = os.environ | {
            "PYTHONPATH": "" if self.isolated else os.pathsep.join(map(str, layers))
        }
        _run(f"run {script.name}", self._python(layers[0]), script, *arguments, env=env)

    def folder(self) -> Path:
        """Where they are installed."""
        # Other pins or another interpreter need a fresh installation.
        digest = hashlib.sha256(repr((self, sys.implementation.cache_tag)).encode()).hexdigest()
        return cache.entry(f"environments/{self.name}-{digest[:8]}", self._install)

    def _python(self, folder: Path) -> Path:
        if not self.isolated:
            return Path(sys.executable)
        return folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

    def _install(self, folder: Path) -> None:
        options = ["--no-compile"]
        if not self.with_dependencies:
            options.append("--no-deps")
        if self.isolated:
            venv.create(folder, with_pip=True, symlinks=os.name != "nt")
        else:
            options.append(f"--target={folder}")
        pip = (self._python(folder), "-m", "pip")
        _run(f"install the {self.name} exporter", *pip, "install", *options, *self.requirements)
