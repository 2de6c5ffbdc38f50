"""What a user can ask of the compiler. A field here is both a keyword and a flag.

It imports no NumPy, so that `--help` does not wait.
"""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import Field, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args, get_origin

from glowpy.errors import UsageError, check_choice
from glowpy.spelling import spelled
from glowpy.support.cores import usable_cores

Size: TypeAlias = int | tuple[int, int]
"""A fixed size, or the least and the greatest."""
Devices: TypeAlias = Sequence[str] | Mapping[str, int | str | None]
"""Names such as "cpu" or "cuda:1", best first, perhaps each with a limit such as "2GiB"."""
Precision: TypeAlias = Literal["float32", "float16", "bfloat16"]
Schema: TypeAlias = Literal[
    "asymmetric", "symmetric", "symmetric_with_uint8", "symmetric_with_power2_scale"
]

MODEL, NUMBERS, CODE, BUNDLE, DEVICES = "Model", "Numbers", "Code", "Bundle", "Devices"
"""The headings in `--help`. A command takes an option if it takes its group."""
PYTHON = "Python"
"""The group that no command takes."""


@dataclass(frozen=True)
class Option:
    group: str
    help: str
    metavar: str | None = None
    example: object = None
    """A value, which the help shows as its reader would type it."""
    flag: str | None = None
    """By default, the keyword with dashes."""
    parse: Callable[[str], object] = str
    """A value from a flag's text, or `ValueError`."""
    gathers: type[list[Any] | dict[str, Any]] | None = None
    """What a flag that may be repeated makes. For a dict, each is NAME=VALUE."""


def _option(group: str, help: str, default: object = None, **details: Any) -> Any:
    return field(default=default, metadata={Option: Option(group, help, **details)})


def part_of(options: object, kind: Any) -> dict[str, Any]:
    """The values of those options that one of the classes below declares."""
    return {each.name: getattr(options, each.name) for each in fields(kind)}


def _size(text: str) -> Size:
    match = re.fullmatch(r"\s*([0-9]+)(?:\.\.([0-9]+))?\s*", text)
    if not match:
        raise ValueError(f"{text!r} is not a size such as 8, or a range such as 1..8")
    return (int(match[1]), int(match[2])) if match[2] else int(match[1])


def _shape(text: str) -> list[Size]:
    return [_size(size) for size in text.split(",")] if text else []


def _natural(text: str) -> int:
    if not text.strip().isdecimal():
        raise ValueError(f"{text!r} is not an integer from zero up")
    return int(text)


def _count(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise ValueError(f"{text!r} is not a positive integer")
    return int(text)


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """Which function of the model is meant, and at which sizes."""

    init_net: str | os.PathLike[str] | None = _option(
        MODEL,
        "A Caffe2 model's weights, if its nets have unusual names.",
        metavar="FILE",
        parse=Path,
    )
    shapes: Mapping[str, Sequence[Size]] | None = _option(
        MODEL,
        "An input's shape. A size may be a range. It also makes an input of one with a default.",
        metavar="INPUT=SIZE,...",
        example={"x": [(1, 8), 3, 224, 224]},
        flag="--shape",
        parse=_shape,
        gathers=dict,
    )
    dtypes: Mapping[str, Any] | None = _option(
        MODEL,
        "An input's element type, where the model does not say.",
        metavar="INPUT=TYPE",
        example={"ids": "int32"},
        flag="--dtype",
        gathers=dict,
    )
    dims: Mapping[str, Size] | None = _option(
        MODEL,
        "A named dimension, fixed or bounded.",
        metavar="NAME=SIZE",
        example={"seq": (1, 512)},
        flag="--dim",
        parse=_size,
        gathers=dict,
    )
    batch: Size | None = _option(
        MODEL,
        "The batch, fixed or bounded, even of a model that was exported with a fixed one.",
        metavar="SIZE",
        example=(1, 8),
        parse=_size,
    )
    outputs: Sequence[str] | None = _option(
        MODEL,
        "Tensors to compute, intermediate ones too, in place of the model's outputs.",
        metavar="TENSOR",
        flag="--output",
        gathers=list,
    )
    state: Mapping[str, str] | None = _option(
        MODEL,
        "An output that becomes the next call's input. Both names may have a *. "
        "It may grow along an axis whose size is a range from 0.",
        metavar="OUTPUT=INPUT",
        example={"h_next": "h"},
        gathers=dict,
    )
    kv_cache: int | None = _option(
        MODEL,
        "Keep a decoder's past as state, for so many tokens, and derive its mask and positions.",
        metavar="N",
        parse=_count,
    )
    all_logits: bool = _option(
        MODEL, "With a cache, give the logits of every position, not only the last.", default=False
    )
    encoder: Any = _option(
        MODEL,
        "With a cache, the decoder's encoder, which becomes a second entry.",
        metavar="MODEL",
        parse=Path,
    )
    example_inputs: Any = _option(PYTHON, "For a PyTorch module, a tuple of its arguments.")
    seed: int | None = _option(
        MODEL,
        "Where a counter starts that is state, so that random operators draw anew on each run.",
        metavar="N",
        parse=_natural,
    )


@dataclass(frozen=True, kw_only=True)
class NumberOptions:
    """Which numbers it computes with."""

    precision: Precision = _option(
        NUMBERS,
        "The type of weights, and of the tensors between layers. Sums stay float32.",
        default="float32",
    )
    quantize_weights: Literal["int4", "int8"] | None = _option(
        NUMBERS, "Store matrices in blocks of 32, and round their inputs to int8 by block."
    )
    profile: Any = _option(
        NUMBERS,
        "Quantise to int8, with the ranges from calibration; or else refine quantised weights.",
        metavar="FILE.json",
        parse=Path,
    )
    schema: Schema = _option(
        NUMBERS, "How a range becomes int8.", default="asymmetric", metavar="NAME"
    )
    keep_float: Sequence[str] = _option(
        NUMBERS,
        "Operators and nodes that stay float.",
        default=(),
        metavar="OPERATOR|NODE",
        example=["Conv", "/head/*"],
        gathers=list,
    )
    integer_inputs: bool = _option(NUMBERS, "Take int8 in place of float inputs.", default=False)
    integer_outputs: bool = _option(NUMBERS, "Give int8 in place of float outputs.", default=False)


@dataclass(frozen=True, kw_only=True)
class CodeOptions:
    """Those that a backend reads just as they were given, in its `BuildOptions`."""

    target: str | None = _option(CODE, "An LLVM triple. Default: this machine's.", metavar="TRIPLE")
    optimize: Literal["speed", "size"] = _option(
        CODE, "size allows no transform that grows the weights.", default="speed"
    )
    plain_arithmetic: bool = _option(
        CODE, "Use neither of Winograd's methods, and round no activations by block.", default=False
    )
    entry: str | None = _option(
        CODE,
        "The entry function's name; or, of a bundle that has several, the one to use.",
        metavar="NAME",
    )
    share_arena: bool = _option(
        BUNDLE,
        "Put inputs, outputs and activations in one region. A call spoils its inputs.",
        default=False,
    )
    embed_weights: bool = _option(BUNDLE, "Put the weights inside the object file.", default=False)
    weights_text: bool = _option(
        BUNDLE, "Also write the weights as a C initialiser.", default=False
    )
    bundle_api: Literal["static", "dynamic"] = _option(
        BUNDLE,
        "dynamic adds a symbol table, from which a program learns the layout.",
        default="static",
    )
    instrument_ir: bool = _option(BUNDLE, "Call the application around each step.", default=False)


@dataclass(frozen=True, kw_only=True)
class CompileOptions(CodeOptions, NumberOptions, ModelOptions):
    backend: str | None = _option(CODE, "cpu (the default), cuda or interpreter.", metavar="NAME")
    cpu: str | Sequence[str] | None = _option(
        CODE,
        "The CPU, such as x86-64-v3; default: this machine's. From a list of CPUs, "
        "the bundle picks at run time. For cuda, such as sm_90.",
        metavar="NAME[,...]",
    )
    threads: int | None = _option(
        CODE, "The most threads to use. Default: this machine's cores.", metavar="N", parse=_count
    )
    memory_limit: int | str | None = _option(
        CODE,
        "The most memory for activations, such as 1.5MB or 64KiB. Layers are split to fit.",
        metavar="SIZE",
    )
    no_cache: bool = _option(CODE, "Neither read nor write the compile cache.", default=False)
    name: str | None = _option(BUNDLE, "The C prefix. Default: the file's stem.", metavar="NAME")
    devices: Devices | None = _option(
        DEVICES,
        "Where to run, each perhaps with a limit on memory. Give several, best first, to split.",
        metavar="NAME[=LIMIT]",
        example={"cuda:0": "8GiB", "cpu": None},
        flag="--device",
        gathers=dict,
    )
    placement: Mapping[str, str] | None = _option(
        DEVICES,
        "One of the devices, for the nodes whose names match.",
        metavar="PATTERN=DEVICE",
        example={"/head/*": "cpu"},
        flag="--place",
        gathers=dict,
    )

    def __post_init__(self) -> None:
        for each in FIELDS.values():
            given = getattr(self, each.name)
            if (choices := choices_of(each)) and given is not each.default:
                check_choice(each.name, given, choices)

    @property
    def backend_name(self) -> str:
        return "cpu" if self.backend is None else self.backend

    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        values = ((each, getattr(self, each.name)) for each in FIELDS.values())
        return {each.name: value for each, value in values if value != each.default}


FIELDS = {each.name: each for each in fields(CompileOptions)}


def choices_of(option: Field[Any]) -> tuple[str, ...]:
    kinds = (option.type, *get_args(option.type))
    return next((get_args(kind) for kind in kinds if get_origin(kind) is Literal), ())


def help_for(option: Field[Any]) -> str:
    """In the current spelling."""
    declared: Option = option.metadata[Option]
    sentences = [declared.help]
    if choices_of(option) and declared.metavar:
        sentences.append(f"One of {', '.join(choices_of(option))}.")
    if declared.example:
        sentences.append(f"As in {spelled(option.name, declared.example)}")
    return " ".join(sentences)


def cpu_list(cpu: str | Sequence[str] | None) -> str | None:
    """A user's name or names, as `BuildOptions.cpu` holds them."""
    if cpu is None or isinstance(cpu, str):
        return cpu
    if not isinstance(cpu, Sequence) or not cpu or not all(isinstance(n, str) for n in cpu):
        raise UsageError(f"cpu must be a name or a list of names, not {cpu!r}")
    return ",".join(cpu)


def thread_count(requested: int | None) -> int:
    """The user's choice, or else the number of cores that this process may run on."""
    if requested is None:
        return usable_cores()
    if not isinstance(requested, int) or requested < 1:
        raise UsageError(f"threads must be a positive integer, not {requested!r}")
    return requested
