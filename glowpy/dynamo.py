"""`torch.compile(model, backend="glowpy")`.

Dynamo hands over a graph whose arguments are the inputs, their sizes and the weights. The weights
become constants of an ONNX model. They are watched, so that a change compiles the graph again.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from glowpy.compiler.cache import Cache
from glowpy.compiling import compile
from glowpy.errors import GlowError, RunError, UnsupportedError, UsageError
from glowpy.frontend.pytorch import exporting, to_onnx
from glowpy.graph import Array
from glowpy.graph.types import BFLOAT16

# Weights that have changed so often will again, and become inputs.
_MOST_CHANGES = 2
_RANDOM = ("Random", "Bernoulli", "Multinomial")


def compile_graph(
    graph: Any,
    examples: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: object = None,
) -> Callable[..., Any]:
    """`options` are keywords of `glowpy.compile`."""
    return _Graph(graph, examples, options or {}).run


class _Graph:
    def __init__(self, graph: Any, examples: Sequence[Any], options: Mapping[str, Any]) -> None:
        self.module, self.options = graph, options
        nodes = graph.graph.find_nodes(op="placeholder")
        traced = [
            node.meta.get("example_value", x) for node, x in zip(nodes, examples, strict=True)
        ]
        tensors = [at for at, x in enumerate(examples) if isinstance(x, torch.Tensor)]
        self.weights = [at for at in tensors if _is_weight(examples[at])]
        self.inputs = [at for at in tensors if at not in self.weights]
        self.varying = {
            at: [axis for axis, n in enumerate(traced[at].shape) if _is_symbol(n)] for at in tensors
        }
        axes = {str(traced[at].shape[n]): (at, n) for at in self.inputs for n in self.varying[at]}
        numbers = [at for at in range(len(examples)) if at not in tensors]
        self.sizes = {at: axes[str(traced[at])] for at in numbers if str(traced[at]) in axes}
        """For each argument that is a size: a tensor that has it, and the axis."""
        self._settings = [at for at in numbers if at not in self.sizes]
        self._programs, self._changes, self._is_refused = Cache[_Program](), 0, False

    def run(self, *arguments: Any) -> Any:
        if not self._is_refused:
            try:
                return self._run_compiled(arguments)
            except RunError:
                pass  # PyTorch raises the error that its user expects, such as an IndexError.
            except GlowError as error:
                self._is_refused = True
                warnings.warn(f"glowpy leaves a graph to PyTorch: {error}", stacklevel=1)
        return self.module(*arguments)

    def _run_compiled(self, arguments: Sequence[Any]) -> Any:
        key: tuple[object, ...] = tuple([arguments[at] for at in self._settings])
        key += tuple([id(arguments[at]) for at in self.weights])

        def program(is_fixed: bool) -> _Program:
            shapes = [arguments[at].shape for at in self.inputs if is_fixed]
            return self._programs.get((*key, *shapes), lambda: self._compile(arguments, is_fixed))

        for is_fixed in False, True:
            chosen = program(is_fixed)
            if not chosen.is_current(arguments):
                self._programs = Cache()
                return self._run_compiled(arguments)
            # The exporter may have fixed a size that Dynamo left open.
            if is_fixed or chosen.takes(arguments):
                return chosen.run(arguments)
        raise AssertionError

    def _compile(self, arguments: Sequence[Any], is_fixed: bool) -> "_Program":
        tensors = [x for x in arguments if isinstance(x, torch.Tensor)]
        if torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
            raise UnsupportedError("it needs gradients; for inference, use torch.no_grad()")
        if any(x.device.type != "cpu" or x.layout != torch.strided for x in tensors):
            raise UnsupportedError("not all of its tensors are dense and on the CPU")
        if torch.is_autocast_enabled("cpu"):
            raise UnsupportedError("autocast is on")
        weights = self.weights if self._changes <= _MOST_CHANGES else []
        self._changes += not is_fixed
        return _Program(self, arguments, weights, is_fixed)


class _Program:
    def __init__(
        self, graph: _Graph, arguments: Sequence[Any], weights: Sequence[int], is_fixed: bool
    ) -> None:
        self._inputs = [at for at in (*graph.inputs, *graph.weights) if at not in weights]
        self._watched = {at: _Watch(arguments[at]) for at in weights}
        closed = _Closed(graph, arguments, self._inputs, self._watched)
        examples = tuple(arguments[at].detach().contiguous() for at in self._inputs)
        axes = [[] if is_fixed else graph.varying[at] for at in self._inputs]
        varying = (tuple(dict.fromkeys(x, torch.export.Dim.AUTO) for x in axes),) if axes else None
        with exporting(), torch.no_grad():
            exported = torch.export.export(closed, examples, dynamic_shapes=varying)
        converted = to_onnx(exported)
        if _changes_arguments(exported):
            raise UnsupportedError("it changes a tensor that it is given")
        if any(node.op_type.startswith(_RANDOM) for node in converted.graph.node) or _drops_out(
            exported
        ):
            raise UnsupportedError("it draws random numbers")
        self._kinds = closed.kinds
        self._executable = compile(
            converted, **{"threads": torch.get_num_threads(), **graph.options}
        )
        self._names = [x.name for x in converted.graph.input]
        self._results = [y.name for y in converted.graph.output]
        if len(self._names) != len(examples) or len(self._results) != sum(map(bool, self._kinds)):
            raise UsageError("the exporter changed its inputs or outputs")
        self._fixed = [
            (at, axis, size.dim_value)
            for at, x in zip(self._inputs, converted.graph.input, strict=True)
            for axis, size in enumerate(x.type.tensor_type.shape.dim)
            if size.HasField("dim_value") and axis in graph.varying[at]
        ]

    def is_current(self, arguments: Sequence[Any]) -> bool:
        return all([watch.is_unchanged(arguments[at]) for at, watch in self._watched.items()])  # noqa: C419

    def takes(self, arguments: Sequence[Any]) -> bool:
        return all(arguments[at].shape[axis] == size for at, axis, size in self._fixed)

    def run(self, arguments: Sequence[Any]) -> tuple[Any, ...]:
        arrays = (_as_array(arguments[at]) for at in self._inputs)
        outputs = self._executable.run(dict(zip(self._names, arrays, strict=True)))
        results = (outputs[name] for name in self._results)
        return tuple(kind and kind(next(results)) for kind in self._kinds)


class _Closed(torch.nn.Module):  # type: ignore[misc]
    """The graph as a function of some of its tensors alone, all of whose results are tensors."""

    def __init__(
        self,
        graph: _Graph,
        arguments: Sequence[Any],
        inputs: Sequence[int],
        weights: Mapping[int, "_Watch"],
    ) -> None:
        super().__init__()
        self.body, self.positions, self.sizes = graph.module, inputs, graph.sizes
        self.numbers = [None if isinstance(x, torch.Tensor) else x for x in arguments]
        for at, watch in weights.items():
            self.register_buffer(
                f"weight{at}", watch.copy.clone()
            )  # The exporter would unshare it.
        (result,) = graph.module.graph.find_nodes(op="output")
        examples = (y and y.meta["example_value"] for y in result.args[0])
        self.kinds: list[Any] = [
            None if y is None else _as_tensor if isinstance(y, torch.Tensor) else np.ndarray.item
            for y in examples
        ]
        """What makes each result from an array."""

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        given = dict(zip(self.positions, tensors, strict=True))
        given |= {at: given[tensor].shape[axis] for at, (tensor, axis) in self.sizes.items()}
        results = self.body(
            *(given.get(at, getattr(self, f"weight{at}", x)) for at, x in enumerate(self.numbers))
        )
        return tuple(
            y if isinstance(y, torch.Tensor) else torch.full((), y)
            for y in results
            if y is not None
        )


class _Watch:
    """Tells whether a tensor has changed, also by way of `.data`, which its version does not count.

    Where it can, it shares the memory until either is written, so the address tells.
    """

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor  # So that no other takes its id.
        self._take_copy()

    def is_unchanged(self, tensor: Any) -> bool:
        if torch._C._data_address(tensor) == self._address and tensor.stride() == self._strides:
            return bool(tensor.storage_offset() == self._offset)
        bits = (x.detach().reshape(-1).view(torch.uint8) for x in (tensor, self.copy))
        is_equal = bool(torch.equal(*bits))
        if is_equal and self._address is not None:
            self._take_copy()
        return is_equal

    def _take_copy(self) -> None:
        tensor, self._address = self._tensor.detach(), None
        self._strides, self._offset = tensor.stride(), tensor.storage_offset()
        # Memory that NumPy, a file or another process has too may change behind PyTorch's back.
        if tensor.untyped_storage().resizable() and not tensor.is_shared():
            self.copy = torch._lazy_clone(tensor)
            self._address = torch._C._data_address(tensor)
        else:
            self.copy = tensor.clone()


def _is_weight(tensor: Any) -> bool:
    return isinstance(tensor, torch.nn.Parameter) or hasattr(tensor, "_dynamo_static_input_type")


def _is_symbol(size: Any) -> bool:
    return isinstance(size, torch.SymInt) and not size.node.expr.is_number


def _changes_arguments(program: Any) -> bool:
    if not any(
        getattr(node.target, "_schema", None) and node.target._schema.is_mutable
        for module in program.graph_module.modules()
        for node in module.graph.nodes
    ):
        return False
    with exporting():
        signature = program.run_decompositions({}).graph_signature
    return bool(signature.buffers_to_mutate or signature.user_inputs_to_mutate)


def _drops_out(program: Any) -> bool:
    drops = (node for node in program.graph.nodes if "dropout" in str(node.target))
    return any(len(node.args) > 2 and node.args[1] and node.args[2] for node in drops)


def _as_array(tensor: Any) -> Array:
    if tensor.dtype == torch.bfloat16:
        return _as_array(tensor.view(torch.int16)).view(BFLOAT16)
    return np.from_dlpack(tensor.detach().resolve_neg())


def _as_tensor(array: Array) -> Any:
    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
