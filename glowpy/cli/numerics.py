"""What the commands say about int8 and 16-bit floats."""

from glowpy.calibration.accuracy import Accuracy
from glowpy.calibration.trial import Trial
from glowpy.cli.data_flags import DataFlags
from glowpy.cli.output import Report, finite
from glowpy.compiler.compiler import Compiler
from glowpy.data import ImageOptions
from glowpy.data.tables import TableOptions
from glowpy.frontend import SizedModel
from glowpy.frontend.unbound import with_defaults
from glowpy.quantize import Numerics
from glowpy.quantize.numerics import Summary
from glowpy.support.progress import show_activity
from glowpy.support.text import counted, visible

_NAMES_SHOWN = 3


def trial_for(model: SizedModel, compiler: Compiler, data: DataFlags) -> Trial:
    images, tables = ImageOptions(**data.images), TableOptions(**data.tables)
    return Trial.of(
        model, compiler, data.path, data.labels, images, data.limit, show_activity, tables
    )


def add_numerics(report: Report, model: SizedModel) -> None:
    """Which layers are narrow, and why the others are not."""
    numerics = model.variant
    if not isinstance(numerics, Numerics) or numerics == Numerics():
        return
    summaries = numerics.latest or numerics.summarised(with_defaults(model)[0].original())[1]
    described = [
        {
            "type": summary.dtype.name,
            "layers": summary.narrowed,
            "float": [{"node": label, "reason": reason} for label, reason in summary.kept],
        }
        for summary in summaries
    ]
    report.add("Numbers", (line for x in summaries for line in _lines(x)), numbers=described)


def add_accuracy(report: Report, accuracy: Accuracy) -> None:
    errors = [f"{error:.2%} in {visible(name)}" for name, error in accuracy.errors.items()]
    described = [{"name": name, "error": finite(e)} for name, e in accuracy.errors.items()]
    report.add("Error", errors, outputs=described, samples=accuracy.samples)
    lines, correct = [], None
    if accuracy.agreement is not None:
        lines.append(f"{accuracy.agreement:.2f}% the same as in float")
    if accuracy.correct:
        lines.append("{1:.2f}% right, and {0:.2f}% in float".format(*accuracy.correct))
        correct = dict(zip(("float", "narrow"), accuracy.correct, strict=True))
    report.add("Top class", lines, agreement=accuracy.agreement, accuracy=correct)


def _lines(summary: Summary) -> list[str]:
    total = counted(len(summary.narrowed) + len(summary.kept), "layer")
    lines = [f"{len(summary.narrowed)} of {total} in {summary.dtype.name}"]
    by_reason: dict[str, list[str]] = {}
    for label, reason in summary.kept:
        by_reason.setdefault(reason, []).append(visible(label))
    for reason, labels in by_reason.items():
        rest = f" and {len(labels) - _NAMES_SHOWN} more" * (len(labels) > _NAMES_SHOWN)
        lines.append(f"not {', '.join(labels[:_NAMES_SHOWN])}{rest}: {reason}")
    return lines
