"""A bundle's kernels on a device, and launching them."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from ctypes import Structure, byref, c_char, c_int, c_size_t, c_uint, c_uint64, c_void_p

from glowpy.backends.cuda.plan import Launch
from glowpy.backends.cuda.runtime.cache import compile_cached
from glowpy.backends.cuda.runtime.driver import Device, Resource
from glowpy.backends.cuda.runtime.toolchain import Toolchain
from glowpy.backends.cuda.source import kernel_modules, kernel_names
from glowpy.backends.cuda.target import OLDEST, Gpu
from glowpy.errors import RunError, Status

# Each module parses the headers again, which takes about as long as this many kernels.
_KERNELS_PER_MODULE = 4
_MOST_MODULES = 16
_MOST_DYNAMIC_SHARED, _RELAXED_CAPTURE, _PROGRAMMATIC_SERIALIZATION = 8, 2, 6


class _Attribute(Structure):
    _fields_ = (("id", c_int), ("_", c_int), ("value", c_int), ("__", c_char * 60))


class _Config(Structure):
    _fields_ = (
        *(("grid", c_uint * 3), ("block", c_uint * 3), ("shared_bytes", c_uint)),
        *(("stream", c_void_p), ("attributes", c_void_p), ("attribute_count", c_uint)),
    )


class _NodeParameters(Structure):
    _fields_ = (
        *(("function", c_void_p), ("grid", c_uint * 3), ("block", c_uint * 3)),
        *(("shared_bytes", c_uint), ("arguments", c_void_p), ("extra", c_void_p)),
    )


_OVERLAP = _Attribute(id=_PROGRAMMATIC_SERIALIZATION, value=1)


def compile_kernels(gpu: Gpu, toolchain: Toolchain, source: str) -> list[tuple[str, bytes]]:
    """A source's kernels as modules, each with its image. They are built on all cores."""
    count = -(-len(kernel_names(source)) // _KERNELS_PER_MODULE)
    modules = kernel_modules(source, min(count, _MOST_MODULES, os.cpu_count() or 1))
    with ThreadPoolExecutor(len(modules)) as pool:
        return list(pool.map(lambda x: (x, compile_for(gpu, toolchain, x)), modules))


def compile_for(gpu: Gpu, toolchain: Toolchain, module: str) -> bytes:
    if gpu.architecture < OLDEST:
        raise RunError(Status.NO_DEVICE, f"{gpu.name} is older than sm_{OLDEST}")
    # For a GPU that is newer than the compiler, the driver finishes the job.
    known = _newest_known(gpu, toolchain)
    return compile_cached(
        toolchain, module, f"{'sm' if known == gpu.architecture else 'compute'}_{known}"
    )


def _newest_known(gpu: Gpu, toolchain: Toolchain) -> int:
    return max((n for n in toolchain.architectures if n <= gpu.architecture), default=OLDEST)


class Kernels:
    """Modules that are loaded on a device."""

    def __init__(
        self,
        device: Device,
        toolchain: Toolchain,
        modules: Sequence[tuple[str, bytes]],
        shared_bytes: Mapping[str, int],
    ) -> None:
        self.device = device
        # It needs kernels with `await_operands`, and a driver that can capture the overlap.
        self.can_overlap = (
            _newest_known(device.gpu, toolchain) >= 90 and device.driver_version >= 12030
        )
        self.functions: dict[str, int] = {}
        self._modules: list[Resource] = []
        for module, image in modules:
            self._load(image, {name: shared_bytes[name] for name in kernel_names(module)})

    def _load(self, image: bytes, shared_bytes: Mapping[str, int]) -> None:
        device = self.device
        with device.current():
            module = Resource(device, device.make("cuModuleLoadData", image), "cuModuleUnload")
            self._modules.append(module)
            for name, size in shared_bytes.items():
                function = device.make("cuModuleGetFunction", module.handle, name.encode())
                device.call("cuFuncSetAttribute", function, _MOST_DYNAMIC_SHARED, size)
                self.functions[name] = function


class Call:
    """A launch with room for its arguments, which are 64-bit words. The first two are the `Run`."""

    def __init__(self, kernels: Kernels, launch: Launch, words: Sequence[int]) -> None:
        self._kernels, self._function = kernels, kernels.functions[launch.kernel]
        self.words = (c_uint64 * len(words))(*words)
        first = ctypes.addressof(self.words)
        addresses = [first, *(first + 8 * at for at in range(2, len(words)))]
        self._arguments = (c_void_p * len(addresses))(*addresses)
        grid = min(launch.blocks, 2**32 - 1), 1, 1  # CUDA refuses one that is too large.
        self._config = _Config(grid, (launch.threads, 1, 1), launch.shared_bytes)
        self._config.attributes = ctypes.addressof(_OVERLAP)

    def launch(self, stream: int, overlaps: bool) -> None:
        """If it `overlaps`, it may start before the last kernel has ended."""
        config = self._config
        config.stream, config.attribute_count = stream, overlaps and self._kernels.can_overlap
        device = self._kernels.device
        device.call("cuLaunchKernelEx", byref(config), self._function, self._arguments, None)

    def update(self, graph: Graph, node: int) -> None:
        """Give its node in a graph the arguments that it has now."""
        config, arguments = self._config, ctypes.addressof(self._arguments)
        shape = config.grid, config.block, config.shared_bytes
        parameters = byref(_NodeParameters(self._function, *shape, arguments))
        self._kernels.device.call("cuGraphExecKernelNodeSetParams", graph.handle, node, parameters)


class Graph:
    """What is put on the stream within a `with` block. It runs only when it is launched."""

    def __init__(self, device: Device, stream: int) -> None:
        self._device, self._stream = device, stream

    def __enter__(self) -> Graph:
        self._device.call("cuStreamBeginCapture_v2", self._stream, _RELAXED_CAPTURE)
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        device, captured = self._device, c_void_p()
        device.call("cuStreamEndCapture", self._stream, byref(captured))
        # Its nodes name those of the executable graph, so it must live as long.
        self._captured = Resource(device, captured.value or 0, "cuGraphDestroy")
        if not failure:
            self.handle = device.make("cuGraphInstantiateWithFlags", captured, 0)
            self._ready = Resource(device, self.handle, "cuGraphExecDestroy")

    @property
    def last_node(self) -> int:
        status, nodes, count = c_int(), ctypes.POINTER(c_void_p)(), c_size_t()
        found = byref(status), None, None, byref(nodes), byref(count)
        self._device.call("cuStreamGetCaptureInfo_v2", self._stream, *found)
        return int(nodes[0])

    def launch(self, stream: int) -> None:
        self._device.call("cuGraphLaunch", self.handle, stream)
