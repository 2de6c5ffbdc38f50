"""Timing work on the default stream with the device's events."""

from collections.abc import Callable
from ctypes import byref, c_float

import numpy as np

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


def timeline(enqueue: Callable[[], object], count: int = 9) -> list[tuple[str, float]]:
    """Each kernel of a graph, and the microseconds from the end of the last one to its own.

    Kernels overlap, so their durations would not add up. It needs PyTorch, for its profiler.
    """
    import torch

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(count):
            enqueue()
        torch.cuda.synchronize()
    kernels = [x for x in profile.events() if x.device_type == torch.autograd.DeviceType.CUDA]
    kernels.sort(key=lambda x: x.time_range.end)
    ends = np.array([x.time_range.end for x in kernels])
    steps = np.diff(ends, prepend=kernels[0].time_range.start).reshape(count, -1)
    medians = np.median(steps, 0).round(2).tolist()
    return [(x.name[:80], own) for x, own in zip(kernels, medians, strict=False)]
