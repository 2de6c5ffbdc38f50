"""`glowpy calibrate`."""

import shlex
from dataclasses import replace
from itertools import islice
from pathlib import Path

from glowpy.calibration.profiling import Calibration
from glowpy.calibration.trial import Trial
from glowpy.cli.commands import FLOAT_ONLY
from glowpy.cli.data_flags import DataFlags
from glowpy.cli.destinations import check_destination, refuse_replacing
from glowpy.cli.flags import ModelFlags, flag_words
from glowpy.cli.models import compiler_for, open_model
from glowpy.cli.numerics import add_accuracy, trial_for
from glowpy.cli.output import Report
from glowpy.errors import UsageError
from glowpy.frontend.unbound import options_for, with_defaults
from glowpy.graph import dims
from glowpy.spelling import spelled
from glowpy.support.progress import show_activity
from glowpy.support.text import counted, visible

# The profile holds the first, and the others may have been meant for calibrating alone.
_NOT_REPEATED = "keep_float", "threads", "backend", "no_cache"


def calibrate(flags: ModelFlags, data: DataFlags, file: Path, calibration: Calibration) -> Report:
    if refused := [name for name in FLOAT_ONLY if name in flags.given()]:
        raise UsageError(
            f"calibration runs the float model, so {spelled(refused[0])} does not apply: "
            "give it to `glowpy compile`"
        )
    check_destination("-o", file, flags)
    refuse_replacing("-o", file, data.path, "the samples")
    model = open_model(replace(flags, schema="asymmetric", keep_float=()))
    trial = trial_for(model, compiler_for(flags, model), data)
    show_activity("Calibrating")
    profile, accuracy = calibration.run(trial, flags.schema, flags.keep_float)
    profile.save(file)

    ranges, samples = counted(len(profile.ranges), "range"), counted(profile.samples, "sample")
    report = Report([f"Wrote {ranges} to {file}, by {profile.method} over {samples}."])
    report.fields.update(file=str(file), tensors=len(profile.ranges), samples=profile.samples)
    report.add("Kept float", map(visible, profile.keep_float), keep_float=list(profile.keep_float))
    if accuracy:
        has_classes = accuracy.correct or calibration.max_loss is not None
        add_accuracy(report, accuracy if has_classes else replace(accuracy, agreement=None))
    repeated = {k: v for k, v in flags.given().items() if k not in _NOT_REPEATED}
    for name, sizes in _sizes_seen(trial).items():
        repeated[name] = {**repeated.get(name, {}), **sizes}
    words = ["glowpy", "compile", str(flags.path), "--profile", str(file)]
    words += [word for name, value in repeated.items() for word in flag_words(name, value)]
    report.add("Next", [shlex.join([*words, "-o", "bundle"])])
    return report


def _sizes_seen(trial: Trial) -> dict[str, dict[str, object]]:
    """The options that bound what is still unbound, at the largest of the samples."""
    model, _ = with_defaults(trial.model)
    if model.is_bounded or model.unranked:
        return {}
    largest = dict.fromkeys(model.unbound, 1)
    for batch in islice(trial.samples.batches(1), trial.limit):
        for name, x in batch.inputs.items():
            for dim, size in zip(model.shapes[name] or (), x.shape, strict=False):
                if (symbol := dims.as_symbol(dim)) in largest and symbol:
                    largest[symbol] = max(largest[symbol], size)
    return options_for(model, {symbol: (1, size) for symbol, size in largest.items()})
