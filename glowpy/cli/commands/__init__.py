"""The commands and their flags.

Each command imports its work when it runs, so that `--help` does not wait for the compiler.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from glowpy.cli.data_flags import DataFlags, data_flags
from glowpy.cli.flags import Command, GroupingCommand, ModelFlags, as_flags, model_flags
from glowpy.errors import GlowError
from glowpy.options import BUNDLE, DEVICES
from glowpy.spelling import spelling
from glowpy.support.progress import show_activity
from glowpy.support.text import harmless

_PATH = click.Path(path_type=Path)

FLOAT_ONLY = "profile", "precision", "quantize_weights", "integer_inputs", "integer_outputs"
"""Calibration runs the float model, and so refuses these."""

_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON in place of text.")


def _input_option(default: str = "") -> Callable[[Command], Command]:
    return click.option(
        "--input",
        "inputs",
        multiple=True,
        metavar="NAME=FILE.npy|FILE.npz",
        help=f"An input, or several under their own names.{default and f' Default: {default}.'}",
    )


class _Commands(click.Group):
    command_class = GroupingCommand

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    @spelling(as_flags)
    def invoke(self, ctx: click.Context) -> Any:
        """Report what the user can mend with no traceback."""
        try:
            return super().invoke(ctx)
        except GlowError as error:
            raise click.ClickException(harmless(str(error))) from error
        except MemoryError as error:
            raise click.ClickException(f"out of memory. {error}".strip()) from error
        except BrokenPipeError:
            raise  # click ends quietly
        except OSError as error:
            subject = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(f"{subject}{error.strerror or error}") from error
        finally:
            show_activity("")


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="glowpy", message="glowpy %(version)s")
def glowpy() -> None:
    """Compile neural networks ahead of time, into an object file that a C program links."""


@glowpy.command("compile")
@model_flags("MODEL", BUNDLE)
@click.option("-o", "folder", type=_PATH, required=True, metavar="FOLDER", help="Where to write.")
@click.option("--shared", is_flag=True, help="Also link a shared library, with the C compiler.")
@click.option(
    "--depfile", type=_PATH, metavar="FILE", help="List the files read, for make or CMake."
)
@_json_option
def compile_command(
    flags: ModelFlags, folder: Path, shared: bool, depfile: Path | None, as_json: bool
) -> None:
    """Compile a model into a bundle.

    An unbound batch becomes 1. Any other unbound dimension needs --dim or --shape.
    """
    from glowpy.cli.commands.compile import compile_bundle

    compile_bundle(flags, folder, is_shared=shared, depfile=depfile).show(as_json)


@glowpy.command("run")
@model_flags("MODEL|BUNDLE", DEVICES)
@_input_option()
@click.option("-o", "file", type=_PATH, metavar="FILE.npz", help="Where to write the outputs.")
@_json_option
def run_command(flags: ModelFlags, inputs: list[str], file: Path | None, as_json: bool) -> None:
    """Run a model or a bundle on NumPy files."""
    from glowpy.cli.commands.run import run

    run(flags, inputs, file).show(as_json)


@glowpy.command("generate")
@model_flags("MODEL|BUNDLE", DEVICES)
@click.option("--prompt", required=True, metavar="TEXT", help="What to answer, or to go on from.")
@click.option("--system", metavar="TEXT", help="A system message, for the chat template.")
@click.option("--raw", is_flag=True, help="Do not put the prompt in the model's chat template.")
@click.option(
    "--tokenizer", type=_PATH, metavar="FILE", help="Default: tokenizer.json, beside the model."
)
@click.option(
    "--max-tokens", type=click.IntRange(min=1), default=256, metavar="N", help="Default: 256."
)
@click.option(
    "--temperature",
    type=click.FloatRange(0, 100),
    metavar="T",
    help="Default: 0, which takes the likeliest token; or 1 with --top-p.",
)
@click.option(
    "--top-p",
    type=click.FloatRange(0, 1, min_open=True),
    metavar="P",
    help="Draw from the fewest tokens that have this much probability.",
)
@_json_option
def generate_command(flags: ModelFlags, as_json: bool, **options: Any) -> None:
    """Write text with a language model.

    With --seed, the same tokens are drawn on every run.
    """
    from glowpy.cli.commands.generate import Request, generate

    generate(flags, Request(**options), as_json)


@glowpy.command("check")
@model_flags("MODEL")
@_input_option("seeded random numbers")
@click.option(
    "--tolerance",
    type=click.FloatRange(min=0),
    metavar="ERROR",
    help="The error allowed, relative to a tensor's largest value. Default: 1e-4 for float32.",
)
@click.option(
    "--save-in",
    type=_PATH,
    default=".",
    metavar="FOLDER",
    help="Where a failing subgraph gets its new folder. Default: here.",
)
@click.option("--no-save", is_flag=True, help="Do not look for the smallest failing subgraph.")
@data_flags(required=False)
@_json_option
def check_command(
    flags: ModelFlags,
    inputs: list[str],
    tolerance: float | None,
    save_in: Path,
    no_save: bool,
    data: DataFlags,
    as_json: bool,
) -> None:
    """Compare a backend with the unoptimised graph.

    If they differ, name the first node that does, save the smallest failing subgraph as ONNX, and
    exit with status 1.

    With --data, compare --profile or --precision with float, and rank the layers by their error.
    """
    from glowpy.cli.commands.check import check, check_accuracy
    from glowpy.cli.tensors import blaming_random_inputs

    if data.path and inputs:
        raise click.UsageError("give either --data or --input, not both")
    if data.path:
        report = check_accuracy(flags, data, tolerance)
    else:
        with blaming_random_inputs(not inputs):
            report = check(flags, inputs, tolerance, None if no_save else save_in)
    report.show(as_json)
    if not report.fields["agrees"]:
        raise click.exceptions.Exit(1)


@glowpy.command("calibrate")
@model_flags("MODEL", refused=FLOAT_ONLY)
@click.option("-o", "file", type=_PATH, required=True, metavar="FILE.json", help="Where to write.")
@data_flags(required=True)
@click.option(
    "--method",
    type=click.Choice(["minmax", "percentile", "kl"], case_sensitive=False),
    help="How a range is chosen. Default: minmax.",
)
@click.option(
    "--percentile", type=float, metavar="P", help="Clip values past this. Default: 99.999."
)
@click.option(
    "--max-loss",
    type=float,
    metavar="POINTS",
    help="Keep the worst layers float until top-1 accuracy falls by no more than this.",
)
@click.option(
    "--max-error",
    type=float,
    metavar="ERROR",
    help="Likewise, until no output's relative error is above this, such as 0.02.",
)
@_json_option
def calibrate_command(
    flags: ModelFlags, file: Path, data: DataFlags, as_json: bool, **options: Any
) -> None:
    """Record a model's ranges on samples, for --profile."""
    from glowpy.calibration.profiling import Calibration
    from glowpy.cli.commands.calibrate import calibrate

    calibrate(flags, data, file, Calibration(**options)).show(as_json)


def _worker_options(command: Command) -> Command:
    count = click.option(
        "--workers", type=click.IntRange(min=1), metavar="N", help="Share the work out, on Ray."
    )
    address = click.option(
        "--address", metavar="HOST:PORT", help="A Ray cluster's head. Default: a local Ray."
    )
    return count(address(command))


def _settings(_: click.Context, __: click.Parameter, given: list[str]) -> dict[str, str]:
    for text in given:
        if "=" not in text:
            raise click.BadParameter(f"expected KEY=VALUE, not {text!r}")
    return {key: value.strip() for key, _, value in (text.partition("=") for text in given)}


_set_option = click.option(
    "--set",
    "settings",
    multiple=True,
    callback=_settings,
    metavar="KEY=VALUE",
    help="In place of the file's value. A key may have its section, as in User.hidden=64.",
)


@glowpy.command("train")
@click.argument("job", metavar="JOB.ini", type=_PATH)
@click.option("--resume", is_flag=True, help="Go on from the latest checkpoint, if there is one.")
@_set_option
@_worker_options
@_json_option
def train_command(
    job: Path,
    settings: dict[str, str],
    resume: bool,
    workers: int | None,
    address: str | None,
    as_json: bool,
) -> None:
    """Train the network of a job file, and write it as ONNX."""
    from glowpy.cli.commands.train import train
    from glowpy.jobs.workers import Placement

    train(job, settings, resume, Placement.of(workers, address)).show(as_json)


@glowpy.command("tune")
@click.argument("job", metavar="JOB.ini", type=_PATH)
@click.option(
    "--trials",
    type=click.IntRange(min=1),
    default=20,
    metavar="N",
    help="In all, with earlier runs'. Default: 20.",
)
@_set_option
@_worker_options
@_json_option
def tune_command(
    job: Path,
    trials: int,
    settings: dict[str, str],
    workers: int | None,
    address: str | None,
    as_json: bool,
) -> None:
    """Search the ranges of a job's [Search] section. Run it again to go on."""
    from glowpy.cli.commands.tune import tune
    from glowpy.jobs.workers import Placement

    tune(job, settings, trials, Placement.of(workers, address)).show(as_json)


@glowpy.command("serve")
@model_flags("MODEL|BUNDLE...", refused=["state"])
@click.argument("others", nargs=-1, type=_PATH, metavar="")
@click.option(
    "--host", default="127.0.0.1", metavar="ADDRESS", help="Default: 127.0.0.1, this machine alone."
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    metavar="N",
    help="Default: 8000. 0 takes a free one.",
)
@click.option(
    "--token",
    envvar="GLOWPY_TOKEN",
    metavar="TEXT",
    help="What clients must give as a bearer token. Default: $GLOWPY_TOKEN.",
)
@click.option(
    "--max-batch",
    type=click.IntRange(min=1),
    default=32,
    metavar="N",
    help="The most rows to join, and the bound of an unbound batch. Default: 32.",
)
@click.option(
    "--max-queue",
    type=click.IntRange(min=1),
    default=256,
    metavar="N",
    help="The most requests that wait for a model. Default: 256.",
)
@click.option("--max-body", default="64MB", metavar="SIZE", help="Of a request. Default: 64MB.")
def serve_command(flags: ModelFlags, others: list[Path], **options: Any) -> None:
    """Serve models over HTTP, by the Open Inference Protocol."""
    from glowpy.cli.commands.serve import Service, serve

    serve(flags, others, Service(**options))


@glowpy.command("predict")
@model_flags("MODEL|BUNDLE|JOB.ini", refused=["state"])
@click.option("-o", "file", type=_PATH, metavar="FILE", help="An .npz, .npy or .csv file to write.")
@data_flags(required=False, has_default=True)
@click.option(
    "--batch-size",
    type=click.IntRange(min=1),
    metavar="N",
    help="Default: 32, or the nearest that the model takes.",
)
@click.option("--resume", is_flag=True, help="Go on from what a run that failed has kept.")
@click.option("--url", metavar="URL", help="A server, of whose models MODEL is then the name.")
@_worker_options
@_json_option
def predict_command(
    flags: ModelFlags, workers: int | None, address: str | None, as_json: bool, **options: Any
) -> None:
    """Run a model over a data set, in batches.

    With --labels, report the accuracy. A job's data is by default that of its [Evaluate] section.
    """
    from glowpy.cli.commands.predict import predict
    from glowpy.jobs.workers import Placement

    predict(flags, placement=Placement.of(workers, address), **options).show(as_json)


@glowpy.command("bench")
@model_flags("MODEL|BUNDLE", DEVICES)
@_input_option("seeded random numbers")
@click.option(
    "--runs", type=click.IntRange(min=1), metavar="N", help="Default: as many as fill a second."
)
@click.option("--per-layer", is_flag=True, help="Also time each kernel.")
@click.option(
    "--trace", type=_PATH, metavar="FILE", help="Write the kernels' times as a Chrome trace."
)
@_json_option
def bench_command(
    flags: ModelFlags,
    inputs: list[str],
    runs: int | None,
    per_layer: bool,
    trace: Path | None,
    as_json: bool,
) -> None:
    """Measure the latency of a model or a bundle."""
    from glowpy.cli.commands.bench import bench
    from glowpy.cli.tensors import blaming_random_inputs

    with blaming_random_inputs(not inputs):
        bench(flags, inputs, runs, per_layer, trace).show(as_json)


@glowpy.command("inspect")
@model_flags("MODEL|BUNDLE")
@click.option(
    "--stage",
    type=click.Choice(["graph", "lowered", "ir", "llvm", "asm"]),
    help="Print the model as it is at this stage of compiling.",
)
@click.option("--dot", type=_PATH, metavar="FILE", help="Draw the stage for Graphviz instead.")
@click.option(
    "--html",
    type=_PATH,
    metavar="FILE",
    help="Write a page with the graphs, passes, kernels, arena and times.",
)
@_input_option("seeded random numbers")
@click.option("--no-timing", is_flag=True, help="Leave the times out, and so run nothing.")
@_json_option
def inspect_command(
    flags: ModelFlags,
    stage: str | None,
    dot: Path | None,
    html: Path | None,
    inputs: list[str],
    no_timing: bool,
    as_json: bool,
) -> None:
    """Describe a model or a bundle.

    Show its inputs, outputs, operators and memory, or with --stage its whole text.
    """
    from glowpy.cli.commands.inspect import inspect, listing, write_dot, write_page

    if html and (stage or dot):
        raise click.UsageError("--html shows every stage, so it takes neither --stage nor --dot")
    if not html and (inputs or no_timing):
        raise click.UsageError("--input and --no-timing are for the times in --html")
    if html:
        report = write_page(flags, html, inputs, not no_timing)
    elif dot:
        report = write_dot(flags, stage or "graph", dot)
    else:
        report = listing(flags, stage) if stage else inspect(flags)
    report.show(as_json)


@glowpy.command("cache")
@click.argument("action", type=click.Choice(["show", "clear"]), default="show")
@click.option("--clear", is_flag=True, help="Remove every entry.")
@_json_option
def cache_command(action: str, clear: bool, as_json: bool) -> None:
    """Show or clear the compile cache."""
    from glowpy.cli.commands.cache import cache

    cache(clear or action == "clear").show(as_json)


@glowpy.command("cmake-dir")
def cmake_dir_command() -> None:
    """Print the folder in which CMake's find_package finds glowpy."""
    click.echo((Path(__file__).parents[2] / "bundle" / "templates").as_posix())


@glowpy.command(
    "model-compiler",
    context_settings={"ignore_unknown_options": True, "help_option_names": ["--help", "-help"]},
)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="FLAG...")
def model_compiler_command(arguments: list[str]) -> None:
    """Compile a model with the flags of Glow's model-compiler.

    \b
    glowpy model-compiler -backend=CPU -model=net.onnx -emit-bundle=build

    It writes Glow's files, and prints the `glowpy compile` command that does the same. A flag that
    cannot be honoured is an error that says what to use.
    """
    from glowpy.cli.glow.model_compiler import model_compiler

    def parse(words: list[str]) -> ModelFlags:
        return ModelFlags.taken_from(compile_command.make_context("glowpy compile", words).params)

    model_compiler(arguments, parse).show(as_json=False)
