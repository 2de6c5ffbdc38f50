"""A model's state: its variable tensors, and its resource variables."""

from collections.abc import Sequence

import numpy as np

from glowpy.errors import ModelError
from glowpy.graph import Array
from glowpy.graph.tracing import measuring
from glowpy.graph.types import INT8
from glowpy.loader import DeclaredInput, update_name
from glowpy.loaders.tflite.conversion import Scope
from glowpy.loaders.tflite.converters.control import INITIALISER, resource_name
from glowpy.loaders.tflite.file import Subgraph, Tensor
from glowpy.loaders.tflite.numbers import Numbers


def declared_state(subgraphs: Sequence[Subgraph]) -> dict[str, DeclaredInput]:
    """A variable of int8 starts at its zero point, and a resource as CALL_ONCE leaves it."""
    tensors = {x.name: x for subgraph in subgraphs for x in subgraph.tensors if x.is_variable}
    initial = {
        name: np.array(Numbers.of(x).zero).astype(INT8)
        for name, x in tensors.items()
        if x.dtype == INT8
    }
    resources = _resources(subgraphs)
    initial |= _initialised(subgraphs, resources)
    return {
        name: DeclaredInput(
            Numbers.of(x).dtype,
            initial[name].shape if name in resources and name in initial else x.signature,
            update=update_name(name),
            initial=initial[name] if name in initial and initial[name].any() else None,
        )
        for name, x in (tensors | resources).items()
    }


def _resources(subgraphs: Sequence[Subgraph]) -> dict[str, Tensor]:
    """For each, a tensor of its type: one that is read from it, or assigned to it."""
    names: dict[Tensor | None, str] = {}
    found: dict[str, Tensor] = {}
    for operator in (operator for subgraph in subgraphs for operator in subgraph.operators):
        tensors = [*operator.inputs, *operator.outputs]
        if operator.kind == "VAR_HANDLE" and tensors:
            names[tensors[0]] = resource_name(operator)
        elif operator.kind in ("READ_VARIABLE", "ASSIGN_VARIABLE") and len(tensors) == 2:
            handle, tensor = tensors
            if tensor and handle in names:
                found.setdefault(names[handle], tensor)
    return found


def _initialised(subgraphs: Sequence[Subgraph], resources: dict[str, Tensor]) -> dict[str, Array]:
    scope = Scope(subgraphs, {})
    for operator in (x for x in subgraphs[0].operators if x.kind == "CALL_ONCE"):
        if not (options := operator.options(INITIALISER)):
            raise ModelError("its CALL_ONCE names no subgraph")
        with measuring():
            scope.variables = scope.call(options["subgraph"], [], scope.variables)[1]
    return {
        name: scope.measurer.folder.fold(value, f"variable {name!r}")
        for name, value in scope.variables.items()
        if name in resources
    }
