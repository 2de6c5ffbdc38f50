"""Time each level of a bundle for several CPUs: python -m tools.cpu_levels [NAME...].

Each is compared, on one thread, with a bundle that was compiled for its CPU alone.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from statistics import median

import click

import glowpy
from glowpy.backends.cpu.targets.host import host_features
from glowpy.backends.cpu.targets.names import resolve_target
from glowpy.bundle import Bundle
from glowpy.runtime import Compiled
from tools import zoo
from tools.benchmark import alternate, describe_machine, speed_over
from tools.markdown import markdown_table
from tools.older_cpu import as_if_on

_MODELS = ("resnet50", "mobilenetv2", "minilm")
_CPUS = "x86-64-v2,x86-64-v3,x86-64-v4,cascadelake"
_CALIBRATING = range(1, 3)


def _bundle(model: zoo.Model, profile: glowpy.Profile | None, cpu: str) -> Bundle:
    options = {"threads": 1, "shapes": model.shapes, "profile": profile, "cpu": cpu}
    return glowpy.compile(model.path(), **options).bundle


def _cell(model: zoo.Model, cpu: str, several: Bundle, alone: Bundle, rounds: int) -> str:
    bundles = {"level": replace(several, code=as_if_on(cpu, several.code)), "alone": alone}
    runners = {name: Compiled.from_bundle(bundle).run for name, bundle in bundles.items()}
    seconds = alternate(runners, model.inputs(), rounds)
    speed = speed_over(seconds["alone"], seconds["level"])
    return f"{speed:.2f} ({1000 * median(seconds['level']):.1f} ms)"


def _rows(model: zoo.Model, cpus: list[str], rounds: int) -> Iterator[dict[str, str]]:
    samples = [*map(model.inputs, _CALIBRATING)]
    profile = glowpy.calibrate(model.path(), samples, shapes=model.shapes)
    for precision, given in (("float32", None), ("int8", profile)):
        build = partial(_bundle, model, given)
        several = build(",".join(cpus))
        cells = {cpu: _cell(model, cpu, several, build(cpu), rounds) for cpu in cpus}
        yield {"Model": f"{model.name}, {precision}", **cells}


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice(list(zoo.MODELS)), metavar="[NAME]...")
@click.option("--cpu", default=_CPUS, metavar="NAME,NAME...", help="The bundle's CPUs.")
@click.option("--rounds", type=click.IntRange(min=1), default=5, help="Turns for each bundle.")
def main(names: tuple[str, ...], cpu: str, rounds: int) -> None:
    """Time each level of a bundle against a bundle for that CPU alone, in float32 and int8."""
    try:
        targets = {name: resolve_target(cpu=name) for name in cpu.split(",")}
        cpus = [name for name, target in targets.items() if host_features() >= {*target.features}]
        if len({targets[name].vector_bytes for name in cpus}) < 2:
            raise click.UsageError("this machine must run CPUs of the list with two vector widths")
        rows = [row for name in names or _MODELS for row in _rows(zoo.MODELS[name], cpus, rounds)]
    except (glowpy.GlowError, zoo.ZooError) as error:
        raise click.ClickException(str(error)) from error
    click.echo(f"{describe_machine(None)}\n\n{markdown_table(rows)}")


if __name__ == "__main__":
    main()
