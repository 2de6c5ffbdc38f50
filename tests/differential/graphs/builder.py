"""Growing a random ONNX model, step by step.

A size in a shape is an int, or a name if it is known only at run time. Every value stays near one
in magnitude, so that a tolerance relative to the largest output means something.
"""

import itertools
import math
from contextlib import contextmanager

import numpy as np
from onnx import helper, numpy_helper

BOUNDS = {"batch": (1, 3), "length": (1, 21)}
CHANNELS = [1, 2, 3, 5, 8, 12, 16, 17, 24, 33, 40, 70]


def step(*ranks, weight=1):
    """Marks a function of (graph, tensor, shape) that gives a new tensor and shape, or None."""

    def marked(function):
        function.ranks, function.weight = ranks, weight
        return function

    return marked


def described(name, shape, element):
    return helper.make_tensor_value_info(name, element, shape)


def resized(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


def is_fixed(*sizes):
    return all(isinstance(size, int) for size in sizes)


def node_count(nodes):
    """Those in bodies too."""
    return sum(1 + sum(node_count(a.g.node) for a in node.attribute) for node in nodes)


class Builder:
    """All that passes between steps has one element type. Subclasses say which steps there are."""

    steps = ()
    step_counts = 4, 12
    most_elements = 60_000
    opset, ir_version = 18, 9
    is_exact = False
    """Whether no order of the arithmetic can change a result."""

    def __init__(self, seed, is_bounded=False, dtype=np.float32, most_nodes=None):
        """With `most_nodes`, it has up to so many, in place of its usual number of steps."""
        self.rng, self.dtype = np.random.default_rng(seed), np.dtype(dtype)
        self.element = helper.np_dtype_to_tensor_dtype(self.dtype)
        self.nodes, self.weights, self.shapes, self._side_inputs = [], [], {}, {}
        self._numbers, self.depth = itertools.count(), 0
        self._choices = [method for method in self.steps for _ in range(method.weight)]
        spatial = [self.integer(1, 13) for _ in range(self.pick([0, 1, 1, 2, 2, 2, 3]))]
        shape = [self.integer(1, 3), self.pick(CHANNELS), *spatial]
        if is_bounded:
            shape[0] = "batch"
            shape[self.integer(1, len(shape) - 1) if self.chance(0.3) else -1] = "length"
        self.inputs = {f"x{i}": tuple(shape) for i in range(self.integer(1, 2))}
        self.shapes.update(self.inputs)
        # Counting the steps in bodies too keeps a graph with control flow as quick as any other.
        wanted, self._steps = self.integer(*self.step_counts), 0
        self._most_nodes = self.integer(2, most_nodes) if most_nodes else math.inf
        # Near the end, most steps have too many nodes.
        while self._steps < (most_nodes or wanted) and node_count(self.nodes) < self._most_nodes:
            self._grow()
        read = {name for node in self.nodes for name in node.input}
        self.outputs = [name for name in self.shapes if name not in read or self.chance(0.08)]

    def model(self):
        inputs = [self.described(*item) for item in self.inputs.items()]
        for name, (shape, values) in self._side_inputs.items():
            inputs.append(described(name, shape, helper.np_dtype_to_tensor_dtype(values.dtype)))
        outputs = list(map(self.described, self.outputs))
        graph = helper.make_graph(self.nodes, "random", inputs, outputs, self.weights)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=self.ir_version)

    def random_inputs(self):
        sizes = {name: self.integer(*bounds) for name, bounds in BOUNDS.items()}
        inputs = {
            name: self.draw([sizes.get(n, n) for n in shape]).astype(self.dtype)
            for name, shape in self.inputs.items()
        }
        for name, (shape, values) in self._side_inputs.items():
            inputs[name] = np.asarray(self.rng.choice(values, shape))
        return inputs

    def draw(self, shape):
        return self.rng.standard_normal(shape)

    def tamed(self, x):
        """`x`, kept from growing."""
        return self.node("Tanh", x)

    def described(self, name, shape=None):
        return described(name, shape, self.element)

    def side_input(self, shape, values, dtype=np.int64):
        """An input of indices, divisors or the like, which holds only these values."""
        name = self.fresh("side")
        self._side_inputs[name] = shape, np.array(values, dtype)
        return name

    def number(self, values):
        return self.constant(np.array(values).astype(self.dtype), self.dtype)

    def axis(self, shape):
        return self.integer(0, len(shape) - 1)

    def cast(self, x, dtype):
        return self.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def _grow(self, start=None, suits=lambda shape: True):
        """Add a step, on `start` if that is given, and return its result."""
        names = list(self.shapes)
        self._steps += 1
        for _ in range(20):
            x = start or (names[-1] if self.chance(0.65) else self.pick(names))
            method = self.pick(self._choices)
            counts = len(self.nodes), len(self.weights)
            fits = not method.ranks or len(self.shapes[x]) in method.ranks
            built = fits and method(self, x, self.shapes[x])
            if (
                built
                and suits(tuple(built[1]))
                and (self.depth or node_count(self.nodes) <= self._most_nodes)
                and math.prod(8 if isinstance(n, str) else n for n in built[1]) < self.most_elements
            ):
                self.shapes[built[0]] = tuple(built[1])
                return built[0]
            del self.nodes[counts[0] :], self.weights[counts[1] :]
        return start

    @contextmanager
    def body(self):
        """Collect the nodes of a subgraph. They may read the outer values, but not the reverse."""
        outer = self.nodes, self.shapes
        self.nodes, self.shapes = [], dict(self.shapes)
        self.depth += 1
        yield self.nodes
        self.depth -= 1
        self.nodes, self.shapes = outer

    def chain(self, x, suits):
        """A step or two from `x`, each of whose shapes `suits`."""
        for _ in range(self.integer(1, 2)):
            x = self._grow(x, suits)
        return self.tamed(x), self.shapes[x]

    def integer(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, choices):
        return choices[self.integer(0, len(choices) - 1)]

    def fresh(self, prefix):
        return f"{prefix}{next(self._numbers)}"

    def constant(self, values, dtype=np.int64):
        self.weights.append(numpy_helper.from_array(np.array(values, dtype), self.fresh("w")))
        return self.weights[-1].name

    def weight(self, shape, scale=1.0, mean=0.0):
        return self.number(self.draw(shape) * scale + mean)

    def node(self, op, *inputs, **attributes):
        self.nodes.append(helper.make_node(op, inputs, [self.fresh("t")], **attributes))
        return self.nodes[-1].output[0]

    def node_with(self, count, op, *inputs, **attributes):
        outputs = [self.fresh("t") for _ in range(count)]
        self.nodes.append(helper.make_node(op, inputs, outputs, **attributes))
        return outputs

    def derived(self, size, function):
        return self.fresh("size") if isinstance(size, str) else function(size)
