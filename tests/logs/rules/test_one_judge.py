"""`check`, `vet`, `watch` and `run` agree on one table of faults.

Run as a script, this file trains once with each scheduler, for `lrkit run` to watch.
"""

import math
import sys
import warnings

import pytest
import torch
from torch.optim import lr_scheduler as torchs

import lrkit
from lrkit.audit import command, vet, watch
from lrkit.audit.observing import watched_runs
from lrkit.logs import check

STEPS, PEAK = 200, 0.01


def by(factor):
    return lambda optimizer: torchs.LambdaLR(optimizer, factor)


def cosine(t, steps, warmup=10):
    progress = min((t - warmup) / (steps - warmup), 1)
    return t / warmup if t < warmup else (1 + math.cos(math.pi * progress)) / 2


# By name: the finding, and the scheduler.
TABLE = {
    "healthy": (None, by(lambda t: cosine(t, STEPS))),
    "a_little_long": (None, lambda o: torchs.CosineAnnealingLR(o, 240)),
    "too_long": ("too-slow", lambda o: torchs.CosineAnnealingLR(o, 260)),
    "too_short": ("too-fast", by(lambda t: cosine(t, 100))),
    "early_floor": ("too-fast", by(lambda t: 0.01 + 0.99 * cosine(t, 30))),
    "sized_in_epochs": ("too-fast", lambda o: torchs.StepLR(o, 5)),
    "ends_at_0": ("at-zero", by(lambda t: cosine(t, 180))),
    "past_its_end": ("rebound", lambda o: torchs.CosineAnnealingLR(o, 150)),
    "below_0": ("negative", by(lambda t: 1 - t / 190)),
    "long_warmup": ("endless-warmup", by(lambda t: min(t / 1000, 1))),
    "rates_for_factors": ("wrong-peak", by(lambda t: PEAK * cosine(t, STEPS))),
    "spiking": ("spikes", by(lambda t: 0.2 * cosine(t, STEPS) if t % 40 != 30 else 1)),
}


def build(name):
    optimizer = type(name, (torch.optim.SGD,), {})([torch.zeros(1)], lr=PEAK)
    return optimizer, TABLE[name][1](optimizer)


def train(optimizer, scheduler):
    for _ in range(STEPS):
        optimizer.step()
        scheduler.step()


@pytest.fixture(scope="module")
def optimizers():
    outcome = command.run([sys.executable, __file__], steps=STEPS)
    assert outcome.status == 0
    return outcome.optimizers


@pytest.mark.parametrize("name", TABLE)
def test_they_name_the_same_fault(name, optimizers, tmp_path):
    code = TABLE[name][0]
    # `check` and `watch` see no scheduler, so they must be told that the optimizer's rate is meant.
    meant = lrkit.cosine(peak=PEAK, warmup=10) if code == "wrong-peak" else None
    optimizer, scheduler = build(name)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with watch(
            optimizer, expect=meant, steps=STEPS, record=tmp_path / "rates.jsonl"
        ) as watching:
            train(optimizer, scheduler)
    (run,) = watched_runs([each for each in optimizers if each.name == name], None, STEPS)
    reports = {
        "check": check(tmp_path / "rates.jsonl", meant, STEPS),
        "vet": vet(lambda: build(name), STEPS),
        "watch": watching.report,
        "run": run.final(has_ended=True).report,
    }
    found = {judge: [each.code for each in report.findings] for judge, report in reports.items()}
    assert found == {judge: [code] if code else [] for judge in reports}


if __name__ == "__main__":
    for each in TABLE:
        train(*build(each))
