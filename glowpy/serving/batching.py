"""One served model: its queue, and the thread that runs waiting requests together."""

import asyncio
import itertools
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from glowpy.errors import GlowError, RunError, UsageError
from glowpy.graph import Array, TensorType, dims
from glowpy.graph.arrays import as_arrays, sizes_of
from glowpy.graph.types import FLOATS
from glowpy.runtime import Compiled
from glowpy.serving.protocol import batch_axis

Tensors = Mapping[str, Array]

_PROBE_SIZE = 64


class OverloadError(GlowError):
    """The server has no room for another request."""


@dataclass(frozen=True)
class _Waiting:
    inputs: Tensors
    rows: int
    kind: object
    """Equal for those that can be joined."""
    answer: asyncio.Future[Tensors]


class Served:
    def __init__(self, compiled: Compiled, most_rows: int, most_waiting: int) -> None:
        signature = compiled.build.signature
        self.inputs, self.outputs = signature.input_types, signature.output_types
        self.preparation, self._run = compiled.build.options.preparation, compiled.run
        self.waiting, self._most_waiting = deque[_Waiting](), most_waiting
        self.on_batch: Callable[[int], None] = lambda _: None
        self._thread = ThreadPoolExecutor(1, "glowpy model")
        self._working: asyncio.Task[None] | None = None
        self.batch_bound = batch_axis(self.inputs, self.outputs)
        self.most_rows = min(most_rows, self.batch_bound)
        """Of joined requests. It is under 2 if they run one by one."""
        if self.most_rows > 1 and not self._has_independent_rows():
            self.most_rows = 1

    def require_room(self) -> None:
        if len(self.waiting) >= self._most_waiting:
            raise OverloadError(f"{len(self.waiting)} requests are waiting; try again later")

    async def infer(self, inputs: Tensors) -> Tensors:
        arrays = as_arrays(self.inputs, inputs)
        sizes_of(self.inputs, arrays)
        self.require_room()
        rows = len(arrays[0]) if self.most_rows > 1 else 1
        answer = asyncio.get_running_loop().create_future()
        self.waiting.append(_Waiting(inputs, rows, [x.shape[1:] for x in arrays], answer))
        self._working = self._working or asyncio.create_task(self._work())
        outputs: Tensors = await answer
        return outputs

    async def _work(self) -> None:
        """Nobody waits for company: what arrived during one run makes the next."""
        while self.waiting:
            batch = self._next_batch()
            self.on_batch(len(batch))
            results = await asyncio.wrap_future(self._thread.submit(self._answers, batch))
            for request, result in zip(batch, results, strict=True):
                if request.answer.done():
                    continue
                if isinstance(result, Exception):
                    request.answer.set_exception(result)
                else:
                    request.answer.set_result(result)
        self._working = None

    def _next_batch(self) -> list[_Waiting]:
        batch, others = [self.waiting.popleft()], []
        rows = batch[0].rows
        while self.waiting and rows < self.most_rows:
            request = self.waiting.popleft()
            if request.kind == batch[0].kind and rows + request.rows <= self.most_rows:
                batch.append(request)
                rows += request.rows
            else:
                others.append(request)
        self.waiting.extendleft(reversed(others))
        return batch

    def _answers(self, batch: Sequence[_Waiting]) -> list[Tensors | Exception]:
        try:
            return [*self._together([request.inputs for request in batch])]
        except Exception as error:
            if len(batch) > 1:  # Only the request that is at fault may fail.
                return [self._answers([request])[0] for request in batch]
            if isinstance(error, RunError) and not error.status.blames_device:
                names = ", ".join(map(repr, self.inputs))
                return [UsageError(f"the model fails on the values of {names}: {error}")]
            return [error]

    def _together(self, requests: Sequence[Tensors]) -> list[Tensors]:
        if len(requests) == 1:
            return [self._run(requests[0])]
        outputs = self._run(
            {x: np.concatenate([each[x] for each in requests]) for x in self.inputs}
        )
        counts = (len(next(iter(each.values()))) for each in requests)
        spans = itertools.pairwise(itertools.accumulate(counts, initial=0))
        return [{name: y[start:stop] for name, y in outputs.items()} for start, stop in spans]

    def _has_independent_rows(self) -> bool:
        """A trial, as the types cannot tell: dynamic int8, for one, scales all rows together."""
        rng = np.random.default_rng(0)

        def example(type: TensorType, spread: int) -> Array:
            sizes = zip(type.shape, [1, *[_PROBE_SIZE] * type.rank], strict=False)
            shape = [min(max(n, dims.lower_bound(x)), dims.upper_bound(x)) for x, n in sizes]
            is_float = type.dtype in FLOATS
            return (rng.random(shape) * spread if is_float else rng.integers(0, 2, shape)).astype(
                type.dtype
            )

        pair = [{name: example(x, spread) for name, x in self.inputs.items()} for spread in (1, 3)]
        try:
            joined, apart = self._together(pair), map(self._run, pair)
            return all(_agree(a[y], b[y]) for a, b in zip(joined, apart, strict=True) for y in a)
        except GlowError:
            return False


def _agree(a: Array, b: Array) -> bool:
    a, b = a.astype(np.float64), b.astype(np.float64)
    largest = np.abs(b[np.isfinite(b)]).max(initial=0)
    return a.shape == b.shape and np.allclose(a, b, 0, 1e-4 * largest, equal_nan=True)
