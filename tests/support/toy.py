"""A model of one weight, its data, and a record of the rates that really moved it."""

import math
import os
import warnings
from contextlib import contextmanager

import torch
from torch.utils.data import IterableDataset

import lrkit

PEAK = 0.1


def processes():
    return int(os.environ.get("WORLD_SIZE", 1))


def rank():
    return int(os.environ.get("RANK", 0))


class Toy(torch.nn.Module):
    """Its gradient overflows, on the last rank alone, in the batches numbered in `overflows`."""

    main_input_name = "input_ids"

    def __init__(self, overflows=()):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.register_buffer("batches", torch.zeros((), dtype=torch.long))
        self.overflows = overflows if rank() == processes() - 1 else ()

    def forward(self, input_ids, labels=None):
        if not self.training:  # a loss that never improves, and differs between the ranks
            return {"loss": torch.tensor(1.0 + rank())}
        factor = math.inf if int(self.batches) in self.overflows else 1.0
        self.batches += 1
        return {"loss": self.weight.sum() * factor}


def rows(batches):
    """Data for `batches` batches of one row on each process. A row has 5 tokens."""
    row = {"input_ids": torch.ones(5, dtype=torch.long), "labels": torch.ones(1)}
    return [row] * (batches * processes())


class Stream(IterableDataset):
    def __init__(self, batches):
        self.batches = batches

    def __iter__(self):
        return iter(rows(self.batches))


def record(optimizer, key="lr", used=None):
    """A list that gains the first group's `key` at each step that changes the weight."""
    used, before = [] if used is None else used, {}

    def note(optimizer, args, kwargs):
        group = optimizer.param_groups[0]
        before.update(weight=group["params"][0].item(), value=float(group[key]))

    def compare(optimizer, args, kwargs):
        if optimizer.param_groups[0]["params"][0].item() != before["weight"]:
            used.append(before["value"])

    optimizer.register_step_pre_hook(note)
    optimizer.register_step_post_hook(compare)
    return used


def line(steps, warmup=0):
    """`linear(warmup=warmup, start="10%")` over `steps`, or `linear()`, worked out by hand."""
    rise = [PEAK * (0.1 + 0.9 * t / warmup) for t in range(warmup)]
    return rise + [PEAK * (steps - t) / (steps - warmup) for t in range(warmup, steps)]


def ramp(start, end, updates):
    """The rates of `updates` on a straight line that reaches `end` just after the last."""
    return [start + (end - start) * t / updates for t in range(updates)]


def spread(steps, *changes):
    """`linear()` over `steps`. From each `(update, length)` on, its rest is spread to that end."""
    rates = line(steps)
    for update, length in changes:
        rates = rates[:update] + ramp(rates[update], 0, length - update)
    return rates


@contextmanager
def warnings_of_lrkit():
    """A list that holds the text of each ScheduleWarning, once the block has ended."""
    texts = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", lrkit.ScheduleWarning)
        yield texts
    texts += [str(each.message) for each in caught if each.category is lrkit.ScheduleWarning]


def at_each_batch(model, function):
    def hook(*_):
        function()

    model.register_forward_hook(hook)


def step_without_hooks(optimizer):
    """An update as a compiled step makes it, which takes seconds to compile."""
    type(optimizer).step.__wrapped__(optimizer)
