"""Gradients against central differences, in float64."""

import numpy as np
import pytest

from glowpy import ops
from glowpy.graph import Function, Placeholder, Primitive, dims
from glowpy.graph.backward import backpropagate
from glowpy.graph.function import numbered
from glowpy.ops import elementwise
from glowpy.ops.arrays.shaping import expect
from glowpy.ops.control import Loop, cond, loop
from glowpy.ops.gradients.control import or_zeros
from glowpy.ops.indexing import Scatter
from glowpy.ops.layers.normalization import Standardize
from glowpy.ops.windows import Convolution, Window, WindowReduce
from glowpy.train.batch_statistics import BatchStandardize
from glowpy.train.differentiation import without_repeated_loops
from glowpy.train.losses import cross_entropy
from tests.compiling import Runner, assert_close, bounded, function_of, random_arrays

N, T = bounded("n", 1, 5), bounded("t", 0, 6)
SIDE = bounded("side", 4, 9)
SIZES = {dims.as_symbol(dim): size for dim, size in ((N, 3), (T, 4), (SIDE, 7))}
COMBINERS = [ops.add, ops.multiply, ops.maximum, ops.minimum]
ROWS = np.array([2, 0, -2, 2, 1])


def backward_of(forward):
    """From the inputs and the results' gradients to the results and the inputs' gradients."""
    seeds = [Placeholder(y.type, f"d{name}") for name, y in forward.outputs.items()]
    found = backpropagate(forward.results, seeds, forward.inputs)
    gradients = [or_zeros(found.get(x), x) for x in forward.inputs]
    outputs = numbered([*forward.results, *gradients])
    return without_repeated_loops(Function([*forward.inputs, *seeds], outputs))


def check(build, *shapes, prepare=None, sizes=SIZES, backend="interpreter"):
    forward = function_of(build, *shapes, dtype=np.float64)
    backward, count = backward_of(forward), len(shapes)
    sizes = {symbol: sizes[symbol] for symbol in backward.symbols}
    arrays = random_arrays(backward, sizes)
    arrays[:count] = map(prepare or np.asarray, arrays[:count])
    inputs, seeds = arrays[:count], arrays[count:]
    results = Runner(backward, backend)(arrays, sizes)
    assert_close(results[: len(seeds)], forward.evaluate(inputs, sizes), 1e-12)

    def loss(at, change):
        moved = [x + change if i == at else x for i, x in enumerate(inputs)]
        return sum(map(np.vdot, forward.evaluate(moved, sizes), seeds))

    rng = np.random.default_rng(1)
    for at, gradient in enumerate(results[len(seeds) :]):
        for direction in rng.standard_normal((3, *gradient.shape)):
            slope = (loss(at, 1e-6 * direction) - loss(at, -1e-6 * direction)) / 2e-6
            assert np.vdot(gradient, direction) == pytest.approx(slope, rel=1e-6, abs=1e-7)


MAPS = [
    op
    for op in vars(elementwise).values()
    if isinstance(op, elementwise.Map) and np.dtype(float) in op.domain and not op.is_test
]
BINARY = {"add", "subtract", "multiply", "divide", "fmod", "power", "maximum", "minimum"}


@pytest.mark.parametrize("op", MAPS, ids=str)
def test_every_scalar_function(op):
    positive = op.name in ("sqrt", "log", "log1p", "power")
    shapes = [(N, 4), (4,)] if op.name in BINARY else [(N, 4)]
    check(op, *shapes, prepare=(lambda x: abs(x) + 0.3) if positive else None)


CASES = {
    "where": (lambda a, b: ops.where(a > b, a * a, b), (3, 4), (3, 1)),
    "one operand twice": (lambda x: ops.Einsum("ij,jk->ik")(x, x) * x, (3, 3)),
    "reshape and transpose": (lambda x: x.reshape(N, 2, 3).transpose(2, 0, 1), (N, 6)),
    "expect": (lambda x: expect(x, (3, 2)), (N, 2)),
    "broadcast": (lambda x: ops.broadcast_to(x, (2, 3, 4, 5)), (3, 1, 5)),
    "slices": (lambda x: [x[1:6:2, ::-1], x[::-3, 2], x[5:2], x[-2:0:-2]], (7, 4)),
    "slices of varying size": (lambda x: [x[1::2], x[::-3], x[5:]], (T, 2)),
    "concat and pad": (
        lambda a, b: ops.pad(ops.concatenate([a, b, a]), [(1, -1), (0, 2)]),
        (N, 2),
        (2, 2),
    ),
    "matmul": (ops.matmul, (2, N, 4), (2, 4, 5)),
    "matmul by a shared weight": (ops.matmul, (2, N, 3, 4), (4, 5)),
    "matmul broadcast both ways": (ops.matmul, (2, 1, 3, 4), (N, 4, 5)),
    "matmul of vectors": (ops.matmul, (4,), (4,)),
    "gather": (lambda x: ops.take(x, np.array([[1, -1], [1, 3]]), 1), (N, 4, 2)),
    "scatter": (lambda x, new: Scatter()(x, ops.as_value(ROWS), new), (4, 2), (5, 2)),
    "top k": (lambda x: ops.top_k(x, 2, 1)[0], (3, 5)),
    "reflection": (lambda x: ops.extend(x, [(1, 2), (5, 0)], "reflect"), (3, 4)),
    "standardize": (Standardize((0, 2), 1e-3), (N, 2, 4)),
    "batch statistics": (BatchStandardize(1e-3), (N, 2, 3, 2), (2,), (2,)),
    "batch statistics of rows": (BatchStandardize(1e-3), (5, 3), (3,), (3,)),
    "softmax": (lambda x: [ops.Softmax(0)(x), ops.LogSoftmax(1)(x), ops.logsumexp(x, 1)], (3, 4)),
    "cross-entropy": (lambda x: cross_entropy(x, ops.as_value(ROWS), ignore=-2), (5, 3)),
    "logcumsumexp": (lambda x: ops.logcumsumexp(x, 0), (5, 2)),
    "determinant": (ops.Determinant(), (2, 3, 3)),
    "response norm": (ops.LocalResponseNorm(3, 0.5, 0.75, 1.0), (2, 5, 3)),
    "group norm": (ops.GroupNorm(2, 1e-3), (2, 4, 3), (4,), (4,)),
    "transposed convolution": (
        ops.ConvTranspose(Window.of([3, 2], [2, 3], pads=[(1, 0), (0, 1)]), 2),
        *((N, 4, 3, 2), (4, 3, 3, 2), (6,)),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_other_operators(name):
    check(*CASES[name])


def test_a_cast_passes_the_gradient_in_the_operands_type():
    backward = backward_of(function_of(lambda x: x.astype(np.float32), (2,), dtype=np.float64))
    _, gradient = backward.evaluate([np.ones(2), np.float32([0.5, 3])])
    assert_close([gradient], [np.array([0.5, 3])], 0)


def test_no_primitive_is_without_a_gradient_by_oversight():
    def leaves(kind):
        return [leaf for sub in kind.__subclasses__() for leaf in leaves(sub)] or [kind]

    kinds = [kind for kind in leaves(Primitive) if kind.__module__.startswith("glowpy.ops")]
    missing = {kind.__name__ for kind in kinds if not hasattr(kind, "gradient")}
    assert missing == {"ArgSort", "Bitcast", "Iota", "Conversion"}  # Only passes make the last.


@pytest.mark.parametrize("combine", COMBINERS, ids=str)
def test_reductions(combine):
    def build(x, new):
        scattered = Scatter(combine)(x[0], ops.as_value(ROWS), new)
        return ops.reductions.reduce(combine, x, (0, 2)), ops.cumulate(combine, x, 1), scattered

    check(build, (N, 4, 2), (5, 2))
    if combine == ops.multiply:
        check(build, (2, 8, 2), (5, 2), prepare=lambda x: np.where(abs(x) < 0.35, 0, x))


def name_of(op):
    return getattr(op, "__name__", str(op))


ACTIVATIONS = [
    *(ops.Relu(), ops.LeakyRelu(0.1), ops.Elu(1.5, 1.1), ops.Celu(0.7), ops.Sigmoid()),
    *(ops.Swish(1.3), ops.HardSwish(), ops.Gelu(), ops.Gelu(True), ops.Softplus(), ops.Softsign()),
    *(ops.Mish(), ops.tanh, ops.arcsinh, ops.sign),
]


@pytest.mark.parametrize("op", [*ACTIVATIONS, ops.sinh, ops.cosh, ops.tan], ids=name_of)
def test_activations(op):
    check(op, (12,))


@pytest.mark.parametrize("op", ACTIVATIONS, ids=name_of)
def test_a_saturated_activation_has_a_finite_gradient(op):
    x = np.float32([-1e4, -200, 0, 200, 1e4])
    _, gradient = backward_of(function_of(op, x.shape)).evaluate([x, np.ones_like(x)])
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize(
    ("op", "slope"),
    [
        *((ops.Relu(), 0), (abs, 0), (ops.sign, 0), (ops.Softplus(), 0.5)),
        *((ops.sinh, 1), (ops.arcsinh, 1), (lambda x: x**0, 0), (lambda x: x**2, 0)),
    ],
)
def test_slopes_at_zero(op, slope):
    _, gradient = backward_of(function_of(op, ())).evaluate([np.float32(0), np.float32(1)])
    assert gradient == slope


def random_window(rng, rank):
    size, strides, dilations = (rng.integers(1, high, rank).tolist() for high in (4, 4, 3))
    pads = [rng.integers(0, n, 2).tolist() for n in size]
    return Window.of(size, strides, dilations, pads)


@pytest.mark.parametrize("seed", range(24))
def test_convolutions_and_pools(seed):
    rng = np.random.default_rng(seed)
    window, groups = random_window(rng, 1 + seed % 3), 1 + seed % 2
    extents = [span + int(rng.integers(0, 4)) for span in window.spans]
    if seed % 4 == 0:
        extents[0] = SIDE + 1
    image, backend = (N, *extents, 2 * groups), "cpu" if seed < 6 else "interpreter"
    check(Convolution(window, groups), image, (*window.size, 2, 3 * groups), backend=backend)
    pools = [WindowReduce(combine, window) for combine in (ops.add, ops.maximum, ops.minimum)]
    check(lambda x: [pool(x) for pool in pools], image, backend=backend)


@pytest.mark.parametrize("pads", [(SIDE % 2, 1), (-1, -1), (4, 5)], ids=str)
def test_padding_that_varies_crops_or_exceeds_the_window(pads):
    window = Window.of([3], [2], pads=[pads])
    check(Convolution(window), (2, SIDE + 1, 2), (3, 2, 3))
    check(WindowReduce(ops.add, window), (2, SIDE + 1, 2))


def test_the_first_of_equal_maxima_wins_a_pool():
    pool = WindowReduce(ops.maximum, Window.of([3], [2], pads=[(1, 1)]))
    backward = backward_of(function_of(pool, (1, 5, 1)))
    seeds = np.float32([1, 10, 100]).reshape(1, 3, 1)
    _, gradient = backward.evaluate([np.zeros((1, 5, 1), np.float32), seeds])
    assert gradient.ravel().tolist() == [1, 10, 0, 100, 0]


def recurrence(x, w, bias, h):
    def step(t, h, count):
        new = ops.tanh(x[t] + x[x.shape[0] - 1 - t] * x.sum(0) + h @ w + bias)
        return [new, count + 1, new * 2, h]

    last, _, rows, _ = loop(step, x.shape[0], [h, ops.as_value(0)])
    return last, rows


def nested(x, w):
    def outer(i, h):
        def inner(j, g):
            return cond(g.sum() > 0, lambda: [ops.sin(g @ w)], lambda: [g * x[i, 2 * j]])

        return loop(inner, 2, [h + x[i, :2]])

    return loop(outer, x.shape[0], [w[0]])


@pytest.mark.parametrize("backend", ["interpreter", "cpu"])
@pytest.mark.parametrize("trips", [0, 1, 4])
def test_loops(trips, backend):
    sizes = SIZES | {dims.as_symbol(T): trips}
    check(recurrence, (T, N, 3), (3, 3), (3,), (N, 3), sizes=sizes, backend=backend)
    check(nested, (T, 4), (2, 2), sizes=sizes, backend=backend)


@pytest.mark.parametrize("trips", [1, 3])
def test_a_loop_of_fixed_length_runs_once_each_way(trips):
    shapes = (trips, 2, 3), (3, 3), (3,), (2, 3)
    check(recurrence, *shapes)
    backward = backward_of(function_of(recurrence, *shapes))
    assert sum(isinstance(node.op, Loop) for node in backward.nodes) == 2


@pytest.mark.parametrize("prepare", [abs, lambda x: -abs(x)])
def test_branches(prepare):
    def build(x, y):
        return cond(x.sum() > 0, lambda: [ops.log(x) * y, x], lambda: [ops.sqrt(-x), y * y])

    check(build, (3,), (3,), prepare=prepare)
