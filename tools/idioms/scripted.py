"""Idioms with control flow, which the older exporter takes through TorchScript."""

import torch
from torch import Tensor


def append_and_stack(x: Tensor) -> Tensor:
    state, states = torch.zeros(8), []
    for row in range(x.size(0)):
        state = torch.tanh(state + x[row])
        states.append(state)
    return torch.stack(states)


def append_prefixes(x: Tensor) -> Tensor:
    prefixes = []
    for row in range(x.size(0)):
        prefixes.append(x[: row + 1])
    return torch.cat(prefixes)


def append_some(x: Tensor) -> Tensor:
    kept = [torch.ones(8)]
    for row in range(x.size(0)):
        if bool(x[row, 0] > 0):
            kept.append(x[row])
    return torch.stack(kept)


def read_the_last(x: Tensor) -> Tensor:
    sums = [torch.zeros(8)]
    for row in range(x.size(0)):
        sums.append(sums[-1] * 0.5 + sums[row // 2] + x[row])
    return torch.stack(sums, 1)


def loop_over_rows(x: Tensor) -> Tensor:
    total = torch.zeros(8)
    for row in x.unbind(0):
        total = total * 0.5 + row
    return total


def loop_over_chunks(x: Tensor) -> Tensor:
    return torch.stack([chunk.sum(0) for chunk in x.split(2)])


def grow_by_concatenating(x: Tensor) -> Tensor:
    grown = torch.zeros(1, 8)
    for row in range(x.size(0)):
        grown = torch.cat([grown, grown.sum(0, keepdim=True) + x[row]])
    return grown


def fill_rows(x: Tensor) -> Tensor:
    filled = torch.zeros_like(x)
    for row in range(x.size(0)):
        filled[row] = x[row] * row
    return filled


def halve_until_small(x: Tensor) -> Tensor:
    while bool(x.abs().sum() > 1):
        x = x / 2
    return x


def break_early(x: Tensor) -> Tensor:
    total = torch.zeros(8)
    for row in range(x.size(0)):
        total = total + x[row]
        if bool(total.sum() > 1):
            break
    return total


def branch_on_size(x: Tensor) -> Tensor:
    return x[:4] if x.size(0) > 4 else torch.cat([x, x])


def branch_to_two_ranks(x: Tensor) -> Tensor:
    y = x.sum(0) if bool(x.sum() > 0) else x
    return y.exp().sum(-1)


FUNCTIONS = (
    *(append_and_stack, append_prefixes, append_some, read_the_last, loop_over_rows),
    *(loop_over_chunks, grow_by_concatenating, fill_rows, halve_until_small, break_early),
    *(branch_on_size, branch_to_two_ranks),
)
