"""A parsed Caffe2 model."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Self

from glowpy.errors import ModelError
from glowpy.graph import DType, Placeholder, Value, origin
from glowpy.loader import Model, Outline
from glowpy.loader.checks import (
    NODE_ERRORS,
    Expansion,
    blamed,
    check_shape,
    check_tensor_names,
    refuse_unsupported,
)
from glowpy.loader.dynamic_sizes import Measurer, reserve_size_names
from glowpy.loader.folding import Folder
from glowpy.loaders.caffe2.call import Blob, Call, Quantized
from glowpy.loaders.caffe2.converters import CONVERTERS
from glowpy.loaders.caffe2.inputs import find_inputs
from glowpy.loaders.caffe2.nets import Nets, Plan, Step
from glowpy.spelling import spelled
from glowpy.support import limits


class Caffe2Model(Model):
    def __init__(self, name: str, nets: Nets) -> None:
        limits.NODES.check(len(nets.init) + len(nets.predict), "the model")
        self.name, self._nets = name, nets
        self.inputs = find_inputs(nets, (), {})

    def described(
        self, shaped: Collection[str], dtypes: Mapping[str, DType], outputs: Sequence[str] | None
    ) -> Self:
        """Faults are reported now, as converting must wait until the inputs' ranks are known."""
        model = type(self)(self.name, self._nets)
        model.inputs = find_inputs(self._nets, shaped, dtypes)
        named = {*shaped, *dtypes}
        if named.issubset(model.inputs):  # A misspelt input is the cause of whatever else is wrong.
            steps, wanted = model._select(outputs)
            needed = named.union(wanted.values(), *(step.reads for step in steps))
            model.inputs = {name: x for name, x in model.inputs.items() if name in needed}
        return model

    def outline(self, outputs: Sequence[str] | None = None) -> Outline:
        steps, wanted = self._select(outputs)
        computing = {id(step.proto) for step in self._nets.predict}
        return Outline(list(wanted), [s.operator for s in steps if id(s.proto) in computing])

    def convert(
        self, inputs: Mapping[str, Value], outputs: Sequence[str] | None = None
    ) -> dict[str, Value]:
        """An output that is an Int8 blob gives its integers."""
        steps, wanted = self._select(outputs)
        reserve_size_names(inputs.values())
        blobs: dict[str, Blob] = dict(inputs)
        measurer, expansion = Measurer(Folder()), Expansion()
        for step in steps:
            try:
                with origin(step.name), expansion.of_node():
                    operands = [blobs[name] for name in step.reads]
                    results = CONVERTERS[step.operator](Call(step, measurer), operands)
                for result in results:
                    check_shape(_tensor_in(result).shape, "its result")
            except NODE_ERRORS as error:
                raise (fault := blamed(error, step.name, step.operator)) from fault.__cause__
            for name, result in zip(step.writes, results, strict=False):
                blobs[name], tensor = result, _tensor_in(result)
                if not tensor.name and not isinstance(tensor, Placeholder):
                    tensor.name = name
        return {name: _tensor_in(blobs[tensor]) for name, tensor in wanted.items()}

    def _select(self, outputs: Sequence[str] | None) -> tuple[list[Step], dict[str, str]]:
        """The steps that the outputs need, and the tensor that each output is."""
        plan, own = Plan(self._nets, self.inputs), self._nets.external_outputs
        check_tensor_names(outputs or (), plan.names, own)
        wanted = {name: plan.tensor(name) for name in outputs or own}
        if not wanted:
            last = next(([step.writes[0]] for step in plan.steps[::-1] if step.writes), None)
            raise ModelError(
                f"the predict net has no external_output; name one: {spelled('outputs', last)}"
            )
        steps = plan.steps_for(wanted)
        refuse_unsupported(
            (step.operator, step.name, "not among the Caffe2 ops that glowpy converts")
            for step in steps
            if step.operator not in CONVERTERS
        )
        self._require_defined(steps, wanted.values())
        return steps, wanted

    def _require_defined(self, steps: Iterable[Step], outputs: Iterable[str]) -> None:
        defined = set(self.inputs)
        for step in steps:
            for name in step.reads:
                if name not in defined:
                    raise ModelError(
                        f"node {step.name!r} ({step.operator}) reads the blob {name!r}, which the "
                        "init net does not fill and no earlier op computes. Check that the two "
                        "nets belong together; if the blob is an input, "
                        f"give its {spelled('shapes')}"
                    )
            defined.update(step.writes)
        for name in outputs:
            if name not in defined:
                raise ModelError(f"no op computes the external_output {name!r}")


def _tensor_in(blob: Blob) -> Value:
    return blob.integers if isinstance(blob, Quantized) else blob
