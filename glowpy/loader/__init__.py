"""What a model format provides. Loaders register under the entry point `glowpy.loaders`."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from glowpy.graph import Array, DType, Module, Value


def update_name(state: str) -> str:
    """For a state's new value, where no output of the model's is that."""
    return f"next {state}"


@dataclass(frozen=True)
class DeclaredInput:
    """An input as the model's file describes it."""

    dtype: DType
    shape: tuple[int | str | None, ...] | None
    """Each size is fixed, named, or None if unnamed. The shape is None if the rank is unknown."""
    is_guessed: bool = False
    """Whether the file gives no element type, so that the user may choose another."""
    update: str | None = None
    """If it is state: the name under which `convert` gives its next value."""
    initial: Array | None = field(default=None, compare=False)
    """What a state starts as, unless that is zeros. It broadcasts to the state's shape."""


@dataclass(frozen=True)
class Outline:
    """What can be said of a model without its inputs' shapes."""

    outputs: Sequence[str] = ()
    operators: Sequence[str] = ()
    """One for each node, as the format names them."""


class Model(ABC):
    """A parsed model. It becomes a graph once its inputs' sizes are chosen, perhaps many times."""

    name: str
    inputs: Mapping[str, DeclaredInput]
    defaults: Collection[str] = ()
    """Inputs that have a value of their own. Each joins `inputs` if the user gives it a shape."""
    preparation: str = ""
    """A record, by the job that trained it, of how data becomes its input."""
    companions: Sequence[Path] | None = None
    """The other files that it reads. Unless they are known, its code is not cached."""

    def described(
        self, shaped: Collection[str], dtypes: Mapping[str, DType], outputs: Sequence[str] | None
    ) -> Self:
        """This model, told which inputs the user gives a shape or a type, and what is wanted."""
        return self

    def outline(self, outputs: Sequence[str] | None = None) -> Outline:
        """Only a format in which an input's rank may be unknown needs this."""
        return Outline(outputs or ())

    @abstractmethod
    def convert(
        self, inputs: Mapping[str, Value], outputs: Sequence[str] | None = None
    ) -> dict[str, Value]:
        """The model's outputs, or else the tensors that `outputs` names, built on `inputs`."""


class Loader(ABC):
    @abstractmethod
    def open(self, source: object) -> Model | None:
        """Parse a `Path`, a tuple of them, or an in-memory model.

        None means that it is not of this format. A source that is evidently of this format but
        damaged raises `ModelError`.
        """

    def write(self, module: Module, path: Path) -> bool:
        """Write the module's main function, if the path's suffix is that of this format."""
        return False
