"""Every case, by family."""

from tools.operators import (
    elementwise,
    movement,
    products,
    reductions,
    resampling,
    selection,
    windows,
)

FAMILIES = {
    family.__name__.rpartition(".")[2]: family.CASES
    for family in (elementwise, movement, reductions, windows, products, selection, resampling)
}

_NO_WORK = "Constant OptionalHasElement SequenceEmpty SequenceErase SequenceLength ml.ZipMap"
_NOT_IN_THE_PEER = "DequantizePacked Expm1 Log1p LogCumSumExp"
_LIKE_ANOTHER_ROW = """
    Affine BitCast Crop DynamicSlice ImageScaler ParametricSoftplus RandomNormal RandomUniform Scale
    ScaledTanh Scatter SequenceMap ml.SVMRegressor training.Adagrad training.Adam training.Momentum
    ms.DequantizeLinear ms.DynamicQuantizeLSTM ms.ExpandDims ms.GatherND ms.GridSample ms.MatMulBnb4
    ms.MatMulInteger16 ms.Pad ms.QAttention ms.QEmbedLayerNormalization ms.QLinearConv
    ms.QuantizeLinear ms.Range ms.TransposeMatMul ms.Trilu ms.GatedAdd ms.GatedRMSNorm ms.ScaledSiLU
"""
_DOMAINS = {
    "": "",
    "ml": "ai.onnx.ml.",
    "ms": "com.microsoft.",
    "training": "ai.onnx.preview.training.",
}

WITHOUT_A_ROW = [
    _DOMAINS[domain] + name
    for word in f"{_NO_WORK} {_NOT_IN_THE_PEER} {_LIKE_ANOTHER_ROW}".split()
    for domain, _, name in [word.rpartition(".")]
]
