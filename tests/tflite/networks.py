"""Whole models: with control flow, with variables, and with a detector's last step."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from tests.tflite.cases import RELU, Writer
from tests.tflite.files import RESOURCE, File


def branches():
    """x + x or x * x."""
    file = File()
    for kind in "ADD", "MUL":
        body = file.subgraph()
        body.add(kind, [body.input((4,))] * 2, [body.output((4,))], kind.title())
    g = file.main
    inputs = [g.input((1,), bool), g.input((4,))]
    g.add("IF", inputs, [g.output((4,))], "If", thenSubgraphIndex=1, elseSubgraphIndex=2)
    return file


def loop():
    """It halves x, n times."""
    file = File()
    g, test, body = file.main, file.subgraph(), file.subgraph()
    (n, x), (left, _), (count, y) = ((s.input((), "i4"), s.input((3,))) for s in (g, test, body))
    test.add("GREATER", [left, test.constant(0)], [test.output((), bool)])
    body.add("SUB", [count, body.constant(1)], [body.output((), "i4")], "Sub")
    body.add("MUL", [y, body.constant(0.5)], [body.output((3,))], "Mul")
    results = [g.output((), "i4"), g.output((3,))]
    g.add("WHILE", [n, x], results, "While", condSubgraphIndex=1, bodySubgraphIndex=2)
    return file


def running_sum():
    """It starts from 1, 2 and 3."""
    file = File()
    g, start = file.main, file.subgraph()
    handles = [s.tensor((), RESOURCE) for s in (g, start)]
    g.add("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=1)
    for s, handle in zip((g, start), handles, strict=True):
        s.add("VAR_HANDLE", [], [handle], "VarHandle", container="", sharedName="total")
    start.add("ASSIGN_VARIABLE", [handles[1], start.constant([1.0, 2, 3])], [])
    g.add("READ_VARIABLE", [handles[0]], [old := g.tensor((3,))])
    g.add("ADD", [old, g.input((3,))], [new := g.output((3,))], "Add")
    g.add("ASSIGN_VARIABLE", [handles[0], new], [])
    return file


def sparse():
    """A dense layer whose float16 weights are stored in blocks of 1 by 2, some of them absent."""
    file = File()
    g = file.main

    def vector(*values):
        return schema.Int32VectorT(np.int32(values))

    levels = [
        schema.DimensionMetadataT(denseSize=3),
        schema.DimensionMetadataT(1, 0, 1, vector(0, 2, 2, 3), 1, vector(0, 2, 1)),
        schema.DimensionMetadataT(denseSize=2),
    ]
    sparsity = schema.SparsityParametersT([0, 1, 2], [1], levels)
    stored = g.constant(np.float16([1, -2, 3, 0.5, 5, -6]), (3, 6), sparsity=sparsity)
    g.add("DENSIFY", [stored], [halves := g.tensor((3, 6), "float16")])
    g.add("DEQUANTIZE", [halves], [weights := g.tensor((3, 6))])
    g.add("FULLY_CONNECTED", [g.input((2, 6)), weights, None], [g.output((2, 3))], "FullyConnected")
    return file


def detector(**options):
    file, rng = File(), np.random.default_rng(0)
    g = file.main
    anchors = np.concatenate([rng.uniform(0, 1, (40, 2)), rng.uniform(0.2, 0.5, (40, 2))], 1)
    inputs = [g.input((1, 40, 4)), g.input((1, 40, 4)), g.constant(anchors.astype("f4"))]
    options |= {"max_detections": 8, "num_classes": 3, "detections_per_class": 4}
    options |= {"nms_score_threshold": 0.3, "nms_iou_threshold": 0.4}
    options |= {"y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0}
    outputs = [g.output() for _ in range(4)]
    g.add("TFLite_Detection_PostProcess", inputs, outputs, custom=flexbuffers.Dumps(options))
    return file


def classifier(dtype="int8", empty=0.0):
    """A small MobileNet, and its writer. `empty` is the share of filters that are all zero."""
    w = Writer(dtype)
    g, x = w.graph, w.x(1, 12, 10, 3)
    g[x].name = "image"

    def layer(kind, table, x, shape, filters, axis=0, **options):
        weights = w.weights(*filters, axis=axis)
        if empty and kind == "CONV_2D":
            stored = w.file.model.buffers[g[weights].buffer]
            is_kept = w.rng.uniform(size=(filters[0], 1)) >= empty
            stored.data = (stored.data.reshape(filters[0], -1) * is_kept).ravel()
        y = g.tensor(shape, **w.numbers(0, 12))
        inputs = [x, weights, w.bias(x, weights, shape[-1])]
        g.add(kind, inputs, [y], table, fusedActivationFunction=RELU, **options)
        return y

    one = {"strideH": 1, "strideW": 1}
    x = layer("CONV_2D", "Conv2D", x, (1, 6, 5, 16), (16, 3, 3, 3), strideH=2, strideW=2)
    for wide in 32, 48:
        shape, one_each = g[x].shape, {"depthMultiplier": 1, **one}
        x = layer(
            "DEPTHWISE_CONV_2D", "DepthwiseConv2D", x, shape, (1, 3, 3, shape[-1]), 3, **one_each
        )
        x = layer("CONV_2D", "Conv2D", x, (1, 6, 5, wide), (wide, 1, 1, shape[-1]), **one)
    window = {"filterHeight": 6, "filterWidth": 5, "padding": 1, **one}
    g.add("AVERAGE_POOL_2D", [x], [y := g.tensor((1, 1, 1, 48), **w.like(x))], "Pool2D", **window)
    y = layer("FULLY_CONNECTED", "FullyConnected", y, (1, 10), (10, 48))
    g.add("SOFTMAX", [y], [g.output((1, 10), name="chances", **w.unit(False))], "Softmax", beta=1)
    return w
