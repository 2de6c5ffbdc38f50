"""A fixed sample of ONNX's node cases. `tools.conformance --backend cuda --emulate` runs all."""

import zlib

import pytest

from tests.c_programs import needs
from tests.cuda.emulating import gpu_or_emulation
from tools import conformance

pytestmark = needs("g++")

ONE_IN = 200


@pytest.mark.parametrize("order", ["forward", "reverse"])
def test_a_sample_of_the_node_cases(order):
    # By name, so that the sample stays as it is when onnx gains cases.
    sample = [
        case
        for case in conformance.cases()
        if zlib.crc32(f"{order} {case.name}".encode()) % ONE_IN == 0
    ]
    assert len(sample) > 5
    with gpu_or_emulation(order):
        outcomes = {case.name: conformance.run_case(case, "cuda") for case in sample}
    assert conformance.surprises(outcomes) == []


def test_writing_one_column_of_the_table_keeps_the_others(tmp_path, monkeypatch):
    document = tmp_path / "operators.md"
    document.write_text(f"Prose.\n{conformance.TABLE_HEADING}| Cases |\n")
    monkeypatch.setattr(conformance, "DOCUMENT", document)
    passing = {case.name: conformance.Outcome("passed") for case in conformance.cases()}
    failing = passing | {"test_abs": conformance.Outcome("crashed")}
    conformance.write_table({"cpu": passing, "cuda": failing})
    conformance.write_table({"cpu": passing})
    lines = document.read_text().splitlines()
    assert lines[0] == "Prose." and "| Cases | cpu | cuda |" in lines
    assert "| Crashed: unexplained | 0 | 1 |" in lines
    assert "| Abs | from 1 | converter | 1/1 | 0/1 |" in lines
