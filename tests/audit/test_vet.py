"""`vet` on sound schedulers, and on ones with the faults of those that our recipes replace."""

import math

import numpy as np
import pytest
import torch
import transformers
from migration import peers
from torch.optim import lr_scheduler as torchs

import lrkit
from lrkit.audit import vet

STEPS = 400


def building(make):
    def build():
        optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1)
        return optimizer, make(optimizer)

    return build


class Counter:
    """A home-made scheduler of any function, with its position in its state."""

    def __init__(self, optimizer, rate):
        self.optimizer, self.rate, self.count = optimizer, rate, 0

    def step(self):
        self.count += 1
        self.optimizer.param_groups[0]["lr"] = self.rate(self.count)

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


class Forgetful(Counter):
    def state_dict(self):
        return {"count": 0}


class Unpicklable(Counter):
    def state_dict(self):
        return {"count": self.count, "rate": self.rate}


class Global(Counter):
    """Its position is not in its state, and a new process starts at 0."""

    steps = 0

    def step(self):
        Global.steps += 1
        self.optimizer.param_groups[0]["lr"] = self.rate(Global.steps)


def linear(t):
    return 0.1 * (1 - t / STEPS)


def encodecs_cosine(t):
    return t / 80 if t < 80 else (1 + math.cos(math.pi * t / (STEPS - 80))) / 2


SOUND = {
    "transformers": lambda o: transformers.get_cosine_schedule_with_warmup(o, 40, STEPS),
    "one cycle": lambda o: torchs.OneCycleLR(o, 0.1, STEPS),
    "stairs": lambda o: torchs.MultiStepLR(o, [200, 300]),
    "exponential": lambda o: torchs.ExponentialLR(o, 0.999),
    "restarts": lambda o: torchs.CosineAnnealingWarmRestarts(o, 100),
    "constant": lambda o: transformers.get_constant_schedule_with_warmup(o, 40),
    "plateau": torchs.ReduceLROnPlateau,
    "timm": lambda o: peers.timm().CosineLRScheduler(o, STEPS, t_in_epochs=False),
    "lrkit": lambda o: lrkit.Scheduler(o, lrkit.wsd(warmup=40), steps=STEPS),
    "home-made": lambda o: Counter(o, linear),
}
FAULTY = [
    ("crashes", lambda o: torchs.OneCycleLR(o, 0.1, STEPS - 1)),
    ("crashes", lambda o: torchs.LambdaLR(o, lambda t: (1 - t / 300) ** 0.9)),  # complex
    ("negative", lambda o: torchs.LambdaLR(o, lambda t: 1 - t / 300)),
    ("rebound", lambda o: torchs.CosineAnnealingLR(o, 300)),
    ("wrong-phase", lambda o: torchs.LambdaLR(o, encodecs_cosine)),
    ("rebound", lambda o: torchs.CosineAnnealingLR(o, 40)),
    ("too-fast", lambda o: torchs.StepLR(o, 3)),
    ("too-slow", lambda o: transformers.get_linear_schedule_with_warmup(o, 40, 4 * STEPS)),
    ("too-slow", lambda o: torchs.CosineAnnealingLR(o, 1.3 * STEPS)),
    ("rebound", lambda o: type("Decay", (torchs.CosineAnnealingLR,), {})(o, 40)),
    ("wrong-peak", lambda o: torchs.LambdaLR(o, linear)),
    ("endless-warmup", lambda o: torchs.LinearLR(o, 0.01, 1, 3 * STEPS)),
    ("resume-differs", lambda o: Global(o, linear)),
    ("resume-differs", lambda o: Forgetful(o, linear)),
    ("resume-differs", lambda o: Unpicklable(o, lambda t: linear(t))),
]


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_scheduler_passes(name):
    assert vet(building(SOUND[name]), STEPS).findings == []


@pytest.mark.parametrize(("code", "make"), FAULTY)
def test_a_fault_is_named(code, make):
    report = vet(building(make), STEPS)
    assert not report.ok and report.findings[0].code == code, report


def test_it_prints_the_expression(capsys):
    vet(building(SOUND["transformers"]), STEPS)
    assert "steps=400: lrkit.cosine(peak=0.1, warmup=40)" in capsys.readouterr().out


def test_another_order_of_loading_is_a_note():
    # torch's cosine goes on from the rate in the optimizer, and lrkit's from its position.
    torchs_notes = vet(building(lambda o: torchs.CosineAnnealingLR(o, STEPS)), STEPS).notes
    assert any("only the scheduler's state would go wrong" in note for note in torchs_notes)
    assert not any("wrong" in note for note in vet(building(SOUND["lrkit"]), STEPS).notes)


def test_a_state_that_torch_load_refuses_is_a_note():
    def notes(cos):
        build = building(lambda o: torchs.LambdaLR(o, lambda t: (1 + cos(math.pi * t / STEPS)) / 2))
        return " ".join(vet(build, STEPS).notes)

    assert "weights_only" in notes(np.cos)
    assert "weights_only" not in notes(math.cos)


def test_a_scheduler_that_needs_a_real_metric_is_refused():
    class ByName(Counter):
        def step(self, metrics):
            self.count += metrics["loss"] > 0

    with pytest.raises(lrkit.ScheduleError, match="cannot be tried out"):
        vet(building(lambda o: ByName(o, linear)), STEPS)


def test_against_what_is_meant():
    report = vet(building(SOUND["transformers"]), STEPS, expect="cosine peak=0.2 warmup=40")
    assert [finding.code for finding in report.findings] == ["wrong-peak"]


def test_no_weight_changes():
    weight = torch.ones(1)
    weight.grad = torch.ones(1)

    class Updating(Counter):
        def step(self):
            super().step()
            self.optimizer.step()

    def build():
        optimizer = torch.optim.SGD([weight], lr=0.1)
        return optimizer, Updating(optimizer, linear)

    assert vet(build, STEPS).ok and weight == 1


def test_bad_input():
    once = building(SOUND["stairs"])()
    for build, message in (once, "no function"), (lambda: once, "same"), (lambda: 1, "returned 1"):
        with pytest.raises(lrkit.ScheduleError, match=message):
            vet(build, STEPS)
