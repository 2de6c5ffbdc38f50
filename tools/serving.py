"""`glowpy serve` under load, beside the bare bundle, all on loopback.

python -m tools.serving [--seconds 60]

The clients are one process, and share the machine with the server, whose model gets one thread.
Every answer is compared with that of its own request.
"""

import argparse
import asyncio
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import glowpy
from glowpy import ops
from glowpy.serving import protocol
from tools import zoo
from tools.markdown import markdown_table

_CLIENTS, _EXAMPLES = 32, 16


def small_model() -> glowpy.Module:
    module, rng = glowpy.Module("small"), np.random.default_rng(0)
    x = module.input("x", (module.dim("n", 1, 32), 256))
    for width in 2048, 2048, 2048, 10:
        x = ops.Relu()(x @ (rng.standard_normal((x.shape[1], width), np.float32) / 32))
    module.define({"y": x})
    return module


@contextmanager
def server(bundle: Path, most: int) -> Iterator[tuple[int, int]]:
    """Its port and its process's id."""
    command = [sys.executable, "-m", "glowpy", "serve", bundle, "--port=0", f"--max-batch={most}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        try:
            line = next(line for line in process.stderr if line.startswith("Serving"))
            yield int(line.rpartition(":")[2]), process.pid
        finally:
            process.terminate()


async def load(
    port: int, requests: Sequence[bytes], wanted: Sequence[np.ndarray], seconds: float
) -> float:
    """Answers a second."""
    start = time.perf_counter()

    async def client(number: int) -> int:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        count = 0
        while time.perf_counter() < start + seconds:
            writer.write(requests[at := (number + count) % len(requests)])
            fields = dict(
                re.findall(r"([\w-]+): (.*)\r", (await reader.readuntil(b"\r\n\r\n")).decode())
            )
            body = await reader.readexactly(int(fields["content-length"]))
            (y,) = protocol.decode(body, fields[protocol.HEADER_LENGTH], "outputs")[1].values()
            assert abs(y - wanted[at]).max() <= 1e-4 * abs(wanted[at]).max(), "another's answer"
            count += 1
        writer.close()
        return count

    return sum(await asyncio.gather(*map(client, range(_CLIENTS)))) / (time.perf_counter() - start)


def measure(bundle: Path, most: int, seconds: float) -> dict[str, str]:
    model, rng = glowpy.load_bundle(bundle), np.random.default_rng(0)
    ((name, type),) = model.inputs.items()
    examples = [rng.standard_normal((1, *type.shape[1:]), np.float32) for _ in range(_EXAMPLES)]
    wanted, requests = [next(iter(model.run({name: x}).values())) for x in examples], []
    for x in examples:
        body, length = protocol.encode(
            {"parameters": {"binary_data_output": True}}, "inputs", {name: x}, {name: True}
        )
        head = f"POST /v2/models/{bundle.name}/infer HTTP/1.1\r\nHost: a\r\n"
        head += f"Content-Length: {len(body)}\r\n{protocol.HEADER_LENGTH}: {length}\r\n\r\n"
        requests.append(head.encode() + body)
    batch = {name: np.concatenate((examples * 2)[:most])}

    def bare() -> float:
        start, runs = time.perf_counter(), 0
        while time.perf_counter() < start + 1:
            model.run(batch)
            runs += 1
        return runs * most / (time.perf_counter() - start)

    rounds, memory = [], []
    with server(bundle, most) as (port, process):
        for _ in range(6):
            rounds.append((asyncio.run(load(port, requests, wanted, seconds / 6)), bare()))
            memory.append(
                int(Path(f"/proc/{process}/statm").read_text().split()[1]) * 4096 // 10**6
            )
    served, alone = np.median(rounds, axis=0)
    return {
        "Model": bundle.name,
        "Most rows": str(most),
        "Answers a second": f"{served:,.0f}",
        "Of the bare bundle's": f"{np.median([a / b for a, b in rounds]):.2f} (of {alone:,.0f})",
        "MB, first and last": f"{memory[0]}, {memory[-1]}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    seconds = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as folder:
        large, small = Path(folder, "resnet18"), Path(folder, "small")
        glowpy.compile(zoo.MODELS["resnet18"].path(), batch=(1, 8), threads=1).save(large)
        glowpy.compile(small_model(), threads=1).save(small)
        rows = [measure(large, 8, seconds), *(measure(small, n, seconds / 10) for n in (1, 32))]
    print(markdown_table(rows))


if __name__ == "__main__":
    main()
