"""ONNX Runtime's Python interface, for programs that `import glowpy.onnxruntime as ort`."""

from glowpy.onnxruntime.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from glowpy.onnxruntime.session import PROVIDER, InferenceSession, ModelMetadata, NodeArg
from glowpy.onnxruntime.values import IOBinding, OrtValue

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]

__version__ = "1.32.0"
"""The release whose interface this follows."""


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_device() -> str:
    return "CPU"


def _ignore(*arguments: object, **keywords: object) -> None:
    """glowpy has no such thing to set."""


get_all_providers = get_available_providers
disable_telemetry_events = preload_dlls = _ignore
set_default_logger_severity = set_default_logger_verbosity = _ignore
