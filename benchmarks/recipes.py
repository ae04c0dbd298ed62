"""The speed of each recipe's step(), beside a LambdaLR that gives the same rates to 8 groups."""

import math
import time
import warnings
from bisect import bisect_right

import torch
from rich.console import Console
from rich.table import Table
from torch.optim.lr_scheduler import LambdaLR

from lrkit.compat import asteroid, audiocaption, encodec, muse, soundstorm, titok

GROUPS, PEAK, WARMUP, STEPS = 8, 3e-4, 100_000, 10**7
CALLS, ROUNDS = 2000, 40  # together fewer than WARMUP, so that each phase is timed alone
DECAY = STEPS - WARMUP
EPOCH, WIDTH, MILESTONES = 10_000, 512, [10**4, 10**5, 10**6]


def cosine(n):
    if n < WARMUP:
        return n / WARMUP
    return 0.5 * (1 + math.cos(math.pi * (n - WARMUP) / DECAY))


def cosine_to_a_tenth(n):
    if n < WARMUP:
        return n / WARMUP
    return 0.1 + 0.45 * (1 + math.cos(math.pi * (n - WARMUP) / DECAY))


def legacy_cosine(n):
    if n < WARMUP:
        return n / WARMUP
    return 0.5 * (1 + math.cos(math.pi * n / DECAY))


def restarts(n):
    if n < WARMUP:
        return n / WARMUP
    return 0.5 * (1 + math.cos(math.pi * (3 * (n - WARMUP) / DECAY % 1)))


def constant(n):
    return n / WARMUP if n < WARMUP else 1.0


def linear(n):
    return n / WARMUP if n < WARMUP else (STEPS - n) / DECAY


def polynomial(n):
    return n / WARMUP if n < WARMUP else ((STEPS - n) / DECAY) ** 0.9


def exponential(n):
    return n / WARMUP if n < WARMUP else 0.01 ** ((n - WARMUP) / DECAY)


def stairs(n):
    return n / WARMUP if n < WARMUP else 0.9 ** ((n - WARMUP) // EPOCH)


def drops(n):
    return n / WARMUP if n < WARMUP else 0.1 ** bisect_right(MILESTONES, n - WARMUP)


def noam(n):
    return WIDTH**-0.5 / PEAK * min((n + 1) ** -0.5, (n + 1) * WARMUP**-1.5)


def dptnet(n):
    return noam(n) if n <= WARMUP else 0.98 ** ((n // EPOCH - 1) // 2)


RISE = {"warmup_iter": WARMUP, "warmup_ratio": 0, "warmup": "linear"}
# The name, a function from an optimizer to the recipe, and LambdaLR's factor.
RECIPES = [
    ("titok cosine", lambda o: titok.get_scheduler("cosine", o, WARMUP, STEPS), cosine),
    ("titok constant", lambda o: titok.get_scheduler("constant", o, WARMUP, STEPS), constant),
    *[
        (f"muse {name}", lambda o, name=name: muse.get_scheduler(name, o, WARMUP, STEPS, 3, 0.9), f)
        for name, f in {
            "constant": lambda n: 1.0,
            "constant_with_warmup": constant,
            "linear": linear,
            "cosine": cosine,
            "cosine_with_minimum": cosine_to_a_tenth,
            "cosine_with_restarts": restarts,
            "polynomial": polynomial,
        }.items()
    ],
    (
        "soundstorm",
        lambda o: soundstorm.WarmupCosineLRSchedule(o, 0, PEAK, 0, WARMUP, STEPS),
        cosine,
    ),
    (
        "audiocaption exponential",
        lambda o: audiocaption.ExponentialDecayScheduler(o, STEPS, PEAK / 100, WARMUP),
        exponential,
    ),
    ("audiocaption Noam", lambda o: audiocaption.NoamScheduler(o, WIDTH, 1, WARMUP), noam),
    ("audiocaption cosine", lambda o: audiocaption.CosineWithWarmup(o, STEPS, WARMUP), cosine),
    ("encodec WarmUpLR", lambda o: encodec.WarmUpLR(o, WARMUP, 1), constant),
    ("encodec poly", lambda o: encodec.WarmupPolyLrScheduler(o, 0.9, STEPS, **RISE), polynomial),
    ("encodec exp", lambda o: encodec.WarmupExpLrScheduler(o, 0.9, EPOCH, **RISE), stairs),
    ("encodec cosine", lambda o: encodec.WarmupCosineLrScheduler(o, STEPS, **RISE), cosine),
    (
        "encodec cosine, legacy_phase",
        lambda o: encodec.WarmupCosineLrScheduler(o, STEPS, **RISE, legacy_phase=True),
        legacy_cosine,
    ),
    ("encodec step", lambda o: encodec.WarmupStepLrScheduler(o, MILESTONES, **RISE), drops),
    ("asteroid Noam", lambda o: asteroid.NoamScheduler(o, WIDTH, WARMUP), noam),
    (
        "asteroid DPTNet",
        lambda o: asteroid.DPTNetScheduler(o, EPOCH, WIDTH, WARMUP, exp_max=PEAK),
        dptnet,
    ),
]


def optimizer():
    return torch.optim.AdamW([{"params": [torch.zeros(1)]} for _ in range(GROUPS)], lr=PEAK)


def microseconds_per_step(schedulers):
    """Each scheduler's least CPU time. They take turns, so that a busy spell hits all alike."""
    best = [math.inf] * len(schedulers)
    for _ in range(ROUNDS):
        for index, scheduler in enumerate(schedulers):
            start = time.process_time()
            for _ in range(CALLS):
                scheduler.step()
            best[index] = min(best[index], time.process_time() - start)
    return [seconds / CALLS * 1e6 for seconds in best]


def main():
    warnings.filterwarnings("ignore", "Detected call of")  # no update is made between the steps
    table = Table("Recipe", "step()", "LambdaLR", "Times its speed", "In the warmup")
    for name, build, factor in RECIPES:
        schedulers = build(optimizer()), LambdaLR(optimizer(), factor)
        ours_rising, theirs_rising = microseconds_per_step(schedulers)
        for scheduler in schedulers:
            for _ in range(WARMUP - CALLS * ROUNDS):
                scheduler.step()
        ours, theirs = microseconds_per_step(schedulers)
        # They do the same job, apart from a start at 0 or at 1.
        rates = [scheduler.get_last_lr()[-1] for scheduler in schedulers]
        assert math.isclose(*rates, rel_tol=1e-4), (name, rates)
        ratios = f"{theirs / ours:.2f}", f"{theirs_rising / ours_rising:.2f}"
        table.add_row(name, f"{ours:.2f} µs", f"{theirs:.2f} µs", *ratios)
    Console().print(table)


if __name__ == "__main__":
    main()
