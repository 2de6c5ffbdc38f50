"""The targets that are models. One that loads goes through the passes, and some go further."""

import copy
import tempfile
from functools import cache
from pathlib import Path
from random import Random
from typing import Any

import onnx
import onnx.printer
from google.protobuf import json_format, text_format

from glowpy.backend import BuildOptions
from glowpy.compiler.compiler import Compiler
from glowpy.frontend import SizedModel
from glowpy.graph import Symbol
from glowpy.graph.text import function_text
from glowpy.loaders.caffe2.converters import CONVERTERS
from glowpy.loaders.caffe2.schema import NetDef
from glowpy.options import ModelOptions
from tests.caffe2.nets import arrays_in, described, unpack_cases
from tools.fuzz import seeds
from tools.fuzz.mutations import (
    LARGE,
    SMALL,
    mutate_bytes,
    mutate_message,
    mutate_object,
    mutate_text,
)
from tools.fuzz.onnx_mutations import mutate_model

PLANNED, GENERATED = "planned", "generated"

_SHARE_GENERATED = 0.1
_LARGEST_NET = 20_000
_CAFFE2_FILES = ("predict_net.pb", "init_net.pb")


def onnx_structure(rng: Random, folder: Path) -> str:
    model = onnx.ModelProto.FromString(rng.choice(seeds.own_models()).SerializeToString())
    mutate_model(rng, model)
    return _compile_onnx(rng, folder, model.SerializeToString())


def onnx_operators(rng: Random, folder: Path) -> str:
    model = onnx.ModelProto.FromString(rng.choice(rng.choice(seeds.operator_cases())))
    mutate_model(rng, model)
    return _compile_onnx(rng, folder, model.SerializeToString())


def onnx_bytes(rng: Random, folder: Path) -> str:
    data = rng.choice(seeds.own_models()).SerializeToString()
    return _compile_onnx(rng, folder, mutate_bytes(rng, data))


def onnx_text(rng: Random, folder: Path) -> str:
    text = rng.choice([onnx.printer.to_text, str, json_format.MessageToJson])
    return _compile_onnx(rng, folder, mutate_text(rng, text(rng.choice(seeds.written_models()))))


def _compile_onnx(rng: Random, folder: Path, data: bytes) -> str:
    (folder / seeds.EXTERNAL_FILE).write_bytes(seeds.EXTERNAL_BYTES)
    (folder / "model.onnx").write_bytes(data)
    return _compile(rng, folder, SizedModel.open(folder / "model.onnx", ModelOptions()))


@cache
def caffe2_cases() -> list[tuple[list[bytes], dict]]:
    """Each has its two nets, and the keywords that describe its inputs."""
    with tempfile.TemporaryDirectory() as folder:
        cases = [
            ([(c / n).read_bytes() for n in _CAFFE2_FILES], described(arrays_in(c / "inputs.npz")))
            for c in sorted(unpack_cases(Path(folder)).iterdir())
            if (c / _CAFFE2_FILES[0]).exists()
        ]
    return [case for case in cases if sum(map(len, case[0])) < _LARGEST_NET]


def caffe2(rng: Random, folder: Path) -> str:
    nets, inputs = rng.choice(caffe2_cases())
    nets, shapes = list(nets), dict(inputs["shapes"])
    which = rng.random() < 0.3 and len(nets[1]) > 40
    net = NetDef.FromString(nets[which])
    match rng.choices(["bytes", "text", "operator", "shape", "fields"], [2, 1, 1, 2, 6])[0]:
        case "bytes":
            nets[which] = mutate_bytes(rng, nets[which])
        case "text":
            nets[which] = mutate_text(rng, text_format.MessageToString(net) + "name: 'net'")
        case "operator" if net.op:
            rng.choice(net.op).type = rng.choice(sorted(CONVERTERS)).encode()
            nets[which] = net.SerializeToString()
        case "shape" if shapes:
            name = rng.choice(sorted(shapes))
            at, size = rng.randint(0, len(shapes[name])), abs(rng.choice(SMALL + LARGE))
            new = rng.choice([[], [size], [size], [(0, size)], [1, size]])
            shapes[name] = (*shapes[name][:at], *new, *shapes[name][at + 1 :])
        case _:
            arguments = [argument for op in net.op for argument in op.arg]
            for _ in range(rng.choice([1, 1, 2, 3])):
                mutate_message(rng, rng.choice([net, *rng.sample(arguments, bool(arguments))]))
            nets[which] = net.SerializeToString()
    for name, data in zip(_CAFFE2_FILES, nets, strict=True):
        (folder / name).write_bytes(data)
    if rng.random() < 0.1:
        return _compile(rng, folder, SizedModel.open(folder, ModelOptions()))
    return _compile(
        rng, folder, SizedModel.open(folder, ModelOptions(shapes=shapes, dtypes=inputs["dtypes"]))
    )


@cache
def tflite_files() -> list[Any]:
    from tests.tflite import cases, networks  # They need LiteRT's classes.

    whole = networks.branches, networks.loop, networks.running_sum, networks.sparse
    files = [*(write() for write in whole), networks.detector(max_classes_per_detection=1)] * 8
    for name, case in cases.CASES.items():
        files += [cases.written([name], kind[0]).file for kind in case.types.split()[:2]]
    return files


def tflite_fields(rng: Random, folder: Path) -> str:
    file = copy.deepcopy(rng.choice(tflite_files()))
    for _ in range(rng.choice([1, 1, 2])):
        mutate_object(rng, file.model)
    try:
        data = file.contents()
    except (TypeError, OverflowError):  # The number does not fit its field.
        return tflite_fields(rng, folder)
    return _compile_tflite(rng, folder, data)


def tflite_bytes(rng: Random, folder: Path) -> str:
    return _compile_tflite(rng, folder, mutate_bytes(rng, rng.choice(tflite_files()).contents()))


def _compile_tflite(rng: Random, folder: Path, data: bytes) -> str:
    (folder / "model.tflite").write_bytes(data)
    return _compile(rng, folder, SizedModel.open(folder / "model.tflite", ModelOptions()))


def _compile(rng: Random, folder: Path, model: SizedModel) -> str:
    """As `glowpy compile` does, with the bounds that a user would be asked for."""
    model = model.verified().unified().deduced()
    ranges = {s: Symbol(s.name, rng.choice([0, 1]), rng.choice([1, 9])).dim for s in model.unbound}
    model = model.bind(ranges)
    function = model.guessing()
    function_text(function)
    compiler = Compiler(
        rng.choice(["cpu"] * 4 + ["cuda"]), BuildOptions(threads=rng.choice([1, 4]))
    )
    program = compiler.plan(function)
    if rng.random() >= _SHARE_GENERATED:
        return PLANNED
    compiler.build(program, model.guessed).save(folder / "bundle")
    return GENERATED
