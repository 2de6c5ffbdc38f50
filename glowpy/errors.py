"""The errors that a user can cause, and the codes that compiled models return."""

from collections.abc import Sequence
from enum import IntEnum

from glowpy.spelling import Blank, spelled


class GlowError(Exception):
    """The base of every error that glowpy raises on purpose."""


class ModelError(GlowError):
    """A model that cannot be read, or that breaks its format's rules."""


class ShapeError(ModelError):
    """Operands whose shapes or element types do not suit their operator."""


class UnsupportedError(GlowError):
    """A valid model, or a valid request, that glowpy cannot compile."""


class VariesWithInputError(UnsupportedError):
    """A shape, an axis or a branch that the values of `inputs` decide: bind them, and retry."""

    def __init__(self, message: str, inputs: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.inputs = inputs


class UsageError(GlowError):
    """An option or an input that does not suit the model."""


def check_choice(option: str, given: object, choices: Sequence[str]) -> None:
    if given not in choices:
        raise UsageError(f"{option} must be one of {', '.join(choices)}, not {given!r}")


class UnboundSizeError(UsageError):
    """Sizes that data decides, and that have no upper bound until the user gives one."""

    def __init__(self, *names: str, uses: Sequence[str] = ()) -> None:
        """`uses` say what the sizes are for."""
        super().__init__(*names)
        self.names, self.uses = names, uses

    def __str__(self) -> str:
        size, it = ("size", "it") if len(self.names) == 1 else ("sizes", "them")
        bounds = spelled("dims", dict.fromkeys(self.names, (0, Blank("N"))))
        names = ", ".join(map(repr, self.names))
        return "\n  ".join(
            [f"data decides the {size} {names}: bound {it} with {bounds}", *self.uses]
        )


class BundleError(GlowError):
    """A bundle that cannot be read, written or run on this machine."""


class Status(IntEnum):
    """What a bundle's entry function returns. The numbers are part of the C API."""

    SUCCESS = 0
    UNSUPPORTED_CPU = 1
    MISALIGNED = 2
    WRONG_WEIGHTS = 3
    BAD_DIMENSION = 4
    BAD_INDEX = 5
    DIVISION_BY_ZERO = 6
    NO_DEVICE = 7
    OUT_OF_DEVICE_MEMORY = 8
    DEVICE_ERROR = 9
    CANNOT_CAPTURE = 10
    CACHE_FULL = 11

    @property
    def message(self) -> str:
        """What it means, in words."""
        return _MESSAGES[self]

    @property
    def blames_device(self) -> bool:
        """Whether the device is at fault, and not the model or its inputs."""
        return self in (Status.NO_DEVICE, Status.OUT_OF_DEVICE_MEMORY, Status.DEVICE_ERROR)


_MESSAGES = {
    Status.SUCCESS: "success",
    Status.UNSUPPORTED_CPU: "this CPU lacks instructions that the model was compiled for",
    Status.MISALIGNED: "a memory region is null or not aligned to 64 bytes",
    Status.WRONG_WEIGHTS: "the weights are damaged or come from another compilation",
    Status.BAD_DIMENSION: "a dimension is out of range or does not suit the model",
    Status.BAD_INDEX: "an index is out of range",
    Status.DIVISION_BY_ZERO: "an integer was divided by zero",
    Status.NO_DEVICE: "there is no driver or no device that can run the model",
    Status.OUT_OF_DEVICE_MEMORY: "the device has too little free memory for the model",
    Status.DEVICE_ERROR: "the device reported an error",
    Status.CANNOT_CAPTURE: "this call waits for the device, so a graph cannot capture it",
    Status.CACHE_FULL: "the cache has no room for these inputs",
}


class RunError(GlowError):
    """A model stopped because of the values or sizes that it was given."""

    def __init__(self, status: Status, detail: str = "") -> None:
        super().__init__(status, detail)
        self.status = status
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.status.message}: {self.detail}" if self.detail else self.status.message
