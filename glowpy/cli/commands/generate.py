"""`glowpy generate`."""

from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from time import perf_counter

import click

from glowpy.cli.flags import ModelFlags
from glowpy.cli.models import open_bundle
from glowpy.cli.output import Report
from glowpy.compiler.driver import compile_model
from glowpy.errors import UsageError
from glowpy.generation.decoding import Decoder
from glowpy.generation.sampling import Sampler
from glowpy.generation.vocabulary import TOKENIZER, Vocabulary
from glowpy.runtime import Compiled, Runnable
from glowpy.support.progress import show_activity
from glowpy.support.text import counted, harmless


@dataclass(frozen=True)
class Request:
    prompt: str
    system: str | None
    raw: bool
    tokenizer: Path | None
    max_tokens: int
    temperature: float | None
    top_p: float | None


def generate(flags: ModelFlags, request: Request, as_json: bool) -> None:
    """The text goes to the standard output as it comes, and the figures to the standard error."""
    flags.path.stat()  # A wrong path is not a missing tokenizer.
    folder = flags.path if flags.path.is_dir() else flags.path.parent
    vocabulary = Vocabulary(request.tokenizer or folder / TOKENIZER, folder)
    prompt = vocabulary.encode(request.prompt, request.system, request.raw)
    if not prompt:
        raise UsageError("the prompt has no tokens")
    temperature = float(bool(request.top_p)) if request.temperature is None else request.temperature
    sampler = Sampler(temperature, request.top_p or 1, flags.seed)
    decoder = Decoder(_executable(replace(flags, seed=None), len(prompt), request.max_tokens))

    show_activity("")
    start, given = perf_counter(), prompt
    if decoder.has_encoder:
        decoder.encode(prompt)
        given = [vocabulary.start_token]
    logits, first = decoder.read(given), perf_counter()
    decode, stops = vocabulary.decoder(given), vocabulary.stop_tokens
    tokens, pieces, steps = list[int](), list[str](), -1
    for steps, token in enumerate(islice(decoder.continued(logits, sampler), request.max_tokens)):  # noqa: B007
        if token in stops:
            break
        tokens.append(token)
        pieces.append(decode(token))
        if not as_json:
            click.echo(harmless(pieces[-1]), nl=False)
    end = perf_counter()

    is_cut = len(tokens) > steps
    ending = "max_tokens" if len(tokens) == request.max_tokens else "cache_full"
    reading, writing = len(prompt) / (first - start), steps / (end - first)
    report = Report(
        fields={"text": "".join(pieces), "tokens": tokens, "prompt_tokens": len(prompt)}
    )
    report.fields.update(stopped_by=ending if is_cut else "stop_token")
    report.fields.update(prompt_tokens_per_second=reading, tokens_per_second=writing)
    if as_json:
        report.show(as_json)
        return
    click.echo()
    full = " The cache is full." * (report.fields["stopped_by"] == "cache_full")
    click.echo(
        f"Read {counted(len(prompt), 'token')} at {reading:.1f} tokens a second, "
        f"and wrote {len(tokens)} at {writing:.1f}.{full}",
        err=True,
    )


def _executable(flags: ModelFlags, prompt: int, most: int) -> Runnable:
    """By default, a model's cache has room for the prompt and for all that may follow."""
    if bundle := open_bundle(flags):
        capacity = min(bundle.build.signature.growth.lengths.values(), default=None)
        if capacity is None:
            raise UsageError(f"{flags.path} has no cache; compile the model with --kv-cache")
    else:
        capacity = flags.kv_cache or prompt + most
    if prompt > capacity:
        raise UsageError(
            f"the prompt has {prompt} tokens, and the cache holds {capacity}; "
            "shorten it, or compile with a larger --kv-cache"
        )
    if bundle:
        return Compiled.from_bundle(bundle, flags.threads)
    show_activity(f"Compiling {flags.path}")
    return compile_model(flags.path, replace(flags, kv_cache=capacity))
