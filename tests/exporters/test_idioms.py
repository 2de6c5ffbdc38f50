"""A sample of tools/idioms."""

import pytest

SAMPLE = (
    *("squeeze_then_softmax", "unbind", "pad_or_crop", "rows_by_mask", "late_broadcast"),
    *("embedding_bag", "multi_head", "script_append_prefixes", "script_branch_to_two_ranks"),
)


@pytest.mark.parametrize(
    ("name", "exporter"),
    [
        *((name, "torchscript") for name in SAMPLE),
        *((name, "dynamo") for name in ("unbind", "embedding_bag", "causal_attention")),
    ],
)
def test_idiom(name, exporter, monkeypatch, tmp_path):
    pytest.importorskip("torch")
    pytest.importorskip("onnxscript")
    from tools.idioms.trial import attempt

    monkeypatch.setenv("GLOWPY_ZOO", str(tmp_path))
    outcome = attempt(name, exporter)
    assert (outcome.verdict, outcome.detail) == ("agrees", "")
    assert outcome.compared > 2
