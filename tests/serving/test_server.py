"""`glowpy serve`, as a process on loopback, with Triton's client and with plain HTTP."""

import asyncio
import gzip
import http.client
import json
import re
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import MappingProxyType

import numpy as np
import onnx
import pytest

import glowpy
from glowpy.serving.batching import OverloadError, Served
from tests.cli.conftest import CommandLine
from tests.sample_models import normal, parse

pytest.importorskip("uvicorn")

TABLE = normal(9, 3)
LOOKUP = parse(
    "m (int64[n, 2] ids, float[n, 1] scale) => (float[n, 2, 3] rows, float[n, 1] twice) {"
    "rows = Gather(table, ids)  twice = Add(scale, scale) }",
    table=TABLE,
)
COUNTING = parse("""m (int64 count, float x) => (float y) { y = Loop(count, , x)
    <body = step (int64 i, bool go, float a) => (bool on, float b)
        { on = Identity(go)  b = Sin(a) }>
}""")
TOKEN = MappingProxyType({"Authorization": "Bearer secret"})


@contextmanager
def serving(folder, *flags):
    command = [sys.executable, "-m", "glowpy", "serve", *flags, "--port", "0", "--token", "secret"]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stderr if line.startswith(("Serving", "Error")))
            yield process, int(re.fullmatch(r"Serving on http://127.0.0.1:(\d+)\n", line)[1])
        finally:
            process.kill()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    onnx.save(LOOKUP, folder / "lookup.onnx")
    glowpy.compile(COUNTING).save(folder / "slow")
    return folder


@pytest.fixture(scope="module")
def port(folder):
    with serving(folder, "lookup.onnx", "slow", "--max-body", "100KB") as (_, port):
        yield port


def ask(port, path, body=None, headers=TOKEN):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    body = json.dumps(body) if isinstance(body, dict) else body
    connection.request("GET" if body is None else "POST", path, body, headers)
    response = connection.getresponse()
    return response.status, response.read().decode()


def lookup(ids=(1, 2), scale=0.5, **changes):
    first = {"name": "ids", "datatype": "INT64", "shape": [1, 2], "data": list(ids)} | changes
    return {
        "inputs": [first, {"name": "scale", "datatype": "FP32", "shape": [1, 1], "data": [[scale]]}]
    }


def counting(count):
    tensors = ("count", "INT64", count), ("x", "FP32", 1)
    return {"inputs": [{"name": n, "datatype": t, "shape": [], "data": [x]} for n, t, x in tensors]}


INFER = "/v2/models/lookup/infer"


@pytest.mark.parametrize("is_binary", [True, False])
def test_tritons_client_works(port, is_binary):
    triton = pytest.importorskip("tritonclient.http")
    client, ids = triton.InferenceServerClient(f"127.0.0.1:{port}"), np.int64([[1, 8], [0, 3]])
    assert client.is_server_live() and client.is_model_ready("lookup", headers=dict(TOKEN))
    described = client.get_model_metadata("lookup", "1", dict(TOKEN))["inputs"][0]
    assert described == {"name": "ids", "datatype": "INT64", "shape": [-1, 2]}
    assert client.get_model_config("lookup", headers=dict(TOKEN))["max_batch_size"] == 32
    inputs = [
        triton.InferInput(name, x.shape, kind).set_data_from_numpy(x, is_binary)
        for name, kind, x in [("ids", "INT64", ids), ("scale", "FP32", normal(2, 1))]
    ]
    wanted = [triton.InferRequestedOutput("rows", is_binary)]
    options = {"headers": dict(TOKEN), "request_id": "7", "request_compression_algorithm": "gzip"}
    result = client.infer("lookup", inputs, outputs=wanted, **options)
    np.testing.assert_array_equal(result.as_numpy("rows"), TABLE[ids])
    assert (result.as_numpy("twice"), result.get_response()["id"]) == (None, "7")
    everything = client.infer("lookup", inputs, headers=dict(TOKEN))
    np.testing.assert_array_equal(everything.as_numpy("twice"), 2 * normal(2, 1))


def test_each_of_many_clients_gets_its_own_answer_and_only_bad_ones_fail(port):
    def one(number):
        status, text = ask(port, INFER, lookup([number % 10, 0], number))
        return status == 200 and json.loads(text)["outputs"][1]["data"][0] / 2

    with ThreadPoolExecutor(32) as clients:
        assert list(clients.map(one, range(300))) == [n % 10 < 9 and n for n in range(300)]
    assert 'glowpy_requests_total{model="lookup",status="200"}' in ask(port, "/metrics")[1]


@pytest.mark.parametrize(
    "changes",
    [
        *({"data": x} for x in ([1], [1.5, 2], ["1", "2"], [1, [2]], None, [2**70, 1], [1, 99])),
        *({"shape": x} for x in ([2], [2, 1], [-1, 2], "2", [True, 2])),
        *({"datatype": x} for x in ("FP32", "BYTES", None)),
        {"shape": [33, 2], "data": [0] * 66},
        {"name": "other"},
        *({"parameters": x} for x in ({"binary_data_size": 16}, {"shared_memory_region": "a"}, 1)),
    ],
)
def test_a_bad_tensor_is_named(port, changes):
    status, text = ask(port, INFER, lookup(**changes))
    assert status == 400
    assert "'ids'" in json.loads(text)["error"]


def test_other_refusals(port):
    assert ask(port, INFER, lookup(), {})[0] == ask(port, "/metrics", headers={})[0] == 401
    assert ask(port, "/v2/health/ready", headers={})[0] == 200
    assert ask(port, "/v2/models/lookup.onnx/infer", lookup())[0] == 404
    assert ask(port, "/v2/repository/models/lookup/load", {})[0] == 404
    assert ask(port, INFER)[0] == 405
    assert {ask(port, INFER, body)[0] for body in (b"", b"[]", b"{", b"[" * 9000)} == {400}
    assert ask(port, INFER, b" " * 100_001)[0] == 413
    assert (
        ask(port, INFER, gzip.compress(b" " * 10**7), TOKEN | {"Content-Encoding": "gzip"})[0]
        == 413
    )


def test_predict_asks_a_server(port, folder, monkeypatch):
    monkeypatch.setenv("GLOWPY_TOKEN", "secret")
    np.savez(folder / "x.npz", ids=(ids := np.arange(80).reshape(40, 2) % 9), scale=normal(40, 1))
    CommandLine().text(
        f"predict lookup --url 127.0.0.1:{port} --data {folder}/x.npz -o {folder}/y.npz"
    )
    np.testing.assert_array_equal(np.load(folder / "y.npz")["rows"], TABLE[ids])


def test_stalls_overload_and_termination(folder):
    path = "/v2/models/slow/infer"
    start = f"POST {path} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer secret\r\n"
    start += "Content-Length: 99\r\n\r\n{"
    with (
        serving(folder, "slow", "--max-queue", "1") as (process, port),
        ThreadPoolExecutor(2) as clients,
    ):
        with socket.create_connection(("127.0.0.1", port)) as stalled:
            stalled.sendall(start.encode())
            assert ask(port, path, counting(1))[0] == 200
        in_hand = []
        for sign in (
            'glowpy_batch_requests_count{model="slow"} 2',
            'waiting_requests{model="slow"} 1',
        ):
            in_hand.append(clients.submit(ask, port, path, counting(1 if in_hand else 3 * 10**7)))
            while sign not in ask(port, "/metrics")[1]:
                assert not in_hand[0].done()
                time.sleep(0.002)
        assert ask(port, path, counting(1))[0] == 429
        process.send_signal(signal.SIGTERM)
        assert [request.result()[0] for request in in_hand] == [200, 200]
        assert process.wait(30) == 0


def test_waiting_requests_of_one_shape_run_together():
    model = parse("m (float[n, k] x) => (float[n, k] y) { y = Neg(x) }")
    served, sizes = Served(glowpy.compile(model, dims={"n": (1, 4), "k": (1, 9)}), 32, 6), []
    served.on_batch = sizes.append
    arrays = [normal(*shape) for shape in [(1, 2), (1, 3), (2, 2), (2, 2), (1, 2), (3, 3), (1, 1)]]

    async def all_at_once():
        return await asyncio.gather(
            *(served.infer({"x": x}) for x in arrays), return_exceptions=True
        )

    *answers, refused = asyncio.run(all_at_once())
    np.testing.assert_equal(answers, [{"y": -x} for x in arrays[:6]])
    assert (sizes, type(refused)) == ([3, 2, 1], OverloadError)


def test_a_model_that_mixes_its_rows_is_not_batched():
    model = parse("m (float[n, 3] x) => (float[n, 3] y) { y = Softmax<axis = 0>(x) }")
    assert Served(glowpy.compile(model, dims={"n": (1, 4)}), 32, 6).most_rows == 1
