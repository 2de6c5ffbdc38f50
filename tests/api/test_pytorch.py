"""`torch.compile` with glowpy as its backend, and `glowpy.compile` of PyTorch's own things."""

import warnings

import numpy as np
import pytest

import glowpy

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")


@pytest.fixture
def net():
    torch.manual_seed(0)
    torch.compiler.reset()
    layers = torch.nn.Linear(4, 6), torch.nn.BatchNorm1d(6), torch.nn.GELU()
    return torch.nn.Sequential(*layers).eval()


def assert_agrees(compiled, eager, *inputs):
    with torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("error", "glowpy")
        torch.testing.assert_close(compiled(*inputs), eager(*inputs))


def test_sizes_and_weights_may_change(net):
    compiled = torch.compile(net, backend="glowpy")
    for rows in 2, 5, 3, 40:
        assert_agrees(compiled, net, torch.randn(rows, 4))
    for change in (
        lambda: net[0].weight.data[1, 2].add_(1),  # No version counts this.
        lambda: net[1].running_mean.numpy().fill(0.5),
        lambda: net.load_state_dict({name: x + 1 for name, x in net.state_dict().items()}),
        lambda: setattr(net[0].bias, "data", torch.ones(6)),
    ):
        change()
        assert_agrees(compiled, net, torch.randn(7, 4))


def test_sizes_and_numbers_are_results_too(net):
    def function(x, n):
        return x.T[:n] * 2, x.shape[0] + 1, x.bfloat16()

    compiled = torch.compile(function, backend="glowpy", dynamic=True)
    for rows, n in (3, 2), (5, 2), (5, 3):
        assert_agrees(compiled, function, torch.randn(rows, 4), n)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x.add_(1) * 2, "changes a tensor"),
        (lambda x: x + torch.rand_like(x), "random"),
        (lambda x: torch.linalg.svdvals(x), "cannot export"),
        (lambda x: x * WEIGHT, "gradients"),
    ],
)
def test_what_cannot_be_taken_runs_in_pytorch_with_one_warning(net, function, reason):
    def results(run):
        torch.manual_seed(0)
        return [run(x := torch.eye(3)), run(x), x]

    with pytest.warns(match=reason) as caught:
        found = results(torch.compile(function, backend="glowpy"))
    assert sum("glowpy" in str(warning.message) for warning in caught) == 1
    torch.testing.assert_close(found, results(function))
    assert found[0].requires_grad == (reason == "gradients")


WEIGHT = torch.ones(3, requires_grad=True)


def test_a_module_and_a_program_compile(net):
    x = torch.randn(5, 4)
    ranged = glowpy.compile(net, example_inputs=(x[:2],), shapes={"input": [(1, 8), 4]})
    for executable in ranged, glowpy.compile(torch.export.export(net, (x,))):
        (y,) = executable.run({"input": x}).values()
        np.testing.assert_allclose(y, net(x).detach(), atol=1e-5)
    with pytest.raises(glowpy.UsageError, match="example_inputs"):
        glowpy.compile(net)
