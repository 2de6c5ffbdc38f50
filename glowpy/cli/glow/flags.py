"""The flags of Glow's model-compiler, as Glow spells them."""

from collections.abc import Iterable
from difflib import get_close_matches

from glowpy.errors import UsageError

_ALIASES = {"m": "model", "model-input-name": "model-input", "target-feature": "mattr"}
_REPEATABLE = (
    *("model", "model-input", "onnx-define-symbol", "mattr"),
    "keep-original-precision-for-nodes",
)
_TEXTS = (
    *("emit-bundle", "network-name", "main-entry-name", "target", "mcpu", "march", "mabi"),
    *("load-profile", "quantization-schema"),
    "loop-unroll-limit",  # Loops stay loops, so there is nothing to limit.
)
_SWITCHES = (
    *("convert-to-fp16", "convert-placeholders", "instrument-ir", "llvm-save-asm"),
    *("dump-graph", "dump-ir", "dump-llvm-ir", "dump-llvm-asm"),
    *("enable-channelwise", "enable-rowwise"),  # Weights always have a scale for each channel.
)
_CALIBRATE = "`glowpy calibrate MODEL --data SAMPLES -o ranges.json`"
# The values that can be honoured, and what to do about any other.
_CHOICES = {
    "backend": (["CPU"], "for a GPU, use `glowpy compile --backend cuda`"),
    "bundle-api": (["static", "dynamic"], ""),
    "float-abi": (["default", "soft", "hard"], ""),
    "relocation-model": (["static", "pic"], ""),
    "bundle-code-model": (["small"], "weights lie outside the object, so that is enough"),
    "fp16-format": (["fp16", "bfloat16"], ""),
    "quantization-precision": (["Int8"], "for 16 bits, use -convert-to-fp16"),
    "quantization-precision-bias": (["Int32"], "biases are never narrowed"),
    "quantization-calibration": (["none"], f"add `--method kl` to {_CALIBRATE}"),
}
_DEBUG = "use -instrument-ir, or `glowpy compile --output TENSOR`"
_GRAPH = "use -dump-graph, or `glowpy inspect MODEL --stage graph|lowered`"
_REMEDIES = {
    **dict.fromkeys(("dump-profile", "num-histogram-bins", "input-dataset"), f"use {_CALIBRATE}"),
    **dict.fromkeys(("dump-graph-DAG", "dump-graph-DAG-before-compile"), _GRAPH),
    **dict.fromkeys(
        ("instrument-debug", "instrument-debug-format", "instrument-debug-dir"), _DEBUG
    ),
    "calibrate-constants": "weights keep their whole range; `glowpy calibrate` clips activations",
    "assert-all-nodes-quantized": "`glowpy compile --profile FILE --json` lists the float layers",
    "instrument-ir-only": "use -instrument-ir, and choose by id in the callbacks",
    "bundle-api-verbose": "`glowpy inspect MODEL --stage ir` lists the constants",
    "bundle-objects": "add those objects to the program's own link line",
    "onnx-export-rnn-states": "use `glowpy compile --state OUTPUT=INPUT`",
    "g": "the object has no debug information; use -dump-llvm-asm or -instrument-ir",
}
_TRUTHS = {"": True, "true": True, "1": True, "false": False, "0": False}


class GlowFlags:
    """A flag has one dash or two. Its value follows an equals sign, or is the next word."""

    def __init__(self, arguments: Iterable[str]) -> None:
        self._values: dict[str, list[str]] = {}
        words = iter(arguments)
        for word in words:
            spelled, equals, value = word.partition("=")
            if not spelled.startswith("-"):
                raise UsageError(f"{word!r} follows no flag; a model's path goes after -model")
            name = spelled.removeprefix("-").removeprefix("-")
            name = _ALIASES.get(name, name)
            _check_name(name)
            if name in _SWITCHES:
                if value.lower() not in _TRUTHS:
                    raise UsageError(f"-{name} takes true or false, not {value!r}")
                self._values[name] = ["true"] if _TRUTHS[value.lower()] else []
            elif equals or (value := next(words, "")):
                self._add(name, value)
            else:
                raise UsageError(f"-{name} needs a value")

    def _add(self, name: str, value: str) -> None:
        choices, remedy = _CHOICES.get(name, ([value], ""))
        if value not in choices:
            problem = f"cannot honour -{name}={value}, but only {' or '.join(choices)}"
            raise UsageError(f"{problem}; {remedy}" if remedy else problem)
        values = self._values.setdefault(name, [])
        if name not in _REPEATABLE and values not in ([], [value]):
            raise UsageError(f"-{name} is given twice")
        if name in _REPEATABLE or not values:
            values.append(value)

    def __getitem__(self, name: str) -> str:
        """The flag's value, which is empty if it was not given."""
        return "".join(self.each(name))

    def each(self, name: str) -> list[str]:
        return self._values.get(name, [])

    def listed(self, name: str) -> list[str]:
        """The items of a flag whose values are separated by commas."""
        items = (item.strip() for value in self.each(name) for item in value.split(","))
        return list(filter(None, items))


def _check_name(name: str) -> None:
    known = [*_REPEATABLE, *_TEXTS, *_SWITCHES, *_CHOICES]
    if name in _REMEDIES:
        raise UsageError(f"cannot honour -{name}; {_REMEDIES[name]}")
    if name not in known:
        guesses = "".join(f"try -{guess}, or " for guess in get_close_matches(name, known, 1, 0.8))
        raise UsageError(f"unknown flag -{name}; {guesses}see `glowpy compile --help` for our own")
