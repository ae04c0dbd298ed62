"""What each library does with the same edge cases: the table on the page of equivalents."""

import math
import warnings
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from migration.page import table
from migration.peers import optimizer, timm
from torch.optim.lr_scheduler import CosineAnnealingLR, LinearLR, SequentialLR

import lrkit


@dataclass
class Case:
    peak: float = 1e-3
    warmup: float = 10
    steps: int = 100
    end: float = 1e-5
    updates: int = 100  # that are really run
    group: tuple | None = None  # a second group, which is then the one watched: (when, its rate)
    meant: dict | None = None  # the arguments of `formula`, if the input has a meaning


def formula(t, warmup=10, steps=100, scale=1):
    if t < warmup:
        return scale * 1e-3 * t / warmup
    left = math.cos(math.pi / 2 * min((t - warmup) / (steps - warmup), 1)) ** 2
    return scale * (1e-5 + (1e-3 - 1e-5) * left)


CASES = {
    "Nothing is changed": Case(meant={}),
    "The peak is NaN": Case(peak=math.nan),
    "The peak is infinite": Case(peak=math.inf),
    "The peak is negative": Case(peak=-1e-3),
    'The peak is the text `"1e-3"`, as from YAML 1.1': Case(peak="1e-3", meant={}),
    "The warmup is -10": Case(warmup=-10),
    "The warmup is 0.1, for a tenth of the run": Case(warmup=0.1, meant={}),
    "The warmup is 0": Case(warmup=0, meant={"warmup": 0}),
    "The warmup is the whole run": Case(warmup=100, meant={"warmup": 100}),
    "The warmup is longer than the run": Case(warmup=200, meant={"warmup": 200}),
    "The length is 0": Case(steps=0),
    "The length is -1, for unknown": Case(steps=-1),
    "The length is 1, with no warmup": Case(warmup=0, steps=1, updates=1, meant={"warmup": 0}),
    "The run goes on past the end": Case(updates=200, meant={}),
    "The end is 0.1, for a tenth of the peak": Case(end=0.1),
    "The end is negative": Case(end=-1e-5),
    "A group is added after 55 updates": Case(group=(55, 2e-4), meant={"scale": 0.2}),
    "A second group's rate is below the end": Case(group=(0, 1e-6), meant={"scale": 1e-3}),
}


def train(case, peak, build, advance=lambda scheduler, t: scheduler.step()):
    """The rate of the watched group at each update, from the one after the group was added."""
    opt, (when, rate) = optimizer(peak), case.group or (None, None)
    second = {"params": [torch.zeros(1, requires_grad=True)], "lr": rate}
    if when == 0:
        opt.add_param_group(second)
    scheduler, rates = build(opt), {}
    for t in range(case.updates):
        if not when or t > when:
            rates[t] = opt.param_groups[-1]["lr"]
        elif t == when:
            opt.add_param_group(second)
        opt.step()
        advance(scheduler, t + 1)
    return rates


def with_torch(case):
    def build(opt):
        rise = LinearLR(opt, 1e-9, 1, case.warmup)
        fall = CosineAnnealingLR(opt, case.steps - case.warmup, case.end)
        return SequentialLR(opt, [rise, fall], [case.warmup])

    return train(case, case.peak, build)


def with_transformers(case):
    get = pytest.importorskip("transformers.optimization").get_scheduler
    arguments = case.warmup, case.steps, {"min_lr": case.end}
    return train(case, case.peak, lambda opt: get("cosine_with_min_lr", opt, *arguments))


def with_timm(case):
    def build(opt):
        warm = {"warmup_t": case.warmup, "warmup_prefix": True}
        return timm().CosineLRScheduler(opt, case.steps - case.warmup, case.end, **warm)

    return train(case, case.peak, build, lambda scheduler, t: scheduler.step(t))


def with_optax(case):
    make = pytest.importorskip("optax").warmup_cosine_decay_schedule
    rates = make(0, case.peak, case.warmup, case.steps, case.end)(np.arange(200))
    return dict(enumerate(rates.tolist()[: case.updates]))


def with_lrkit(case):
    def build(opt):
        schedule = lrkit.cosine(peak=case.peak, warmup=case.warmup, end=case.end)
        return lrkit.Scheduler(opt, schedule, steps=case.steps)

    return train(case, 1e-3, build)


def outcome(library, case):
    if library == "optax" and case.group:
        return "has no groups"
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", UserWarning)
        try:
            rates = globals()[f"with_{library}"](case)
        except Exception as error:
            assert library != "lrkit" or isinstance(error, lrkit.ScheduleError)
            return "error"
    if caught:
        return "warning"
    if case.meant is None:
        return "**wrong**"
    meant = [formula(t, **case.meant) for t in rates]
    right = np.allclose(list(rates.values()), meant, rtol=0, atol=1e-5 * max(meant))
    return "right" if right else "**wrong**"


HEADER, *ROWS, TOTALS = table("Bad input")


@pytest.mark.parametrize("library", HEADER[1:])
def test_the_table_says_what_each_library_does(library):
    column = HEADER.index(library)
    outcomes = {name: outcome(library, case) for name, case in CASES.items()}
    assert outcomes == {row[0]: row[column] for row in ROWS}
    assert int(TOTALS[column]) == list(outcomes.values()).count("**wrong**")


def test_lrkit_is_never_silently_wrong():
    assert "**wrong**" not in [outcome("lrkit", case) for case in CASES.values()]
