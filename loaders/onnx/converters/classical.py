"""The numeric operators of ai.onnx.ml, which scikit-learn's converter writes."""

from collections.abc import Callable

import numpy as np

from glowpy import ops
from glowpy.errors import UnsupportedError
from glowpy.graph import Constant, DType, Value, dims, require
from glowpy.graph.types import FLOAT32, FLOATS, INT64
from glowpy.loader.shapes import as_matrix
from glowpy.loaders.onnx.call import Call
from glowpy.loaders.onnx.converters.registry import converter
from glowpy.loaders.onnx.tensors import strings_error
from glowpy.ops.arrays.selection import count_at_most

DOMAIN = "ai.onnx.ml"


def _softmax_of_nonzero(x: Value) -> Value:
    weights = ops.where(abs(x) > 1e-7, ops.exp(x - x.max(-1, keepdims=True)), 0)
    return weights / weights.sum(-1, keepdims=True)


def _probit(x: Value) -> Value:
    """By Winitzki's approximation of the inverse error function, as ONNX Runtime has it."""
    centred, a = x * 2 - 1, 0.147
    logarithm = ops.log((1 - centred) * (1 + centred))
    shift = logarithm * 0.5 + 2 / (np.pi * a)
    return ops.sign(centred) * ops.sqrt((ops.sqrt(shift * shift - logarithm / a) - shift) * 2)


_TRANSFORMS: dict[str, Callable[[Value], Value]] = {
    "NONE": lambda x: x,
    "LOGISTIC": ops.Sigmoid(),
    "SOFTMAX": ops.Softmax(-1),
    "SOFTMAX_ZERO": _softmax_of_nonzero,
    "PROBIT": _probit,
}


def _transformed(node: Call, scores: Value) -> Value:
    return _TRANSFORMS[node.choice("post_transform", *_TRANSFORMS)](scores)


def _rows(x: Value) -> Value:
    """A vector is one sample."""
    return as_matrix(x, min(x.rank - 1, 1)).astype(FLOAT32)


def _linear(node: Call, x: Value, count: int) -> Value:
    y = _rows(x) @ node.tensor("coefficients", FLOAT32).reshape(count, -1).transpose()
    return y + node.tensor("intercepts", FLOAT32) if node.get("intercepts") else y


@converter(f"{DOMAIN}.LinearRegressor")
def linear_regressor(node: Call, x: Value) -> Value:
    """As in ONNX Runtime, a single target gets no transform but PROBIT."""
    y = _linear(node, x, node["targets"])
    return _transformed(node, y) if node["targets"] > 1 or node["post_transform"] == "PROBIT" else y


@converter(f"{DOMAIN}.LinearClassifier")
def linear_classifier(node: Call, x: Value) -> list[Value | None]:
    """One row of coefficients tells two classes apart."""
    if node.get("classlabels_strings") and node.wants(0):
        raise strings_error()
    scores = _linear(node, x, len(node["intercepts"]))
    labels = node.get("classlabels_ints") or range(max(2, dims.fixed(scores.shape[1])))
    if scores.shape[1] == 1:
        if node["post_transform"] == "PROBIT":
            raise UnsupportedError("PROBIT of a single score is unsupported")
        winners = (scores[:, 0] > 0).astype(INT64)
        second = _transformed(node, scores) if node["post_transform"] == "LOGISTIC" else scores
        shown = ops.concatenate([1 - second, second], 1)
    else:
        winners, shown = ops.argmax(scores, 1), _transformed(node, scores)
    return [ops.take(Constant(np.array(labels, INT64)), winners), shown]


@converter(f"{DOMAIN}.SVMRegressor")
def support_vector_regressor(node: Call, x: Value) -> Value:
    x, kernel = _rows(x), node.choice("kernel_type", "LINEAR", "POLY", "RBF", "SIGMOID")
    if count := node["n_supports"]:
        vectors = node.tensor("support_vectors", FLOAT32).reshape(count, -1)
        gamma, offset, degree = node.get("kernel_params") or (0, 0, 0)
        gaps, dots = x[:, None] - vectors, x @ vectors.transpose()
        x = {
            "LINEAR": dots,
            "POLY": (dots * gamma + offset) ** degree,
            "RBF": ops.exp((gaps * gaps).sum(2) * -gamma),
            "SIGMOID": ops.tanh(dots * gamma + offset),
        }[kernel]
    y: Value = x @ node.tensor("coefficients", FLOAT32)[:, None] + node["rho"][0]
    return ops.where(y > 0, np.float32(1), -1) if node["one_class"] else y


@converter(f"{DOMAIN}.Scaler")
def scaler(node: Call, x: Value) -> Value:
    real = x if x.dtype in FLOATS else x.astype(FLOAT32)
    offset, scale = (node.tensor(name, real.dtype) for name in ("offset", "scale"))
    return ops.cast((real - offset) * scale, FLOAT32)


@converter(f"{DOMAIN}.Normalizer")
def normalizer(node: Call, x: Value) -> Value:
    x = x.astype(FLOAT32)
    norm = {
        "MAX": x.max(-1, keepdims=True),
        "L1": abs(x).sum(-1, keepdims=True),
        "L2": ops.sqrt((x * x).sum(-1, keepdims=True)),
    }[node.choice("norm", "MAX", "L1", "L2")]
    return ops.where(ops.equal(norm, 0), x, x / norm)


@converter(f"{DOMAIN}.Binarizer")
def binarizer(node: Call, x: Value) -> Value:
    return ops.less(node["threshold"], x.astype(FLOAT32)).astype(x.dtype)


@converter(f"{DOMAIN}.Imputer")
def imputer(node: Call, x: Value) -> Value:
    kind = "float" if x.dtype in FLOATS else "int64"
    fills = node.tensor(f"imputed_value_{kind}s", x.dtype)
    is_missing = _same(x, node.tensor(f"replaced_value_{kind}", x.dtype))
    return ops.where(is_missing, fills if fills.shape == x.shape[-1:] else fills[0], x)


@converter(f"{DOMAIN}.ArrayFeatureExtractor")
def feature_extractor(node: Call, x: Value, indices: Value) -> Value:
    return ops.take(x[None] if x.rank == 1 else x, indices.reshape(indices.size), -1)


@converter(f"{DOMAIN}.FeatureVectorizer")
def feature_vectorizer(node: Call, *parts: Value) -> Value:
    pairs = zip(map(_rows, parts), node["inputdimensions"], strict=True)
    return ops.concatenate([ops.pad(x, [(0, 0), (0, n - x.shape[1])]) for x, n in pairs], 1)


@converter(f"{DOMAIN}.OneHotEncoder")
def one_hot_encoder(node: Call, x: Value) -> Value:
    """Without `zeros`, an unknown category ends the run with an error."""
    categories = node.tensor("cats_int64s", INT64)
    if node["zeros"]:
        return ops.equal(x.astype(INT64)[..., None], categories).astype(FLOAT32)
    known = ops.take(categories, _position_among(node, categories, x.astype(INT64)))
    return ops.equal(known[..., None], categories).astype(FLOAT32)


@converter(f"{DOMAIN}.LabelEncoder", since=2)
def label_encoder(node: Call, x: Value) -> Value:
    if "values_strings" in node:
        raise strings_error()
    keys, values = _listed(node, "keys"), _listed(node, "values")
    name = "default_float" if values.dtype in FLOATS else "default_int64"
    default = node.tensor("default_tensor" if "default_tensor" in node else name, values.dtype)
    table = ops.concatenate([values, default.reshape(1)])
    return ops.take(table, _position_among(node, keys.astype(x.dtype), x))


@converter(f"{DOMAIN}.ZipMap")
def zip_map(node: Call, x: Value) -> Value:
    """Each sample's dict stays a row, in the order of the node's labels."""
    return x


def _listed(node: Call, name: str) -> Value:
    kinds: dict[str, DType | None] = {"tensor": None, "int64s": INT64, "floats": FLOAT32}
    given = [
        node.tensor(f"{name}_{kind}", kinds[kind]) for kind in kinds if f"{name}_{kind}" in node
    ]
    require(len(given) == 1, f"it needs one list of numbers as its {name}")
    return given[0]


def _same(a: Value, b: Value) -> Value:
    return ops.equal(a, b) | ops.isnan(a) & ops.isnan(b)


def _position_among(node: Call, keys: Value, x: Value) -> Value:
    """One past the end, for an element that is no key."""
    known, missing = node.folder.fold(keys, "keys"), dims.fixed(keys.size)
    distinct, firsts = np.unique(known, return_index=True)
    if not missing:
        return ops.full(x.shape, 0)
    low, high = distinct[[0, -1]].tolist()
    if x.dtype == INT64 and high - low < 4 * missing and -(2**62) < low <= high < 2**62:
        table = np.full(high - low + 3, missing)
        table[distinct - low + 1] = firsts
        return ops.take(Constant(table), ops.clip(x, low - 1, high + 1) + (1 - low))
    count = count_at_most(Constant(distinct), x.reshape(x.size)).reshape(x.shape)
    nearest = ops.where(ops.isnan(x), len(distinct) - 1, ops.maximum(count - 1, 0))
    is_key = _same(ops.take(Constant(distinct), nearest), x)
    return ops.where(is_key, ops.take(Constant(firsts), nearest), missing)
