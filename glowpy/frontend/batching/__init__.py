"""Freeing a batch that a model was exported with."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from glowpy.errors import UsageError
from glowpy.frontend.batching.lifting import rebatch
from glowpy.frontend.wrapping import WrappedModel
from glowpy.graph import Function, Placeholder, Value
from glowpy.graph.tracing import current_scope, measuring
from glowpy.loader import DeclaredInput, Model
from glowpy.ops.arrays.shaping import expect
from glowpy.ops.axes import replaced
from glowpy.support.text import unused_name

__all__ = ["BatchedModel", "has_fixed_batch", "leading_input"]


def leading_input(inputs: Mapping[str, DeclaredInput]) -> str:
    """The input whose first axis counts the samples: the first matrix, or else the first vector."""
    for rank in 2, 1:
        for name, declared in inputs.items():
            if declared.shape is None or len(declared.shape) >= rank:
                return name
    raise UsageError("the model has no input with an axis, and so no batch")


def has_fixed_batch(inputs: Mapping[str, DeclaredInput]) -> bool:
    shape = inputs[leading_input(inputs)].shape
    return shape is not None and isinstance(shape[0], int) and shape[0] > 0


class BatchedModel(WrappedModel):
    """A model whose fixed batch is a dimension. Each sample gets the model's own result."""

    def __init__(self, model: Model, candidates: Mapping[str, DeclaredInput]) -> None:
        """Of the `candidates`, those have the batch whose first axis has the leading one's size.

        So has a recurrent state of [layers, batch, features].
        """
        super().__init__(model)
        (first, *_) = candidates[leading_input(candidates)].shape or (None,)
        assert isinstance(first, int)
        self._exported, self.axes = first, dict[str, int]()
        taken = {size for declared in model.inputs.values() for size in declared.shape or ()}
        for name, declared in candidates.items():
            shape = declared.shape or ()
            if first in shape[: 2 if len(shape) == 3 else 1]:
                self.axes[name] = shape.index(first)
                freed = replaced(shape, self.axes[name], unused_name("batch", taken))
                self.inputs[name] = replace(declared, shape=freed)

    def convert(
        self, inputs: Mapping[str, Value], outputs: Sequence[str] | None = None
    ) -> dict[str, Value]:
        (batch, *_) = (inputs[name].shape[axis] for name, axis in self.axes.items())
        given, own = dict(inputs), {}
        for name, x in inputs.items():
            own[name] = Placeholder(x.type, name)
            if (axis := self.axes.get(name)) is not None:
                given[name] = expect(x, replaced(x.shape, axis, batch))
                own[name] = Placeholder(
                    x.type.with_shape(replaced(x.shape, axis, self._exported)), name
                )
        if batch == self._exported:
            return self.model.convert(given, outputs)
        with measuring() as scope:
            results = self.model.convert(own, outputs)
        function = Function(own.values(), results, measures=scope.measures)
        lifted = rebatch(function, given, self.axes, self._exported, batch)
        current_scope().measures.update(lifted.measures)
        return lifted.outputs
