"""ONNX Runtime and OpenVINO behind one interface, set up for a like-for-like comparison."""

import logging
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from importlib import metadata
from io import StringIO
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx

from tools.zoo.inputs import Shapes, Tensors

# Both can report usage from the moment they are imported. OpenVINO falls back on a stub when its
# telemetry package cannot be imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import onnxruntime as onnxruntime  # noqa: E402

Runner = Callable[[Tensors], Tensors]
"""Takes a model's inputs by name, and returns new arrays by name, in the model's order."""

ONNX_RUNTIME = "ONNX Runtime"
OPENVINO = "OpenVINO"
LITERT = "LiteRT"
_PACKAGES = {ONNX_RUNTIME: "onnxruntime", OPENVINO: "openvino", LITERT: "ai-edge-litert"}

_LOG_ERRORS_ONLY = 3


def version_of(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "(not installed)"


def versions() -> dict[str, str]:
    return {peer: version_of(package) for peer, package in _PACKAGES.items()}


def onnxruntime_runner(
    path: Path, threads: int = 1, shapes: Shapes | None = None, optimised: bool = True
) -> Runner:
    """Load a model into ONNX Runtime, specialised to `shapes` if they are given."""
    options = onnxruntime.SessionOptions()
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = threads
    options.log_severity_level = _LOG_ERRORS_ONLY
    for dimension, size in named_dimensions(path, shapes or {}).items():
        options.add_free_dimension_override_by_name(dimension, size)
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


def quantize_with_onnxruntime(
    model: Path, result: Path, samples: Iterable[Tensors], form: str = "QDQ", method: str = "MinMax"
) -> Path:
    """With uint8 activations and int8 weights by channel, which is its fast path on x86."""
    from onnxruntime import quantization

    remaining = iter(samples)
    logging.disable(logging.WARNING)
    with redirect_stdout(StringIO()):
        quantization.quantize_static(
            onnx.load(model),
            result,
            SimpleNamespace(get_next=lambda: next(remaining, None)),
            quant_format=quantization.QuantFormat[form],
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            calibrate_method=quantization.CalibrationMethod[method],
        )
    return result


def openvino_runner(path: Path, threads: int = 1, shapes: Shapes | None = None) -> Runner:
    """Load a model into OpenVINO, specialised to `shapes` if they are given."""
    import openvino  # The tests use this file, and do not have it.

    core = openvino.Core()
    model = core.read_model(path)
    if shapes:
        model.reshape({name: openvino.PartialShape(list(shape)) for name, shape in shapes.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        # Left alone, it computes in bfloat16 where the CPU can.
        "INFERENCE_PRECISION_HINT": "f32",
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    names = [output.any_name for output in model.outputs]
    return lambda inputs: dict(
        zip(names, request.infer(inputs, share_inputs=True).values(), strict=True)
    )


def relative_error(actual: Tensors, expected: Tensors) -> float:
    """Return the worst difference in any output, as a share of that output's largest magnitude.

    A missing output, a wrong shape or a NaN counts as an infinite error.
    """
    worst = 0.0
    for name, reference in expected.items():
        if name not in actual or actual[name].shape != reference.shape:
            return np.inf
        reference = reference.astype(np.float64)
        difference = np.abs(actual[name] - reference).max(initial=0.0)
        if not np.isfinite(difference):
            return np.inf
        worst = max(worst, difference / (np.abs(reference).max(initial=0.0) or 1.0))
    return float(worst)


def named_dimensions(path: Path, shapes: Shapes) -> dict[str, int]:
    """Return the size that `shapes` gives each of the model's symbolic dimensions."""
    sizes: defaultdict[str, set[int]] = defaultdict(set)
    for value in onnx.load(path, load_external_data=False).graph.input:
        dimensions = value.type.tensor_type.shape.dim
        for dimension, size in zip(dimensions, shapes.get(value.name, ()), strict=False):
            if dimension.dim_param:
                sizes[dimension.dim_param].add(size)
    # Some exporters give unrelated dimensions one name, such as "?".
    return {name: found.pop() for name, found in sizes.items() if len(found) == 1}
