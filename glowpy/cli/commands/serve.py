"""`glowpy serve`."""

import signal
import socket
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from glowpy.cli.commands.train import log
from glowpy.cli.flags import ModelFlags
from glowpy.cli.models import open_bundle, open_model, runnable
from glowpy.cli.output import Report
from glowpy.errors import UsageError
from glowpy.frontend.unbound import bounded
from glowpy.graph import Symbol
from glowpy.runtime import Compiled
from glowpy.serving.batching import Served
from glowpy.serving.protocol import described
from glowpy.support.byte_counts import byte_count
from glowpy.support.files import folder_name

_GRACE_SECONDS = 60


@dataclass(frozen=True)
class Service:
    host: str
    port: int
    token: str | None
    max_batch: int
    max_queue: int
    max_body: str


def serve(flags: ModelFlags, others: Sequence[Path], service: Service) -> None:
    try:
        import uvicorn

        from glowpy.serving.application import Application
    except ImportError as error:
        raise UsageError(f"{error}; pip install uvicorn httptools prometheus-client") from None
    most_bytes = byte_count(service.max_body, "--max-body")
    assert most_bytes is not None
    if service.token == "":
        raise UsageError("the token is empty; give one, or leave it out")
    models: dict[str, Served] = {}
    for path in flags.path, *others:
        name = folder_name(path) if path.is_dir() else path.stem
        if name in models:
            raise UsageError(f"two models would be named {name!r}; rename one's file or folder")
        models[name] = model = _opened(replace(flags, path=path), service)
        sharing = (
            f"up to {model.most_rows} rows at once"
            if model.most_rows > 1
            else "one request at a time"
        )
        log(f"{name}: {', '.join(f'{x} {type}' for x, type in model.inputs.items())}; {sharing}")

    family = socket.AF_INET6 if ":" in service.host else socket.AF_INET
    with socket.create_server(
        (service.host, service.port), family=family, backlog=1024
    ) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        settings = uvicorn.Config(
            Application(models, service.token, most_bytes),
            interface="asgi3",
            lifespan="off",
            log_level="warning",
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        server = uvicorn.Server(settings)
        # uvicorn raises the signal again once the requests in hand are done, which is no failure.
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, server.handle_exit)
        host = f"[{service.host}]" if family == socket.AF_INET6 else service.host
        log(f"Serving on http://{host}:{listener.getsockname()[1]}")
        server.run([listener])


def _opened(flags: ModelFlags, service: Service) -> Served:
    """Everything is compiled now, so that no request can make the server compile."""
    if bundle := open_bundle(flags):
        compiled: object = Compiled.from_bundle(bundle, flags.threads)
    else:
        model = open_model(flags).unified().deduced()
        model = model.bind(
            {x: Symbol(x.name, 1, service.max_batch).dim for x in model.unbound_batches}
        )
        compiled = runnable(flags, model, bounded(model)[0], Report())
    assert isinstance(compiled, Compiled)
    signature = compiled.build.signature
    if signature.states:
        raise UsageError(f"{flags.path} keeps state, which would pass between clients")
    if compiled.is_foreign:
        raise UsageError(f"{flags.path} is compiled for another kind of machine")
    for item in *signature.input_types.items(), *signature.output_types.items():
        described(*item)
    return Served(compiled, service.max_batch, service.max_queue)
