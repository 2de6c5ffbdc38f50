"""Bundles with several entries."""

import json

import numpy as np
import onnxruntime
import pytest

import glowpy
from glowpy.bundle import read_bundle
from tests.c_programs import Main, build_program, execute
from tests.sample_models import FASHION, normal, parse, scaling

ONES = np.ones(4, np.float32)
ADDING = parse("m (float[4] x, float[4] w) => (float[4] next) { next = Add(w, x) }")


def weight_bytes(folder):
    return read_bundle(folder).build.signature.constant_bytes


def test_one_model_at_two_sizes_stores_its_weights_once(tmp_path):
    sizes = {"one": 1, "many": (1, 6)}
    models = {name: glowpy.load(FASHION, dims={"batch": size}) for name, size in sizes.items()}
    compiled = glowpy.compile(models, optimize="size", threads=2)
    compiled.save(tmp_path / "both")
    glowpy.compile(models["one"], optimize="size").save(tmp_path / "one")
    assert weight_bytes(tmp_path / "both") == weight_bytes(tmp_path / "one")

    session, loaded = onnxruntime.InferenceSession(FASHION), glowpy.load_bundle(tmp_path / "both")
    assert list(compiled.entries) == list(loaded.entries) == ["one", "many"]
    runs = [(1, loaded), (1, Main(tmp_path / "both")), (1, compiled.entries["one"])]
    for batch, entry in [*runs, (5, compiled.entries["many"]), (3, loaded.entries["many"])]:
        inputs = {"image": np.abs(normal(batch, 1, 28, 28)) / 4}
        actual = entry.run(inputs)["probabilities"]
        np.testing.assert_allclose(actual, session.run(None, inputs)[0], atol=1e-5)


@pytest.mark.parametrize("cpu", [None, "generic"])
def test_a_product_of_one_row_shares_its_weights_with_one_of_many(tmp_path, cpu):
    w = normal(200, 384)
    model = parse("m (float[rows, 200] x) => (float[] y) { y = MatMul(x, w) }", w=w)
    sizes = {"one": 1, "few": 3, "many": (1, 300)}
    models = {name: glowpy.load(model, dims={"rows": size}) for name, size in sizes.items()}
    compiled = glowpy.compile(models, cpu=cpu)
    compiled.save(tmp_path)
    assert weight_bytes(tmp_path) < 1.2 * w.nbytes
    for entry, rows in zip(compiled.entries.values(), (1, 3, 77), strict=True):
        x = normal(rows, 200)
        np.testing.assert_allclose(entry.run({"x": x})["y"], x @ w, atol=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_random_entries_give_what_each_gives_alone(tmp_path, seed):
    """Their names, types, dimensions and constants collide at random."""
    random, models, feeds = np.random.default_rng(seed), {}, {}
    for entry in "abc":
        module, width = glowpy.Module(), int(random.choice([3, 5]))
        source, first, second = random.choice(["p", "q", "r"]), *random.permutation(["p", "q"])
        x = module.input(str(source), (module.dim("n", 1, int(random.choice([4, 7]))), width))
        y = x @ module.constant(normal(width, width, seed=random.integers(2)))
        module.define({str(first): y, str(second): glowpy.ops.maximum(y, 0) @ y.transpose(1, 0)})
        models[entry], feeds[entry] = module, {x.name: normal(random.integers(1, 5), width)}
    glowpy.compile(models, bundle_api="dynamic", embed_weights=seed % 2 == 0).save(tmp_path)
    together = {**glowpy.load_bundle(tmp_path).entries, "a": Main(tmp_path)}
    for entry, model in models.items():
        alone = glowpy.compile(model).run(feeds[entry])
        np.testing.assert_equal(together[entry].run(feeds[entry]), alone)


def test_an_output_is_another_entrys_input_of_that_name(tmp_path):
    second = parse("m (float[4] y) => (float[4] z) { z = Neg(y) }")
    models = {"encode": scaling(), "decode": second}
    glowpy.compile(models, name="net", embed_weights=True).save(tmp_path / "b")
    body = """int main(void) {
      uint8_t *tensors = region(NET_MUTABLE_MEM_SIZE), *scratch = region(NET_ACTIVATIONS_MEM_SIZE);
      net_input_x(tensors)[3] = 10;
      CHECK(encode(NULL, tensors, scratch) == 0 && decode_parallel(NULL, tensors, scratch, 0) == 0);
      CHECK(net_input_y(tensors) == net_output_y(tensors) && net_output_z(tensors)[3] == -80);
      CHECK(DECODE_INPUT_COUNT == 1 && decode_inputs()->offset == encode_outputs()->offset);
    }"""
    execute(build_program(body, tmp_path / "b"))


def test_entries_share_state(tmp_path):
    models = {
        "add": glowpy.load(ADDING, state={"next": "w"}),
        "show": parse("m (float[4] w) => (float[4] y) { y = Neg(w) }"),
        "set": parse("m (float[4] x) => (float[4] w) { w = Add(x, x) }"),
    }
    compiled = glowpy.compile(models)
    compiled.save(tmp_path)
    for entries in compiled.entries, glowpy.load_bundle(tmp_path).entries:
        seen = []
        for entry in "add", "add", "set", "add":
            entries[entry].run({"x": 5 * ONES})
            seen.append(entries["show"].run({})["y"][0])
            entries["add"].run({"x": ONES})
        assert seen == [-5, -11, -10, -16]


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ({"a": scaling()}, {"entry": "b"}, "give either a dict"),
        ({"a.b": scaling(), "a/b": scaling()}, {}, "have one name in C"),
        ({"a": scaling(), "a_parallel": scaling()}, {}, "has another a_parallel"),
        ({"a": scaling(), "A": scaling()}, {}, "has another A_DIMENSION_COUNT"),
        ({"a": scaling(), "b": FASHION}, {}, "'b' leaves open 'batch'"),
        (
            {"a": scaling(), "b": scaling()},
            {"backend": "interpreter"},
            "cannot honour several entries",
        ),
        ({"a": scaling(), "b": scaling()}, {"devices": ["cpu"]}, "cannot be split"),
        (
            {
                "a": glowpy.load(ADDING, state={"next": "w"}),
                "b": parse("m (float[2] w) => (float[2] y) { y = Neg(w) }"),
            },
            {},
            r"state 'w' is float32\[4\] in entry 'a', but float32\[2\] in entry 'b'",
        ),
    ],
)
def test_entries_that_do_not_go_together(models, options, message):
    with pytest.raises(glowpy.UsageError, match=message):
        glowpy.compile(models, **options)


def test_an_unknown_entry_and_a_damaged_one(tmp_path):
    glowpy.compile({"a": scaling(2), "b": scaling(3)}).save(tmp_path)
    with pytest.raises(glowpy.UsageError, match="no entry named 'c'; it has 'a', 'b'"):
        read_bundle(tmp_path, "c")
    fields = json.loads((tmp_path / "scale.json").read_text())
    fields["other_entries"][0]["outputs"][0]["offset"] = 640
    (tmp_path / "scale.json").write_text(json.dumps(fields))
    with pytest.raises(glowpy.BundleError, match="'y' does not lie in"):
        glowpy.load_bundle(tmp_path)
