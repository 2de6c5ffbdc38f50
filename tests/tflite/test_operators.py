"""Each operator in each type, against TFLite Micro and LiteRT."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType

from glowpy.frontend import SizedModel
from glowpy.loaders.tflite.converters import CONVERTERS
from glowpy.options import ModelOptions
from tests.compiling import Runner, assert_close
from tests.targets.machines import on_each
from tests.tflite import oracles
from tests.tflite.cases import CASES, written

# What test_models.py covers.
WHOLE_MODELS = {
    *("IF", "WHILE", "CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "DENSIFY"),
    *("STABLEHLO_COMPOSITE", "WHERE", "BROADCAST_ARGS"),
    *("TFLite_Detection_PostProcess", "Convolution2DTransposeBias"),
}


def having(letter):
    return [name for name, case in CASES.items() if letter in case.types.lower()]


def function_of(contents):
    return SizedModel.open(contents, ModelOptions()).guessing()


@pytest.mark.parametrize("name", CASES)
def test_the_interpreter_agrees_with_its_oracle(name):
    for kind in CASES[name].types.split():
        contents, calls = written([name], kind[0]).finished()
        oracle = oracles.litert if kind[0].isupper() else oracles.micro
        if kind == "X":
            oracle = partial(oracles.litert, kernels=OpResolverType.BUILTIN)
        for ours, theirs in zip(
            oracles.ours(contents, calls), oracle(contents, calls), strict=True
        ):
            for y, wanted in zip(ours, theirs, strict=True):
                assert (y.dtype, y.shape) == (wanted.dtype, wanted.shape), kind
                most = 1e-4 if y.dtype.kind == "f" else "~" in kind
                np.testing.assert_allclose(y * 1.0, wanted * 1.0, 0, most, err_msg=kind)


def test_every_converter_has_a_case():
    models = (
        SizedModel.open(written([name], case.types[0]).file.contents(), ModelOptions())
        for name, case in CASES.items()
    )
    kinds = {kind for model in models for kind in model.model.outline().operators}
    assert CONVERTERS.keys() - kinds == WHOLE_MODELS


def assert_agrees(make_runner, names, letter):
    writer = written(names, letter)
    function = function_of(writer.file.contents())
    given = iter(writer.drawn(*each) for each in writer.ranges)
    arrays = [next(given, np.ones(x.shape, x.dtype)) for x in function.inputs]
    assert_close(make_runner(function)(arrays), function.evaluate(arrays))


@pytest.mark.parametrize("letter", "fbsu")
def test_the_cpu_gives_the_same(letter):
    names = [name for name in having(letter) if f"{letter}~" not in CASES[name].types.lower()]
    assert_agrees(Runner, names, letter)


LAYERS = "conv", "depthwise", "dense", "average", "max pool", "add alike", "mul", "softmax", "mean"


@on_each(["cortex-m0", "cortex-m4", "cortex-m55", "aarch64", "dotprod", "i8mm"])
def test_other_machines_give_the_same_bits(machine):
    assert_agrees(machine.runner, [name for name in having("b") if name.startswith(LAYERS)], "b")


@on_each(["aarch64", "i8mm"])
def test_one_bundle_serves_arm_cores_with_and_without_dot_products(machine):
    both = replace(machine, cpu="cortex-a53,neoverse-v1")
    assert_agrees(both.runner, ["conv", "depthwise", "dense"], "b")
    code = both.runner(function_of(written(["conv"], "b").file.contents())).engine.code
    assert [level.features for level in code.levels] == [("dotprod",), ()]
