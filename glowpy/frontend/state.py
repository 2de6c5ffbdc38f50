"""Outputs that become the next call's inputs."""

from collections.abc import Collection, Mapping

from glowpy.errors import UsageError
from glowpy.frontend.sizing import check_names
from glowpy.graph import Function, Placeholder, Value


def check_state(state: Mapping[str, str], inputs: Collection[str]) -> None:
    if not isinstance(state, Mapping):
        raise UsageError(f"state must be a dict from outputs' names to inputs', not {state!r}")
    check_names(state.values(), inputs, "input")
    for name in inputs:
        sources = [repr(output) for output in state if state[output] == name]
        if len(sources) > 1:
            raise UsageError(f"input {name!r} cannot take its state from {' and '.join(sources)}")


def updates_of(function: Function, state: Mapping[str, str]) -> dict[Placeholder, Value]:
    inputs = {value.name: value for value in function.inputs}
    return {inputs[name]: function.outputs[output] for output, name in state.items()}


def with_state(function: Function, state: Mapping[str, str]) -> Function:
    updates = updates_of(function, state)
    for output, (before, after) in zip(state, updates.items(), strict=True):
        if before.type != after.type:
            raise UsageError(
                f"state must keep its type, but output {output!r} is {after.type} "
                f"and input {before.name!r} is {before.type}"
            )
    return function.replace(updates=updates)
