"""The one driver of graph rewrites.

A rule is a function of an operator and its operands, which returns what should replace the result,
or None. The driver rebuilds a function from its inputs forward, so a rule sees operands that are
already rewritten, and what it returns is rewritten in turn. Common subexpressions merge on the way.
"""

import inspect
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from glowpy.graph import Constant, Function, Node, Op, Value, origin

Replacement: TypeAlias = Value | Sequence[Value] | None

Shared: TypeAlias = Container[Value]
"""The values known to have several readers, which a rule had better not compute another way."""

# Constants up to this size are merged by their contents, and larger ones by identity.
_SMALL_CONSTANT_BYTES = 256


@dataclass(frozen=True)
class Rule:
    patterns: tuple[Op | type[Op], ...]
    function: Callable[..., Replacement]
    wants_shared: bool

    def matches(self, op: Op) -> bool:
        return any(isinstance(op, p) if isinstance(p, type) else op == p for p in self.patterns)


def rule(*patterns: Op | type[Op]) -> Callable[[Callable[..., Replacement]], Rule]:
    """Declare a rule for these operators or classes. It may take the keyword `shared`."""
    return lambda function: Rule(
        patterns, function, "shared" in inspect.signature(function).parameters
    )


def rewrite(function: Function, rules: Iterable[Rule], whole: Shared = ()) -> Function:
    """Apply `rules` until none fires. An earlier rule wins over a later one.

    The values in `whole` count as shared, so that no reader takes them apart.
    """
    rewriter = _Rewriter(list(rules))
    for node in function.nodes:
        rewriter.visit(node)
        for result in node.results:
            if len(function.users[result]) > 1 or result in whole:
                rewriter.shared.add(rewriter.final[result])
    return function.with_roots({root: rewriter.final_value(root) for root in function.roots})


def rebuild(function: Function, build: Callable[[Node], Replacement]) -> Function:
    """Replace each node once, by what `build` makes of it on its new operands."""

    def replace(old: Node, new: Callable[[Value], Value]) -> Replacement:
        node = _on_operands(old, list(map(new, old.operands)))
        built = build(node)
        return node.results if built is None else built

    return replace_nodes(function, replace)


def replace_nodes(
    function: Function, replace: Callable[[Node, Callable[[Value], Value]], Replacement]
) -> Function:
    """`rebuild`, for a pass that has studied the old nodes.

    `replace` gets each of those, and a function from an old value to what now stands for it.
    """
    final: dict[Value, Value] = {}

    def new(value: Value) -> Value:
        return final.get(value, value)

    for old in function.nodes:
        with origin(old.origin):
            built = replace(old, new)
        if built is None:
            built = _on_operands(old, list(map(new, old.operands))).results
        final.update(zip(old.results, _listed(built), strict=True))
    return function.with_roots(final)


class _Rewriter:
    def __init__(self, rules: list[Rule]) -> None:
        self.rules = rules
        self.final: dict[Value, Value] = {}
        self.shared: set[Value] = set()
        self._matching: dict[Op, list[Rule]] = {}
        self._nodes: dict[Hashable, Node] = {}
        self._constants: dict[Hashable, Value] = {}
        self._replacements: dict[Node, Sequence[Value]] = {}

    def final_value(self, value: Value) -> Value:
        if isinstance(value, Constant) and value.array.nbytes <= _SMALL_CONSTANT_BYTES:
            return self._constants.setdefault((value.type, value.array.tobytes()), value)
        return self.final[value] if value.node else value

    def visit(self, root: Node) -> None:
        """Give `root`'s results their final values, with a stack in place of recursion."""
        stack = [root]
        while stack:
            node = stack[-1]
            needed = self._replacements.get(node, node.operands)
            waiting = [value.node for value in needed if value.node and value not in self.final]
            if node.results[0] in self.final:
                stack.pop()
            elif waiting:
                stack += waiting
            elif node in self._replacements:
                self._finish(node, [*map(self.final_value, self._replacements.pop(node))])
            else:
                self._rewrite(node)

    def _rewrite(self, old: Node) -> None:
        operands = tuple(map(self.final_value, old.operands))
        twin = self._nodes.get((old.op, operands))
        if twin:
            self._finish(old, [self.final[result] for result in twin.results])
            self.shared.update(self.final[result] for result in twin.results)
            return
        node = _on_operands(old, operands)
        replacement = self._first_replacement(node)
        if replacement is None:
            self._nodes[node.op, operands] = node
            self._finish(node, node.results)
            self._finish(old, node.results)
        else:
            self._replacements[old] = replacement

    def _first_replacement(self, node: Node) -> Sequence[Value] | None:
        if (rules := self._matching.get(node.op)) is None:
            rules = self._matching[node.op] = [x for x in self.rules if x.matches(node.op)]
        if not rules:
            return None
        with origin(node.origin):
            for rule in rules:
                keywords = {"shared": self.shared} if rule.wants_shared else {}
                replacement = rule.function(node.op, *node.operands, **keywords)
                if replacement is not None:
                    values = _listed(replacement)
                    same_types = [v.type for v in values] == [r.type for r in node.results]
                    assert same_types, f"{rule.function.__name__} changed the type of {node}"
                    return values
        return None

    def _finish(self, node: Node, values: Sequence[Value]) -> None:
        self.final.update(zip(node.results, values, strict=True))


def _on_operands(node: Node, operands: Sequence[Value]) -> Node:
    return node if tuple(operands) == node.operands else node.with_operands(operands)


def _listed(values: Value | Sequence[Value]) -> Sequence[Value]:
    return [values] if isinstance(values, Value) else values
