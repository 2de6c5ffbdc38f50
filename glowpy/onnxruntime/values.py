"""Tensors in ONNX Runtime's wrapper, and runs whose tensors are bound beforehand."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from glowpy.errors import UnsupportedError
from glowpy.graph import Array


def type_name(element: str) -> str:
    return f"tensor({ {'float32': 'float', 'float64': 'double'}.get(element, element) })"


class OrtValue:
    def __init__(self, array: Array) -> None:
        self._array = array

    @staticmethod
    def ortvalue_from_numpy(array: Array, device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        _require_cpu(device_type)
        return OrtValue(array)

    def numpy(self) -> Array:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return type_name(self._array.dtype.name)

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True

    def update_inplace(self, array: ArrayLike) -> None:
        np.copyto(self._array, array)


class IOBinding:
    def __init__(self, session: object = None) -> None:
        self.inputs: dict[str, Array | OrtValue] = {}
        self.outputs: dict[str, OrtValue | None] = {}
        self.results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, array: Array) -> None:
        self.inputs[name] = array

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.inputs[name] = ortvalue

    def bind_output(self, name: str, device_type: str = "cpu", device_id: int = 0) -> None:
        _require_cpu(device_type)
        self.outputs[name] = None

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self.outputs[name] = ortvalue

    def clear_binding_inputs(self) -> None:
        self.inputs.clear()

    def clear_binding_outputs(self) -> None:
        self.outputs.clear()

    def get_outputs(self) -> list[OrtValue]:
        return self.results

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [y.numpy().copy() for y in self.results]


def _require_cpu(device: str) -> None:
    if device != "cpu":
        raise UnsupportedError(f"glowpy.onnxruntime has no device {device!r}")
