"""The operators that are known and unsupported, with the reason that a user sees."""

from glowpy.loaders.onnx.converters.registry import refuse

refuse(
    "strings are unsupported; prepare text before calling the model",
    *("RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit", "TfIdfVectorizer"),
)
refuse("image decoding is unsupported; decode before calling the model", "ImageDecoder")
refuse(
    "decision trees are unsupported",
    *(f"ai.onnx.ml.TreeEnsemble{kind}" for kind in ("", "Classifier", "Regressor")),
)
refuse(
    "strings and maps are unsupported; prepare the features before calling the model",
    *(f"ai.onnx.ml.{name}" for name in ("CastMap", "CategoryMapper", "DictVectorizer")),
)
refuse(
    "ONNX Runtime laid it out for one CPU; save the model with ORT_ENABLE_EXTENDED",
    "com.microsoft.nchwc",
)
