"""`glowpy model-compiler`: Glow's command line, translated into that of `glowpy compile`."""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from glowpy.bundle.contents import STEP_INFO_SUFFIX
from glowpy.cli.commands.compile import compile_bundle
from glowpy.cli.commands.inspect import listing
from glowpy.cli.flags import ModelFlags
from glowpy.cli.glow.flags import GlowFlags
from glowpy.cli.glow.targets import target_and_cpu
from glowpy.cli.output import Report
from glowpy.errors import UsageError
from glowpy.support.files import write_file

_INPUT = re.compile(r"(?P<name>[^,]+)(?:,\s*(?P<type>\w+)\s*,[^\[]*\[(?P<shape>[\d,\s]*)\]\s*)?")
_TYPES = {"float": "float32"} | {t: t for t in ("float16", "bfloat16", "int32", "int64", "bool")}
_STAGES = {"dump-graph": "lowered", "dump-ir": "ir", "dump-llvm-ir": "llvm", "dump-llvm-asm": "asm"}
# Glow's kinds of node, where --keep-float does not know them by that name.
_OPERATORS = {
    **dict.fromkeys(("BatchMatMul", "RowwiseQuantizedFullyConnected"), "MatMul"),
    **dict.fromkeys(("Convolution3D", "ChannelwiseQuantizedConvolution"), "Conv"),
    "BatchedAdd": "Add",
    "AvgPool": "AveragePool",
    "BatchedReduceMean": "ReduceMean",
}
# For messages that name our flags.
_SPELLINGS = {
    "--dim": "-onnx-define-symbol=NAME,SIZE",
    "--shape": "-model-input=NAME,TYPE,[SIZE,...]",
    "--cpu": "-mcpu",
    "--profile": "-load-profile",
    "--keep-float": "-keep-original-precision-for-nodes",
}


def model_compiler(arguments: Sequence[str], parse: Callable[[list[str]], ModelFlags]) -> Report:
    """`parse` reads the arguments of `glowpy compile`."""
    given = GlowFlags(arguments)
    words = translate(given)
    flags, folder = parse(list(words)), Path(given["emit-bundle"])
    try:
        dumps = [listing(flags, stage) for name, stage in _STAGES.items() if given[name]]
        assembly = listing(flags, "asm").fields["text"] if given["llvm-save-asm"] else None
        # The folder may be a build's own, or be searched for sources.
        report = compile_bundle(flags, folder, with_starters=False)
    except UsageError as error:
        raise UsageError("\n".join([str(error), *_hints(str(error))])) from error
    report.add("", _hints(" ".join(report.fields["notes"])))

    name = report.fields["name"]
    if assembly:
        write_file(folder / f"{name}.s", assembly.encode())
    if flags.instrument_ir:
        write_file(Path("instrument-ir.info"), (folder / (name + STEP_INFO_SUFFIX)).read_bytes())
    report.add("Same as", [shlex.join(["glowpy", "compile", *words])])
    report.lines[:0] = [line for dump in dumps for line in dump.lines]
    return report


def _hints(message: str) -> list[str]:
    return [f"Here {ours} is {glows}." for ours, glows in _SPELLINGS.items() if ours in message]


def translate(given: GlowFlags) -> list[str]:
    """The arguments of `glowpy compile` that do the same."""
    models = given.each("model")
    if len(models) not in (1, 2) or not given["emit-bundle"]:
        raise UsageError(
            "give -emit-bundle=FOLDER and -model=PATH, which for Caffe2 is a folder or is given "
            "twice: the predict net, then the init net"
        )
    if len(models) == 2 and not given["network-name"]:
        raise UsageError("with two -model paths, give -network-name too")
    path, *init_net = map(Path, models)
    target, cpu = target_and_cpu(given)
    options = [
        *(("init-net", str(file)) for file in init_net),
        ("name", given["network-name"] or (path if path.name else path.resolve()).stem),
        ("entry", given["main-entry-name"]),
        *(option for text in given.each("model-input") for option in _input(text)),
        *map(_symbol, given.each("onnx-define-symbol")),
        *(("target", target), ("cpu", cpu), ("threads", "1")),
        ("bundle-api", given["bundle-api"]),
        *_numerics(given),
    ]
    switches = {
        "--weights-text": given["bundle-api"] != "dynamic",
        "--instrument-ir": given["instrument-ir"],
        "--integer-inputs": given["convert-placeholders"] and given["load-profile"],
        "--integer-outputs": given["convert-placeholders"] and given["load-profile"],
    }
    return [
        *(f"./{path}" if str(path).startswith("-") else str(path), "-o", given["emit-bundle"]),
        *(word for name, value in options if value for word in (f"--{name}", value)),
        *filter(switches.get, switches),
    ]


def _input(text: str) -> list[tuple[str, str]]:
    match = _INPUT.fullmatch(text)
    if not match:
        raise UsageError(f"-model-input={text} is not of the form NAME,TYPE,[SIZE,...]")
    name, type, shape = match["name"], match["type"] or "float", match["shape"]
    if type not in _TYPES:
        raise UsageError(
            f"cannot honour the type {type!r} of -model-input, but only {', '.join(_TYPES)}; for "
            "int8, give a float input with -load-profile and -convert-placeholders"
        )
    sizes = "1" if shape is None else "".join(shape.split())
    return [("shape", f"{name}={sizes}"), ("dtype", f"{name}={_TYPES[type]}")]


def _symbol(text: str) -> tuple[str, str]:
    match = re.fullmatch(r"(.+),\s*([0-9]+)\s*", text)
    if not match:
        raise UsageError(f"-onnx-define-symbol={text} is not of the form NAME,SIZE")
    return "dim", f"{match[1]}={match[2]}"


def _numerics(given: GlowFlags) -> Iterator[tuple[str, str]]:
    """As in Glow, flags that tune a conversion do nothing without it."""
    if profile := given["load-profile"]:
        _refuse_glows_profile(Path(profile))
        yield from (("profile", profile), ("schema", given["quantization-schema"]))
    if given["convert-to-fp16"]:
        if given["convert-placeholders"] and not profile:
            raise UsageError(
                "cannot honour -convert-placeholders with -convert-to-fp16: under "
                "`glowpy compile --precision`, inputs and outputs keep the model's types"
            )
        yield "precision", "bfloat16" if given["fp16-format"] == "bfloat16" else "float16"
    if profile or given["convert-to-fp16"]:
        for kind in given.listed("keep-original-precision-for-nodes"):
            yield "keep-float", _OPERATORS.get(kind, kind)


def _refuse_glows_profile(path: Path) -> None:
    if path.is_file() and re.search(rb"(?m)^(- )?NodeOutputName:", path.read_bytes()):
        raise UsageError(
            f"{path} is Glow's profile, which names Glow's own nodes. Write ours with "
            "`glowpy calibrate MODEL --data SAMPLES -o ranges.json`, and give that to -load-profile"
        )
