"""Time single operators against ONNX Runtime: python -m tools.operators [PATTERN...].

A pattern is a regular expression, sought in a row's family and name. It fails if a result differs.
"""

import json
import re
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import geometric_mean, median

import click

import glowpy
from tools import peers
from tools.benchmark import GLOWPY, alternate, describe_machine, speed_over
from tools.markdown import markdown_table
from tools.operators.case import Case
from tools.operators.graphs import Graph
from tools.operators.table import FAMILIES
from tools.peers import ONNX_RUNTIME

_TURN_SECONDS = 0.01
_RANDOM = re.compile("Random|Bernoulli|Multinomial")


@dataclass(frozen=True)
class Row:
    family: str
    name: str
    microseconds: dict[str, float]
    speed: float
    """ONNX Runtime's time over glowpy's."""
    differs: bool


def measure(family: str, case: Case, cpu: str | None, rounds: int) -> Row:
    graph = Graph(case.root)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "case.onnx")
        path.write_bytes(graph.model.SerializeToString())
        # With a seed, random operators draw on every run, as the peer's do.
        seed = 0 if any(_RANDOM.match(node.op_type) for node in graph.model.graph.node) else None
        executable = glowpy.compile(path, threads=1, dims=graph.dims, cpu=cpu, seed=seed)
        runners = {GLOWPY: executable.run, ONNX_RUNTIME: peers.onnxruntime_runner(path)}
    error = peers.relative_error(*(run(graph.inputs) for run in runners.values()))
    seconds = alternate(runners, graph.inputs, rounds, turn=_TURN_SECONDS, pause=0)
    microseconds = {engine: 1e6 * median(times) for engine, times in seconds.items()}
    speed = speed_over(seconds[ONNX_RUNTIME], seconds[GLOWPY])
    return Row(family, case.name, microseconds, speed, error > case.tolerance)


def _cells(row: Row) -> dict[str, str]:
    times = {f"{engine} (µs)": f"{time:,.0f}" for engine, time in row.microseconds.items()}
    return {"Case": f"`{row.name}`", **times, "Speed": f"{row.speed:.2f}"}


def _summary(family: str, rows: list[Row]) -> dict[str, str]:
    speeds = [row.speed for row in rows]
    return {
        "Family": family,
        "Rows": str(len(rows)),
        "Under 0.8": str(sum(speed < 0.8 for speed in speeds)),
        "Least": f"{min(speeds):.2f}",
        "Geometric mean": f"{geometric_mean(speeds):.2f}",
    }


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("patterns", nargs=-1, metavar="[PATTERN]...")
@click.option("--cpu", metavar="NAME", help="Compile for this CPU; the peer is not restricted.")
@click.option("--rounds", type=click.IntRange(min=1), default=5, help="Turns for each engine.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of Markdown.")
def main(patterns: tuple[str, ...], cpu: str | None, rounds: int, as_json: bool) -> None:
    rows, problems = [], []
    for family, cases in FAMILIES.items():
        for case in cases:
            if re.search("|".join(patterns), f"{family} {case.name}"):
                try:
                    rows.append(measure(family, case, cpu, rounds))
                except glowpy.GlowError as error:
                    problems.append(f"{case.name}: {error}")
    rows.sort(key=lambda row: row.speed)
    if as_json:
        click.echo(json.dumps(list(map(asdict, rows)), indent=2))
    elif rows:
        groups = {name: [row for row in rows if row.family == name] for name in FAMILIES}
        summaries = [_summary(name, some) for name, some in {**groups, "All": rows}.items() if some]
        tables = markdown_table(list(map(_cells, rows))), markdown_table(summaries)
        click.echo("\n\n".join([describe_machine(cpu), *tables]))
    problems += [f"{row.name} differs from ONNX Runtime" for row in rows if row.differs]
    if problems or not rows:
        raise click.ClickException("\n".join(problems) or "no case matches")


if __name__ == "__main__":
    main()
