"""What an x86 bundle asks of its CPU, and what it does on one that is too old."""

import pytest

from glowpy.errors import RunError, Status
from tests.compiling import Runner, assert_close
from tests.targets import models
from tests.targets.machines import usable, x86
from tests.targets.test_models import case


def on(*pairs):
    machines = [usable(x86(f"{cpu}-on-{emulated}", cpu, emulated)) for cpu, emulated in pairs]
    return pytest.mark.parametrize("machine", machines)


@on(("x86-64-v2", "Nehalem"), ("x86-64-v3", "Haswell"), ("alderlake", "Haswell"))
def test_a_float_bundle_runs_where_its_instructions_are(machine):
    function, arrays, sizes, expected = case(models.cnn, False)
    assert_close(machine.runner(function)(arrays, sizes), expected)


@on(
    ("x86-64-v2", "qemu64"),
    ("x86-64-v3", "SandyBridge"),
    ("x86-64-v3", "Haswell,-fma"),
    ("x86-64-v3", "Haswell,-xsave"),
    ("x86-64-v4", "Haswell"),
    ("alderlake", "Haswell"),
)
def test_an_int8_bundle_returns_the_error_where_they_are_not(machine):
    function, arrays, sizes, _ = case(models.cnn, True)
    with pytest.raises(RunError) as raised:
        machine.runner(function)(arrays, sizes)
    assert raised.value.status is Status.UNSUPPORTED_CPU


@pytest.mark.parametrize(
    ("triple", "cpu", "plain", "extension"),
    [
        ("x86_64-linux-gnu", "znver5", "x86-64-v4", "avx512vnni"),
        ("x86_64-linux-gnu", "alderlake", "x86-64-v3", "avxvnni"),
        ("aarch64-linux-gnu", "neoverse-v2", "generic", "dotprod i8mm"),
        ("aarch64-linux-gnu", "neoverse-n1", "generic", "dotprod"),
    ],
)
def test_a_bundle_asks_only_for_the_extensions_that_it_uses(triple, cpu, plain, extension):
    def needed(is_int8, cpu):
        return Runner(case(models.cnn, is_int8)[0], target=triple, cpu=cpu).engine.code.features

    assert needed(False, cpu) == needed(False, plain)
    assert needed(True, cpu) == (*needed(False, plain), *extension.split())
