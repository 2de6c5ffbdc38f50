"""Outputs that become the next call's inputs."""

import re
from collections.abc import Collection, Mapping

from glowpy.errors import UsageError
from glowpy.frontend.sizing import check_names
from glowpy.graph import Function, Placeholder, Value
from glowpy.spelling import spelled


def expanded(state: Mapping[str, str], inputs: Collection[str]) -> dict[str, str]:
    """With a pair for each input that a pattern matches. Its stars fill in the output's."""
    if not isinstance(state, Mapping):
        raise UsageError(f"state must be a dict from outputs' names to inputs', not {state!r}")
    pairs = {}
    for output, name in state.items():
        if name in inputs or "*" not in str(name):
            pairs[output] = name
            continue
        if str(output).count("*") != name.count("*"):
            raise UsageError(f"{output!r} and {name!r} must have equally many stars")
        pattern = "(.*)".join(map(re.escape, name.split("*")))
        matches = [match for each in inputs if (match := re.fullmatch(pattern, each, re.DOTALL))]
        if not matches:
            raise UsageError(f"no input matches {name!r}; it has {', '.join(map(repr, inputs))}")
        for match in matches:
            parts = zip(output.split("*"), [*match.groups(), ""], strict=True)
            pairs["".join(fixed + found for fixed, found in parts)] = match[0]
    return pairs


def check_state(state: Mapping[str, str], inputs: Collection[str]) -> None:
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
                f"and input {before.name!r} is {before.type}. To let it grow along one axis, "
                f"give that axis a range from 0 with {spelled('dims')}"
            )
    return function.replace(updates=updates)
