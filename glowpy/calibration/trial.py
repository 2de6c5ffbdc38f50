"""Running variants of one model over one data set."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from glowpy.compiler.compiler import Compiler
from glowpy.compiler.specialising import Specialising
from glowpy.data import Batch, ImageOptions, Samples
from glowpy.data.preparation import Preparation
from glowpy.data.samples import class_count
from glowpy.data.tables import TableOptions
from glowpy.errors import RunError, UsageError
from glowpy.frontend import SizedModel
from glowpy.frontend.sized_model import Variant
from glowpy.graph import Array, dims


@dataclass(frozen=True)
class Trial:
    model: SizedModel
    compiler: Compiler
    samples: Samples
    limit: int | None = None
    """The most samples to use."""
    on_progress: Callable[[str], None] = field(default=lambda _: None)

    @staticmethod
    def of(
        model: SizedModel,
        compiler: Compiler,
        data: object,
        labels: str | None = None,
        images: ImageOptions | None = None,
        limit: int | None = None,
        on_progress: Callable[[str], None] = lambda _: None,
        tables: TableOptions | None = None,
    ) -> "Trial":
        if limit is not None and limit < 1:
            raise UsageError(f"the limit must be at least 1 sample, not {limit}")
        model = model.varied(Variant())
        types, states = model.settled().types, list(model.state.values())
        draft = model.draft() if labels else None
        samples = Samples(
            data,
            types,
            optional=states,
            labels=labels,
            image_options=images,
            table_options=tables,
            preparation=Preparation.parse(model.preparation),
            class_count=class_count([y.type for y in draft.outputs.values()] if draft else []),
            is_sampled=limit is not None,
        )
        return Trial(model, compiler, samples, limit, on_progress)

    def runs(
        self, activity: str, variants: Sequence[Variant]
    ) -> Iterator[tuple[Batch, list[dict[str, Array]]]]:
        """Each batch, with each variant's outputs.

        State carries on unless the samples give it, but each sample starts with empty caches.
        """
        executables = [Specialising(self.model.varied(each), self.compiler) for each in variants]
        size, done = self.batch_size, 0
        empty = dict.fromkeys(self.model.growth.lengths, np.zeros((), np.int64))
        self.on_progress(f"{activity}: compiling")
        for batch in self.samples.batches(size):
            if self.limit and done + len(batch) > self.limit:
                batch = batch[: self.limit - done]
            batch.refuse_nan()
            try:
                outputs = [each.run(empty | batch.padded(size)) for each in executables]
            except RunError as error:
                raise UsageError(f"the model fails on {batch.place()}: {error}") from error
            yield batch, outputs
            done += len(batch)
            self.on_progress(f"{activity}: {done:,} samples")
            if done == self.limit:
                break

    @property
    def batch_size(self) -> int:
        """The least that the model takes, as every tensor that is watched needs memory."""
        states = self.model.state.values()
        shapes = [shape for name, shape in self.model.shapes.items() if name not in states]
        return max([1, *(dims.lower_bound(shape[0]) for shape in shapes if shape)])
