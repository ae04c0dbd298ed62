"""Observations from formulas, for the tests of the rules."""

import numpy as np

from lrkit.logs.diagnose import diagnose
from lrkit.logs.fitting.rows import Rows
from lrkit.logs.intended import IntendedCurve
from lrkit.logs.live import LiveRun, Stepping
from lrkit.logs.observation import Observation
from lrkit.schedule.timeline import Timeline

PEAK = 1e-3


def cosine(t, steps=400, warmup=20, end=0.0):
    progress = np.clip((t - warmup) / (steps - warmup), 0, 1)
    decay = end + (PEAK - end) * (1 + np.cos(np.pi * progress)) / 2
    return np.where(t < warmup, PEAK * t / max(warmup, 1), decay)


def logged(rate, updates=range(400), meant=None, **facts):
    """A log with exact rates. `rate` takes an array of updates."""
    t = np.array(updates, float)
    rates = rate(t) + 0 * t
    rows = Rows(t, rates, 3e-7 * rates.max() + 0 * t, 0 * t, (0, 1, -1))
    if meant is not None:
        facts["intended"] = IntendedCurve.of(meant, Timeline.of(steps=facts["steps"]))
    return Observation({"lr": rows}, **facts)


def stepping(curve, updates, pace=1, **facts):
    """A scheduler of torch's with this curve of its own steps, after so many updates."""
    moves = {int(u): int(u * pace) for u in range(1, updates + 1) if u * pace % 1 == 0}
    steps = int(updates * pace)
    future = [(t, [rate]) for t, rate in enumerate(curve(np.arange(3000.0)).tolist())]
    usual = {"calls": steps, "steps": steps, "future_rates": future, "scales_base_rate": True}
    return Stepping("LambdaLR", **usual | {"moves": list(moves.items())[:64]} | facts)


def scripted(curve, updates=400, pace=1, steps=None, scheduler=None, rate=None, **facts):
    """A live run of one scheduler. It uses `rate` of each update, by default the scheduler's."""
    schedulers = [stepping(curve, updates, pace, **scheduler or {})]
    live = LiveRun(updates=updates, schedulers=schedulers, **{"base_rates": [PEAK]} | facts)
    used = rate or (lambda t: curve(np.floor(t * pace + 1e-9)))
    return logged(used, range(live.start, live.start + updates), steps=steps, live=live)


def codes(observation):
    return [finding.code for finding in diagnose(observation).findings]


def certain(observation):
    return [finding.code for finding in diagnose(observation, only_certain=True).certain]


def said(observation):
    diagnosis = diagnose(observation)
    return " ".join([*(each.message for each in diagnosis.findings), *diagnosis.notes])
