"""A batch that was exported as fixed, and is freed."""

import re

import numpy as np
import pytest

import glowpy
from glowpy import ops, train
from glowpy.ops.views import ViewOp
from tests.compiling import assert_close
from tests.differential.graphs import RandomGraph
from tests.differential.oracles import oracle
from tests.sample_models import normal, parse

WEIGHTS = {"k": normal(4, 3, 3, 3), "w": normal(4, 5), "v": normal(4, 4), "t": normal(9, 4)}
WEIGHTS |= {"wi": normal(1, 16, 4), "wr": normal(1, 16, 4, seed=1)}


def model_of(batch, shape, nodes, **constants):
    """In `constants`, "B" stands for the exported batch, which the exporter has baked in."""
    baked = {k: np.array([batch if n == "B" else n for n in v]) for k, v in constants.items()}
    read = {name: array for name, array in WEIGHTS.items() if name in re.findall(r"\w+", nodes)}
    return parse(f"g (float[{batch},{shape}] x) => (y) {{ {nodes} }}", **read, **baked)


MODELS = {
    "classifier": (
        "3,6,6",
        """c = Conv(x, k) r = Relu(c) p = GlobalAveragePool(r) f = Reshape(p, rows)
        l = Gemm(f, w) y = Softmax(l)""",
        {"rows": ["B", -1]},
    ),
    "tokens as rows": (
        "3,4",
        "f = Reshape(x, rows) l = Gemm(f, w) g = Sigmoid(l) y = Reshape(g, back)",
        {"rows": [-1, 4], "back": ["B", 3, 5]},
    ),
    "time first": (
        "3,4",
        """s = Transpose<perm = [1, 0, 2]>(x) h = Reshape(s, heads)
        q = Transpose<perm = [1, 0, 2]>(h) u = Transpose<perm = [1, 2, 0]>(h) a = MatMul(q, u)
        p = Softmax(a) y = Reshape(p, back)""",
        {"heads": [3, -1, 2], "back": ["B", 2, 3, 3]},
    ),
    "class token": (
        "3,4",
        """one = Constant<value_floats = [1.0, 2.0, 3.0, 4.0]>() c = Expand(one, frame)
        j = Concat<axis = 1>(c, x) y = MatMul(j, v)""",
        {"frame": ["B", 1, 4]},
    ),
    "recurrent": (
        "3,4",
        """s = Transpose<perm = [1, 0, 2]>(x) z = ConstantOfShape(state)
        all = LSTM<hidden_size = 4>(s, wi, wr, , , z, z) q = Squeeze(all, way)
        y = Transpose<perm = [1, 0, 2]>(q)""",
        {"state": [1, "B", 4], "way": [1]},
    ),
    "lookup": ("3,4", "i = ArgMax<axis = 2, keepdims = 0>(x) e = Gather(t, i) y = Add(e, x)", {}),
}


@pytest.mark.parametrize("backend", ["interpreter", "cpu"])
@pytest.mark.parametrize("exported", [1, 2])
@pytest.mark.parametrize("name", MODELS)
def test_each_sample_gets_the_models_own_result(name, exported, backend):
    shape, nodes, constants = MODELS[name]
    x = normal(6, *map(int, shape.split(",")))
    single = oracle(model_of(1, shape, nodes, **constants))
    expected = np.concatenate([single.run(None, {"x": sample[None]})[0] for sample in x])
    model = model_of(exported, shape, nodes, **constants)
    executable = glowpy.compile(model, batch=(1, 6), backend=backend)
    for count in 1, 3, 6:
        assert_close([executable.run({"x": x[:count]})["y"]], [expected[:count]])
    assert_close(
        [glowpy.compile(model, batch=5, backend=backend).run({"x": x[:5]})["y"]], [expected[:5]]
    )


def test_layers_stay_as_they_were():
    shape, nodes, constants = MODELS["classifier"]
    model = model_of(1, shape, nodes, **constants)
    before, after = (
        [
            node.op
            for node in glowpy.load(model, batch=n).main.nodes
            if not isinstance(node.op, ViewOp)
        ]
        for n in (None, 8)
    )
    assert after == before


@pytest.mark.parametrize("exported", [1, 2])
@pytest.mark.parametrize(
    "node",
    [
        "ReduceMean<axes = [0]>(e)",
        "ReduceMax(e)",
        "Softmax<axis = 0>(e)",
        "Gemm<transA = 1>(e, e)",
        "Gemm<transB = 1>(e, e)",
        "Concat<axis = 0>(e, e)",
    ],
)
def test_a_node_that_would_mix_samples_is_named(node, exported):
    model = model_of(exported, "4", f"e = Exp(x) [blend] m = {node} y = Neg(m)")
    with pytest.raises(glowpy.UnsupportedError, match="node 'blend' would mix the samples"):
        glowpy.compile(model, batch=(1, 4))
    assert glowpy.compile(model, batch=exported).inputs["x"].shape == (exported, 4)


def test_a_constant_that_differs_by_sample_is_named():
    model = parse("g (float[2,4] x) => (y) { [offset] y = Add(x, c) }", c=normal(2, 4))
    with pytest.raises(glowpy.UnsupportedError, match="'offset' holds something else for each"):
        glowpy.compile(model, batch=3)


def test_a_size_that_each_sample_would_decide_is_named():
    with pytest.raises(glowpy.UnsupportedError, match="'find' would give each sample a size"):
        glowpy.compile(model_of(1, "4", "[find] y = NonZero(x)"), batch=3)


def test_other_inputs_have_the_batch_or_are_shared():
    graph = (
        "g (float[1,4] x, float[2,1,4] h, float[4] gain) => (y) { s = Add(h, x) y = Mul(s, gain) }"
    )
    executable = glowpy.compile(parse(graph), batch=3)
    inputs = {"x": normal(3, 4), "h": normal(2, 3, 4), "gain": normal(4)}
    assert_close([executable.run(inputs)["y"]], [(inputs["h"] + inputs["x"]) * inputs["gain"]])


def test_a_batch_that_is_free_already_is_bounded():
    model = parse("g (float[rows,4] x, float[?,4] z) => (y) { y = Add(x, z) }")
    assert str(glowpy.compile(model, batch=(1, 8)).outputs["y"]) == "float32[rows, 4]"
    with pytest.raises(glowpy.UsageError, match="given as 2, and as 3"):
        glowpy.compile(model, batch=2, dims={"rows": 3})


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_keep_their_samples_apart_or_are_refused(seed):
    graphs = (RandomGraph([seed, attempt]) for attempt in range(99))
    for graph in (graph for graph in graphs if graph.inputs["x0"][0] == 1):
        try:
            module = glowpy.load(model := graph.model(), batch=3)
            break
        except glowpy.UnsupportedError as error:
            assert "the batch must stay as it was exported, as node" in str(error)
    samples = [graph.random_inputs() for _ in range(3)]
    inputs = {name: np.concatenate([sample[name] for sample in samples]) for name in samples[0]}
    found = glowpy.compile(module, backend="interpreter").run(inputs).values()
    alone = zip(*(oracle(model).run(None, sample) for sample in samples), strict=True)
    for y, parts in zip(found, alone, strict=True):
        axes = [
            axis
            for axis, n in enumerate(parts[0].shape)
            if y.ndim == parts[0].ndim and y.shape[axis] != n
        ]
        assert_close([y], [np.concatenate(parts, *axes) if axes else np.stack(parts)], 1e-4)


def test_fine_tuning_frees_the_batch():
    shape, nodes, constants = MODELS["classifier"]
    losses = []
    for exported in 1, 6:
        network = train.Loaded(glowpy.load(model_of(exported, shape, nodes, **constants)))
        loss = lambda x, network=network: ops.log(network(x)[:, 0] + 1e-3).mean()  # noqa: E731
        trainer = train.Trainer(network, loss, train.SGD(0.1))
        losses.append([trainer.step({"x": normal(6, 3, 6, 6)})["loss"] for _ in range(3)])
    np.testing.assert_allclose(*losses, 1e-4)
    assert losses[0][2] < losses[0][0]
