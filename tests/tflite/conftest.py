import pytest

pytest.importorskip("ai_edge_litert")
pytest.importorskip("tflite_micro")
