"""`glowpy predict`."""

import hashlib
import os
import platform
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from glowpy.cli.commands.train import log
from glowpy.cli.data_flags import DataFlags
from glowpy.cli.flags import ModelFlags, as_flags
from glowpy.cli.models import compiler_for, open_bundle, open_model
from glowpy.cli.output import Report
from glowpy.compiler.shelf import Shelf
from glowpy.compiler.specialising import Specialising
from glowpy.data import ImageOptions, Samples, rows
from glowpy.data.folders import files_of
from glowpy.data.preparation import Preparation
from glowpy.data.samples import class_count
from glowpy.data.tables import TableOptions
from glowpy.errors import GlowError, RunError, Status, UsageError
from glowpy.frontend.sizing import check_names
from glowpy.frontend.wrapping import NEXT_COUNTER
from glowpy.graph import TensorType, dims
from glowpy.jobs.datasets import Dataset, has_classes
from glowpy.jobs.job import Job, read_job
from glowpy.jobs.parcel import Parcel, model_files
from glowpy.jobs.predicting import (
    Answer,
    Chunk,
    Predictor,
    after,
    checked,
    chunks,
    read_ahead,
    with_classes,
)
from glowpy.jobs.predictions import SUFFIXES, Predictions
from glowpy.jobs.user_code import seed_random
from glowpy.jobs.workers import Placement, started
from glowpy.runtime import Compiled
from glowpy.serving.client import RemoteModel
from glowpy.spelling import spelled, spelling
from glowpy.support.progress import Ticker, show_activity
from glowpy.support.text import counted

_BATCH_SIZE = 32


@dataclass(frozen=True)
class _Model:
    types: Mapping[str, TensorType]
    outputs: Sequence[TensorType]
    backend: str
    predictor: Predictor
    preparation: Preparation | None


def predict(
    flags: ModelFlags,
    data: DataFlags,
    file: Path | None,
    batch_size: int | None,
    resume: bool,
    placement: Placement | None,
    url: str | None = None,
) -> Report:
    if url and placement:
        raise UsageError("give either --url or --workers, not both")
    has_own_labels = data.labels is not None
    source: object = data.path
    job = read_job(flags.path) if flags.path.suffix.lower() == ".ini" else None
    if job:
        flags, data, source = _from_job(job, flags, data)
    elif source is None:
        raise UsageError("add --data, with the samples to predict")
    model = _served(url, flags) if url else _open(flags)
    known = model.preparation
    is_binary = (
        known.scores == "sigmoid" if known else bool(job and job.loss == "binary_cross_entropy")
    )
    has_one_score = any(y.dtype.kind == "f" and set(y.shape[1:]) <= {1} for y in model.outputs[:1])
    if has_one_score and not is_binary and not has_own_labels:
        data = replace(data, labels=None)
    size = _batch_size(model, batch_size)
    images, ignored = ImageOptions(**data.images), [job.labels] if job else []
    samples = Samples(
        source,
        model.types,
        ignored=ignored,
        labels=data.labels,
        image_options=images,
        table_options=TableOptions(**data.tables),
        preparation=known and (replace(known, classes=None) if flags.outputs else known),
        class_count=class_count(model.outputs),
    )
    _check_file(file, replace(data, labels=samples.labels), resume, isinstance(source, Path))
    run = partial(_fingerprint, flags, data)
    earlier = _partial_of(file) if file and resume and _partial_of(file).exists() else None

    show_activity("Compiling")
    with ExitStack() as cleanup:
        folder = next(x for x in file.absolute().parents if x.is_dir()) if file else None
        predictions = Predictions(folder, cleanup, is_binary)
        if earlier:
            predictions.read_partial(earlier, run())
        work = chunks(samples, model.types, size, data.limit)
        work = after(work, predictions.count, predictions.last)
        if isinstance(source, Path):  # A user's data set may be bound to its thread.
            work = read_ahead(work)
        answers: Iterator[Answer] = map(model.predictor.predict, work)
        if placement:
            recipe = partial(_Worker, flags, Parcel(_files_of(flags)))
            workers = started(placement, recipe, flags.threads, model.backend == "cuda", log)
            answers = cleanup.enter_context(workers).map("predict", work)
        answers = checked(answers)
        if known and known.classes and not flags.outputs:
            answers = (with_classes(answer, known) for answer in answers)
        with _keeping(predictions, file, run):
            rate = _gather(answers, predictions, file)
    if earlier:
        earlier.unlink()

    report = Report([f"Predicted {counted(predictions.count, 'sample')}, {size} at a time."])
    report.fields.update(samples=predictions.count, batch_size=size)
    report.add_tensors(
        "outputs", {n: TensorType(x.dtype, x.shape) for n, x in predictions.outputs.items()}
    )
    if predictions.right is not None and (labelled := predictions.count - predictions.unlabelled):
        share = 100 * predictions.right / labelled
        report.add("Accuracy", [f"{share:.2f}% ({predictions.right:,} right)"], accuracy=share)
    if rate:
        report.add("Speed", [f"{rate:,.0f} samples/s"], samples_per_second=rate)
    if file:
        report.add("Written to", [str(file)], file=str(file))
    return report


def _gather(answers: Iterator[Answer], predictions: Predictions, file: Path | None) -> float:
    """The samples per second, from after the first answer, which waits for the compiler."""
    tick, start, first = Ticker(), 0.0, 0
    for answer in answers:
        if file and file.suffix.lower() == ".npy" and len(answer.outputs) > 1:
            raise UsageError(f"{file} can hold only one output; choose it with --output")
        predictions.add(answer)
        if not start:
            start, first = time.perf_counter(), predictions.count
        tick(f"Predicting: {predictions.count:,} samples")
    if file:
        predictions.write(file)
    return (predictions.count - first) / (time.perf_counter() - start) if start else 0.0


@contextmanager
def _keeping(predictions: Predictions, file: Path | None, run: Callable[[], str]) -> Iterator[None]:
    try:
        yield
    except (GlowError, KeyboardInterrupt) as error:
        if not file or not predictions.count:
            raise
        predictions.write_partial(_partial_of(file), run())
        kept = f"{counted(predictions.count, 'finished sample')} in {_partial_of(file)}"
        problem = str(error) or "interrupted"
        raise UsageError(f"{problem}\nKept {kept}; add --resume to go on from there.") from error


def _from_job(job: Job, flags: ModelFlags, data: DataFlags) -> tuple[ModelFlags, DataFlags, object]:
    """The job's trained model, and its data, with its labels if they are classes."""
    if not job.model.exists():
        raise UsageError(f"{job.model} does not exist; first run: glowpy train {job.path}")
    if data.path is None and job.evaluate is None:
        raise UsageError(f"{job.path} has no [Evaluate] section, so add --data")
    backend = flags.backend or job.backend
    flags = replace(flags, path=job.model, backend=backend, threads=flags.threads or job.threads)
    split = job.evaluate or job.train
    path = data.path or (job.resolved(split.data) if split.data else None)
    seed_random(job.seed)
    dataset = Dataset(job, split, path) if split.dataset else None
    if not flags.outputs and not data.labels and has_classes(dataset or path, job.labels):
        data = replace(data, labels=job.labels if job.loss != "squared_error" else None)
    own = {"encoding": split.encoding, "decimal": split.decimal} if data.path is None else {}
    tables = {key: value for key, value in own.items() if value} | data.tables
    return flags, replace(data, path=path, tables=tables), dataset or path


def _open(flags: ModelFlags) -> _Model:
    stateful = f"{flags.path} keeps state from run to run, but predict takes each sample alone"
    if bundle := open_bundle(replace(flags, outputs=None)):
        signature = bundle.build.signature
        wanted = flags.outputs or ()
        check_names(wanted, signature.outputs, "output")
        if signature.states:
            raise UsageError(stateful)
        predictor = Predictor(Compiled.from_bundle(bundle, flags.threads), wanted)
        outputs = [signature.output_types[name] for name in wanted or signature.outputs]
        known = Preparation.parse(bundle.build.options.preparation)
        return _Model(signature.input_types, outputs, bundle.build.backend, predictor, known)
    model = open_model(flags)
    if model.state.keys() - {NEXT_COUNTER}:
        raise UsageError(stateful)
    unified = model.unified()
    draft = unified.draft()
    outputs = [output.type for output in draft.outputs.values()] if draft else []
    shelf = Shelf(flags.path, flags)
    shelf.reads_too(model.companions)
    predictor = Predictor(Specialising(model, compiler_for(flags, model), shelf=shelf))
    types = {name: type for name, type in unified.types.items() if name not in model.state.values()}
    return _Model(
        types, outputs, flags.backend_name, predictor, Preparation.parse(model.preparation)
    )


def _served(url: str, flags: ModelFlags) -> _Model:
    if given := flags.given().keys() - {"outputs"}:
        raise UsageError(
            f"a served model is compiled already, so {spelled(min(given))} does not apply"
        )
    remote = RemoteModel(url, str(flags.path), os.environ.get("GLOWPY_TOKEN"))
    check_names(wanted := flags.outputs or (), remote.types["outputs"], "output")
    outputs = [remote.types["outputs"][name] for name in wanted or remote.types["outputs"]]
    known = Preparation.parse(remote.preparation)
    return _Model(remote.types["inputs"], outputs, "cpu", Predictor(remote, wanted), known)


def _batch_size(model: _Model, wanted: int | None) -> int:
    firsts = [type.shape[0] for type in model.types.values() if type.shape] or [1]
    low, high = max(1, *map(dims.lower_bound, firsts)), min(map(dims.upper_bound, firsts))
    if wanted and not low <= wanted <= high:
        sizes = low if low == high else f"{low} to {high}"
        remedy = f"; free that with --batch {wanted}" * (low == high)
        raise UsageError(
            f"--batch-size cannot be {wanted}, as the model takes batches of {sizes}{remedy}"
        )
    # An output whose first axis is not the batch cannot be split among the samples.
    if low == 1 and any(not y.shape or y.shape[0] not in firsts for y in model.outputs):
        return 1
    return wanted or max(low, min(high, _BATCH_SIZE))


class _Worker:
    """It compiles a model for its own CPU or GPU."""

    def __init__(self, flags: ModelFlags, parcel: Parcel, threads: int) -> None:
        self._parcel = parcel
        parcel.unpack()
        paths = {"path": flags.path, "init_net": flags.init_net, "profile": flags.profile}
        moved: dict[str, Any] = {key: x and parcel.place_of(Path(x)) for key, x in paths.items()}
        with spelling(as_flags):
            self._predictor = _open(replace(flags, threads=threads, **moved)).predictor

    def predict(self, chunk: Chunk) -> Answer:
        try:
            with spelling(as_flags):
                return self._predictor.predict(chunk)
        except RunError as error:
            remedy = ". Give the model in place of the bundle, or compile it with a --cpu list"
            is_cpu = error.status is Status.UNSUPPORTED_CPU
            raise UsageError(f"on {platform.node()}, {error}{remedy * is_cpu}") from error


def _check_file(file: Path | None, data: DataFlags, resume: bool, reads_folder: bool) -> None:
    if file is None:
        if resume or not data.labels:
            raise UsageError("add -o FILE.npz, for the predictions")
    elif file.suffix.lower() not in SUFFIXES or file.is_dir():
        raise UsageError(f"-o {file} must be a file whose name ends in {', '.join(SUFFIXES)}")
    elif data.path:
        own, read = file.resolve(), data.path.resolve()
        is_within = (
            reads_folder
            and own.is_relative_to(read)
            and (own.suffix.lower() != ".csv" or files_of(read)[0].suffix.lower() in rows.SUFFIXES)
        )
        if is_within or own == read or (read.name and own.match(str(read))):
            raise UsageError(f"-o {file} would be among the samples; name another file")


def _partial_of(file: Path) -> Path:
    return file.with_name(f"{file.stem}.partial.npz")


def _files_of(flags: ModelFlags) -> list[Path]:
    return [*model_files(flags.path), *map(Path, filter(None, [flags.init_net, flags.profile]))]


def _fingerprint(flags: ModelFlags, data: DataFlags) -> str:
    """Of what decides the predictions, but for the samples themselves, which may be mended."""
    digest = hashlib.sha256(repr([flags.path, replace(flags, threads=None).given(), data]).encode())
    for path in _files_of(flags):
        digest.update(path.read_bytes())
    return digest.hexdigest()
