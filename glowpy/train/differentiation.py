"""Adding gradients to a function."""

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from glowpy.errors import UsageError
from glowpy.frontend.sizing import check_names
from glowpy.graph import Constant, ControlFlow, Function, Module, Node, Placeholder, Value
from glowpy.graph.backward import backpropagate, dependents, no_gradient
from glowpy.graph.composite import bodies_within
from glowpy.graph.function import topological_order
from glowpy.graph.types import FLOATS
from glowpy.ops import full
from glowpy.ops.arrays.functions import StopGradient
from glowpy.ops.control import Loop
from glowpy.ops.gradients.control import or_zeros
from glowpy.passes.rewrite import Replacement, replace_nodes


def differentiate(module: Module, loss: str, wrt: Sequence[str]) -> Module:
    """The module, with a further output `NAME_grad` for each name in `wrt`.

    `loss` names a scalar. `wrt` names inputs, weights or intermediate tensors.
    """
    if not isinstance(module, Module):
        raise UsageError(f"expected a Module, such as glowpy.load gives, not {module!r}")
    if isinstance(wrt, str) or not wrt:
        raise UsageError(f"wrt must be a list of at least one name, not {wrt!r}")
    weights = constants_by_name(module.main)
    function = with_weights(module.main, {name: weights[name] for name in wrt if name in weights})
    named = weights | {x.name: x for x in function.users if x.name and x.node}
    named |= function.outputs | {value.name: value for value in function.inputs}
    check_names([loss, *wrt], list(named), "tensor")
    found = gradients(named[loss], loss, {name: named[name] for name in wrt})
    outputs = {f"{name}_grad": gradient for name, gradient in found.items()}
    for name in outputs.keys() & function.outputs:
        raise UsageError(f"the module already has an output named {name!r}")
    function = function.replace(outputs=function.outputs | outputs)
    return Module.of(without_repeated_loops(function), module.name)


def gradients(loss: Value, loss_name: str, sources: Mapping[str, Value]) -> dict[str, Value]:
    if loss.size != 1 or loss.dtype not in FLOATS:
        remedy = "; take its mean or its sum" if loss.size != 1 else ""
        raise UsageError(f"the loss {loss_name!r} must be a float scalar, not {loss.type}{remedy}")
    totals = backpropagate([loss], [full(loss.shape, 1, loss.dtype)], sources.values())
    for name, source in sources.items():
        if source.dtype not in FLOATS:
            raise UsageError(f"{name!r} has no gradient, as it is {source.type}")
        if source not in totals:
            _refuse_cut_path(loss, source, name, totals)
    return {name: or_zeros(totals.get(source), source) for name, source in sources.items()}


def _refuse_cut_path(loss: Value, source: Value, name: str, reached: Collection[Value]) -> None:
    """The loss may depend on `source` only by rounding or comparing, and nothing would learn."""
    nodes = topological_order([loss])
    varying = dependents([source], nodes)
    on_path = [node for node in nodes if not varying.isdisjoint(node.operands)]
    if not any(isinstance(node.op, StopGradient) for node in on_path):
        for node in on_path:
            if any(y in reached or y.dtype not in FLOATS for y in node.results):
                raise no_gradient(node, f"it is a step function, and {name!r} has no other path")


def without_repeated_loops(function: Function) -> Function:
    """A loop's gradient runs a recording copy of it, which can serve the forward pass too."""
    loops = {(node.op, node.operands) for node in function.nodes if isinstance(node.op, Loop)}
    built: dict[tuple[Loop, tuple[Value, ...]], Sequence[Value]] = {}

    def share(node: Node, new: Callable[[Value], Value]) -> Replacement:
        if not isinstance(node.op, Loop):
            return None
        op = node.op.recording if (node.op.recording, node.operands) in loops else node.op
        if (op, node.operands) not in built:
            built[op, node.operands] = op.apply(*map(new, node.operands))
        results = built[op, node.operands][: len(node.results)]
        for result, old in zip(results, node.results, strict=True):
            result.name = result.name or old.name
        return results

    return replace_nodes(function, share)


def constants_by_name(function: Function) -> dict[str, Constant]:
    """The constants that a name identifies, those in branches and loops too."""
    constants = [c for part in (function, *bodies_within(function)) for c in part.constants]
    found = {constant.name: constant for constant in constants if constant.name}
    for constant in constants:
        twin = found.get(constant.name, constant)
        if twin is not constant and not (
            twin.type == constant.type and np.array_equal(twin.array, constant.array)
        ):
            del found[constant.name]
    return found


def with_weights(function: Function, weights: Mapping[str, Value]) -> Function:
    """The function, reading these values in place of the constants of the same names."""

    def pass_in(node: Node, new: Callable[[Value], Value]) -> Replacement:
        if not isinstance(node.op, ControlFlow):
            return None
        used = {name for body in node.op.bodies for name in constants_by_name(body)}
        passed = {name: value for name, value in weights.items() if name in used}

        def taking_weights(body: Function) -> Function:
            inputs = {name: Placeholder(value.type, name) for name, value in passed.items()}
            return with_weights(body, inputs).replace(inputs=[*body.inputs, *inputs.values()])

        op = node.op.with_bodies(taking_weights)
        return node.with_operands([*map(new, node.operands), *passed.values()], op).results

    function = replace_nodes(function, pass_in)
    return function.substitute(
        {c: weights[c.name] for c in function.constants if c.name in weights}
    )
