"""ai.onnx.ml, node by node and as scikit-learn's converter writes it."""

import warnings

import numpy as np
import pytest

import glowpy
from tests.compiling import assert_close
from tests.onnx_loader.models import expected_of, floats
from tests.onnx_runtime import nodes
from tests.onnx_runtime.nodes import Fed

X = floats(6, 4)
INTEGERS = np.array([[1, 7], [3, 2]])
TRANSFORMS = ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT"]


def assert_agrees(operator, x, *others, **options):
    nodes.assert_agrees(operator, Fed(x), *others, domain="ai.onnx.ml", **options)


def linear(rows, transform):
    size = 0.02 if transform == "PROBIT" else 1  # Its scores must be probabilities.
    coefficients = (floats(4 * rows) * size).tolist()
    return {"coefficients": coefficients, "intercepts": [0.4] * rows, "post_transform": transform}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("rows", [1, 2, 3])
def test_linear_models(rows, transform):
    labels, options = [5, 3, 9][: max(rows, 2)], linear(rows, transform)
    assert_agrees("LinearRegressor", X, targets=rows, **options)
    options |= {"outputs": ("label", "scores"), "classlabels_ints": labels}
    if (rows, transform) == (1, "PROBIT"):  # ONNX Runtime leaves half of its result unwritten.
        with pytest.raises(glowpy.UnsupportedError, match="PROBIT"):
            assert_agrees("LinearClassifier", X, **options)
    else:
        assert_agrees("LinearClassifier", X, **options)


@pytest.mark.parametrize(
    ("operator", "x", "options"),
    [
        ("Scaler", X, {"offset": [1.0, 2.0, 3.0, 4.0], "scale": [0.5, 2.0, 3.0, 1.0]}),
        ("Scaler", INTEGERS, {"offset": [1.0], "scale": [0.5]}),
        *(("Normalizer", np.vstack([X, 0 * X]), {"norm": norm}) for norm in ("MAX", "L1", "L2")),
        ("Binarizer", X, {"threshold": 0.3}),
        (
            "Imputer",
            np.where(X > 0.5, np.nan, X),
            {"imputed_value_floats": [1.0, 2.0, 3.0, 4.0], "replaced_value_float": np.nan},
        ),
        ("Imputer", INTEGERS, {"imputed_value_int64s": [9], "replaced_value_int64": 7}),
        ("FeatureVectorizer", X, {"inputdimensions": [6]}),
        ("OneHotEncoder", INTEGERS, {"cats_int64s": [3, 1, 2]}),
        (
            "LabelEncoder",
            INTEGERS,
            {"keys_int64s": [3, 1], "values_floats": [0.5, 1.5], "default_float": 9.0},
        ),
        (
            "LabelEncoder",
            np.float32([2, np.nan, 5]),
            {"keys_floats": [np.nan, 2.0], "values_int64s": [7, 8]},
        ),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_features(operator, x, options):
    assert_agrees(operator, x, **options)


@pytest.mark.parametrize("x", [X, X[0]])
def test_extracting_features(x):
    assert_agrees("ArrayFeatureExtractor", x, np.array([[3], [0]]))


def converted(name, labels):
    skl2onnx = pytest.importorskip("skl2onnx")
    from skl2onnx.common.data_types import FloatTensorType
    from sklearn import linear_model, neural_network, pipeline, preprocessing, svm, tree

    estimator = {
        "mlp": neural_network.MLPClassifier([8], max_iter=5),
        "mlp regressor": neural_network.MLPRegressor(hidden_layer_sizes=[8], max_iter=5),
        "logistic": linear_model.LogisticRegression(),
        "ridge": linear_model.Ridge(),
        "ridge classifier": linear_model.RidgeClassifier(),
        "sgd": linear_model.SGDClassifier("log_loss"),
        "linear svm": svm.LinearSVC(),
        "svr": svm.SVR(),
        "tree": tree.DecisionTreeClassifier(),
    }[name]
    steps = pipeline.make_pipeline(preprocessing.StandardScaler(), estimator)
    with warnings.catch_warnings(action="ignore"):
        steps.fit(floats(30, 4) * 3 + 1, np.resize(labels, 30))
        # skl2onnx would look for a ZipMap option that LinearSVC's converter does not have.
        options = {"output_class_labels": False} if name == "linear svm" else None
        return steps, skl2onnx.convert_sklearn(
            steps, options=options, initial_types=[("X", FloatTensorType([None, 4]))]
        )


@pytest.mark.parametrize("labels", [[2, 7], [2, 7, 4]])
@pytest.mark.parametrize(
    "name",
    ["mlp", "mlp regressor", "logistic", "ridge", "ridge classifier", "sgd", "linear svm", "svr"],
)
def test_scikit_learn(name, labels):
    steps, model = converted(name, labels)
    first, *rest = expected_of(model, {"X": X})
    if rest and isinstance(rest[0], dict):
        rest = [np.float32([list(row.values()) for row in rest])]
    for backend in "interpreter", "cpu":
        outputs = list(glowpy.compile(model, backend=backend, batch=(1, 8)).run({"X": X}).values())
        assert_close(outputs, [first, *rest])
        np.testing.assert_allclose(outputs[0].ravel(), steps.predict(X), atol=1e-4)


@pytest.mark.parametrize("name", ["mlp", "logistic"])
def test_with_words_as_labels_the_probabilities_still_compile(name):
    steps, model = converted(name, ["cat", "dog", "owl"])
    with pytest.raises(glowpy.UnsupportedError, match=r"string.*outputs"):
        glowpy.compile(model)
    (found,) = glowpy.compile(model, outputs=["output_probability"]).run({"X": X}).values()
    np.testing.assert_allclose(found, steps.predict_proba(X), atol=1e-5)


def test_trees_are_refused():
    with pytest.raises(glowpy.UnsupportedError, match="decision trees"):
        glowpy.compile(converted("tree", [1, 2])[1])
