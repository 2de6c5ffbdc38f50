"""`glowpy calibrate`."""

import shlex
from dataclasses import replace
from pathlib import Path

from glowpy.calibration.profiling import Calibration
from glowpy.cli.commands import FLOAT_ONLY
from glowpy.cli.data_flags import DataFlags
from glowpy.cli.destinations import check_destination, refuse_replacing
from glowpy.cli.flags import ModelFlags
from glowpy.cli.models import compiler_for, open_model
from glowpy.cli.numerics import add_accuracy, trial_for
from glowpy.cli.output import Report
from glowpy.errors import UsageError
from glowpy.spelling import spelled
from glowpy.support.progress import show_activity
from glowpy.support.text import counted, visible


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
        add_accuracy(report, accuracy)
    schema = [] if flags.schema == "asymmetric" else ["--schema", flags.schema]
    words = ["glowpy", "compile", str(flags.path), "--profile", str(file), *schema]
    report.add("Next", [shlex.join([*words, "-o", "bundle"])])
    return report
