"""A case for each operator, which can be written in any type with seeded scales and weights."""

import zlib
from dataclasses import dataclass

import numpy as np

from tests.tflite import oracles
from tests.tflite.files import File

TYPES = {"f": "float32", "b": "int8", "s": "int16", "u": "uint8", "i": "int32", "x": "float32"}
SAME, VALID = 0, 1
RELU, RELU6, TANH = 1, 3, 4


class Writer:
    """Adds operators of one element type to a file, and draws inputs for them."""

    def __init__(self, dtype, seed=0):
        self.file, self.dtype, self.rng = File(), np.dtype(dtype), np.random.default_rng(seed)
        self.graph, self.ranges = self.file.main, []
        self.is_quantized = self.dtype.itemsize <= 2

    def numbers(self, low, high):
        """A type, and a scale and a zero point that roughly cover a range."""
        if not self.is_quantized:
            return {"dtype": self.dtype}
        low, high = np.array([min(low, 0), high]) * self.rng.uniform(0.8, 1.2, 2)
        if self.dtype == np.int16:
            return {"dtype": self.dtype, "scale": max(-low, high) / 2**15}
        zero = np.iinfo(self.dtype).min + round(-low / (high - low) * 255)
        return {"dtype": self.dtype, "scale": (high - low) / 255, "zero": zero}

    def like(self, x):
        stored = self.graph[x].quantization
        scaled = {"scale": stored.scale, "zero": stored.zeroPoint[0]} if stored else {}
        return {"dtype": self.dtype} | scaled

    def unit(self, is_signed):
        """What TFLite demands of a softmax, a sigmoid and a tanh."""
        if not self.is_quantized or self.dtype == np.int16:
            return {"dtype": self.dtype} | ({"scale": 2**-15} if self.is_quantized else {})
        zero = np.iinfo(self.dtype).min + 128 * is_signed
        return {"dtype": self.dtype, "scale": (1 + is_signed) / 256, "zero": zero}

    def x(self, *shape, low=-4, high=4, numbers=None):
        numbers = numbers or self.numbers(low, high)
        self.ranges.append((shape, low, high, numbers))
        return self.graph.input(shape, **numbers)

    def flags(self, *shape):
        return self.x(*shape, low=0, high=1, numbers={"dtype": np.dtype(bool)})

    def indices(self, *shape, below):
        return self.x(*shape, low=0, high=below - 1, numbers={"dtype": np.dtype("int32")})

    def c(self, *values):
        return self.graph.constant(values[0] if len(values) == 1 else values)

    def drawn(self, shape, low, high, numbers):
        real = self.rng.uniform(low, high, shape)
        if numbers["dtype"].kind != "f":
            real = np.round(real / numbers.get("scale", 1) + numbers.get("zero", 0))
        if "scale" in numbers:
            real = real.clip(np.iinfo(numbers["dtype"]).min, np.iinfo(numbers["dtype"]).max)
        return np.asarray(real, numbers["dtype"]).reshape(shape)

    def stored(self, shape, low=-1, high=1, numbers=None):
        numbers = numbers or self.numbers(low, high)
        return self.graph.constant(self.drawn(shape, low, high, numbers), **numbers)

    def weights(self, *shape, axis=None):
        if not self.is_quantized or self.dtype == np.uint8:
            return self.stored(shape)
        scale = self.rng.uniform(0.5, 1, 1 if axis is None else shape[axis]) / 127
        codes = self.rng.integers(-127, 128, shape, np.int8)
        return self.graph.constant(codes, scale=scale, axis=axis or 0)

    def bias(self, x, weights, count):
        if not self.is_quantized:
            return self.stored((count,))
        scale = self.graph[x].quantization.scale * self.graph[weights].quantization.scale
        steps = self.rng.uniform(-1, 1, count) / scale
        return self.graph.constant(steps.astype("i8" if self.dtype == "i2" else "i4"), scale=scale)

    def op(self, kind, inputs, table="", y=None, count=1, **options):
        """`y` is the results' range, or their numbers. By default they are like the first input."""
        numbers = self.numbers(*y) if isinstance(y, tuple) else y or self.like(inputs[0])
        outputs = [self.graph.output(**numbers) for _ in range(count)]
        return self.graph.add(kind, inputs, outputs, table, **options)

    def finished(self, calls=2):
        """The file and inputs for it. TFLite Micro needs the results' shapes to be stored."""
        inputs = [[self.drawn(*each) for each in self.ranges] for _ in range(calls)]
        (results,) = oracles.ours(self.file.contents(), inputs[:1])
        for tensor, y in zip(self.graph.table.outputs, results, strict=True):
            self.graph[tensor].shape = list(y.shape)
        return self.file.contents(), inputs


@dataclass(frozen=True)
class Case:
    types: str
    """Letters of TYPES. The oracle is TFLite Micro, or for a capital LiteRT's reference kernels,
    or for X LiteRT's usual ones. With a "~", we work in real numbers and may be one step off."""
    write: object


def written(names, letter):
    writer = Writer(TYPES[letter.lower()], zlib.crc32("".join(names).encode()))
    for name in names:
        CASES[name].write(writer)
    return writer


BOOL, INT32 = {"dtype": "bool"}, {"dtype": "int32"}


def unary(kind, table="", x=(-4, 4), y=(-4, 4), **options):
    def write(w):
        numbers = w.unit(y) if isinstance(y, bool) else y
        w.op(kind, [w.x(7, 73, low=x[0], high=x[1])], table, numbers, **options)

    return write


def binary(kind, table="", y=(-8, 8), b=(-3, 3), shapes=((2, 5, 9, 7), (5, 1, 7)), **options):
    def write(w):
        first = w.x(*shapes[0])
        second = w.x(*shapes[1], low=b[0], high=b[1], numbers=None if y else w.like(first))
        w.op(kind, [first, second], table, y, **options)

    return write


def moved(kind, shape, *constants, table="", **options):
    return lambda w: w.op(kind, [w.x(*shape), *map(w.c, constants)], table, **options)


def conv(x, filters, padding=SAME, stride=(1, 1), gap=1, has_bias=True, activation=0, times=0):
    def write(w):
        options = {"padding": padding, "strideH": stride[0], "strideW": stride[1]}
        options |= {"dilationWFactor": gap, "fusedActivationFunction": activation}
        options |= {"depthMultiplier": times} if times else {}
        source, weights = w.x(*x), w.weights(*filters, axis=3 if times else 0)
        bias = w.bias(source, weights, filters[3 if times else 0]) if has_bias else None
        names = ("DEPTHWISE_CONV_2D", "DepthwiseConv2D") if times else ("CONV_2D", "Conv2D")
        w.op(names[0], [source, weights, bias], names[1], (-16, 16), **options)

    return write


def dense(x, rows, axis=None, has_bias=True, **options):
    def write(w):
        source, weights = w.x(*x), w.weights(rows, x[-1], axis=axis)
        bias = w.bias(source, weights, rows) if has_bias else None
        w.op("FULLY_CONNECTED", [source, weights, bias], "FullyConnected", (-16, 16), **options)

    return write


def pool(kind, size, stride, padding, **options):
    options |= {"filterHeight": size[0], "filterWidth": size[1], "padding": padding}
    return moved(kind, (2, 7, 6, 5), table="Pool2D", strideH=stride, strideW=stride, **options)


def transposed(padding, extents):
    def write(w):
        source, weights = w.x(1, 4, 5, 3), w.weights(6, 3, 4, 3, axis=0)
        inputs = [w.c(1, *extents, 6), weights, source, w.bias(source, weights, 6)]
        options = {"padding": padding, "strideH": 2, "strideW": 3}
        w.op("TRANSPOSE_CONV", inputs, "TransposeConv", (-12, 12), **options)

    return write


def conv_3d(w):
    inputs = [w.x(1, 5, 4, 6, 3), w.weights(2, 3, 2, 3, 4), w.stored((4,))]
    w.op("CONV_3D", inputs, "Conv3D", strideD=2, strideH=1, strideW=1, dilationWFactor=2)


def batch_matmul(a, b, **options):
    return lambda w: w.op("BATCH_MATMUL", [w.x(*a), w.x(*b)], "BatchMatMul", (-48, 48), **options)


def prelu(w):
    w.op("PRELU", [w.x(1, 6, 7, 5), w.stored((1, 1, 5))], y=(-4, 4))


def joined(kind, table, **options):
    def write(w):
        first = w.x(2, 3, 4)
        w.op(kind, [first, w.x(2, 3, 4, numbers=w.like(first))], table, **options)

    return write


def select(kind, mask):
    def write(w):
        flags, first = w.flags(*mask), w.x(3, 4)
        w.op(kind, [flags, first, w.x(3, 4, numbers=w.like(first))], y=w.like(first))

    return write


def logical(kind, count):
    return lambda w: w.op(kind, [w.flags(5, 6) for _ in range(count)], y=BOOL)


def pad_with(w):
    x = w.x(1, 3, 4, 2)
    w.op("PADV2", [x, w.c([0, 0], [1, 2], [0, 1], [1, 0]), w.stored((), numbers=w.like(x))])


def split(w):
    x = w.x(2, 6, 3)
    w.op("SPLIT", [w.c(-2), x], "Split", w.like(x), count=3, numSplits=3)


def gather(x, indices, axis, batchDims=0):
    def write(w):
        inputs = [w.x(*x), w.indices(*indices, below=x[axis])]
        w.op("GATHER", inputs, "Gather", axis=axis, batchDims=batchDims)

    return write


def embedding(w):
    indices, table = w.indices(6, below=9), w.stored((9, 4))
    w.op("EMBEDDING_LOOKUP", [indices, table], y=w.like(table))


def scatter(w):
    x = w.x(3, 4)
    w.op("SCATTER_ND", [w.c([4], [0], [2]), x, w.c(5, 4)], y=w.like(x))


def update_slice(w):
    x = w.x(4, 6, 3)
    w.op("DYNAMIC_UPDATE_SLICE", [x, w.x(2, 3, 3, numbers=w.like(x)), w.indices(3, below=6)])


def top_k(w):
    x = w.x(3, 20)
    w.graph.add("TOPK_V2", [x, w.c(4)], [w.graph.output(**w.like(x)), w.graph.output(**INT32)])


def one_hot(w):
    inputs = [w.indices(2, 3, below=6), w.c(5), w.stored(()), w.stored(())]
    w.op("ONE_HOT", inputs, "OneHot", w.like(inputs[2]), axis=1)


def quantize(w):
    w.op("QUANTIZE", [w.x(300, numbers={"dtype": np.dtype("f4")})], y=(-3, 3))


def fill(w):
    x = w.x()
    w.op("FILL", [w.c(2, 3), x], y=w.like(x))


def number_range(w):
    ends = (w.graph.constant(np.asarray(n, w.dtype)) for n in (9, -4, -3))
    w.graph.add("RANGE", ends, [numbers := w.graph.tensor((5,), w.dtype)])
    w.op("ADD", [w.x(5), numbers], "Add")


def lstm(is_time_major=False, extras=()):
    def write(w):
        batch, cells, width = 2, 6, 4 if "projection" in extras else 6
        x = w.x(*((3, batch) if is_time_major else (batch, 3)), 5)
        gates = ["coupled" not in extras, True, True, True]
        weights, recurrences = ([g and w.weights(cells, n) for g in gates] for n in (5, width))
        peepholes = ["peepholes" in extras and g and w.stored((cells,)) for g in gates[:3]]
        biases = [each and w.bias(x, each, cells) for each in weights]
        projection = "projection" in extras and (w.weights(width, cells), w.stored((width,)))
        hidden = w.numbers(-1, 1)
        kept = {"dtype": "int16", "scale": 2**-11} if w.is_quantized else hidden
        states = (
            w.graph.tensor((batch, n), isVariable=True, **numbers)
            for n, numbers in [(width, hidden), (cells, kept)]
        )
        norms = ["norms" in extras and g and w.stored((cells,)) for g in gates]
        given = [*weights, *recurrences, *peepholes, *biases, *(projection or [None] * 2)]
        inputs = [x, *(each or None for each in [*given, *states, *norms])]
        options = {"fusedActivationFunction": TANH, "cellClip": 1.5, "timeMajor": is_time_major}
        table = "UnidirectionalSequenceLSTM"
        operator = w.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, table, hidden, **options)
        if w.is_quantized:
            operator.intermediates = [w.graph.tensor((0,), **hidden) for _ in range(5)]

    return write


def svdf(w):
    x, features = w.x(2, 7), w.weights(8, 7)
    if w.is_quantized:
        short = {"dtype": np.dtype("int16"), "scale": 2**-10}
        times = w.stored((8, 5), numbers=short)
        state = w.graph.tensor((2, 40), isVariable=True, **short)
    else:
        times, state = w.weights(8, 5), w.graph.tensor((2, 40), isVariable=True)
    inputs = [x, features, times, w.bias(state, times, 4), state]
    w.op("SVDF", inputs, "SVDF", (0, 16), rank=2, fusedActivationFunction=RELU)


def resize(kind, table, size, **options):
    return moved(kind, (1, 5, 4, 3), size, table=table, **options)


def sliced(begin, end, strides, **masks):
    return moved("STRIDED_SLICE", (4, 5, 6), begin, end, strides, table="StridedSlice", **masks)


def reduced(kind, axes, y=None, **options):
    return moved(kind, (2, 5, 7, 6), axes, table="Reducer", y=y, **options)


IMAGE = 1, 4, 6, 8
PADS = [[0, 0], [1, 2], [2, 1], [0, 0]]
BILINEAR, NEAREST = (
    ("RESIZE_BILINEAR", "ResizeBilinear"),
    ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"),
)
CASES = {
    "abs": Case("F b s~ I", unary("ABS", y=(0, 5))),
    "ceil": Case("F", unary("CEIL")),
    "cos": Case("F", unary("COS")),
    "elu": Case("F b", unary("ELU")),
    "floor": Case("F", unary("FLOOR")),
    "neg": Case("F I", unary("NEG")),
    "round": Case("F", unary("ROUND")),
    "sign": Case("F I", unary("SIGN")),
    "sin": Case("F", unary("SIN")),
    "relu": Case("F b s U", unary("RELU", y=(-1, 7), x=(-8, 8))),
    "relu6": Case("F B S U", unary("RELU6", y=(-1, 7), x=(-8, 8))),
    "relu n1 to 1": Case("F B U", unary("RELU_N1_TO_1", y=(-1, 7), x=(-8, 8))),
    "relu 0 to 1": Case("F B U", unary("RELU_0_TO_1", y=(-1, 7), x=(-8, 8))),
    "log": Case("F B", unary("LOG", x=(0.2, 4))),
    "sqrt": Case("F B~ S~", unary("SQRT", x=(0.2, 4))),
    "rsqrt": Case("F b s~", unary("RSQRT", x=(0.2, 4))),
    "exp": Case("F B", unary("EXP", y=(0, 50))),
    "square": Case("F", unary("SQUARE", y=(0, 16))),
    "gelu": Case("F B U", unary("GELU", "Gelu", approximate=True)),
    "leaky relu": Case("F b s U", unary("LEAKY_RELU", "LeakyRelu", alpha=0.3)),
    "hard swish": Case("F b U", unary("HARD_SWISH", y=(-0.5, 4))),
    "logistic": Case("F b s U", unary("LOGISTIC", x=(-8, 8), y=False)),
    "tanh": Case("F b s U", unary("TANH", y=True)),
    "softmax": Case("F b s U", unary("SOFTMAX", "Softmax", y=False, beta=1.5)),
    "log softmax": Case(
        "F b U",
        lambda w: w.op(
            "LOG_SOFTMAX",
            [w.x(4, 9)],
            y={"dtype": w.dtype}
            | ({"scale": 1 / 16, "zero": np.iinfo(w.dtype).max} if w.is_quantized else {}),
        ),
    ),
    "l2 normalization": Case("F b U~", unary("L2_NORMALIZATION", "L2Norm", y=True)),
    "prelu": Case("F b U", prelu),
    "quantize": Case("b s U", quantize),
    "requantize": Case("b s U", unary("QUANTIZE", y=(-3, 5))),
    "dequantize": Case("b s u", unary("DEQUANTIZE", y={"dtype": "float32"})),
    "cast": Case("F b s U i", unary("CAST", y=INT32)),
    "add": Case("F b s U I", binary("ADD", "Add", fusedActivationFunction=RELU6)),
    "add alike": Case("F b s U i", binary("ADD", "Add", shapes=[(3, 50)] * 2)),
    "sub": Case("F b s U i", binary("SUB", "Sub")),
    "mul": Case("F b s U i", binary("MUL", "Mul", fusedActivationFunction=RELU)),
    "div": Case("F S i", binary("DIV", "Div", b=(1, 3))),
    "squared difference": Case("F b s i", binary("SQUARED_DIFFERENCE", y=(0, 50))),
    "maximum": Case("F b s U i", binary("MAXIMUM", y=None)),
    "minimum": Case("F b s U i", binary("MINIMUM", y=None)),
    "floor div": Case("F I", binary("FLOOR_DIV", b=(-3, -1))),
    "floor mod": Case("F I", binary("FLOOR_MOD", b=(-3, -1))),
    "pow": Case("F I", lambda w: w.op("POW", [w.x(9, low=1), w.x(9, low=0, high=3)])),
    "xor": Case("I", binary("BITWISE_XOR", y=None)),
    "right shift": Case("I", binary("RIGHT_SHIFT", y=None, b=(0, 3))),
    "add n": Case("F I", joined("ADD_N", "")),
    "equal": Case("F b U i", binary("EQUAL", y=BOOL)),
    "not equal": Case("F b U i", binary("NOT_EQUAL", y=BOOL)),
    "less": Case("F b U i", binary("LESS", y=BOOL)),
    "less equal": Case("F b U i", binary("LESS_EQUAL", y=BOOL)),
    "greater": Case("F b U i", binary("GREATER", y=BOOL)),
    "greater equal": Case("F b U i", binary("GREATER_EQUAL", y=BOOL)),
    "and": Case("f", logical("LOGICAL_AND", 2)),
    "or": Case("f", logical("LOGICAL_OR", 2)),
    "not": Case("f", logical("LOGICAL_NOT", 1)),
    "select": Case("F B S U I", select("SELECT", (3,))),
    "select v2": Case("F b s U I", select("SELECT_V2", (4,))),
    "conv": Case("F b s U", conv((2, 7, 6, 9), (11, 3, 3, 9), activation=RELU6)),
    "conv first": Case("F b s U", conv((1, 9, 8, 3), (8, 3, 3, 3), stride=(2, 2))),
    "conv dilated": Case("F b s U", conv((1, 6, 9, 4), (5, 2, 3, 4), VALID, gap=2)),
    "conv pointwise": Case("F b s U", conv((1, 5, 3, 20), (18, 1, 1, 20), activation=RELU)),
    "conv grouped": Case("F b s U", conv((1, 5, 5, 8), (6, 3, 3, 4), stride=(1, 2))),
    "depthwise": Case("F b s U", conv((1, 7, 6, 19), (1, 3, 3, 19), times=1, activation=RELU)),
    "depthwise strided": Case("F b s U", conv((2, 8, 7, 8), (1, 5, 3, 8), stride=(2, 2), times=1)),
    "depthwise multiplied": Case("F b s U", conv((1, 6, 6, 3), (1, 2, 3, 12), VALID, times=4)),
    "conv 3d": Case("F", conv_3d),
    "transposed conv": Case("F b s U", transposed(SAME, (8, 15))),
    "transposed conv valid": Case("F b s U", transposed(VALID, (9, 16))),
    "dense": Case("F b s U", dense((3, 37), 10, fusedActivationFunction=RELU)),
    "dense by channel": Case("F b s U", dense((1, 24), 7, axis=0)),
    "dense of rank 3": Case("F b s U", dense((2, 3, 8), 5, has_bias=False, keepNumDims=True)),
    "dense flattening": Case("F b s U", dense((2, 3, 8), 5)),
    "batch matmul": Case("F b s", batch_matmul((2, 3, 9), (1, 9, 5))),
    "batch matmul adjoint": Case("F b s", batch_matmul((2, 9, 3), (2, 5, 9), adjX=True, adjY=True)),
    "max pool": Case("F b s U", pool("MAX_POOL_2D", (3, 2), 2, SAME, fusedActivationFunction=RELU)),
    "average pool": Case("F b s U", pool("AVERAGE_POOL_2D", (3, 3), 2, SAME)),
    "average pool valid": Case("F b s U", pool("AVERAGE_POOL_2D", (2, 2), 2, VALID)),
    "average pool global": Case("F b s U", pool("AVERAGE_POOL_2D", (7, 6), 1, VALID)),
    "l2 pool": Case("F", pool("L2_POOL_2D", (2, 2), 1, SAME)),
    "lrn": Case(
        "X",
        moved(
            "LOCAL_RESPONSE_NORMALIZATION",
            IMAGE,
            table="LocalResponseNormalization",
            radius=2,
            bias=1.5,
            alpha=0.3,
            beta=0.6,
        ),
    ),
    "mean": Case("F b s U I", reduced("MEAN", [1, 2], (-1, 1), keepDims=True)),
    "mean of last": Case("F b s U I", reduced("MEAN", [-1, 3], (-3, 3))),
    "sum": Case("F b s U I", reduced("SUM", [0, 2], (-24, 24))),
    "product": Case("F B~ S~ I", reduced("REDUCE_PROD", [0], (-16, 16))),
    "reduce max": Case("F b S U I", reduced("REDUCE_MAX", [1])),
    "reduce min": Case("F b S U I", reduced("REDUCE_MIN", [2, 3], keepDims=True)),
    "reduce any": Case(
        "F", lambda w: w.op("REDUCE_ANY", [w.flags(9, 2), w.c([1])], "Reducer", BOOL)
    ),
    "reduce all": Case(
        "F", lambda w: w.op("REDUCE_ALL", [w.flags(9, 2), w.c([1])], "Reducer", BOOL)
    ),
    "arg max": Case(
        "F b U I", moved("ARG_MAX", (5, 9, 3), [1], table="ArgMax", y=INT32, outputType=2)
    ),
    "arg min": Case(
        "F b U I", moved("ARG_MIN", (5, 9), [-1], table="ArgMin", y=INT32, outputType=2)
    ),
    "top k": Case("F B S U I", top_k),
    "cumsum": Case(
        "F I", moved("CUMSUM", (3, 6), 1, table="Cumsum", y=(-12, 12), exclusive=True, reverse=True)
    ),
    "reshape": Case("F b s u i", moved("RESHAPE", IMAGE, [3, -1])),
    "reshape by option": Case(
        "F b s u i", moved("RESHAPE", IMAGE, table="Reshape", newShape=[8, 24])
    ),
    "squeeze": Case("F b s u i", moved("SQUEEZE", (1, 3, 1, 2), table="Squeeze", squeezeDims=[-2])),
    "expand dims": Case("F b s U I", moved("EXPAND_DIMS", (3, 2), -1)),
    "transpose": Case("F b s U I", moved("TRANSPOSE", IMAGE, [0, 3, 1, 2])),
    "reverse": Case("F b s u i", moved("REVERSE_V2", IMAGE, [1, 2])),
    "shape": Case("F b s u i", moved("SHAPE", IMAGE, table="Shape", y=INT32, outType=2)),
    "rank": Case("F B S U I", moved("RANK", IMAGE, y=INT32)),
    "fill": Case("F b S U i", fill),
    "range": Case("F I", number_range),
    "zeros like": Case("F i", moved("ZEROS_LIKE", (2, 3))),
    "broadcast to": Case("f b s u i", moved("BROADCAST_TO", (3, 1), [2, 3, 4])),
    "tile": Case("F B S U I", moved("TILE", (3, 2), [2, 3])),
    "concatenation": Case("F b s U i", joined("CONCATENATION", "Concatenation", axis=-2)),
    "concatenation rescaled": Case(
        "U",
        lambda w: w.op("CONCATENATION", [w.x(2, 30), w.x(2, 40)], "Concatenation", (-5, 5), axis=1),
    ),
    "pack": Case("F b s U i", joined("PACK", "Pack", valuesCount=2, axis=1)),
    "unpack": Case("F b s U i", moved("UNPACK", (2, 3, 4), table="Unpack", count=3, num=3, axis=1)),
    "split": Case("F b s U i", split),
    "split v": Case(
        "F b s U i", moved("SPLIT_V", (2, 7), [2, -1, 1], 1, table="SplitV", count=3, numSplits=3)
    ),
    "pad": Case("F b s U i", moved("PAD", IMAGE, PADS)),
    "pad v2": Case("F b s U i", pad_with),
    "reflect": Case("F b S U I", moved("MIRROR_PAD", IMAGE, PADS, table="MirrorPad", mode=0)),
    "mirror": Case("F b S U I", moved("MIRROR_PAD", IMAGE, PADS, table="MirrorPad", mode=1)),
    "depth to space": Case(
        "F b U I", moved("DEPTH_TO_SPACE", IMAGE, table="DepthToSpace", blockSize=2)
    ),
    "space to depth": Case(
        "F b U I", moved("SPACE_TO_DEPTH", IMAGE, table="SpaceToDepth", blockSize=2)
    ),
    "space to batch": Case(
        "F B S U I", moved("SPACE_TO_BATCH_ND", IMAGE, [2, 3], [[1, 1], [0, 3]])
    ),
    "batch to space": Case(
        "F b S U I", moved("BATCH_TO_SPACE_ND", (6, 2, 3, 2), [2, 3], [[1, 0], [2, 1]])
    ),
    "slice": Case("F b s U i", moved("SLICE", (4, 5, 6), [1, 0, 2], [2, -1, 3])),
    "strided slice": Case("F b s U i", sliced([-1, 1, 0], [0, 9, -1], [-2, 1, 2], endMask=1)),
    "strided slice shrinking": Case(
        "F b s U i",
        sliced([1, -2, 3], [3, 0, 0], [1, 1, 1], shrinkAxisMask=2, beginMask=1, endMask=4),
    ),
    "strided slice ellipsis": Case(
        "F B S U I", sliced([0, 0, 1], [0, 0, 4], [1, 1, 1], ellipsisMask=1, newAxisMask=2)
    ),
    "gather": Case("F b S U I", gather((3, 7, 2), (2, 4), 1)),
    "gather in batches": Case("F b S U I", gather((3, 2, 7, 2), (3, 4), 2, batchDims=1)),
    "gather nd": Case(
        "F b S U I", lambda w: w.op("GATHER_ND", [w.x(4, 4, 3), w.indices(5, 2, below=4)])
    ),
    "embedding": Case("F b S U I", embedding),
    "scatter": Case("F B U I", scatter),
    "update slice": Case("F b s U i", update_slice),
    "one hot": Case("F B U I", one_hot),
    "bilinear": Case("F b S U~", resize(*BILINEAR, [8, 11])),
    "bilinear at halves": Case("F b S U~", resize(*BILINEAR, [10, 3], halfPixelCenters=True)),
    "bilinear by corners": Case("F b S U", resize(*BILINEAR, [9, 9], alignCorners=True)),
    "nearest": Case("F b s U I", resize(*NEAREST, [10, 7])),
    "nearest at halves": Case("F b s U I", resize(*NEAREST, [3, 8], halfPixelCenters=True)),
    "nearest by corners": Case("F b s U I", resize(*NEAREST, [9, 6], alignCorners=True)),
    "lstm": Case("F b s", lstm()),
    "lstm time major": Case("F b s", lstm(True)),
    "lstm with everything": Case("F", lstm(extras=("peepholes", "projection", "norms"))),
    "lstm coupled": Case("F", lstm(extras=("coupled", "peepholes"))),
    "svdf": Case("F b", svdf),
}
