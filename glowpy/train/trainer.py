"""Training a network with compiled steps."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, TypeAlias

from numpy.typing import ArrayLike

from glowpy.compiler.driver import compiler_for
from glowpy.errors import UsageError, check_choice
from glowpy.graph import Array, Function, Placeholder
from glowpy.graph.arrays import as_arrays
from glowpy.options import CompileOptions
from glowpy.train.layer import Inputs, Layer, as_placeholders
from glowpy.train.optimizers import Optimizer
from glowpy.train.programs import Programs
from glowpy.train.steps import Steps
from glowpy.train.variables import restore, snapshot

Batch: TypeAlias = Mapping[str, ArrayLike]


class Trainer:
    """Compiles forward pass, backward pass and update as one step. It serves one thread at a time.

    Args:
        loss: Graph code that takes a batch's tensors by name and calls the network. It returns
            the loss, or a dict with a "loss" and whatever else `step` should return.
        inputs: Bounded inputs, from `Module.input`, so that one compilation serves every size.
            Otherwise each new shape of batch is compiled when it is first seen.
        clip_norm: The most that the norm of all gradients together may be.
        precision: "bfloat16" multiplies in that type, and keeps the weights in float32.
        seed: Decides dropout's random numbers, together with the count of steps.
    """

    def __init__(
        self,
        network: Layer,
        loss: Callable[..., Any],
        optimizer: Optimizer,
        *,
        inputs: Sequence[Placeholder] = (),
        clip_norm: float | None = None,
        precision: Literal["float32", "bfloat16"] = "float32",
        seed: int = 0,
        backend: str = "cpu",
        threads: int | None = None,
    ) -> None:
        check_choice("precision", precision, ("float32", "bfloat16"))
        if clip_norm is not None and not 0 < clip_norm < math.inf:
            raise UsageError(f"clip_norm must be a positive number, not {clip_norm!r}")
        self._steps = Steps(network, loss, optimizer, clip_norm, precision == "bfloat16", seed)
        self._declared = {value.name: value for value in as_placeholders(inputs)}
        self._options = CompileOptions(backend=backend, threads=threads)
        self._programs = Programs(compiler_for(self._options, "step"), self._steps.state)
        self.learning_rate = optimizer.learning_rate

    @property
    def learning_rate(self) -> float:
        """It can be set between steps, with no new compilation."""
        return float(self._steps.rate.array)

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        if not 0 <= rate < math.inf:
            raise UsageError(f"a learning rate must be finite and not negative, not {rate!r}")
        self._steps.rate.array[...] = rate

    @property
    def steps(self) -> int:
        """How many updates have been made."""
        return int(self._steps.count.array)

    def step(self, batch: Batch) -> dict[str, Array]:
        """Learn from one batch. The results are from before the update."""
        return self._run(self._steps.step, batch)

    def gradients(self, batch: Batch) -> tuple[dict[str, Array], dict[str, Array]]:
        """The first half of a step: its results, and the gradients by their weights' names."""
        results = self._run(self._steps.gradients, batch)
        return results, {name: results.pop(f"{name}_grad") for name in self._steps.weights}

    def apply(self, gradients: Batch) -> None:
        """The second half of a step: clip these gradients, and update the weights."""
        weights = self._steps.weights
        inputs = [Placeholder(weight.type, f"{name}_grad") for name, weight in weights.items()]
        batch = dict(zip((x.name for x in inputs), as_arrays(weights, gradients), strict=True))
        self._programs.run("apply", lambda: self._steps.apply(inputs), batch)

    def evaluate(
        self, batch: Batch, function: Callable[..., Any] | None = None
    ) -> dict[str, Array]:
        """The loss function's results, or another's, with the current weights and no training."""
        return self._run(self._steps.evaluation, batch, function)

    def state(self) -> dict[str, Array]:
        """Copies of all that steps change or read: weights, slots, count and learning rate."""
        return snapshot(self._steps.state)

    def restore(self, state: Batch) -> None:
        """Go on from what `state` gave, exactly as that trainer would have."""
        restore(self._steps.state, state)

    def save_bundle(
        self,
        folder: str | os.PathLike[str],
        inputs: Inputs,
        name: str = "step",
        *,
        target: str | None = None,
        cpu: str | Sequence[str] | None = None,
        embed_weights: bool = False,
    ) -> None:
        """Write the step as a bundle, whose state starts as this trainer's is now.

        The keywords are those of `glowpy.compile`.
        """
        chosen = replace(
            self._options, name=name, target=target, cpu=cpu, embed_weights=embed_weights
        )
        compiler = compiler_for(chosen, name)
        initial = {name: x.array for name, x in self._steps.state.items() if x.array.any()}
        step = self._steps.step(as_placeholders(inputs)).replace(initial=initial)
        compiler.compile(step, {}).save(folder)

    def _run(self, build: Callable[..., Function], batch: Batch, *more: Any) -> dict[str, Array]:
        if not isinstance(batch, Mapping):
            raise UsageError(
                f"a batch must be a dict of arrays by name, not {type(batch).__name__}"
            )
        declared = self._declared
        arrays = dict(zip(batch, as_arrays(batch, batch), strict=True))
        types = [n if n in declared else (n, x.shape, x.dtype) for n, x in arrays.items()]

        def function() -> Function:
            return build([declared.get(x.name, x) for x in as_placeholders(arrays)], *more)

        return self._programs.run((build, *more, *types), function, arrays)
