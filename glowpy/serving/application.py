"""The ASGI application."""

import asyncio
import hmac
import json
import logging
import re
import time
import zlib
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

import prometheus_client as prometheus

from glowpy.errors import UsageError
from glowpy.serving import protocol
from glowpy.serving.batching import OverloadError, Served

_Message = dict[str, Any]
_Receive = Callable[[], Awaitable[_Message]]

_MODEL = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?(|/ready|/config|/infer)/?")
_HEALTH = "/v2/health/live", "/v2/health/ready"
PATIENCE_SECONDS = 20
"""For each piece of a body."""
_BODIES_AT_ONCE = 16
_HEADERS = {
    401: {"www-authenticate": "Bearer"},
    408: {"connection": "close"},
    429: {"retry-after": "1"},
}


class _RefusalError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class _Response:
    body: bytes
    status: int = 200
    headers: Mapping[str, object] = field(
        default_factory=lambda: {"content-type": "application/json"}
    )


def _json(content: object, status: int = 200) -> _Response:
    return _Response(json.dumps(content).encode(), status)


class Application:
    def __init__(self, models: Mapping[str, Served], token: str | None, most_bytes: int) -> None:
        self._models, self._token, self._most_bytes = models, token, most_bytes
        self._held_bytes = 0
        self._metrics = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        own: Any = {"namespace": "glowpy", "registry": registry}
        self._requests = prometheus.Counter(
            "requests", "Inferences asked for", ["model", "status"], **own
        )
        self._seconds = prometheus.Histogram(
            "request_seconds", "From a request to its answer", ["model"], **own
        )
        sizes = prometheus.Histogram(
            "batch_requests",
            "Requests in a run",
            ["model"],
            buckets=[2**n for n in range(8)],
            **own,
        )
        waiting = prometheus.Gauge("waiting_requests", "Requests in the queue", ["model"], **own)
        for name, model in models.items():
            model.on_batch = sizes.labels(name).observe
            waiting.labels(name).set_function(model.waiting.__len__)

    async def __call__(
        self, scope: _Message, receive: _Receive, send: Callable[[_Message], Awaitable[None]]
    ) -> None:
        if scope["type"] != "http":
            return
        response = await self._guarded(self._respond(scope, receive))
        headers = {**response.headers, "content-length": len(response.body)}
        headers |= _HEADERS.get(response.status, {})
        fields = [(name.encode(), str(value).encode()) for name, value in headers.items()]
        await send({"type": "http.response.start", "status": response.status, "headers": fields})
        await send({"type": "http.response.body", "body": response.body})

    async def _guarded(self, work: Awaitable[_Response]) -> _Response:
        try:
            return await work
        except _RefusalError as error:
            return _json({"error": str(error)}, error.status)
        except (OverloadError, UsageError) as error:
            return _json(
                {"error": str(error)[:2000]}, 400 if isinstance(error, UsageError) else 429
            )
        except Exception:
            logging.getLogger("glowpy").exception("A request failed")
            return _json({"error": "the server failed; its log says why"}, 500)

    async def _respond(self, scope: _Message, receive: _Receive) -> _Response:
        path, headers = (
            scope["path"],
            {k.decode(): v.decode("latin-1") for k, v in scope["headers"]},
        )
        if path in _HEALTH:
            return _json({path.rpartition("/")[2]: True})
        given = headers.get("authorization", "").encode("latin-1")
        if self._token and not hmac.compare_digest(given, f"Bearer {self._token}".encode()):
            raise _RefusalError(401, "give the server's token, as in Authorization: Bearer TOKEN")
        if path == "/metrics":
            kind = {"content-type": prometheus.CONTENT_TYPE_LATEST}
            return _Response(prometheus.generate_latest(self._metrics), headers=kind)
        if path.rstrip("/") == "/v2":
            return _json(
                {
                    "name": "glowpy",
                    "version": version("glowpy"),
                    "extensions": ["binary_tensor_data"],
                }
            )
        if path == "/v2/repository/index":
            return _json([{"name": x, "version": "1", "state": "READY"} for x in self._models])
        if not (found := _MODEL.fullmatch(path)):
            raise _RefusalError(404, "there is no such path; see /v2 and /v2/models/NAME")
        name, number, action = found.groups()
        if name not in self._models or number not in (None, "1"):
            known = ", ".join(map(repr, self._models))
            raise _RefusalError(
                404, f"there is no model {name!r} of that version; there are {known}"
            )
        if (method := "POST" if action == "/infer" else "GET") != scope["method"]:
            raise _RefusalError(405, f"this path takes {method}")
        if action != "/infer":
            return _json(_description(name, self._models[name], action))
        start = time.perf_counter()
        response = await self._guarded(self._infer(name, headers, receive))
        self._requests.labels(name, response.status).inc()
        self._seconds.labels(name).observe(time.perf_counter() - start)
        return response

    async def _infer(self, name: str, headers: Mapping[str, str], receive: _Receive) -> _Response:
        model = self._models[name]
        model.require_room()
        with self._holding() as hold:
            body = await self._body(headers, receive, hold)
            request = protocol.parse_request(
                body, headers.get(protocol.HEADER_LENGTH), model.outputs
            )
            outputs = await model.infer(request.inputs)
        header = {"model_name": name, "model_version": "1"} | (
            {} if request.id is None else {"id": request.id}
        )
        body, length = protocol.encode(header, "outputs", outputs, request.outputs)
        if length is None:
            return _Response(body)
        return _Response(
            body, 200, {"content-type": "application/octet-stream", protocol.HEADER_LENGTH: length}
        )

    @contextmanager
    def _holding(self) -> Iterator[Callable[[int], None]]:
        """Gives a function that counts a request's bytes, against its limit and that of all."""
        own = 0

        def hold(count: int) -> None:
            nonlocal own
            own, self._held_bytes = own + count, self._held_bytes + count
            self._require_within(own)
            if self._held_bytes > _BODIES_AT_ONCE * self._most_bytes:
                raise OverloadError("the requests in hand take all the room; try again later")

        try:
            yield hold
        finally:
            self._held_bytes -= own

    def _require_within(self, count: int) -> None:
        if count > self._most_bytes:
            raise _RefusalError(
                413, f"a request's body may have at most {self._most_bytes:,} bytes"
            )

    async def _body(
        self, headers: Mapping[str, str], receive: _Receive, hold: Callable[[int], None]
    ) -> bytes:
        self._require_within(int(headers.get("content-length", 0)))
        if (encoding := headers.get("content-encoding", "identity")) not in (
            "identity",
            "gzip",
            "deflate",
        ):
            raise _RefusalError(415, "a body may be compressed with gzip or deflate")
        inflater = None if encoding == "identity" else zlib.decompressobj(zlib.MAX_WBITS | 32)
        pieces, message = [], dict[str, Any](more_body=True)
        while message.get("more_body"):
            try:
                async with asyncio.timeout(PATIENCE_SECONDS):
                    message = await receive()
                piece = message["body"]
                pieces.append(
                    inflater.decompress(piece, self._most_bytes + 1) if inflater else piece
                )
            except (TimeoutError, KeyError):
                raise _RefusalError(408, "the rest of the request did not come") from None
            except zlib.error as error:
                raise UsageError(f"the body is not valid {encoding}: {error}") from None
            hold(max(len(piece), len(pieces[-1])))
        return b"".join(pieces)


def _description(name: str, model: Served, action: str) -> dict[str, Any]:
    inputs, outputs = (
        [protocol.described(*item) for item in side.items()]
        for side in (model.inputs, model.outputs)
    )
    if action == "/ready":
        return {"name": name, "ready": True}
    if action == "/config":  # Triton's own, in which the batch is left out of the shapes.
        first = int(model.batch_bound > 0)
        sides = {
            key: [
                {
                    "name": x["name"],
                    "data_type": f"TYPE_{x['datatype']}",
                    "dims": x["shape"][first:],
                }
                for x in side
            ]
            for key, side in (("input", inputs), ("output", outputs))
        }
        return {"name": name, "platform": "glowpy", "max_batch_size": model.batch_bound, **sides}
    parameters = {"max_batch_size": model.batch_bound, "preparation": model.preparation}
    return {
        "name": name,
        "versions": ["1"],
        "platform": "glowpy",
        "inputs": inputs,
        "outputs": outputs,
        "parameters": parameters,
    }
