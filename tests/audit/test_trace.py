"""`trace` against the same scheduler, really stepped."""

import copy
import math
import os
import sys
import threading

import numpy as np
import pytest
import torch
import transformers
from migration import peers
from pytest import approx
from torch.optim import lr_scheduler as torchs

import lrkit
from lrkit.audit import trace
from lrkit.audit.probe.sandbox import CannotIsolate, isolated
from lrkit.audit.tracing import in_lrkit
from lrkit.compat import asteroid, encodec, titok
from lrkit.logs import check, identify


def sgd(**options):
    groups = [{"params": [torch.zeros(1)], "lr": rate} for rate in (0.01, 0.1)]
    return torch.optim.SGD(groups, **options)


class HomeMade:
    def __init__(self, optimizer):
        self.groups, self.counts = optimizer.param_groups, {"steps": torch.zeros(())}

    def step(self):
        self.counts["steps"] += 1
        for group in self.groups:
            group["lr"] *= 1 - 0.001 * float(self.counts["steps"])


def counting_its_calls(optimizer):
    calls = 0

    def factor(step):
        nonlocal calls
        calls += 1
        return 1 / calls

    return torchs.LambdaLR(optimizer, factor)


SCHEDULERS = {
    "cosine": lambda o: torchs.CosineAnnealingLR(o, 40),
    "one cycle": lambda o: torchs.OneCycleLR(o, [0.01, 0.1], 100),
    "sequential": lambda o: torchs.SequentialLR(
        o, [torchs.LinearLR(o, 0.1, 1, 10), torchs.CosineAnnealingLR(o, 50)], [10]
    ),
    "chained": lambda o: torchs.ChainedScheduler([torchs.LinearLR(o), torchs.StepLR(o, 9)]),
    "transformers": lambda o: transformers.get_cosine_schedule_with_warmup(o, 10, 60),
    "closure": counting_its_calls,
    "home-made": HomeMade,
    "lrkit": lambda o: lrkit.Scheduler(o, lrkit.wsd(warmup=10), steps=60),
    "titok": lambda o: titok.get_scheduler("cosine", o, 10, 60),
    "encodec": lambda o: encodec.WarmupCosineLrScheduler(o, 60, warmup_iter=10),
    "asteroid": lambda o: asteroid.NoamScheduler(o, 64, 10),
}


def rates_in_training(optimizer, scheduler, updates):
    rates = []
    for _ in range(updates):
        rates.append([group["lr"] for group in optimizer.param_groups])
        optimizer.step()
        scheduler.step()
    return rates


@pytest.mark.parametrize("done", [0, 7])
@pytest.mark.parametrize("name", SCHEDULERS)
def test_the_coming_rates_are_those_that_an_untraced_twin_gives(name, done):
    runs = [(optimizer, SCHEDULERS[name](optimizer)) for optimizer in (sgd(), sgd())]
    for run in runs:
        rates_in_training(*run, done)
    traced, twin = runs
    before = copy.deepcopy(traced[0].state_dict())
    log = trace(traced[1], 50)
    assert traced[0].state_dict() == before
    expected = rates_in_training(*twin, 50)
    columns = {log.columns["lr"]: log.rates, log.other_rates[0].name: log.other_rates[0].values}
    assert columns["lr"] == approx([first for first, _ in expected])
    assert columns["lr/1"] == approx([second for _, second in expected])
    assert rates_in_training(*traced, 50) == expected


@pytest.mark.parametrize("in_epochs", [True, False])
def test_timms_from_where_it_is(in_epochs):
    scheduler = peers.timm().CosineLRScheduler(sgd(), 100, t_in_epochs=in_epochs)
    (scheduler.step if in_epochs else scheduler.step_update)(30)
    log = trace(scheduler, 70)
    assert log.rates == approx([0.05 * (1 + math.cos(math.pi * t / 100)) for t in range(30, 100)])
    assert check(log, lrkit.cosine(peak=0.1), 100).ok


def test_a_trace_is_a_log():
    log = trace(transformers.get_linear_schedule_with_warmup(sgd(), 100, 1000), "1k")
    assert identify(log).schedule == lrkit.linear(peak=0.1, warmup=100)


def test_functions_lists_and_curves():
    assert trace(lambda step: 1 / (step + 1), 3).rates.tolist() == [1, 1 / 2, 1 / 3]
    assert trace([0.3, 0.2, 0.1]).rates.tolist() == [0.3, 0.2, 0.1]
    assert trace(torch.tensor([4.0, 2.0, 1.0]), 2).rates.tolist() == [4, 2]
    assert trace(lrkit.linear(peak=1), 4).rates.tolist() == [1, 0.75, 0.5, 0.25]


def test_a_plateau_is_traced_as_if_the_metric_improved():
    log = trace(torchs.ReduceLROnPlateau(sgd(), patience=0), 100)
    assert set(log.rates) == {0.1} and "metric" in log.notes[-1]


def test_no_weights_are_copied_and_a_tensor_rate_is_left_alone():
    class Model(torch.nn.Linear):
        def factor(self, step):
            return 0.5**step

        def __deepcopy__(self, memo):
            raise AssertionError("copied")

    model = Model(4, 4)
    optimizer = torch.optim.AdamW(model.parameters(), lr=torch.tensor(0.5))
    assert trace(torchs.LambdaLR(optimizer, model.factor), 3).rates.tolist() == [0.5, 0.25, 0.125]
    assert optimizer.param_groups[0]["lr"] == 0.5


def test_a_global_a_file_and_a_random_generator_are_left_alone(tmp_path):
    names = {"factor": 1.0, "torch": torch}
    exec(
        "def halving(step):\n"
        "    global factor\n"
        "    factor /= 2\n"
        "    print(step, torch.rand(1), file=file, flush=True)\n"
        "    return factor\n",
        names,
    )
    with (tmp_path / "rates.txt").open("w") as names["file"]:
        scheduler = torchs.LambdaLR(torch.optim.SGD([torch.zeros(1)], lr=1), names["halving"])
        draws = torch.get_rng_state()
        assert trace(scheduler, 3).rates.tolist() == [0.5, 0.25, 0.125]
    assert names["factor"] == 0.5 and torch.get_rng_state().equal(draws)
    assert len((tmp_path / "rates.txt").read_text().splitlines()) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists shared memory")
@pytest.mark.parametrize("act", ["open", "torch.save", "delete", "memmap", "shared", "command"])
def test_what_would_reach_outside_is_refused(tmp_path, act):
    kept = tmp_path / "kept"
    kept.write_bytes(b"kept")
    mapped, shared = np.memmap(kept), torch.zeros(1).share_memory_()
    acts = {
        "open": lambda: kept.open("w"),
        "torch.save": lambda: torch._C.PyTorchFileWriter(str(kept)),
        "delete": kept.unlink,
        "memmap": lambda: mapped.fill(0),
        "shared": lambda: shared.add_(1),
        "command": lambda: os.system(f"rm {kept}"),
    }
    with pytest.raises(lrkit.ScheduleError, match="cannot be traced"):
        trace(lambda step: [acts[act](), 0.1][1], 3)
    assert kept.read_bytes() == b"kept" and shared == 0


def test_code_that_waits_for_a_thread_is_ended_at_the_deadline():
    with pytest.raises(CannotIsolate, match="too long"):
        isolated(threading.Event().wait, seconds=0.05)


def test_a_function_that_sets_the_rate_leaves_its_optimizer_alone():  # open_clip's cosine_lr
    group = sgd().param_groups[0]
    log = trace(lambda step: group.update(lr=1 - step / 4) or group["lr"], 3)
    assert log.rates.tolist() == [1, 0.75, 0.5] and group["lr"] == 0.01


def test_a_scheduler_that_is_called_before_the_update():
    handlers = pytest.importorskip("ignite.handlers")
    scheduler = handlers.PiecewiseLinear(sgd(), "lr", [(0, 0.0), (4, 1.0)])
    assert trace(scheduler, 4).rates.tolist() == [0, 0.25, 0.5, 0.75]


def test_a_function_of_the_share_of_the_run():
    fvcore = pytest.importorskip("fvcore.common.param_scheduler")
    assert trace(fvcore.LinearParamScheduler(1, 0), 4).rates.tolist() == [1, 0.75, 0.5, 0.25]


@pytest.mark.parametrize("shift", [0, 1])
def test_a_curve_is_called_the_same_only_if_it_is_so_to_the_update(shift):
    rates = [min(t / 10, (10 / max(t, 1)) ** 0.5) for t in range(shift, 200 + shift)]
    found, sentence = in_lrkit(trace(rates))
    is_same = found.schedule.over(found.steps).values()[:200] == approx(rates, abs=1e-6)
    assert sentence.startswith("The same curve in lrkit,") == is_same and (is_same or shift)


@pytest.mark.parametrize(
    ("subject", "steps", "message"),
    [
        (lambda: torchs.OneCycleLR(sgd(), 0.1, 10), 20, "only 11 of 20"),
        (lambda: torchs.StepLR(sgd(), 1), None, "steps="),
        (lambda: torchs.StepLR(sgd(), 1), 0, "not above 0"),
        (lambda: torchs.StepLR(sgd(), 1), 10**12, "limit"),
        (lambda: [0.1, math.nan], None, "step 1"),
        (lambda: "cosine", 10, "no scheduler"),
        (sgd, 10, "optimizer"),
    ],
)
def test_bad_input(subject, steps, message):
    with pytest.raises(lrkit.ScheduleError, match=message):
        trace(subject(), steps)
