"""Which device gets which nodes."""

from collections import Counter

import pytest

import glowpy
from glowpy import ops
from glowpy.backends.cpu import CpuBackend
from glowpy.compiler.partition.cutting import Cutter
from glowpy.compiler.partition.ordering import least_crossing
from glowpy.graph import origin
from glowpy.graph.tracing import measuring
from glowpy.ops.control import loop
from tests.differential.graphs import RandomGraph
from tests.partition.test_cuts import DEVICES, assert_same_outputs, devices_of
from tests.sample_models import normal, parse


def perceptron(*widths):
    module = glowpy.Module()
    x = module.input("x", (4, widths[0]))
    for layer, width in enumerate(widths[1:]):
        weights = module.constant(normal(width, x.shape[1], seed=layer) / 8)
        with origin(f"layer{layer}"):
            x = ops.tanh(x @ weights.transpose(1, 0))
    module.define({"y": x})
    return module


def memory_used(executable):
    used = Counter()
    for stage in executable.stages:
        used[stage.device] += stage.memory
    return used


def whole_memory(model):
    return memory_used(glowpy.compile(model, devices=["cpu"], threads=1))["cpu"]


def test_a_model_that_fits_stays_whole_on_the_first_device():
    model = perceptron(64, 64, 64)
    limits = {"cpu": whole_memory(model), "interpreter": None}
    assert devices_of(glowpy.compile(model, devices=limits, threads=1)) == ["cpu"]
    limits["cpu"] -= 1
    assert devices_of(glowpy.compile(model, devices=limits, threads=1)) == DEVICES


def test_devices_fill_in_turn_and_weights_never_travel():
    model = perceptron(*[64] * 10)
    limits = dict.fromkeys(["cpu:0", "interpreter", "cpu:1"], whole_memory(model) * 2 // 5)
    parts = glowpy.compile(model, devices=limits, threads=1)
    assert devices_of(parts) == list(limits)
    assert all(used <= limits[device] for device, used in memory_used(parts).items())
    assert [x.shape for stage in parts.stages for x in stage.part.reads.values()] == [(4, 64)] * 3
    inputs = {"x": normal(4, 64)}
    assert_same_outputs(parts.run(inputs), glowpy.compile(model).run(inputs))


@pytest.mark.parametrize("seed", range(6))
def test_random_graphs_keep_their_limits(seed):
    graph = RandomGraph([seed, 2])
    model, inputs = graph.model(), graph.random_inputs()
    limit = whole_memory(model) * 2 // 3
    limits = {"cpu:0": limit, "interpreter": limit, "cpu:1": None}
    parts = glowpy.compile(model, devices=limits, threads=1)
    used = memory_used(parts)
    assert used["cpu:0"] <= limit and used["interpreter"] <= limit
    assert_same_outputs(parts.run(inputs), glowpy.compile(model, backend="interpreter").run(inputs))


def test_a_cut_moves_back_to_a_narrow_tensor_only_if_the_rest_still_fits():
    model = perceptron(*[64] * 8, 2, 64, 64, 64)

    def cut(limits):
        parts = glowpy.compile(model, devices=limits, threads=1)
        return [x.shape for x in parts.stages[1].part.reads.values()], memory_used(parts)

    first = whole_memory(model) - 20_000
    shapes, used = cut({"cpu:0": first, "cpu:1": None})
    assert shapes == [(4, 2)]
    shapes, _ = cut({"cpu:0": first, "cpu:1": used["cpu:1"] - 1})
    assert shapes == [(4, 64)]


def test_a_model_that_cannot_fit_says_by_how_much():
    with pytest.raises(glowpy.UsageError, match=r"'cpu:1' needs [\d,]+ bytes, .* is 20,000"):
        glowpy.compile(perceptron(*[64] * 6), devices={"cpu:0": 20_000, "cpu:1": 20_000})


def softmax_in_a_loop(x):
    return loop(lambda _, carried: [ops.Softmax(axis=0)(carried)], 2, [x])[0]


@pytest.mark.parametrize("step", [ops.exp, ops.Softmax(axis=0), softmax_in_a_loop])
def test_what_a_backend_does_not_support_falls_to_the_next(monkeypatch, step):
    module = glowpy.Module()
    x = module.input("x", (5,))
    exponential = ops.exp(x).op
    with measuring():
        module.define({"y": step(x * 2) + x})
    inputs = {"x": normal(5)}
    expected = glowpy.compile(module).run(inputs)

    monkeypatch.setattr(CpuBackend, "supports", lambda self, node: node.op != exponential)
    parts = glowpy.compile(module, devices=DEVICES)
    assert devices_of(parts) == ["cpu", "interpreter", "cpu"]
    assert_same_outputs(parts.run(inputs), expected)
    with pytest.raises(glowpy.UnsupportedError, match="cannot run on 'cpu'"):
        glowpy.compile(module, devices=["cpu"])


def test_the_first_matching_pattern_places_a_node():
    placement = {"layer1": "cpu", "layer[012]": "interpreter"}
    parts = glowpy.compile(perceptron(*[8] * 5), devices=DEVICES, placement=placement)
    assert devices_of(parts) == ["interpreter", "cpu", "interpreter", "cpu"]
    assert "interpreter: 'layer2' to 'layer2', holds " in repr(parts)


def test_a_device_number_reaches_its_backend():
    (stage,) = glowpy.compile(perceptron(2, 2), devices=["interpreter:3"]).stages
    assert stage.compiled.build.options.device == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"devices": []}, "at least one name"),
        ({"devices": "cpu"}, "a list or a dict"),
        ({"devices": ["cpu:first"]}, "named like"),
        ({"devices": ["tpu"]}, "no backend 'tpu'"),
        ({"devices": ["cpu", "cpu:0"]}, "listed twice"),
        ({"devices": {"cpu": "plenty"}}, "number of bytes"),
        ({"devices": ["cpu"], "backend": "interpreter"}, "not both"),
        ({"placement": {"y": "cpu"}}, "needs devices"),
        ({"devices": ["cpu"], "placement": ["y"]}, "must be a dict"),
        ({"devices": ["cpu"], "placement": {"y": "cuda"}}, "not among the devices"),
        ({"devices": ["cpu"], "placement": {"z*": "cpu"}}, "matches no node"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(glowpy.UsageError, match=message):
        glowpy.compile(parse("m (float[2] x) => (float[] y) { y = Neg(x) }"), **options)


def test_parts_are_not_saved(tmp_path):
    with pytest.raises(glowpy.BundleError, match="split over devices"):
        glowpy.compile(perceptron(2, 2), devices=DEVICES).save(tmp_path / "bundle")
    assert not list(tmp_path.iterdir())


def test_branches_that_visit_another_device_do_so_together():
    module = glowpy.Module()
    x, branches = module.input("x", (4,)), []
    for number in range(4):
        before = x + number
        with origin(f"other{number}"):
            branches.append(ops.tanh(before))
        branches[-1] = branches[-1] * 2
    module.define({"y": ops.concatenate(branches)})
    parts = glowpy.compile(module, devices=DEVICES, placement={"other*": "interpreter"})
    assert devices_of(parts) == ["cpu", "interpreter", "cpu"]
    assert_same_outputs(parts.run({"x": normal(4)}), glowpy.compile(module).run({"x": normal(4)}))


def test_the_minimum_cut_need_not_lie_in_the_schedule():
    module = glowpy.Module()
    wide = ops.exp(module.input("x", (64,)))
    grown, shrunk = ops.concatenate([ops.exp(module.input("z", (1,)))] * 99), wide.sum(0, True)
    module.define({"first": wide.max(0, True) * 0, "second": ops.concatenate([grown, shrunk])})
    cutter = Cutter(module.main, lambda node: False)
    window = range(1, len(cutter.steps) - 1)
    assert min(cutter.crossing_bytes()[1:-2]) == 256
    cutter.reorder(least_crossing(cutter, window))
    assert min(cutter.crossing_bytes()[1:-2]) == 8
