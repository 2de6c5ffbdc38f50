"""A model on a server, for `glowpy predict --url`."""

import http.client
import json
import os
from collections.abc import Mapping
from contextlib import closing
from typing import Any
from urllib.parse import quote, urlsplit

import numpy as np
from numpy.typing import ArrayLike

from glowpy.errors import UsageError
from glowpy.graph import Array, Symbol, TensorType
from glowpy.runtime import Executable
from glowpy.serving import protocol


class RemoteModel(Executable):
    def __init__(self, url: str, name: str, token: str | None) -> None:
        self._url, self._parts = url, urlsplit(url if "//" in url else f"http://{url}")
        self._path = f"{self._parts.path.rstrip('/')}/v2/models/{quote(name, safe='')}"
        self._headers = {"authorization": f"Bearer {token}"} if token else {}
        try:
            described = json.loads(self._ask("GET", "")[0])
            parameters = described.get("parameters") or {}
            self.preparation: str = parameters.get("preparation", "")
            batch = Symbol("batch", 1, parameters.get("max_batch_size") or 1)
            self.types = {
                side: {x["name"]: _type(x, batch) for x in described[side]}
                for side in ("inputs", "outputs")
            }
        except (ValueError, LookupError, TypeError, AttributeError):
            raise UsageError(f"{url} does not speak the Open Inference Protocol") from None
        self.inputs, self.outputs = self.types["inputs"], self.types["outputs"]

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        arrays = {name: np.asarray(x) for name, x in inputs.items()}
        header = {"parameters": {"binary_data_output": True}}
        answer = self._ask(
            "POST",
            "/infer",
            *protocol.encode(header, "inputs", arrays, dict.fromkeys(arrays, True)),
        )
        return protocol.decode(*answer, "outputs")[1]

    def save(self, folder: str | os.PathLike[str]) -> None:
        raise UsageError("a served model cannot be saved")

    def _ask(
        self, method: str, action: str, body: bytes | None = None, length: int | None = None
    ) -> tuple[bytes, str | None]:
        kind = (
            http.client.HTTPSConnection
            if self._parts.scheme == "https"
            else http.client.HTTPConnection
        )
        headers = self._headers | ({protocol.HEADER_LENGTH: str(length)} if length else {})
        try:
            with closing(kind(self._parts.netloc, timeout=600)) as connection:
                connection.request(method, self._path + action, body, headers)
                response = connection.getresponse()
                answer = response.read()
        except (OSError, http.client.HTTPException) as error:
            raise UsageError(f"no answer from {self._url}: {error}") from None
        if response.status != 200:
            raise UsageError(
                f"{self._url} answers {response.status}: {answer[:500].decode(errors='replace')}"
            )
        return answer, response.getheader(protocol.HEADER_LENGTH)


def _type(listed: Mapping[str, Any], batch: Symbol) -> TensorType:
    shape = (
        size if size >= 0 else (Symbol(f"{listed['name']}_{axis}") if axis else batch).dim
        for axis, size in enumerate(listed["shape"])
    )
    return TensorType(protocol.DATATYPES[listed["datatype"]], tuple(shape))
