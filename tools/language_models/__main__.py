"""Language models beside llama.cpp, ONNX Runtime and PyTorch."""

from collections.abc import Iterable
from pathlib import Path

import click

from tools.language_models import files, greedy, large, perplexity, speed
from tools.markdown import markdown_table

_chat_models = click.argument("names", nargs=-1, type=click.Choice(list(files.CHAT)))
_threads = click.option("--threads", multiple=True, type=int, default=[1, 2], show_default=True)


def _show(rows: Iterable[dict[str, str]]) -> None:
    table = []
    for row in rows:
        click.echo(" ".join(row.values()), err=True)
        table.append(row)
    click.echo(markdown_table(table))


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command("speed", help=speed.__doc__)
@_chat_models
@_threads
@click.option("--rounds", default=5, show_default=True)
@click.option("--source", type=click.Choice(["float32", "genai"]), default="float32")
def speed_command(names: list[str], threads: list[int], rounds: int, source: str) -> None:
    _show(row for x in names or files.CHAT for row in speed.rows(x, threads, rounds, source))


@main.command("perplexity", help=perplexity.__doc__)
@_chat_models
@click.option("--windows", default=20, show_default=True, help="Of 512 tokens each.")
@click.option("--text", type=Path, help="Another text to test on.")
def perplexity_command(names: list[str], windows: int, text: Path | None) -> None:
    _show(row for name in names or files.CHAT for row in perplexity.rows(name, windows, text))


@main.command("greedy", help=greedy.__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(files.CHECKPOINTS)))
@_threads
def greedy_command(names: list[str], threads: list[int]) -> None:
    _show(greedy.row(name, count) for name in names or files.CHECKPOINTS for count in threads)


@main.command("large", help=large.__doc__)
@click.option("--layers", default=32, show_default=True)
def large_command(layers: int) -> None:
    _show([large.row(layers)])


if __name__ == "__main__":
    main()
