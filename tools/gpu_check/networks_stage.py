"""Networks at batch 1: checked against ONNX Runtime, and timed beside PyTorch's CUDA graphs."""

import json
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime

import glowpy
from glowpy.backends.cuda import CudaBackend, plan
from glowpy.backends.cuda.runtime.driver import LEGACY_STREAM, Device
from glowpy.backends.cuda.runtime.engine import CudaEngine
from glowpy.bundle import read_bundle
from glowpy.graph import Array, Module
from tools.gpu_check.networks import FULL, SMALL, Network
from tools.gpu_check.onnx_layers import onnx_model
from tools.gpu_check.stage import Stage
from tools.gpu_check.timing import device_microseconds, timeline

TOLERANCES = {"float32": 1e-4, "float16": 2e-2}
"""As a share of the largest logit that ONNX Runtime gives in float32."""


@dataclass(frozen=True)
class Contender:
    enqueue: Callable[[], object]
    """One launch of its graph, on the default stream."""
    call: Callable[[Array], Array]
    """From an input in the host's memory to logits there."""


def load_network(network: Network, dtype: str) -> tuple[Module, dict[str, Array]]:
    """With its caches as state, and its first run's inputs."""
    model, feeds = onnx_model(network, dtype)
    state = {f"{name}.next": name for name in feeds if name != "x"}
    function = glowpy.load(model, state=state).main
    return Module.of(function.replace(outputs={"logits": function.outputs["logits"]}), "net"), feeds


def expected_logits(network: Network) -> Array:
    model, feeds = onnx_model(network, "float32")
    logits: Array = onnxruntime.InferenceSession(model.SerializeToString()).run(["logits"], feeds)[
        0
    ]
    return logits


def _build(network: Network, dtype: str, folder: Path) -> dict[str, Array]:
    module, feeds = load_network(network, dtype)
    executable = glowpy.compile(module, backend="cuda")
    executable.save(folder)
    executable.run(feeds)  # It leaves the kernels in the cache.
    return feeds


def glowpy_contender(folder: Path, feeds: dict[str, Array]) -> Contender:
    executable, bundle = glowpy.load_bundle(folder), read_bundle(folder)
    executable.run(feeds)
    # A call waits, so the bare graph is launched from a session of its own.
    engine = CudaBackend(bundle.build.options).load(bundle.code)
    assert isinstance(engine, CudaEngine) and bundle.weights is not None
    session, inputs = engine.open_session(), bundle.build.signature.inputs
    for name, x in feeds.items():
        np.ndarray(x.shape, x.dtype, session.mirror, inputs[name].offset)[...] = x
    with session.device.current():
        session.send([(0, session.mirror.size)], LEGACY_STREAM)
    launcher = engine.launcher(bundle.weights, session)
    return Contender(
        lambda: (engine, launcher.launch(session, LEGACY_STREAM, {})),
        lambda x: executable.run({"x": x})["logits"],
    )


def torch_contender(network: Network, dtype: str, channels_last: bool) -> Contender:
    import torch

    from tools.gpu_check.torch_layers import TorchLayers

    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False  # float32 means float32 for both.
    layers = TorchLayers("cuda", getattr(torch, dtype), channels_last)
    x, graph, stream = layers.constant(network.input), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.no_grad():
        with torch.cuda.stream(stream):
            for _ in range(3):
                network.forward(layers, x)
        with torch.cuda.graph(graph, stream=stream):
            logits = network.forward(layers, x)
    pinned_x, pinned_logits = (t.cpu().contiguous().pin_memory() for t in (x, logits))

    def call(array: Array) -> Array:
        pinned_x.numpy()[...] = array
        x.copy_(pinned_x, non_blocking=True)
        graph.replay()
        pinned_logits.copy_(logits)
        return np.array(pinned_logits.numpy())

    return Contender(lambda: (layers, graph.replay()), call)


def _times(device: Device, contender: Contender, x: Array, count: int) -> tuple[float, float]:
    """The microseconds of a graph, and of a whole call."""
    graph = device_microseconds(device, contender.enqueue, count)
    started = time.perf_counter()
    for _ in range(count):
        contender.call(x)
    return graph, 1e6 * (time.perf_counter() - started) / count


def compare(
    stage: Stage, network: Network, dtype: str, contenders: dict[str, Contender], expected: Array
) -> dict[str, dict[str, float]]:
    """The engines take turns. Each one's figures are its medians."""
    device, x = stage.backend.driver().device(0), network.input.astype(dtype)
    rounds, count = (1, 1) if stage.is_emulated else (9, 20)
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in contenders}
    for _, (name, contender) in product(range(rounds), contenders.items()):
        times[name].append(_times(device, contender, x, count))
    return {
        name: {
            "error": float(np.abs(contender.call(x) - expected).max() / np.abs(expected).max()),
            "graph": round(median(graph for graph, _ in times[name]), 1),
            "call": round(median(call for _, call in times[name]), 1),
        }
        for name, contender in contenders.items()
    }


def check(stage: Stage) -> None:
    networks = SMALL if stage.is_emulated else FULL
    dtypes = ["float32"] if stage.is_emulated else list(TOLERANCES)
    with tempfile.TemporaryDirectory() as root:
        folders = {key: Path(root, str(at)) for at, key in enumerate(product(networks, dtypes))}
        with stage.pool() as pool:
            builds = {key: pool.submit(_build, *key, folder) for key, folder in folders.items()}
            expected = {network: pool.submit(expected_logits, network) for network in networks}
            peers = {key: _peers(*key) if not stage.is_emulated else {} for key in folders}
        timed = {}
        for (network, dtype), folder in folders.items():
            ours = glowpy_contender(folder, builds[network, dtype].result())
            contenders = timed[network, dtype] = {"glowpy": ours, **peers[network, dtype]}
            figures = compare(stage, network, dtype, contenders, expected[network].result())
            (entry,) = plan.Plan.from_json((folder / "net.launches").read_bytes()).entries.values()
            kernels = sum(len(x.launches) for x in entry.items if isinstance(x, plan.Launches))
            is_right = figures["glowpy"]["error"] <= TOLERANCES[dtype]  # False for NaN too.
            stage.record(f"{network.name}, {dtype}", is_right, kernels=kernels, **figures)
            for name, own in figures.items():
                print(
                    f"{network.name:14}{dtype:9}{name:24}error {own['error']:.1e}  "
                    f"graph {own['graph']:8.1f} us  call {own['call']:8.1f} us"
                )
    # Last, as the profiler slows whatever follows it.
    if any(peers.values()):
        with stage.backend.driver().device(0).current():
            timelines = {
                f"{network.name}, {dtype}, {name}": timeline(contender.enqueue)
                for (network, dtype), contenders in timed.items()
                for name, contender in contenders.items()
            }
        (stage.folder / "timelines.json").write_text(json.dumps(timelines))


def _peers(network: Network, dtype: str) -> dict[str, Contender]:
    if not find_spec("torch"):
        return {}
    formats = {"PyTorch": False} | (
        {"PyTorch, channels last": True} if len(network.shape) == 4 else {}
    )
    return {name: torch_contender(network, dtype, turned) for name, turned in formats.items()}
