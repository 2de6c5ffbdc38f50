"""A command's inputs and outputs: NumPy files, or random numbers."""

from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from glowpy.data.numpy_files import npz_pieces, open_arrays, stored_type
from glowpy.errors import RunError, UsageError
from glowpy.frontend import SizedModel
from glowpy.frontend.arguments import Arguments
from glowpy.frontend.unbound import bounded
from glowpy.graph import Array, Function, TensorType, dims
from glowpy.graph.arrays import as_arrays, sizes_of
from glowpy.graph.types import FLOATS
from glowpy.loader import DeclaredInput
from glowpy.ops.dynamic.growth import growth_of
from glowpy.runtime import Compiled
from glowpy.runtime.memory import zero_states
from glowpy.support.files import write_file


def function_and_inputs(
    model: SizedModel, arguments: Iterable[str] | None
) -> tuple[Function, dict[str, Array], list[str]]:
    """The function for the inputs that --input names or, given None, for random ones; and notes."""
    if arguments is None:
        function, notes = bounded(model)
        types = {x.name: x.type for x in function.inputs}
        return function, random_inputs(types, growth_of(function)), notes
    states = list(model.state.values())
    inputs = _read_inputs(arguments, model.model.inputs, states)
    model = model.with_shapes({n: x.shape for n, x in inputs.items() if n in model.model.defaults})
    if states:
        inputs |= zero_states(model.settled().types, states, inputs)
    arrays = as_arrays(model.shapes, inputs)
    try:
        sized = model.specialised(arrays).unified()
        sizes_of(sized.types, arrays)
    except UsageError:
        if not (shapes := Arguments.of(model).shapes_to_fix(inputs)):
            raise
        sized = model.with_shapes(shapes).specialised(arrays)
    return sized.function, inputs, list(filter(None, [sized.repeats_draws]))


def bundle_inputs(loaded: Compiled, arguments: Iterable[str]) -> dict[str, Array]:
    """With the states, so that every run starts alike."""
    inputs = _read_inputs(arguments, loaded.build.signature.input_types, loaded.states)
    return {name: np.asarray(x) for name, x in loaded.with_state(inputs, {}).items()}


def random_inputs(types: Mapping[str, TensorType], empty: Container[str] = ()) -> dict[str, Array]:
    """Seeded inputs at their largest. Integers are 0 or 1, which suits most indices and masks."""
    generator = np.random.default_rng(0)
    inputs = {}
    for name, type in types.items():
        shape = tuple(map(dims.upper_bound, type.shape))
        if name in empty:
            inputs[name] = np.zeros(shape, type.dtype)
            continue
        is_float = type.dtype in FLOATS
        numbers = generator.standard_normal(shape) if is_float else generator.integers(0, 2, shape)
        inputs[name] = np.asarray(numbers).astype(type.dtype)
    return inputs


@contextmanager
def blaming_random_inputs(are_random: bool) -> Iterator[None]:
    try:
        yield
    except RunError as error:
        if are_random and not error.status.blames_device:
            raise UsageError(
                f"{error}. The inputs were random: give real ones with --input"
            ) from error
        raise


def _read_inputs(
    arguments: Iterable[str],
    types: Mapping[str, TensorType | DeclaredInput],
    states: Collection[str],
) -> dict[str, Array]:
    inputs: dict[str, Array] = {}
    required = [name for name in types if name not in states]
    for argument in arguments:
        for name, array in _read_argument(argument, list(types), required).items():
            if name in inputs:
                raise UsageError(f"--input gives {name!r} twice")
            is_stored_form = name in types and array.dtype == stored_type(types[name].dtype)
            inputs[name] = array.view(types[name].dtype) if is_stored_form else array
    if required and not inputs:
        flags = " ".join(f"--input {name}=FILE.npy" for name in required)
        raise UsageError(f"the inputs are missing; add {flags}")
    return inputs


def write_npz(path: Path, arrays: Mapping[str, Array]) -> None:
    write_file(path, npz_pieces(arrays))


def _read_argument(argument: str, names: list[str], required: list[str]) -> dict[str, Array]:
    name, path = _split(argument, names)
    loaded = _load(path)
    if isinstance(loaded, dict):
        if name is not None:
            raise UsageError(f"{path} has its own names for its arrays; write --input {path}")
        return loaded
    if name is None and len(required) != 1:
        raise UsageError(f"say which input {path} is, as in --input NAME={path}")
    return {required[0] if name is None else name: loaded}


def _split(argument: str, names: list[str]) -> tuple[str | None, Path]:
    """NAME=FILE or FILE, though either may hold an equals sign."""
    known = [name for name in names if argument.startswith(f"{name}=")]
    if not known and ("=" not in argument or Path(argument).exists()):
        return None, Path(argument)
    name = max(known, key=len, default=argument.partition("=")[0])
    return name, Path(argument[len(name) + 1 :])


def _load(path: Path) -> Array | dict[str, Array]:
    with open_arrays(path) as arrays:
        if isinstance(arrays, dict):
            return {name: np.asarray(array[...]) for name, array in arrays.items()}
        return np.asarray(arrays[...])
