"""`glowpy inspect --html`, in a real browser."""

import re
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest

from tests.report.models import AWKWARD_NAMES, awkward, flow, layers, tangle
from tests.sample_models import FASHION, normal, saved

VIEWS = ["Graph", "Passes", "Kernels", "Arena", "Time", "Summary"]
TITLES = "all => all.map(e => e.title)"


def visit(page, view):
    page.locator("nav").get_by_text(view).click()
    section = page.locator(f"[data-view={view.lower()}]")
    section.wait_for()
    return section


def follow(page, name):
    page.fill("#search", name)
    page.keyboard.press("Enter")


def rectangles(locator):
    return locator.evaluate_all("all => all.map(e => e.getBoundingClientRect().toJSON())")


def overlap(a, b):
    sides = [("left", "right"), ("top", "bottom")]
    return all(min(a[high], b[high]) - max(a[low], b[low]) > 0.6 for low, high in sides)


def is_within(inner, outer):
    x, y = inner["x"] + inner["width"] / 2, inner["y"] + inner["height"] / 2
    return 0 < x - outer["x"] < outer["width"] and 0 < y - outer["y"] < outer["height"]


def test_a_node_is_followed_through_every_view(report):
    page = report(f"{layers('m.onnx')} --dim batch=1..5")
    before, after = visit(page, "Graph").locator(".canvas").all()
    titles = ["x", "MatMul+add", "Relu", "MatMul", "Softmax", "y"]
    assert [t for t in before.locator(".title").all_text_contents() if t != "Transpose"] == titles
    before.locator(".box", has_text="Relu").click()
    assert after.locator(".box.selected .title").all_text_contents() == ["MatMul+add+maximum"]

    passes = visit(page, "Passes")
    assert "float32[batch, 16] = Relu(" in passes.locator(".selected").first.text_content()
    page.locator("#trail").get_by_text("lower", exact=True).click()
    lowered = passes.locator(".pane .pane", has=page.locator("h2", has_text="lower"))
    assert "maximum(" in lowered.locator(".selected").last.text_content()

    row = visit(page, "Kernels").locator("tr.selected")
    assert row.locator(".chip").all_text_contents() == ["dense", "clip"]
    row.locator("summary").click()
    assert "= MatMul(" in row.locator("pre").inner_text()
    assert "float32[batch, 16]" in visit(page, "Arena").locator(".tensor.selected").text_content()
    assert " ms" in visit(page, "Time").locator("tr.selected").inner_text()
    page.keyboard.press("Escape")
    assert page.locator(".selected").count() == 0


def test_a_node_that_is_optimised_away_says_where(report):
    graph = "m (float[4] x) => (float[] y) { [idle] a = Mul(x, one) y = Sin(a) }"
    page = report(f"{saved('m.onnx', graph, one=np.float32(1))} --no-timing")
    follow(page, "idle")
    assert page.locator("#trail .gone").first.inner_text().split() == ["simplify", "gone"]


@pytest.mark.parametrize("flags", ["", "--memory-limit 40KB"])
def test_the_arena_is_that_of_the_program(cli, report, flags):
    program = cli.text(f"inspect '{FASHION}' {flags} --stage ir")
    addresses = [int(at) for at in re.findall(r"= alloc .* at (\d+)", program)]
    page = report(f"'{FASHION}' {flags} --no-timing")
    shapes = visit(page, "Arena").locator("rect.tensor, rect.scratch")
    shown = [re.search(r" at ([\d,]+), ", text)[1] for text in shapes.all_text_contents()]
    assert sorted(int(at.replace(",", "")) for at in shown) == sorted(addresses)
    drawn = dict(zip(shown, rectangles(shapes), strict=True))
    assert drawn["0"]["bottom"] == max(shape["bottom"] for shape in drawn.values())
    assert not any(overlap(a, b) for a, b in combinations(rectangles(shapes), 2))
    assert visit(page, "Kernels").locator("tbody tr").count() == len(
        re.findall("@(in)?out", program)
    )


def test_control_flow_is_drawn_inside_its_node_and_timed_as_it_ran(report):
    np.savez("in.npz", x=normal(4, 8), trips=3, test=True)
    page = report(f"{flow('m.onnx')} --input in.npz")
    for canvas in page.locator(".canvas").all():
        canvas.locator("..").get_by_text("Fit").click()
        choice = canvas.locator(".control", has_text="choose").bounding_box()
        assert is_within(canvas.locator(".box", has_text="skipped").last.bounding_box(), choice)
        assert not is_within(canvas.locator(".box", has_text="again").last.bounding_box(), choice)
    assert {"loop", "then", "else"} < set(visit(page, "Arena").locator("text").all_text_contents())

    times = visit(page, "Time")
    assert times.locator("tr", has_text="again").locator("td").nth(3).inner_text() == "3"
    assert "skipped" not in times.inner_text()
    follow(page, "skipped")
    assert "did not run" in page.inner_text("#trail")


def test_a_quantised_model_shows_its_integers(cli, report):
    np.savez("samples.npz", x=normal(16, 8))
    cli.text(f"calibrate {layers('m.onnx')} --data samples.npz -o ranges.json")
    page = report("m.onnx --profile ranges.json")
    follow(page, "dense")
    assert "int8[1, 16]" in visit(page, "Kernels").locator("tr.selected").last.inner_text()


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("m.onnx --no-timing", "--no-timing"),
        ("m.onnx --target riscv64-linux-gnu", "riscv64"),
        ("m.onnx --backend cuda", "cuda"),
        ("divide.onnx", "give real ones with --input"),
    ],
)
def test_a_model_that_is_not_run_says_why(report, flags, reason):
    layers("m.onnx")
    saved("divide.onnx", "m (int64[64] x) => (int64[] y) { y = Div(x, x) }")
    page = report(flags)
    assert re.match(f"Not timed.*{reason}", visit(page, "Time").inner_text(), re.IGNORECASE)
    assert visit(page, "Kernels").locator("tbody tr").count() > 0


def test_names_stay_text(report):
    page = report(f"'{awkward('<i>m.onnx')}'")
    for view in VIEWS:
        visit(page, view)
    assert (page.title(), page.inner_text("h1")) == ("<i>m.onnx - glowpy report", "<i>m.onnx")
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)
    assert page.locator(".input .title").first.text_content() == "<b>x</b>"
    assert page.locator("[data-view=kernels] .chip").evaluate_all(TITLES)[:-1] == AWKWARD_NAMES
    assert AWKWARD_NAMES[0] in page.text_content("[data-view=kernels]")


@pytest.mark.parametrize("graph", ["y = Identity(x)", "y = Constant<value_floats = [1.0]>()"])
def test_a_model_that_computes_nothing(report, graph):
    page = report(saved("m.onnx", f"m (float[4] x) => (float[] y) {{ {graph} }}"))
    assert all(visit(page, view).inner_text() for view in VIEWS)


@pytest.mark.parametrize("seed", range(3))
def test_boxes_lie_apart_and_below_what_they_read(report, seed):
    page = report(f"{tangle('m.onnx', 120, seed)} --no-timing")
    boxes = rectangles(page.locator(".canvas").first.locator(".box rect"))
    sources = page.evaluate("facts.before.map(box => box.sources)")
    assert len(boxes) > 120
    assert not any(overlap(a, b) for a, b in combinations(boxes, 2))
    for box, read in zip(boxes, sources, strict=True):
        assert all(boxes[source]["bottom"] < box["top"] for source in read)


def test_any_of_six_thousand_nodes_can_be_found(report):
    page = report(f"{tangle('m.onnx', 6000)} --no-timing")
    assert page.locator(".canvas text").count() < 2000
    follow(page, "n5990")
    page.locator(".box.selected", has_text="n5990").first.wait_for()
    for view, selected in (
        ("Graph", ".box.selected"),
        ("Passes", ".selected"),
        ("Kernels", ".selected"),
    ):
        scrollers = visit(page, view).locator(".scroller:visible").all()
        assert scrollers
        for scroller in scrollers:
            assert overlap(*rectangles(scroller.locator(selected).first), *rectangles(scroller))


def test_a_box_with_long_arrows_is_itself_brought_into_view(report):
    page = report(f"{tangle('m.onnx', 300)} --no-timing")
    canvas = page.locator(".canvas").first
    far = page.evaluate(
        "facts.before.flatMap((b, at) => b.sources.filter(s => 0 < s && s < at - 50))"
    )
    follow(page, f"n{far[0]}")
    assert is_within(canvas.locator(".box.selected").bounding_box(), canvas.bounding_box())


def test_dragging_moves_the_graph_and_selects_nothing(report):
    page = report(f"{tangle('m.onnx', 40)} --no-timing")
    box = page.locator(".box.operator").nth(3)
    box.hover()
    start = box.bounding_box()
    page.mouse.down()
    page.mouse.move(start["x"] + start["width"] / 2, start["y"] + start["height"] / 2 - 60, steps=6)
    page.mouse.up()
    assert box.bounding_box()["y"] == pytest.approx(start["y"] - 60, abs=3)
    assert page.locator(".selected").count() == 0


def test_mistakes_leave_files_alone(cli):
    graph = "m (float[1, rows] x) => (float[] y) { y = Sin(x) }"
    model = Path(saved("m.onnx", graph)).read_bytes()
    Path("report.html").write_text("mine")
    assert "'other'" in cli.error("inspect m.onnx --html report.html --dim other=2")
    assert "neither --stage" in cli.error("inspect m.onnx --html report.html --stage ir")
    assert "--html" in cli.error("inspect m.onnx --no-timing")
    for flag in "--html", "--dot":
        assert "would replace the model" in cli.error(
            f"inspect m.onnx --dim rows=2 {flag} ./m.onnx"
        )
    assert (Path("report.html").read_text(), Path("m.onnx").read_bytes()) == ("mine", model)


def test_a_node_shows_its_attributes_weights_and_tensors_though_sizes_are_unbound(report, cli):
    graph = """m (float[n, 2, h, w] x) => (float[] y) {
        ["/block/Conv"] inner = Conv<strides = [2, 2]>(x, filters)
        flat = Flatten(inner)
        y = Concat<axis = 1>(flat, flat)
    }"""
    saved("m.onnx", graph, filters=normal(3, 2, 1, 1))
    page = report("m.onnx --no-timing")
    visit(page, "Graph").locator(".canvas").first.locator(".box", has_text="Conv").click()
    panel = page.locator("#trail").inner_text()
    assert all(text in panel for text in ("stride 2x2", "filters: float32[3, 2, 1, 1]", "inner: "))
    told = cli.json("inspect m.onnx --shape x=1,2,128,128")
    counts = f"{sum(told['operators'].values())} nodes", f"{told['kernels']} kernels"
    assert page.locator("#figures").inner_text().startswith(" in ".join(counts))
    assert all(count in visit(page, "Graph").inner_text() for count in counts)
