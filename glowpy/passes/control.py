"""Passes and control flow."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from glowpy.graph import Constant, ControlFlow, Function, Node, Value
from glowpy.graph.composite import bodies_within
from glowpy.ops.control import Loop
from glowpy.passes.constants import compact
from glowpy.passes.rewrite import Replacement, rebuild, rule
from glowpy.support.text import unused_name


def everywhere(run_pass: Callable[[Function], Function], function: Function) -> Function:
    """Run a pass on a function, and then on every body that it holds, however deep."""

    def enter(node: Node) -> Replacement:
        if not isinstance(node.op, ControlFlow):
            return None
        op = node.op.with_bodies(partial(everywhere, run_pass))
        return node.with_operands(node.operands, op).results

    function = run_pass(function)
    has_bodies = any(isinstance(node.op, ControlFlow) for node in function.nodes)
    return rebuild(function, enter) if has_bodies else function


def number_loops(function: Function) -> Function:
    """Name each loop's index by its place in the function, so that equal graphs compile alike."""
    if not any(isinstance(node.op, ControlFlow) for node in function.nodes):
        return function
    functions = [function, *bodies_within(function)]
    taken = {symbol.name for each in functions for symbol in (*function.symbols, *each.measures)}
    numbers = itertools.count()

    def rename(node: Node) -> Replacement:
        op = node.op
        if not isinstance(op, Loop):
            return None
        index = replace(op.index, name=unused_name(f"i{next(numbers)}", taken))
        op = replace(op.bind({op.index: index.dim}), index=index)
        return node.with_operands(node.operands, op).results

    return everywhere(partial(rebuild, build=rename), function)


@rule(ControlFlow)
def pass_constants_in(op: ControlFlow, *operands: Value) -> Replacement:
    """A body that sees a weight as a constant can fold and pack it."""
    first = len(operands) - len(op.bodies[0].inputs)
    constant = [
        position
        for position in range(first + op.varying_inputs, len(operands))
        if isinstance(compact(operands[position]), Constant)
    ]
    if not constant:
        return None
    new = op.with_bodies(
        lambda body: body.substitute({body.inputs[at - first]: operands[at] for at in constant})
    )
    return new.apply(*(operand for at, operand in enumerate(operands) if at not in constant))


RULES = (pass_constants_in,)
