"""CUDA's driver API, through ctypes. It comes with the GPU's driver, so it needs no toolkit."""

from __future__ import annotations

import ctypes
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_size_t, c_ubyte, c_uint, c_void_p
from functools import cache, cached_property
from typing import Any

from glowpy.backends.cuda.target import Gpu
from glowpy.errors import RunError, Status

_Out = POINTER(c_void_p)
# A function that makes something leaves it in its first parameter.
_PARAMETERS: dict[str, list[Any]] = {
    "cuInit": [c_uint],
    "cuDriverGetVersion": [POINTER(c_int)],
    "cuGetErrorString": [c_int, POINTER(c_char_p)],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDeviceGetName": [c_char_p, c_int, c_int],
    "cuDeviceGetAttribute": [POINTER(c_int), c_int, c_int],
    "cuDevicePrimaryCtxRetain": [_Out, c_int],
    "cuCtxPushCurrent_v2": [c_void_p],
    "cuCtxPopCurrent_v2": [_Out],
    "cuModuleLoadData": [_Out, c_char_p],
    "cuModuleUnload": [c_void_p],
    "cuModuleGetFunction": [_Out, c_void_p, c_char_p],
    "cuFuncSetAttribute": [c_void_p, c_int, c_int],
    "cuLaunchKernelEx": [c_void_p, c_void_p, c_void_p, c_void_p],
    "cuMemAlloc_v2": [_Out, c_size_t],
    "cuMemFree_v2": [c_void_p],
    "cuMemAllocHost_v2": [_Out, c_size_t],
    "cuMemFreeHost": [c_void_p],
    "cuMemcpyAsync": [c_void_p, c_void_p, c_size_t, c_void_p],
    "cuMemsetD8Async": [c_void_p, c_ubyte, c_size_t, c_void_p],
    "cuStreamCreate": [_Out, c_uint],
    "cuStreamDestroy_v2": [c_void_p],
    "cuStreamSynchronize": [c_void_p],
    "cuStreamBeginCapture_v2": [c_void_p, c_int],
    "cuStreamGetCaptureInfo_v2": [c_void_p] * 6,
    "cuStreamEndCapture": [c_void_p, _Out],
    "cuGraphInstantiateWithFlags": [_Out, c_void_p, ctypes.c_ulonglong],
    "cuGraphExecKernelNodeSetParams": [c_void_p, c_void_p, c_void_p],
    "cuGraphLaunch": [c_void_p, c_void_p],
    "cuGraphExecDestroy": [c_void_p],
    "cuGraphDestroy": [c_void_p],
    "cuEventCreate": [_Out, c_uint],
    "cuEventDestroy_v2": [c_void_p],
    "cuEventRecordWithFlags": [c_void_p, c_void_p, c_uint],
    "cuEventElapsedTime": [POINTER(c_float), c_void_p, c_void_p],
}
_STATUSES = {2: Status.OUT_OF_DEVICE_MEMORY} | dict.fromkeys(
    (34, 35, 100, 101, 209), Status.NO_DEVICE
)
_MULTIPROCESSORS, _MAJOR, _MINOR, _SHARED_BYTES = 16, 75, 76, 81
_NON_BLOCKING = 1

LEGACY_STREAM = 1
"""The default stream of PyTorch and CuPy."""


class Driver:
    """Its library is loaded on first use, as a bundle can be made on a machine with no GPU."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._devices: dict[int, Device] = {}

    @cached_property
    def library(self) -> ctypes.CDLL:
        library = ctypes.CDLL(self._path)
        for name, parameters in _PARAMETERS.items():
            getattr(library, name).argtypes = parameters
        return library

    def device(self, ordinal: int) -> Device:
        """Raises `RunError` if there is no such device."""
        device = Device(self, ordinal)
        return self._devices.setdefault(ordinal, device)

    def describe(self, ordinal: int) -> Gpu | None:
        try:
            return self.device(ordinal).gpu
        except RunError:
            return None


@cache
def installed_driver() -> Driver:
    return Driver("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


class Device:
    def __init__(self, driver: Driver, ordinal: int) -> None:
        self.ordinal = ordinal
        try:
            self._library = driver.library
        except (OSError, AttributeError) as error:
            detail = f"CUDA device {ordinal}: the driver is absent or older than 11.8: {error}"
            raise RunError(Status.NO_DEVICE, detail) from error
        self.call("cuInit", 0)
        self._handle = self._number("cuDeviceGet", ordinal)
        self.driver_version = self._number("cuDriverGetVersion")

    @cached_property
    def gpu(self) -> Gpu:
        name = ctypes.create_string_buffer(256)
        self.call("cuDeviceGetName", name, len(name), self._handle)
        major, minor, count, shared = (
            self._number("cuDeviceGetAttribute", attribute, self._handle)
            for attribute in (_MAJOR, _MINOR, _MULTIPROCESSORS, _SHARED_BYTES)
        )
        return Gpu(name.value.decode(), 10 * major + minor, count, shared)

    def call(self, function: str, *arguments: object) -> None:
        if code := getattr(self._library, function)(*arguments):
            words = c_char_p()
            self._library.cuGetErrorString(code, byref(words))
            detail = f"CUDA device {self.ordinal}: {(words.value or b'error %d' % code).decode()}"
            raise RunError(_STATUSES.get(code, Status.DEVICE_ERROR), detail)

    def make(self, function: str, *arguments: object) -> int:
        made = c_void_p()
        self.call(function, byref(made), *arguments)
        return made.value or 0

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make it the thread's device. Its context is the one that other libraries use too."""
        self.call("cuCtxPushCurrent_v2", self._context)
        try:
            yield
        finally:
            self._library.cuCtxPopCurrent_v2(None)

    def allocate(self, size: int) -> Resource:
        return Resource(self, self.make("cuMemAlloc_v2", max(size, 1)), "cuMemFree_v2")

    def allocate_pinned(self, size: int) -> Resource:
        return Resource(self, self.make("cuMemAllocHost_v2", max(size, 1)), "cuMemFreeHost")

    def new_stream(self) -> Resource:
        return Resource(self, self.make("cuStreamCreate", _NON_BLOCKING), "cuStreamDestroy_v2")

    def new_event(self) -> Resource:
        return Resource(self, self.make("cuEventCreate", 0), "cuEventDestroy_v2")

    def copy(self, to: int, source: int, size: int, stream: int) -> None:
        if size:
            self.call("cuMemcpyAsync", to, source, size, stream)

    def wait(self, stream: int) -> None:
        self.call("cuStreamSynchronize", stream)

    @cached_property
    def _context(self) -> int:
        return self.make("cuDevicePrimaryCtxRetain", self._handle)

    def _number(self, function: str, *arguments: object) -> int:
        number = c_int()
        self.call(function, byref(number), *arguments)
        return number.value


class Resource:
    """Something of the driver's, which is given back when nothing refers to it."""

    def __init__(self, device: Device, handle: int, destructor: str) -> None:
        self.handle = handle
        self.release = weakref.finalize(self, _release, device, handle, destructor)
        # When the process ends, the driver frees everything anyway.
        self.release.atexit = False


def _release(device: Device, handle: int, destructor: str) -> None:
    with suppress(RunError), device.current():  # After a fault, the context refuses every call.
        device.call(destructor, handle)
