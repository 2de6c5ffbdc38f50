"""Export a model with optimum, and keep one of its files, or with "." all. The zoo runs this."""

import shutil
import tempfile
from pathlib import Path

import click
from optimum.exporters.onnx import main_export


@click.command()
@click.argument("checkpoint")
@click.argument("task")
@click.argument("filename")
@click.argument("destination", type=Path)
def main(checkpoint: str, task: str, filename: str, destination: Path) -> None:
    if filename == ".":
        main_export(checkpoint, destination, task, opset=18, dtype="fp32", do_validation=False)
        return
    with tempfile.TemporaryDirectory(dir=destination.parent) as folder:
        main_export(checkpoint, folder, task, do_validation=False)
        shutil.move(Path(folder, filename), destination)


if __name__ == "__main__":
    main()
