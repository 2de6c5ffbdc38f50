"""A job's network, with its loss and its trainer."""

import inspect
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from glowpy import api, ops, train
from glowpy.data import Batch
from glowpy.errors import RunError, UsageError
from glowpy.graph import Array, Module, Symbol, Value
from glowpy.jobs.job import Job
from glowpy.jobs.networks import PERCEPTRON, Perceptron, WithNewHead, sizes_of
from glowpy.jobs.user_code import blamed, find, make, parts_of, seed_random
from glowpy.train.differentiation import constants_by_name
from glowpy.train.layer import named_outputs

Results = dict[str, float]


class Learner:
    def __init__(self, job: Job) -> None:
        self._job = job
        train.seed(job.seed)
        seed_random(job.seed)
        self.network, self._inputs = _network(job)
        own_loss = getattr(self.network, "loss", None)
        if own_loss and job.loss:
            raise UsageError(f"{job.path} names a loss, but {job.network} has its own; keep one")
        self._criterion = _criterion(job)
        self.trainer = train.Trainer(
            self.network,
            own_loss or self._loss,
            _optimizer(job),
            clip_norm=job.clip_norm,
            precision=job.precision,
            seed=job.seed,
            backend=job.backend,
            threads=job.threads,
        )

    def step(self, batch: Batch) -> Results:
        return _scalars(self._run(self.trainer.step, batch))

    def gradients(self, batch: Batch) -> tuple[Results, dict[str, Array]]:
        results, gradients = self._run(self.trainer.gradients, batch)
        return _scalars(results), gradients

    def evaluate(self, batch: Batch) -> Results:
        return _scalars(self._run(self.trainer.evaluate, batch))

    def start_from(self, written: str) -> list[str]:
        """Take the weights whose names and shapes suit, and name the variables that are left."""
        path = self._job.resolved(written)
        if path.suffix.lower() == ".onnx":
            stored = {name: x.array for name, x in constants_by_name(api.load(path).main).items()}
        else:
            stored = train.load_tensors(path)
        own = self.network.variables()
        suiting = {n: x for n, x in stored.items() if n in own and x.shape == own[n].shape}
        if not suiting:
            raise UsageError(f"{path} has none of the network's weights: {', '.join(own)}")
        self.network.set_weights(suiting, partial=True)
        return [name for name in own if name not in suiting]

    def module(self, example: Batch) -> Module:
        """The network for inference, with any number of samples."""
        inputs, rows = Module(), Symbol("batch").dim
        arrays = self._network_inputs(example.inputs)
        with blamed(f"exporting {self._job.network}"):
            module = self.network.module(
                [inputs.input(name, (rows, *x.shape[1:]), x.dtype) for name, x in arrays.items()]
            )
        module.preparation = self._job.preparation.text() if self._job.preparation else ""
        return module

    def _loss(self, /, **batch: Value) -> Any:
        if self._job.labels not in batch:
            raise UsageError(
                f"the samples have {', '.join(batch)}, but no {self._job.labels!r}; "
                f"say which is the target with labels = NAME in {self._job.path}"
            )
        outputs = named_outputs(self.network(*self._network_inputs(batch).values()), "output")
        return self._criterion(next(iter(outputs.values())), batch[self._job.labels])

    def _network_inputs(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """One tensor besides the labels is the network's one input, whatever its name."""
        others = [name for name in batch if name != self._job.labels]
        required = [name for name, is_required in self._inputs.items() if is_required]
        if len(others) == len(required) == 1 and others[0] not in self._inputs:
            is_named = isinstance(self.network, train.Loaded)
            return {required[0] if is_named else others[0]: batch[others[0]]}
        given = [name for name in self._inputs if name in batch]
        if len(given) < len(required) or given != list(self._inputs)[: len(given)]:
            raise UsageError(
                f"{self._job.network} takes {', '.join(self._inputs)}, "
                f"but the samples have {', '.join(batch)}"
            )
        return {name: batch[name] for name in given}

    def _run(self, run: Callable[[Mapping[str, Array]], Any], batch: Batch) -> Any:
        try:
            with blamed(self._job.network):
                return run(batch.inputs)
        except RunError as error:
            if error.status.blames_device:
                raise
            row = batch.first_failing(lambda one: self.trainer.evaluate(one.inputs))
            raise UsageError(f"the network fails on {batch.place(row)}: {error}") from error


def _network(job: Job) -> tuple[train.Layer, dict[str, bool]]:
    """The network, and whether each of its inputs is required."""
    if job.network.lower() == PERCEPTRON or parts_of(job.network)[1]:
        return _built(job)
    return (WithNewHead(job), {"x": True}) if job.new_head else _loaded(job)


def _built(job: Job) -> tuple[train.Layer, dict[str, bool]]:
    if job.network_output or job.new_head:
        key = "new_head" if job.new_head else "network_output"
        raise UsageError(f"{job.path}: {key} applies only if the network is a model file")
    is_ours = job.network.lower() == PERCEPTRON
    network = Perceptron(job) if is_ours else make(job, job.network, **sizes_of(job))
    if not isinstance(network, train.Layer) or not hasattr(network, "forward"):
        raise UsageError(f"{job.network} must give a glowpy.train.Layer with a forward method")
    variables = network.variables()
    for pattern in job.trainable:
        if variables and not any(fnmatchcase(name, pattern) for name in variables):
            raise UsageError(f"no weight matches {pattern!r}; there are {', '.join(variables)}")
    for name, variable in variables.items():
        variable.trainable &= any(fnmatchcase(name, pattern) for pattern in job.trainable)
    if isinstance(network, train.Loaded) and type(network).forward is train.Loaded.forward:
        return network, dict.fromkeys(network.inputs, True)
    parameters = inspect.signature(network.forward).parameters.values()
    return network, {each.name: each.default is each.empty for each in parameters}


def _loaded(job: Job) -> tuple[train.Layer, dict[str, bool]]:
    if job.network.endswith(".py"):
        raise UsageError(f"{job.path}: name the class too, as in network = {job.network}:Network")
    outputs = [job.network_output] if job.network_output else None
    network = train.Loaded(api.load(job.resolved(job.network), outputs=outputs), job.trainable)
    return network, dict.fromkeys(network.inputs, True)


def _criterion(job: Job) -> Any:
    built_in = {
        "cross_entropy": _classification,
        "binary_cross_entropy": _binary,
        "squared_error": train.squared_error,
    }
    name = job.loss or "cross_entropy"
    return built_in.get(name) or find(job, name)


def _classification(logits: Value, labels: Value) -> dict[str, Value]:
    loss = train.cross_entropy(logits, labels)
    is_right = ops.equal(ops.argmax(logits, -1).reshape(labels.shape), labels.astype("int64"))
    return {"loss": loss, "accuracy": is_right.astype("float32").mean()}


def _binary(logits: Value, labels: Value) -> dict[str, Value]:
    loss = train.binary_cross_entropy(logits, labels)
    is_right = ops.equal(logits.reshape(labels.shape) > 0, labels.astype("float32") > 0.5)
    return {"loss": loss, "accuracy": is_right.astype("float32").mean()}


def _optimizer(job: Job) -> train.Optimizer:
    if job.optimizer == "sgd":
        return train.SGD(job.learning_rate, job.momentum, l2_decay=job.weight_decay)
    if job.optimizer == "adam":
        betas = (job.momentum or train.Adam.betas[0], train.Adam.betas[1])
        return train.Adam(job.learning_rate, betas, weight_decay=job.weight_decay)
    keys = ("learning_rate", "momentum", "weight_decay")
    optimizer = make(job, job.optimizer, **{key: getattr(job, key) for key in keys})
    if not isinstance(optimizer, train.Optimizer):
        raise UsageError(f"{job.optimizer} must give a glowpy.train.Optimizer")
    return optimizer


def _scalars(results: Mapping[str, Array]) -> Results:
    return {name: float(x) for name, x in results.items() if not x.ndim}
