"""Branches, loops and resource variables. A body gives back every variable, after its results."""

from collections.abc import Mapping, Sequence

from glowpy import ops
from glowpy.errors import ModelError
from glowpy.graph import Dim, Value, require
from glowpy.graph.types import BOOL
from glowpy.loaders.tflite.call import Call
from glowpy.loaders.tflite.converters.registry import converter
from glowpy.loaders.tflite.file import Operator
from glowpy.loaders.tflite.tables import fields
from glowpy.ops.dynamic.flexible_control import choose, iterate
from glowpy.support import limits

INITIALISER = fields("subgraph:i4")
_HANDLE = fields("container shared_name")

_Items = Sequence[Value | str]


def resource_name(handle: Operator) -> str:
    options = handle.options(_HANDLE)
    parts = (options.text("container"), options.text("shared_name")) if options else ()
    return "/".join(filter(None, parts)) or handle.name


@converter("VAR_HANDLE")
def handle(op: Call) -> str:
    return resource_name(op.operator)


@converter("READ_VARIABLE")
def read(op: Call, name: str) -> Value:
    if name not in op.scope.variables:
        raise ModelError("it reads a variable that has no value")
    return op.scope.variables[name]


@converter("ASSIGN_VARIABLE")
def assign(op: Call, name: str, value: Value) -> list[Value]:
    require(isinstance(name, str) and isinstance(value, Value), "it needs a variable and a tensor")
    op.scope.variables[name] = value
    return []


@converter("CALL_ONCE")
def call_once(op: Call) -> list[Value]:
    """What it assigns is the variables' initial state."""
    return []


@converter("STABLEHLO_COMPOSITE", options="name subgraph:i4", has_body=True)
def composite(op: Call, *operands: Value) -> _Items:
    results, op.scope.variables = op.scope.call(op["subgraph"], operands, op.scope.variables)
    return results


def _tensors(items: _Items, variables: Mapping[str, Value]) -> list[Value]:
    return [*(item for item in items if isinstance(item, Value)), *variables.values()]


def _restored(
    like: _Items, names: Mapping[str, Value], tensors: Sequence[Value]
) -> tuple[_Items, dict[str, Value]]:
    """The reverse of `_tensors`. A handle is the same on every path."""
    rest = iter(tensors)
    items = [next(rest) if isinstance(item, Value) else item for item in like]
    return items, dict(zip(names, rest, strict=True))


def _test(condition: Value | str) -> Value:
    require(isinstance(condition, Value) and condition.dtype == BOOL, "a condition must be a bool")
    return ops.as_value(condition).reshape(())  # type: ignore[arg-type]


@converter("IF", options="then:i4 else:i4", has_body=True)
def branch(op: Call, condition: Value, *operands: Value) -> _Items:
    scope, like = op.scope, list[Value | str]()
    known = op.measurer.folder.peek(test := _test(condition))
    if known is not None and known.dtype == BOOL:
        taken = op["then" if known else "else"]
        results, scope.variables = scope.call(taken, operands, scope.variables)
        return results

    def trace(subgraph: str) -> list[Value]:
        with op.measurer.body():
            like[:], variables = scope.call(op[subgraph], operands, scope.variables)
        return _tensors(like, variables)

    tensors = choose(test, lambda: trace("then"), lambda: trace("else"), op.size_name)
    chosen, scope.variables = _restored(like, scope.variables, tensors)
    return chosen


@converter("WHILE", options="test:i4 body:i4", has_body=True)
def loop(op: Call, *operands: Value) -> _Items:
    scope = op.scope
    limits.LOOP_NESTING.check(scope.depth + 1, "the model")

    def goes_on(items: _Items, variables: Mapping[str, Value]) -> Value:
        return _test(scope.call(op["test"], items, variables)[0][0])

    def step(index: Dim, *carried: Value) -> tuple[Value, list[Value]]:
        with op.measurer.body():
            after = scope.call(op["body"], *_restored(operands, scope.variables, carried))
            require(len(after[0]) == len(operands), "its body does not give back its inputs")
            return goes_on(*after), _tensors(*after)

    first = operands, scope.variables
    tensors = iterate(step, _tensors(*first), op.size_name, going=goes_on(*first))
    results, scope.variables = _restored(*first, tensors)
    return results
