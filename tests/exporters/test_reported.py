"""Graphs that were rebuilt from public bug reports.

Where a comment says "exporter", ONNX's text and the exporter disagree, and the value is the source
program's.
"""

import numpy as np
import pytest

import glowpy
from tests.exporters.runs import BACKENDS, f32, i64, iota, parse

BIG = 2**63 - 1


def f16(*values):
    return np.array(values, np.float16)


def one(value, dtype=np.int64):
    return np.array(value, dtype)


UNBIND = """g (float[2,2] x) => (float[] y)
        <int64 one={1}, int64 first={0}> {
        s = SplitToSequence<axis=1, keepdims=0>(x,one) v = SequenceAt(s,first) k =
        Gather<axis=1>(x,first) t = Add(v,k) y = ReduceSum<keepdims=0>(t) }"""
APPEND = """g (float[n,2] x) => (float[n,2] y)
        <int64 zero={0}, bool go={1}, float[2] h0={0,0}> {
        s = Shape(x) m = Gather(s,zero) e = SequenceEmpty() h, l = Loop<body = b (int64 i,
        bool c, float[2] p, seq(float[2]) a) => (bool more, float[2] q, seq(float[2]) z) { r =
        Gather(x,i) q = Add(p,r) z = SequenceInsert(a,q) more = Identity(c) }>(m,go,h0,e) y =
        ConcatFromSequence<axis=0, new_axis=1>(l) }"""
SQUEEZE_IF = """g (float[b,n] x) => (float[] y)
        <int64[1] one={1}> {
        s = Shape(x) n = Gather(s,one) c = Equal(n,one) t = If<then_branch = p () => (float[]
        u) { u = Squeeze(x,one) }, else_branch = q () => (float[] v) { v = Identity(x) }>(c) y
        = ReduceSum<keepdims=0>(t) }"""
SCALES = """g (float[1,1,1,w] x, float[1,1,1,v] like) => (float[] y) { a = Shape(like) b =
        Shape(x) p = Cast<to=1>(a) q = Cast<to=1>(b) s = Div(p,q) y =
        Resize<mode="nearest">(x,s) }"""

# An opset, a graph, its runs with their outputs, and perhaps keywords for its one compilation.
CASES = {
    # exporter: torch's unbind. The sum is of column 0, twice; an axis left in broadcasts it to 8.
    "unbind-keepdims": (17, UNBIND, [({"x": iota(2, 2)}, [one(4, np.float32)])]),
    # exporter: onnxscript's `for ...: if c: break` has a trip count and no condition input.
    "for-with-break": (
        17,
        """g (float x) => (float y)
        <int64 ten={10}, float limit={5}> {
        y = Loop<body = b (int64 i, bool c, float v) => (bool more, float next) { next =
        Add(v,v) more = Less(next,limit) }>(ten,,x) }""",
        [({"x": one(1, np.float32)}, [one(8, np.float32)])],
    ),
    "squeeze-all": (
        17,
        """g (float[b,3] x) => (float[] y) { t = Squeeze(x) y = Softmax<axis=0>(t) }""",
        [
            ({"x": iota(2, 3) * 0}, [np.full((2, 3), 1 / 2, np.float32)]),
            ({"x": iota(1, 3) * 0}, [np.full(3, 1 / 3, np.float32)]),
        ],
        {"dims": {"b": (1, 4)}},
    ),
    "squeeze-if": (
        17,
        SQUEEZE_IF,
        [({"x": iota(2, n)}, [one(iota(2, n).sum(), np.float32)]) for n in (3, 1)],
        {"dims": {"b": 2, "n": (1, 4)}},
    ),
    "list-append": (
        17,
        APPEND,
        [({"x": iota(n, 2)}, [iota(n, 2).cumsum(0)]) for n in (3, 1)],
        {"dims": {"n": (1, 8)}},
    ),
    "list-append-until": (
        17,
        f"""g (float[1] x) => (float[m] y)
        <int64 limit={{{BIG}}}, bool go={{1}}, float[1] nine={{9}}> {{ e = SequenceEmpty() h,
        l = Loop<body = b (int64 i, bool c, float[1] p, seq(float[1]) a) => (bool more,
        float[1] q, seq(float[1]) z) {{ q = Add(p,p) z = SequenceInsert(a,q) more =
        Less(q,nine) }}>(limit,go,x,e) y = ConcatFromSequence<axis=0>(l) }}""",
        [({"x": f32(2)}, [f32(4, 8, 16)])],
    ),
    "scales-from-shapes": (
        10,
        SCALES,
        [
            (
                {"x": iota(1, 1, 1, 2), "like": iota(1, 1, 1, 4)},
                [f32(0, 0, 1, 1).reshape(1, 1, 1, 4)],
            )
        ],
        {"dims": {"w": (1, 4), "v": (1, 8)}},
    ),
    "sizes-from-input": (
        13,
        """g (float[1,1,1,1,2] x, int64[5] to) => (float[] y) { y = Resize(x,,,to) }""",
        [
            (
                {"x": iota(1, 1, 1, 1, 2), "to": i64(1, 1, 1, 1, 4)},
                [f32(0, 0, 1, 1).reshape(1, 1, 1, 1, 4)],
            )
        ],
    ),
    "late-broadcast": (
        17,
        """g (float[3,2] x, float[m,2] mask) => (float[3,2] y) { y = Add(x,mask) }""",
        [({"x": iota(3, 2), "mask": iota(m, 2)}, [iota(3, 2) + iota(m, 2)]) for m in (3, 1)],
        {"dims": {"m": (1, 3)}},
    ),
    "one-name-two-sizes": (
        17,
        """g (float[1,sequence] past, float[1,sequence] x) => (float[1,total] y) { y =
        Concat<axis=1>(past,x) }""",
        [({"past": iota(1, 3), "x": iota(1, 1) + 3}, [iota(1, 4)])],
    ),
    "default-input": (
        17,
        """g (float[2] x, float gain) => (float[2] y)
        <float gain={1}> {
        y = Mul(x,gain) }""",
        [
            ({"x": f32(1, 2)}, [f32(1, 2)]),
            ({"x": f32(1, 2), "gain": one(3, np.float32)}, [f32(3, 6)]),
        ],
    ),
    # ONNX Runtime keeps float32 between such nodes. Literal float16 arithmetic gives zeros.
    "half-layernorm": (
        14,
        """g (float16[1,2] x) => (float16[1,2] y)
        <float two={2}> {
        p = Cast<to=10>(two) m = ReduceMean<axes=[-1]>(x) d = Sub(x,m) q = Pow(d,p) v =
        ReduceMean<axes=[-1]>(q) s = Sqrt(v) y = Div(d,s) }""",
        [({"x": f16(-800, 800)[None]}, [f16(-1, 1)[None]])],
    ),
    "cropping-pad": (
        18,
        "g (float[4] x, int64[2] p) => (float[m] y) { y = Pad(x,p) }",
        [
            ({"x": iota(4), "p": i64(1, 0)}, [f32(0, 0, 1, 2, 3)]),
            ({"x": iota(4), "p": i64(-1, 1)}, [f32(1, 2, 3, 0)]),
        ],
    ),
    "ort-rms-norm": (
        14,
        """g (float[1,2] x) => (float[1,2] y)
        <float[2] w={1,2}> {
        y = SimplifiedLayerNormalization<epsilon=0.0>(x,w) }""",
        [({"x": f32(3, -3)[None]}, [f32(1, -2)[None]])],
    ),
    # One trip of the loop that torch's dynamo exporter writes for EmbeddingBag.
    "embedding-bag": (
        18,
        """g (float[4] x, int64[3] offsets, int64[1] j) => (float[m] y)
        <int64[1] one={1}, int64[1] end={4}> {
        k = Add(j,one) p = Slice(offsets,j,k) y = Slice(x,p,end) }""",
        [({"x": iota(4), "offsets": i64(0, 3, 4), "j": i64(1)}, [f32(3)])],
    ),
    # A scale folded into the weights turns 41 / 41 into 0.99999994.
    "floor-after-scale": (
        17,
        """g (float[1,3] x) => (float[1,3] y)
        <float[3,3] w={1,0,0,0,1,0,0,0,1}, float s={41}> {
        m = MatMul(x,w) d = Div(m,s) y = Floor(d) }""",
        [({"x": f32(41, 82, 164)[None]}, [f32(1, 2, 4)[None]])],
    ),
    "scale-overflows": (
        17,
        """g (float[1,2] x) => (float[1,1] y)
        <float[2,1] w={1,-1}, float s={1e30}> {
        m = MatMul(x,w) y = Mul(m,s) }""",
        [({"x": f32(1e10, 1e10)[None]}, [f32(0)[None]])],
    ),
    # ONNX's function body squeezes the batch away.
    "affine-grid": (
        20,
        """g (float[1,2,3] t) => (float[1,1,2,2] y)
        <int64[4] s={1,1,1,2}> {
        y = AffineGrid(t,s) }""",
        [
            (
                {"t": f32(1, 0, 0, 0, 1, 0).reshape(1, 2, 3)},
                [f32(-0.5, 0, 0.5, 0).reshape(1, 1, 2, 2)],
            )
        ],
    ),
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", CASES)
def test_reported_graph(name, backend):
    opset, text, runs, *keywords = CASES[name]
    executable = glowpy.compile(parse(text, opset), backend=backend, **dict(*keywords))
    for feeds, expected in runs:
        for actual, wanted in zip(executable.run(feeds).values(), expected, strict=True):
            np.testing.assert_allclose(actual, wanted, 1e-6, strict=True)
