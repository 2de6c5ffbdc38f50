"""A seeded Llama 7B in int4: the memory for compiling it, and its speed."""

import tempfile
import time
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from onnx import TensorProto, helper

import glowpy
from tools.against_commit import ROOT
from tools.language_models.engines import Ours, SharedBuffers
from tools.large_weights import peak_anonymous_bytes

_WIDTH, _HIDDEN, _HEADS, _VOCABULARY = 4096, 11008, 32, 32000
_HEAD, _BLOCK, _CAPACITY, _STEPS = _WIDTH // _HEADS, 32, 256, 8


def row(layers: int) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as name:
        model, bundle = Path(name, "large.onnx"), Path(name, "bundle")
        with model.with_suffix(".data").open("wb") as data:
            onnx.save(_Writer(data).model(layers), model)
        start = time.perf_counter()
        peak = peak_anonymous_bytes(ROOT, "compile", model, "--kv-cache", _CAPACITY, "-o", bundle)
        seconds = time.perf_counter() - start

        prompt, ours = np.array([1, 2, 3]), Ours(glowpy.load_bundle(bundle))
        steps = [ours.read(prompt)[-1]]
        start = time.perf_counter()
        for _ in range(_STEPS):
            steps.append(ours.read(steps[-1].argmax(keepdims=True))[-1])
        speed = _STEPS / (time.perf_counter() - start)
        peer = SharedBuffers(model, _CAPACITY, 1, _HEAD)
        for token in *prompt, *(logits.argmax() for logits in steps[:-1]):
            expected = peer.read(np.array([token]))[-1]
        return {
            "File, GB": f"{model.with_suffix('.data').stat().st_size / 1e9:.2f}",
            "Weights, GB": f"{(bundle / 'large.weights.bin').stat().st_size / 1e9:.2f}",
            "Anonymous memory, GB": f"{peak / 1e9:.2f}",
            "Compiling, s": f"{seconds:.0f}",
            "Tokens a second": f"{speed:.1f}",
            "Error": f"{abs(steps[-1] - expected).max() / abs(expected).max():.0e}",
        }


class _Writer:
    """It spells the model as ONNX Runtime's GenAI builder does."""

    def __init__(self, data: BinaryIO) -> None:
        self._data, self._generator = data, np.random.default_rng(0)
        self._nodes: list[onnx.NodeProto] = []
        self._weights: list[TensorProto] = []

    def model(self, layers: int) -> onnx.ModelProto:
        one = self._small(np.array([1]))
        count = self._node("ReduceSum", "attention_mask", one, keepdims=0)
        last = self._node("Cast", self._node("Sub", count, one), to=TensorProto.INT32)
        size = self._node("Gather", self._node("Shape", "attention_mask"), self._small(np.array(1)))
        total = self._node("Cast", size, to=TensorProto.INT32)
        angles = np.outer(np.arange(_CAPACITY), 1e4 ** -np.linspace(0, 1, _HEAD // 2))
        tables = [self._stored(wave(angles).astype(np.float32)) for wave in (np.cos, np.sin)]

        codes, scales = self._blocks(_WIDTH, _VOCABULARY)
        table = self._stored(codes.reshape(_VOCABULARY, -1)), "input_ids", self._stored(scales)
        x = self._node("com.microsoft.GatherBlockQuantized", *table, block_size=_BLOCK, bits=4)
        for layer in range(layers):
            x = self._layer(x, layer, last, total, *tables)
        self._product(self._norm(x), _WIDTH, _VOCABULARY)
        self._nodes[-1].output[0] = "logits"

        def declared(name: str, *shape: int | str, kind: int = 1) -> onnx.ValueInfoProto:
            return helper.make_tensor_value_info(name, kind, ("batch_size", *shape))

        caches = [f"{layer}.{part}" for layer in range(layers) for part in ("key", "value")]
        inputs = [
            declared("input_ids", "sequence_length", kind=TensorProto.INT64),
            declared("attention_mask", "total", kind=TensorProto.INT64),
            *(declared(f"past_key_values.{name}", _HEADS, "past", _HEAD) for name in caches),
        ]
        outputs = [
            declared("logits", "sequence_length", _VOCABULARY),
            *(declared(f"present.{name}", _HEADS, "total", _HEAD) for name in caches),
        ]
        graph = helper.make_graph(self._nodes, "large", inputs, outputs, self._weights)
        imports = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=imports, ir_version=10)

    def _layer(self, x: str, layer: int, *positions: str) -> str:
        joined = self._product(self._norm(x), _WIDTH, 3 * _WIDTH)
        pasts = [f"past_key_values.{layer}.{part}" for part in ("key", "value")]
        mixed = self._node(
            "com.microsoft.GroupQueryAttention",
            *(joined, "", "", *pasts, *positions),
            num_heads=_HEADS,
            kv_num_heads=_HEADS,
            do_rotary=1,
        )
        self._nodes[-1].output.extend(x.replace("past_key_values", "present") for x in pasts)
        x = self._node("Add", x, self._product(mixed, _WIDTH, _WIDTH))
        normed = self._norm(x)
        gate, up = (self._product(normed, _WIDTH, _HIDDEN) for _ in range(2))
        hidden = self._node("Mul", self._node("Mul", gate, self._node("Sigmoid", gate)), up)
        return self._node("Add", x, self._product(hidden, _HIDDEN, _WIDTH))

    def _norm(self, x: str) -> str:
        scale = self._generator.uniform(0.5, 1.5, _WIDTH).astype(np.float32)
        return self._node("SimplifiedLayerNormalization", x, self._stored(scale))

    def _product(self, x: str, depth: int, width: int) -> str:
        sizes = {"K": depth, "N": width, "bits": 4, "block_size": _BLOCK, "accuracy_level": 4}
        weights = map(self._stored, self._blocks(depth, width))
        return self._node("com.microsoft.MatMulNBits", x, *weights, **sizes)

    def _blocks(self, depth: int, width: int) -> tuple[np.ndarray, np.ndarray]:
        shape = width, depth // _BLOCK
        codes = self._generator.integers(0, 256, (*shape, _BLOCK // 2), np.uint8)
        return codes, self._generator.standard_normal(shape, np.float32) * (0.1 * depth**-0.5)

    def _node(self, operator: str, *inputs: str, **attributes: int) -> str:
        (domain, _, kind), name = operator.rpartition("."), f"t{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, inputs, [name], domain=domain, **attributes))
        return name

    def _small(self, array: np.ndarray) -> str:
        self._weights.append(onnx.numpy_helper.from_array(array, f"w{len(self._weights)}"))
        return self._weights[-1].name

    def _stored(self, array: np.ndarray) -> str:
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        weight = TensorProto(name=f"w{len(self._weights)}", data_type=kind, dims=array.shape)
        weight.data_location = TensorProto.EXTERNAL
        place = {"location": Path(self._data.name).name, "offset": self._data.tell()}
        for key, value in (place | {"length": array.nbytes}).items():
            weight.external_data.add(key=key, value=str(value))
        array.tofile(self._data)
        self._weights.append(weight)
        return weight.name
