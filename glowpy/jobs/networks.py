"""The networks that need no class: a perceptron, and a loaded model with a new head."""

from collections.abc import Sequence
from itertools import pairwise
from math import prod

from glowpy import api, ops, train
from glowpy.errors import UsageError
from glowpy.graph import Module, Value, dims
from glowpy.graph.backward import dependents
from glowpy.jobs.job import Job
from glowpy.ops.linalg import MatMul

PERCEPTRON = "perceptron"


def sizes_of(job: Job) -> dict[str, int]:
    """How many numbers a sample has, and how many the network must give."""
    if not (known := job.preparation):
        return {}
    classes = len(known.classes) if known.classes and known.scores != "sigmoid" else 1
    return {"features": prod(known.shape), "classes": classes}


class Perceptron(train.Layer):
    def __init__(self, job: Job) -> None:
        sizes, hidden = (
            _known_sizes(job, PERCEPTRON),
            job.user.get("hidden", "64").replace(",", " "),
        )
        if not all(width.isdecimal() and int(width) for width in hidden.split()):
            raise UsageError(f"{job.path}: hidden in [User] must list widths, such as 64 32")
        widths = [sizes["features"], *map(int, hidden.split()), sizes["classes"]]
        self.layers = [train.Linear(*pair) for pair in pairwise(widths)]

    def forward(self, x: Value) -> Value:
        y: Value = self.layers[0](train.flatten(x))
        for layer in self.layers[1:]:
            y = layer(ops.Relu()(y))
        return y


class WithNewHead(train.Layer):
    """The model up to its last product, or to `network_output`, and then a new one."""

    def __init__(self, job: Job) -> None:
        path, classes = job.resolved(job.network), _known_sizes(job, "new_head")["classes"]
        module = api.load(path, outputs=[job.network_output or _features_of(api.load(path))])
        self.body = train.Loaded(module, _without_head(job.trainable))
        (features,) = module.main.outputs.values()
        self.head = train.Linear(dims.fixed(dims.product(features.shape[1:])), classes)

    def forward(self, x: Value) -> Value:
        y: Value = self.head(train.flatten(self.body(x)))
        return y


def _without_head(patterns: Sequence[str]) -> list[str]:
    """The new head always learns."""
    return [pattern for pattern in patterns if pattern not in ("head", "head.*")]


def _known_sizes(job: Job, key: str) -> dict[str, int]:
    if not job.preparation:
        raise UsageError(
            f"{job.path}: {key} needs data that is a table, or a folder of class folders"
        )
    return sizes_of(job)


def _features_of(module: Module) -> str:
    function = module.main
    varying = dependents(function.inputs, function.nodes)
    for node in reversed(function.nodes):
        has_weights = len(node.operands) > 1 and node.operands[1] not in varying
        if isinstance(node.op, MatMul | ops.Conv) and has_weights:
            x = node.operands[0]
            while not x.name and x.operands:
                x = x.operands[0]
            return x.name
    raise UsageError("the model has no product to replace; name its features with network_output")
