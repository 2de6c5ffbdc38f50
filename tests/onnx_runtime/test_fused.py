"""The fused norms, products and activations, and the operators that ONNX no longer has."""

import numpy as np
import onnx
import onnxruntime
import pytest

import glowpy
from tests.compiling import Runner, assert_close, random_arrays
from tests.onnx_loader.models import floats
from tests.onnx_runtime.nodes import Fed, assert_agrees, codes, int32
from tests.sample_models import FASHION

X, IMAGES = Fed(floats(2, 3, 8) * 3), Fed(floats(2, 3, 6, 7))
GAMMA, BETA, BIAS = (floats(8, seed=seed) for seed in range(3))


@pytest.mark.parametrize("skip", [(2, 3, 8), (1, 3, 8), (3, 8)])
@pytest.mark.parametrize(
    ("operator", "vectors"),
    [
        ("SkipLayerNormalization", [GAMMA]),
        ("SkipLayerNormalization", [GAMMA, BETA, BIAS]),
        ("SkipSimplifiedLayerNormalization", [GAMMA]),
        ("SkipSimplifiedLayerNormalization", [GAMMA, BIAS]),
    ],
)
def test_skip_norms(operator, vectors, skip):
    assert_agrees(operator, X, Fed(floats(*skip, seed=4)), *vectors, outputs=("y", "", "", "sum"))


def test_a_skip_norm_of_halves_does_not_overflow():
    x, gamma = Fed((X.array * 900).astype(np.float16)), GAMMA.astype(np.float16)
    assert_agrees("SkipSimplifiedLayerNormalization", x, x, gamma, tolerance=2e-3)


@pytest.mark.parametrize(
    ("operator", "vectors", "outputs"),
    [
        ("LayerNormalization", [GAMMA, BETA], ("y", "mean", "inverse")),
        ("SimplifiedLayerNormalization", [GAMMA], ("y", "inverse")),
    ],
)
def test_norms_in_the_default_domain_of_an_old_opset(operator, vectors, outputs):
    assert_agrees(operator, X, *vectors, outputs=outputs, domain="", opset=11, epsilon=0.1)


IDS, SEGMENTS = Fed(int32([3, 1, 4], [1, 5, 9])), Fed(int32([0, 0, 1], [0, 1, 1]))
MASK = Fed(int32([1, 1, 1], [1, 0, 0]))


@pytest.mark.parametrize("positions", [None, Fed(int32([2, 3, 4])), Fed(IDS.array // 2)])
@pytest.mark.parametrize("has_segments", [False, True])
def test_embedding_norm(has_segments, positions):
    segments, table = (SEGMENTS, floats(2, 8)) if has_segments else (None, None)
    operands = IDS, segments, floats(10, 8), floats(6, 8), table, GAMMA, BETA
    outputs = "y", "lengths", "sum"
    assert_agrees(
        "EmbedLayerNormalization",
        *operands,
        MASK if has_segments else None,
        positions,
        outputs=outputs,
    )


def test_quantised_embedding_norm():
    tables = [
        codes(np.uint8, *shape, seed=n)
        for n, shape in enumerate([(10, 8), (6, 8), (2, 8), [8], [8]])
    ]
    scales, zeros = map(np.float32, [0.1, 0.2, 0.05, 0.01, 0.02]), map(np.uint8, range(120, 125))
    operands = IDS, SEGMENTS, *tables, MASK, *scales, *zeros
    assert_agrees("QEmbedLayerNormalization", *operands, outputs=("y", "lengths"))


@pytest.mark.parametrize(
    ("operator", "operands", "options"),
    [
        ("Gelu", [X], {}),
        ("BiasGelu", [X, BIAS], {}),
        ("FastGelu", [X], {}),
        ("FastGelu", [X, BIAS], {}),
        ("QuickGelu", [X], {}),
        ("QuickGelu", [X], {"alpha": 1.0}),
        ("ScaledSiLU", [X], {"alpha": 0.5}),
        ("GatedAdd", [X, X, Fed(floats(2, 3, 1))], {}),
        ("GatedRMSNorm", [X, GAMMA[:4], Fed(-X.array)], {}),
        ("CDist", [Fed(floats(3, 8)), floats(5, 8)], {"metric": "euclidean"}),
        ("ExpandDims", [X, np.int32(-2)], {}),
        ("GatherND", [X, np.array([[1, 2], [0, 0]])], {}),
        ("GridSample", [IMAGES, Fed(floats(2, 3, 3, 2))], {}),
        ("MatMulInteger16", [Fed(codes(np.int16, 3, 4) // 9), codes(np.int16, 4, 2)], {}),
        ("NhwcMaxPool", [Fed(codes(np.uint8, 1, 6, 7, 3))], {"kernel_shape": [2, 3]}),
        ("Pad", [X, np.array([0, 1, 0, 0, 2, -1]), np.float32([3])], {}),
        ("Range", [np.int32(2), np.int32(7)], {}),
        ("Trilu", [X], {"upper": 0}),
        ("UnfoldTensor", [X], {"size": 3, "step": 2}),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_single_operators(operator, operands, options):
    assert_agrees(operator, *operands, **options)


@pytest.mark.parametrize(
    ("operator", "operands", "options"),
    [
        ("Affine", [], {"alpha": 2.0, "beta": 3.0}),
        ("Crop", [], {"border": [1, 2, 3, 1]}),
        ("Crop", [], {"border": [1, 2, 0, 0], "scale": [2, 3]}),
        ("DynamicSlice", [np.array([1]), np.array([-1]), np.array([3])], {}),
        ("ImageScaler", [], {"scale": 0.5, "bias": [1.0, 2.0, 3.0]}),
        ("MeanVarianceNormalization", [], {}),
        ("MeanVarianceNormalization", [], {"across_channels": 1, "normalize_variance": 0}),
        ("ParametricSoftplus", [], {"alpha": 2.0, "beta": 3.0}),
        ("Scale", [], {"scale": 3.0}),
        ("ScaledTanh", [], {"alpha": 2.0, "beta": 3.0}),
        ("ThresholdedRelu", [], {"alpha": 0.5}),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_experimental_operators(operator, operands, options):
    assert_agrees(operator, IMAGES, *operands, domain="", opset=8, **options)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        ("Relu", None),
        ("Sigmoid", None),
        ("Tanh", None),
        ("LeakyRelu", [0.3]),
        ("Clip", [-1.0, 2.0]),
        ("HardSigmoid", [0.3, 0.4]),
    ],
)
@pytest.mark.parametrize("shortcut", [None, Fed(floats(2, 4, 4, 5))])
def test_fused_convolution(activation, parameters, shortcut):
    operands = IMAGES, floats(4, 3, 3, 3), floats(4), shortcut
    assert_agrees("FusedConv", *operands, activation=activation, activation_params=parameters)


@pytest.mark.parametrize(
    "options",
    [
        {"activation": "Relu", "alpha": 0.5, "beta": 2.0},
        {"activation": "Softplus"},
        {"activation": "Elu", "activation_alpha": 0.5},
        {"activation": "Selu", "activation_alpha": 0.5, "activation_gamma": 2.0},
        {"activation": "HardSigmoid", "activation_alpha": 0.1, "activation_beta": 0.3},
    ],
    ids=lambda options: options["activation"],
)
def test_fused_gemm(options):
    assert_agrees("FusedGemm", Fed(floats(3, 5)), floats(8, 5), BIAS, transB=1, **options)


@pytest.mark.parametrize("flags", range(16))
def test_fused_matmul_with_every_transpose(flags):
    names = "transA", "transB", "transBatchA", "transBatchB"
    options = {name: flags >> bit & 1 for bit, name in enumerate(names)}
    a, b = (Fed(floats(3, 3, 3, 3, seed=seed)) for seed in range(2))
    assert_agrees("FusedMatMul", a, b, alpha=0.5, **options)


def test_what_its_optimiser_writes_reaches_the_same_kernels(tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(fused := tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(FASHION, options)
    assert "FusedConv" in [node.op_type for node in onnx.load(fused).graph.node]
    functions = [glowpy.load(path, batch=2).main for path in (FASHION, fused)]
    runners = list(map(Runner, functions))
    plain, made = ([str(getattr(x, "kernel", "")) for x in each.program.steps] for each in runners)
    assert made == plain
    assert_close(*(run(random_arrays(functions[0])) for run in runners))
