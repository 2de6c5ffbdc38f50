"""glowpy against itself: python -m tools.variants [NAME...].

It shows what a portable build and what bounded sizes cost, in alternating rounds.
"""

from statistics import geometric_mean, median

import click

import glowpy
from glowpy.backends.cpu.runtime.peak import measure_peak
from glowpy.backends.cpu.targets.names import resolve_target
from tools import zoo
from tools.benchmark import alternate
from tools.markdown import markdown_table
from tools.peers import Runner
from tools.zoo.inputs import Tensors

AVX2 = "x86-64-v3"


def _slowdown(base: Runner, variant: Runner, inputs: Tensors, rounds: int) -> float:
    seconds = alternate({"base": base, "variant": variant}, inputs, rounds)
    return median(b / a for a, b in zip(*seconds.values(), strict=True))


def _avx2_table(names: tuple[str, ...], rounds: int) -> str:
    host, narrow = (measure_peak(resolve_target(cpu=cpu)) for cpu in (None, AVX2))
    if host is None or narrow is None:
        raise click.ClickException("this machine cannot run AVX2 code")
    kept = {}
    for model in map(zoo.MODELS.__getitem__, names):
        base, variant = (
            glowpy.compile(model.path(), threads=1, shapes=model.shapes, cpu=cpu).run
            for cpu in (None, AVX2)
        )
        kept[model.name] = host / narrow / _slowdown(base, variant, model.inputs(), rounds)
    kept["**Geometric mean**"] = geometric_mean(kept.values())
    heading = "Share of peak with AVX2, over the host's"
    table = markdown_table([{"Model": name, heading: f"{k:.2f}"} for name, k in kept.items()])
    return f"Peak GFLOP/s: {host / 1e9:.0f}, and {narrow / 1e9:.0f} with AVX2.\n\n{table}"


def _bounded_line(rounds: int) -> str:
    model = zoo.MODELS["minilm"]
    fixed, bounded = (
        glowpy.compile(model.path(), threads=1, shapes=shapes).run
        for shapes in (model.shapes, dict.fromkeys(model.shapes, ((1, 8), (1, 512))))
    )
    slowdown = _slowdown(fixed, bounded, model.inputs(), rounds)
    return f"At 1x128, MiniLM for 1..8 x 1..512 takes {slowdown:.2f} times a fixed build's time."


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice(list(zoo.MODELS)), metavar="[NAME]...")
@click.option("--rounds", type=click.IntRange(min=1), default=5, help="Turns for each build.")
def main(names: tuple[str, ...], rounds: int) -> None:
    """Time AVX2 builds against this machine's own, and a bounded MiniLM against a fixed one."""
    click.echo(_avx2_table(names or zoo.HEADLINE, rounds))
    click.echo(f"\n{_bounded_line(3 * rounds)}")


if __name__ == "__main__":
    main()
