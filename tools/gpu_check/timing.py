"""Timing work on the default stream with the device's events."""

from collections.abc import Callable
from ctypes import byref, c_float

from glowpy.backends.cuda.runtime.driver import LEGACY_STREAM, Device


def device_microseconds(device: Device, enqueue: Callable[[], object], count: int = 1) -> float:
    """The mean of `count` calls in a row."""
    elapsed = c_float()
    with device.current():
        start, end = device.new_event(), device.new_event()
        device.call("cuEventRecordWithFlags", start.handle, LEGACY_STREAM, 0)
        for _ in range(count):
            enqueue()
        device.call("cuEventRecordWithFlags", end.handle, LEGACY_STREAM, 0)
        device.wait(LEGACY_STREAM)
        device.call("cuEventElapsedTime", byref(elapsed), start.handle, end.handle)
    return 1e3 * elapsed.value / count
