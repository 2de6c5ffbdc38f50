"""A model's tokenizer, with what the files beside it say of prompts and of where text ends."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

from glowpy.errors import ModelError, UsageError

try:
    import jinja2.sandbox
    import tokenizers
except ImportError as missing:
    raise UsageError(
        f"generating text needs {missing.name}: pip install 'glowpy[generate]'"
    ) from missing

TOKENIZER = "tokenizer.json"
# What some of the tokens of one character decode to.
_BROKEN = "\ufffd"
_CONFIGS = "generation_config.json", "config.json", "genai_config.json"


class Vocabulary:
    def __init__(self, tokenizer: Path, model_folder: Path) -> None:
        """`tokenizer` is the file or its folder. Settings beside it come before the model's."""
        path = tokenizer / TOKENIZER if tokenizer.is_dir() else tokenizer
        if not path.is_file():
            raise UsageError(f"there is no tokenizer at {path}; give one with --tokenizer")
        unpadded = json.dumps(_json(path) | {"padding": None, "truncation": None})
        try:
            opened: Any = tokenizers.Tokenizer.from_str(unpadded)
            # transformers keeps many users below release 1.0, which added this step.
            self._tokenizer = opened.compile() if hasattr(opened, "compile") else opened
        except Exception as error:  # The library raises nothing narrower.
            raise ModelError(f"{path} is not a tokenizer: {error}") from error
        self._folder = path.parent
        self._settings = _json(self._folder / "tokenizer_config.json")
        configs = [_json(x / name) for x in (self._folder, model_folder) for name in _CONFIGS]
        self._configs = [
            *configs,
            *(x["model"] for x in configs if isinstance(x.get("model"), dict)),
        ]

    @property
    def stop_tokens(self) -> set[int]:
        own = self._ids(self._special_tokens.get("eos_token", ""), add_special_tokens=False)
        return {*self._tokens("eos_token_id"), *(own if len(own) == 1 else ())}

    @property
    def start_token(self) -> int:
        """With which a decoder begins, once its encoder has read the prompt."""
        if not (tokens := self._tokens("decoder_start_token_id")):
            raise UsageError(f"no {_CONFIGS[0]} beside the tokenizer has a decoder_start_token_id")
        return tokens[0]

    def encode(self, prompt: str, system: str | None = None, is_raw: bool = False) -> list[int]:
        """As a user's turn in the model's chat template, if it has one."""
        template = None if is_raw else self._template()
        if template is None and system is not None:
            raise UsageError("--system needs a chat template")
        if template is not None:
            turns = {"system": system, "user": prompt}
            messages = [{"role": role, "content": x} for role, x in turns.items() if x is not None]
            prompt = self._rendered(template, messages)
        return self._ids(prompt, add_special_tokens=template is None)

    def decoder(self, before: Sequence[int]) -> Callable[[int], str]:
        """The text that each further token adds. It may depend on those before, as a space does."""
        endings = (list(before[-count:]) for count in range(1, 5))
        shown = next((x for x in endings if _BROKEN not in self._tokenizer.decode(x)), [])
        waiting: list[int] = []

        def decode(token: int) -> str:
            waiting.append(token)
            old, new = (str(self._tokenizer.decode(x)) for x in (shown, shown + waiting))
            if new.endswith(_BROKEN) or len(new) <= len(old):
                return ""
            shown[:], waiting[:] = waiting, []
            return new[len(old) :]

        return decode

    def _ids(self, text: str, add_special_tokens: bool) -> list[int]:
        try:
            return list(self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)
        except Exception as error:  # Likewise.
            raise UsageError(f"the tokenizer cannot read the prompt: {error}") from error

    @property
    def _special_tokens(self) -> dict[str, str]:
        given = {
            k: v.get("content") if isinstance(v, dict) else v for k, v in self._settings.items()
        }
        return {k: v for k, v in given.items() if k.endswith("_token") and isinstance(v, str)}

    def _tokens(self, key: str) -> list[int]:
        values = (config.get(key) for config in self._configs)
        listed = (value if isinstance(value, list) else [value] for value in values)
        return [token for tokens in listed for token in tokens if isinstance(token, int)]

    def _template(self) -> str | None:
        if (path := self._folder / "chat_template.jinja").is_file():
            return _text(path)
        template = self._settings.get("chat_template")
        if isinstance(template, list):  # Several, by name.
            named = {x.get("name"): x.get("template") for x in template if isinstance(x, dict)}
            template = named.get("default")
        return template if isinstance(template, str) else None

    def _rendered(self, template: str, messages: list[dict[str, str]]) -> str:
        """A template is code that came with the model, and so runs in a sandbox."""
        sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.globals.update(raise_exception=_refuse, strftime_now=datetime.now().strftime)
        try:
            return sandbox.from_string(template).render(
                self._special_tokens, messages=messages, add_generation_prompt=True
            )
        except Exception as error:  # A template can raise anything.
            raise ModelError(f"the chat template failed: {error}; --raw leaves it out") from error


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeError as error:
        raise ModelError(f"{path} is not UTF-8 text: {error}") from None


def _json(path: Path) -> dict[str, Any]:
    try:
        found = json.loads(path.read_bytes()) if path.is_file() else {}
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path} is not JSON: {error}") from None
    return found if isinstance(found, dict) else {}
