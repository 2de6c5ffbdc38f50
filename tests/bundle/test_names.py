"""Any name from a model or a file gives C that compiles."""

import re

import numpy as np
import pytest

import glowpy
from glowpy import UsageError
from glowpy.bundle import bundle_name
from glowpy.bundle.reserved import names_in_main
from glowpy.bundle.template import read_template
from glowpy.support.c_text import legalised
from tests.c_programs import CC, STRICT, Main, build_program, execute, needs

HOSTILE = [
    *("in:0", "in/0", "in_0", "0", "int", "größe"),
    *("in_0__1", "MEM_ALIGN", "0_ELEMENTS", "input_int", "verify", "H", "", "x" * 600),
    *('"; #error\n', "/* @NAME@ ??/", "back\\", "%s\u202e"),
]


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    module = glowpy.Module("NET")  # In capitals, so that functions and macros can collide.
    n = module.dim("in 0", 1, 4)
    total = sum(module.input(name, (n,)) * (i + 1) for i, name in enumerate(HOSTILE))
    module.define({"out*/1": total, "int": -total})
    folder = tmp_path_factory.mktemp("names") / "bundle"
    glowpy.compile(module).save(folder)
    return folder


@pytest.mark.parametrize(
    ("name", "legal"),
    [("gpu_0/data", "gpu_0_data"), ("x:0", "x_0"), ("495", "A495"), ("", "A"), ("ö", "__")],
)
def test_glows_rules(name, legal):
    assert legalised(name) == legal


def test_long_names_are_cut_and_stay_distinct():
    a, b = (legalised("x" * 600 + end) for end in "ab")
    assert a != b
    assert len(a) == 500
    assert "_trunc_" in a


def test_offsets_have_glows_names(bundle):
    macros = ["in_0", "in_0__1", "in_0__2", "A0", "int", "gr____e"]
    checks = [f"CHECK(NET_inputs()[{i}].offset == NET_{macro});" for i, macro in enumerate(macros)]
    checks += ['CHECK(glowpy_find_tensor(NET_outputs(), "out*/1")->offset == NET_out__1);']
    checks += ['CHECK(glowpy_find_tensor(NET_outputs(), "int")->offset == NET_int__1);']
    checks += ['CHECK(!glowpy_find_tensor(NET_inputs(), "in") && NET_MEM_ALIGN == 64);']
    execute(build_program(f"int main(void) {{ {' '.join(checks)} }}", bundle))


def test_c_finds_each_tensor_by_its_original_name(bundle):
    inputs = {name: np.full(3, i, np.float32) for i, name in enumerate(HOSTILE)}
    total = sum(i * (i + 1) for i in range(len(HOSTILE)))
    for executable in Main(bundle), glowpy.load_bundle(bundle):
        outputs = executable.run(inputs)
        assert outputs["out*/1"].tolist() == [total] * 3
        assert outputs["int"].tolist() == [-total] * 3


@pytest.mark.parametrize(
    "compiler",
    [(CC, "-xc", "-std=c99"), pytest.param(("c++", "-xc++", "-std=c++11"), marks=needs("c++"))],
    ids=["C99", "C++"],
)
def test_the_header_stands_alone(bundle, compiler):
    source = '#include "NET.h"\n#include "glowpy_threads.h"\n#include "NET.h"\n'
    execute(*compiler, *STRICT, "-fsyntax-only", f"-I{bundle}", "-", input=source)


@pytest.mark.parametrize(
    "name",
    ["int", "class", "main", "exp", "expf", "free", "_start", "size_t", "stdio", "features", "all"],
)
def test_a_name_that_c_has_taken(name):
    assert bundle_name(None, name) == f"model_{name}"
    with pytest.raises(UsageError, match=f"try 'model_{name}'"):
        bundle_name(name, "model")


@pytest.mark.parametrize("name", ["model", "test", "glow_tts", "exponent", "resnet50_v1"])
def test_a_name_that_is_free(name):
    assert bundle_name(name, "other") == bundle_name(None, name) == name


def test_every_function_that_the_c_files_use_is_taken():
    text = "".join(map(read_template, ("main.c", "runner.c", "glowpy_threads.h", "common.h")))
    code = re.sub(r'(?s)/\*.*?\*/|"(\\.|[^"])*"|->\w+', " ", text)
    called = set(re.findall(r"(?<![@\w])([a-z]\w*)\(", code)) - {"align", "aligned"}
    assert {"fopen", "read_exactly", "glowpy_threads_start"} < called
    assert [name for name in called if bundle_name(None, name) == name] == []


def test_no_name_in_the_program_ends_as_a_bundles_functions_do():
    endings = "inputs|outputs|dimensions|parallel|verify|weights|config|status_message|reset_state"
    assert not [name for name in names_in_main() if re.fullmatch(rf"\w+_({endings})", name)]
