"""InferenceSession."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from glowpy.compiler.shelf import Shelf
from glowpy.compiling import compile_with
from glowpy.errors import UsageError
from glowpy.graph import Array
from glowpy.onnxruntime.options import RunOptions, SessionOptions, compile_keywords
from glowpy.onnxruntime.values import IOBinding, OrtValue
from glowpy.options import CompileOptions

PROVIDER = "CPUExecutionProvider"


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **keywords: Any,
    ) -> None:
        if unknown := keywords.keys() - {"disabled_optimizers", "enable_fallback"}:
            raise UsageError(f"glowpy cannot honour {min(unknown)}")
        self.set_providers(providers)
        self._options = sess_options or SessionOptions()
        options = CompileOptions(**compile_keywords(self._options))
        shelf = Shelf(path_or_bytes, options)
        if not (declared := shelf.recall("declarations")):
            from glowpy.onnxruntime.declarations import declarations  # It imports onnx.

            declared = declarations(path_or_bytes, options.dims or {})
        self._declared = declared
        self._names = [y["name"] for y in declared["outputs"]]
        self._types = {x["name"]: x["type"] for x in declared["inputs"] + declared["defaults"]}
        self._run: Callable[[Mapping[str, Any]], Mapping[str, Any]]
        if all(x["type"].startswith("tensor") for x in declared["inputs"] + declared["outputs"]):
            self._run = compile_with(path_or_bytes, options, shelf).run
        else:
            from glowpy.onnxruntime.declarations import with_sequences

            self._run = with_sequences(path_or_bytes, self._names, options.threads)
        shelf.remember("declarations", declared)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        if run_options and run_options.terminate:
            raise UsageError("the run's options ask it to terminate")
        for name in output_names or ():
            if name not in self._names:
                raise UsageError(f"there is no output {name!r}; the model has {self._names}")
        feed = {
            name: x if type(x) is np.ndarray else self._as_array(name, x)
            for name, x in input_feed.items()
        }
        results = self._run(feed)
        return [results[name] for name in output_names or self._names]

    def _as_array(self, name: str, x: Any) -> Any:
        """Python's lists take the type of their input."""
        if isinstance(x, OrtValue):
            return x.numpy()
        kind, _, element = self._types.get(name, "").removesuffix(")").partition("(")
        if kind == "tensor" and isinstance(x, list):
            return np.array(x, "float32" if element == "float" else element)
        return x

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding()

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        results: list[Array] = self.run(list(iobinding.outputs), iobinding.inputs, run_options)
        iobinding.results = []
        for bound, y in zip(iobinding.outputs.values(), results, strict=False):
            if bound:
                bound.update_inplace(y)
            iobinding.results.append(bound or OrtValue(y))

    def get_inputs(self) -> list[NodeArg]:
        return self._arguments("inputs")

    def get_outputs(self) -> list[NodeArg]:
        return self._arguments("outputs")

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._arguments("defaults")

    def _arguments(self, kind: str) -> list[NodeArg]:
        return [NodeArg(x["name"], x["type"], list(x["shape"])) for x in self._declared[kind]]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**self._declared["metadata"])

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

    def set_providers(
        self, providers: Sequence[Any] | None = None, provider_options: object = None
    ) -> None:
        """As in ONNX Runtime, one that is not there is a warning, and the CPU runs the model."""
        for name in (x if isinstance(x, str) else x[0] for x in providers or ()):
            if name != PROVIDER:
                warnings.warn(f"glowpy has no {name}, and uses {PROVIDER}", stacklevel=3)

    def enable_fallback(self) -> None:
        """There is but one provider."""

    disable_fallback = enable_fallback

    def end_profiling(self) -> str:
        """No file is written. `glowpy bench --trace` writes one."""
        return ""
