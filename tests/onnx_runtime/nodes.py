"""Single nodes of any domain, beside ONNX Runtime."""

import numpy as np
from onnx import helper, numpy_helper

from glowpy.loaders.onnx.converters.onnx_runtime.declaring import DOMAIN
from tests.compiling import assert_close
from tests.onnx_loader.models import IR_VERSION, compiled, convert, expected_of


class Fed:
    """An operand that is an input of the model. A plain array is a constant, and None a gap."""

    def __init__(self, array):
        self.array = np.asarray(array)


def model_of(operator, *operands, outputs=("y",), domain=DOMAIN, opset=21, **attributes):
    """The model, and its feeds."""
    names = ["" if x is None else f"x{at}" for at, x in enumerate(operands)]
    named = [(name, x) for name, x in zip(names, operands, strict=True) if name]
    feeds = {name: x.array for name, x in named if isinstance(x, Fed)}
    graph = helper.make_graph(
        [helper.make_node(operator, names, outputs, "it", domain=domain, **attributes)],
        operator,
        [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim
            )
            for name, x in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs if name],
        [numpy_helper.from_array(np.asarray(x), name) for name, x in named if name not in feeds],
    )
    versions = {DOMAIN: 1, "ai.onnx.ml": 4, "": opset}
    imports = [helper.make_opsetid(*item) for item in versions.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=IR_VERSION), feeds


def assert_agrees(operator, *operands, tolerance=1e-5, **options):
    """On the reference, the interpreter and the CPU."""
    model, feeds = model_of(operator, *operands, **options)
    expected = expected_of(model, feeds)
    for run in compiled(convert(model, feeds)):
        assert_close(run(feeds), expected, tolerance)


def codes(dtype, *shape, seed=0):
    info = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(info.min, info.max + 1, shape, dtype)


def int32(*values):
    return np.array(values, np.int32)
