"""Arrays that lie on the device, which come and go by DLPack."""

import gc

import numpy as np
import pytest

import glowpy
from glowpy import ops
from glowpy.backend import BuildOptions
from glowpy.backends.cuda import CudaBackend
from glowpy.backends.cuda.runtime.driver import LEGACY_STREAM
from glowpy.device.dlpack import DeviceArray
from glowpy.graph import Module
from glowpy.graph.types import BFLOAT16
from tests.c_programs import needs
from tests.cuda.emulating import ON_GPU
from tests.cuda.test_sessions import backend, counter  # noqa: F401
from tests.ir.test_control_flow import collatz, measured

pytestmark = [needs("g++"), pytest.mark.usefixtures("backend")]


class Foreign:
    """Another library's array, which offers nothing but DLPack."""

    def __init__(self, host, offset=0, device=0):
        gpu, host = CudaBackend(BuildOptions()).driver().device(0), np.asarray(host)
        with gpu.current():
            memory = gpu.allocate(host.nbytes + offset)
            gpu.copy(memory.handle + offset, host.ctypes.data, host.nbytes, LEGACY_STREAM)
            gpu.wait(LEGACY_STREAM)
        array = DeviceArray(memory.handle + offset, host.shape, host.dtype, device, memory)
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    def __array__(self, *_, **__):
        raise TypeError("it lies on a device")


def doubling(dtype=np.float32, high=8):
    module = Module()
    x = module.input("x", (module.dim("n", 0, high), 4), dtype)
    module.define({"y": x + x, "part": x[:, 1:]})
    return glowpy.compile(module, backend="cuda")


@pytest.mark.parametrize(("dtype", "high"), [(np.float32, 8), (BFLOAT16, None)], ids=str)
def test_each_call_reads_and_writes_arrays_of_its_own(dtype, high):
    model = doubling(dtype, high)
    inputs = [
        np.arange(n, n + 4 * rows).reshape(-1, 4).astype(dtype)
        for n, rows in enumerate([3, 3, 0, 3])
    ]
    outputs = [model.run({"x": Foreign(x, offset=4 * (n == 3))}) for n, x in enumerate(inputs)]
    assert isinstance(model.run({"x": inputs[0]})["y"], np.ndarray)
    again = model.run({"x": outputs[0]["y"]})["y"]
    del model
    gc.collect()
    np.testing.assert_array_equal(np.asarray(again), 4 * inputs[0])
    for x, output in zip(inputs, outputs, strict=True):
        assert output["y"].__dlpack_device__() == (2, 0)
        np.testing.assert_array_equal(np.asarray(output["y"]), x + x)
        np.testing.assert_array_equal(np.asarray(output["part"]), x[:, 1:])


def test_control_flow_and_a_measured_size():
    model = glowpy.compile(Module.of(measured(collatz, (), dtype=np.int64), "m"), backend="cuda")
    for start, path in (6, [3, 10, 5, 16, 8, 4, 2, 1]), (4, [2, 1]):
        assert np.asarray(model.run({"x0": Foreign(start)})["y0"]).tolist() == path


def test_a_state_that_is_given_is_not_overwritten():
    model, total = glowpy.compile(counter(), backend="cuda"), Foreign(np.ones(4096, np.float32))
    for _ in range(2):
        assert np.asarray(model.run({"rows": Foreign([2]), "total": total})["y"]).tolist() == [3, 3]
    assert model.run({"rows": [1]})["y"].tolist() == [4, 4]


def test_an_array_on_another_device_is_refused():
    with pytest.raises(glowpy.UsageError, match="lies on CUDA device 1, and the model on device 0"):
        doubling().run({"x": Foreign(np.ones((1, 4), np.float32), device=1)})


def test_pytorch_reads_our_capsule(monkeypatch):
    """With no GPU, the host's memory stands in for the device's."""
    torch = pytest.importorskip("torch")
    monkeypatch.setattr("glowpy.device.dlpack._CUDA", 1)
    host = np.arange(6).reshape(2, 3).astype(BFLOAT16)
    tensor = torch.from_dlpack(DeviceArray(host.ctypes.data, host.shape, host.dtype, 0, host))
    assert (tensor.dtype, tensor.data_ptr()) == (torch.bfloat16, host.ctypes.data)
    assert tensor.tolist() == [[0, 1, 2], [3, 4, 5]]


if ON_GPU:

    def test_pytorch_tensors_pass_with_no_copy_from_any_stream():
        torch, module = pytest.importorskip("torch"), Module()
        module.define({"y": ops.maximum(module.input("x", (2048, 2048)), 0)})
        model = glowpy.compile(module, backend="cuda")
        for stream in [torch.cuda.current_stream(), torch.cuda.Stream()] * 3:
            with torch.cuda.stream(stream):
                x = torch.randn(2048, 2048, device="cuda")
                torch.cuda._sleep(10**7)  # So that `x` is not ready when the call is made.
                x = x + 1
                y = model.run({"x": x})["y"]
                shared = torch.from_dlpack(y)
                assert shared.data_ptr() == y.address and torch.equal(shared, x.relu())
        with pytest.raises(glowpy.UsageError, match="not contiguous"):
            model.run({"x": x.T})
