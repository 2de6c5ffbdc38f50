"""A loaded model as a layer."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from glowpy import ops
from glowpy.errors import UsageError
from glowpy.frontend.batching import BatchedModel, has_fixed_batch
from glowpy.frontend.module_model import ModuleModel
from glowpy.graph import Module, Placeholder, Value
from glowpy.graph.types import FLOATS
from glowpy.loader import Model
from glowpy.train.differentiation import constants_by_name, with_weights
from glowpy.train.layer import Layer
from glowpy.train.variables import Variable


class Loaded(Layer):
    """A module, such as `glowpy.load` gives. Its weights keep their names.

    The weights that match a pattern in `trainable` learn, and the rest stay constants. A wildcard
    passes over scalars and BatchNorm's statistics. A pattern that no weight's name matches takes
    the weights of the nodes whose names do.
    """

    def __init__(self, module: Module, trainable: Sequence[str] = ("*",)) -> None:
        if not isinstance(module, Module):
            raise UsageError(f"expected a Module, such as glowpy.load gives, not {module!r}")
        function = module.main
        floats = {n: c for n, c in constants_by_name(function).items() if c.dtype in FLOATS}
        norms = [node for node in function.nodes if isinstance(node.op, ops.BatchNorm)]
        statistics = {value.name for node in norms for value in node.operands[3:]}
        weights = [name for name, c in floats.items() if c.rank and name not in statistics]
        self._weights: dict[str, Variable] = {}
        for pattern in [trainable] if isinstance(trainable, str) else trainable:
            matching = [name for name in weights if fnmatchcase(name, pattern)]
            matching = matching or [
                name
                for name in weights
                if any(
                    node and _names_node(pattern, node.origin)
                    for node in function.users[floats[name]]
                )
            ]
            names = [pattern] if pattern in floats else matching
            if not names:
                raise UsageError(
                    f"no weight matches {pattern!r}, nor a node; there are {', '.join(weights)}"
                )
            self._weights |= {name: Variable(floats[name].array) for name in names}
        self.inputs = [value.name for value in function.inputs]
        own = {name: Placeholder(x.type, name) for name, x in self._weights.items()}
        function = with_weights(function, own).replace(inputs=[*function.inputs, *own.values()])
        self._model = ModuleModel(Module.of(function))

    def variables(self) -> dict[str, Variable]:
        return dict(self._weights)

    def _model_for(self, inputs: Mapping[str, Value]) -> Model:
        """A batch that was exported as fixed is freed, if the samples come in another."""
        declared = {name: self._model.inputs[name] for name in self.inputs}
        is_alike = (x.shape[:1] == (declared[name].shape or ())[:1] for name, x in inputs.items())
        if all(is_alike) or any(
            x.rank != len(declared[name].shape or ()) for name, x in inputs.items()
        ):
            return self._model
        return BatchedModel(self._model, declared) if has_fixed_batch(declared) else self._model

    def forward(self, *in_order: Value, **by_name: Value) -> Value | dict[str, Value]:
        """The model's one output, or else all of them by name."""
        inputs = dict(zip(self.inputs, in_order, strict=False)) | by_name
        if inputs.keys() != set(self.inputs) or len(in_order) > len(inputs):
            raise UsageError(f"the model takes {', '.join(map(repr, self.inputs))}")
        outputs = self._model_for(inputs).convert(inputs | self._weights)
        return next(iter(outputs.values())) if len(outputs) == 1 else outputs


def _names_node(pattern: str, name: str) -> bool:
    """A node such as /layer4/layer4.0/conv1/Conv also goes by layer4.0.conv1.Conv."""
    parts = name.strip("/").split("/")
    return any(
        fnmatchcase(x, pattern) for x in (name, *(".".join(parts[n:]) for n in range(len(parts))))
    )
