"""The operator benchmark leaves no operator out."""

from glowpy.loaders.onnx.converters.registry import CONVERTERS
from tools.operators.__main__ import measure
from tools.operators.table import FAMILIES, WITHOUT_A_ROW


def test_every_operator_that_loads_has_a_row():
    cases = [case for family in FAMILIES.values() for case in family]
    timed = {node.operator for case in cases for node in case.root.nodes()}
    assert set(CONVERTERS) - timed == set(WITHOUT_A_ROW)
    assert len({case.name for case in cases}) == len(cases)


def test_a_row_is_timed_and_compared():
    row = measure("selection", FAMILIES["selection"][1], cpu=None, rounds=1)
    assert row.speed > 0 and not row.differs
