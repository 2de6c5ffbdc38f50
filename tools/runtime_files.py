"""The files that ONNX Runtime's tools make of the zoo's models, checked against ONNX Runtime.

python -m tools.runtime_files                       # MiniLM, after each tool
python -m tools.runtime_files resnet18 vit --tool extended --tool dynamic

A fused float file is also timed beside the plain one, in alternating rounds.
"""

import logging
import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from io import StringIO
from pathlib import Path

import click
import onnx

import glowpy
from tools import peers, zoo
from tools.benchmark import alternate, speed_over
from tools.markdown import markdown_table
from tools.zoo import cache
from tools.zoo.inputs import Tensors

Step = Callable[[Path, Path, Iterable[Tensors]], object]
"""It reads one file and writes another, perhaps with the help of samples."""

_SAMPLES = 4


def _optimiser(level: str) -> Step:
    def optimise(source: Path, result: Path, _: object) -> None:
        runtime = peers.onnxruntime
        options = runtime.SessionOptions()
        options.graph_optimization_level = getattr(
            runtime.GraphOptimizationLevel, f"ORT_ENABLE_{level}"
        )
        options.optimized_model_filepath, options.log_severity_level = str(result), 3
        runtime.InferenceSession(onnx.load(source).SerializeToString(), options)

    return optimise


def _transformers(is_multi_head: bool = False) -> Step:
    def optimise(source: Path, result: Path, _: object) -> None:
        from onnxruntime.transformers import fusion_options, optimizer

        kind = next((kind for kind in ("gpt2", "vit") if kind in source.name), "bert")
        options = fusion_options.FusionOptions(kind)
        options.use_multi_head_attention = is_multi_head
        model = optimizer.optimize_model(
            onnx.load(source), kind, optimization_options=options, opt_level=0
        )
        model.save_model_to_file(str(result))

    return optimise


def _halves(source: Path, result: Path, _: object) -> None:
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(onnx.load(source))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    model.save_model_to_file(str(result))


def _upgrade(source: Path, result: Path, _: object) -> None:
    """Scales by channel and 4-bit types need a later opset than some files have."""
    model = onnx.load(source)
    if next(x.version for x in model.opset_import if not x.domain) < 21:
        model = onnx.version_converter.convert_version(model, 21)
    model.ir_version = max(model.ir_version, 10)
    onnx.save(model, result)


def _dynamic(source: Path, result: Path, _: object) -> None:
    from onnxruntime import quantization

    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(onnx.load(source), result, extra_options=options)


def _static(form: str) -> Step:
    return lambda source, result, samples: peers.quantize_with_onnxruntime(
        source, result, samples, form
    )


def _low_bits(**options: object) -> Step:
    def quantize(source: Path, result: Path, _: object) -> None:
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, **options)
        quantizer.process()
        quantizer.model.save_model_to_file(str(result))

    return quantize


def _bitsandbytes(source: Path, result: Path, _: object) -> None:
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

    quantizer = MatMulBnb4Quantizer(onnx.load(source), MatMulBnb4Quantizer.NF4, 64)
    quantizer.process()
    quantizer.model.save_model_to_file(str(result))


@dataclass(frozen=True)
class Tool:
    steps: tuple[Step, ...]
    tolerance: float = 1e-4
    is_timed: bool = False


# A last bit can tip an activation to the next of its 256 levels, and later layers spread that.
_BYTES = 1e-1

TOOLS = {
    "basic": Tool((_optimiser("BASIC"),), is_timed=True),
    "extended": Tool((_optimiser("EXTENDED"),), is_timed=True),
    "transformers": Tool((_transformers(),), is_timed=True),
    "transformers-multi-head": Tool((_transformers(is_multi_head=True),), is_timed=True),
    "transformers-float16": Tool((_transformers(), _halves), 1e-2),
    "float16": Tool((_halves,), 1e-2),
    "dynamic": Tool((_dynamic,), _BYTES),
    "dynamic-extended": Tool((_dynamic, _optimiser("EXTENDED")), _BYTES),
    "transformers-dynamic": Tool((_transformers(), _dynamic), _BYTES),
    "qdq-extended": Tool((_upgrade, _static("QDQ"), _optimiser("EXTENDED")), _BYTES),
    "qoperator": Tool((_static("QOperator"),), _BYTES),
    "4-bit": Tool((_low_bits(is_symmetric=True),)),
    "4-bit-tables": Tool((_upgrade, _low_bits(op_types_to_quantize=("MatMul", "Gather")))),
    "8-bit": Tool((_low_bits(bits=8),)),
    "bitsandbytes": Tool((_bitsandbytes,)),
}


def apply(tool: Tool, source: Path, result: Path, samples: Iterable[Tensors]) -> Path:
    logging.disable(logging.WARNING)
    try:
        with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
            for step in tool.steps:
                step(source, result, samples)
                source = result
    finally:
        logging.disable(logging.NOTSET)
    return result


def _file(model: zoo.Model, name: str) -> Path:
    filename, samples = f"{model.name}.onnx", [model.inputs(seed) for seed in range(_SAMPLES)]

    def make(folder: Path) -> None:
        apply(TOOLS[name], model.path(), folder / filename, samples)

    return cache.entry(f"{model.name}+{name}", make) / filename


def _compiled(model: zoo.Model, path: Path) -> peers.Runner:
    return glowpy.compile(path, threads=1, shapes=model.shapes, dims=model.dims).run


def _row(model: zoo.Model, name: str, plain: peers.Runner | None, rounds: int) -> dict[str, str]:
    row = {
        "Model": model.name,
        "Tool": name,
        "Error": "",
        "Time over plain": "",
        "Result": "agrees",
    }
    try:
        path = _file(model, name)
        graph = onnx.load(path, load_external_data=False).graph
        types = {
            x.name: onnx.helper.tensor_dtype_to_np_dtype(x.type.tensor_type.elem_type)
            for x in graph.input
        }
        inputs = {key: x.astype(types[key]) for key, x in model.inputs().items()}
        expected = peers.onnxruntime_runner(path, optimised=False)(inputs)
    except Exception as error:  # The tools' errors share no narrower base.
        return row | {"Result": f"ONNX Runtime fails: {str(error).splitlines()[0][:60]}"}
    try:
        ours = _compiled(model, path)
        error = peers.relative_error(ours(inputs), expected)
    except glowpy.GlowError as refusal:
        return row | {"Result": f"FAILED: {' '.join(str(refusal).split())}"}
    row["Error"] = f"{error:.0e}"
    if plain and TOOLS[name].is_timed:
        original = model.inputs()
        seconds = alternate({"made": ours, "plain": lambda _: plain(original)}, inputs, rounds)
        row["Time over plain"] = f"{speed_over(*seconds.values()):.2f}"
    return (
        row | {"Result": "FAILED"} if error > max(TOOLS[name].tolerance, model.tolerance) else row
    )


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice(list(zoo.MODELS)), metavar="[NAME]...")
@click.option(
    "--tool", "tools", multiple=True, type=click.Choice(list(TOOLS)), help="Default: all."
)
@click.option("--rounds", type=click.IntRange(min=0), default=15, help="With 0, nothing is timed.")
def main(names: tuple[str, ...], tools: tuple[str, ...], rounds: int) -> None:
    rows = []
    for model in map(zoo.MODELS.__getitem__, names or ["minilm"]):
        plain = _compiled(model, model.path()) if rounds else None
        for name in tools or TOOLS:
            rows.append(_row(model, name, plain, rounds))
            click.echo(" ".join(rows[-1].values()), err=True)
    click.echo(markdown_table(rows))
    sys.exit(any(row["Result"].startswith("FAILED") for row in rows))


if __name__ == "__main__":
    main()
