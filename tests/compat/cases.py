"""One small case of each recipe, and what the tests do with them."""

import io
from functools import partial
from typing import Any, NamedTuple

import pytest
import torch
from compat import formulas

from lrkit.compat import asteroid, audiocaption, encodec, muse, soundstorm, titok

BASES = (0.25, 0.03125)  # exact in float32


class Case(NamedTuple):
    make: Any
    formula: Any
    arguments: dict

    def build(self, optimizer, **changes):
        return self.make(optimizer, **self.arguments | changes)

    def expected(self, n, bases=BASES, **changes):
        return [self.formula(n, base, **self.arguments | changes) for base in bases]


CASES = {
    "soundstorm": Case(
        soundstorm.WarmupCosineLRSchedule,
        formulas.soundstorm,
        {"init_lr": 0.01, "peak_lr": 0.1, "end_lr": 0.02, "warmup_steps": 3, "total_steps": 10},
    ),
    "exponential": Case(
        audiocaption.ExponentialDecayScheduler,
        formulas.exponential,
        {"total_iters": 10, "final_lrs": 0.001, "warmup_iters": 3},
    ),
    "captioning_noam": Case(
        audiocaption.NoamScheduler,
        formulas.captioning_noam,
        {"model_size": 64, "factor": 2, "warmup_iters": 3},
    ),
    "captioning_cosine": Case(
        audiocaption.CosineWithWarmup,
        formulas.captioning_cosine,
        {"total_iters": 10, "warmup_iters": 3},
    ),
    "warm_up": Case(encodec.WarmUpLR, formulas.warm_up, {"iter_per_epoch": 4, "warmup_epoch": 2}),
    "poly": Case(
        encodec.WarmupPolyLrScheduler,
        formulas.poly,
        {"power": 0.9, "max_iter": 10, "warmup_iter": 3},
    ),
    "stairs": Case(
        encodec.WarmupExpLrScheduler,
        formulas.stairs,
        {"gamma": 0.5, "interval": 2, "warmup_iter": 3},
    ),
    "encodec_cosine": Case(
        encodec.WarmupCosineLrScheduler,
        formulas.encodec_cosine,
        {"max_iter": 10, "eta_ratio": 0.1, "warmup_iter": 3},
    ),
    "drops": Case(
        encodec.WarmupStepLrScheduler,
        formulas.drops,
        {"milestones": [2, 5], "gamma": 0.3, "warmup_iter": 3},
    ),
    "titok": Case(
        titok.get_cosine_schedule_with_warmup,
        formulas.titok,
        {"num_warmup_steps": 3, "num_training_steps": 10, "end_lr": 1e-5},
    ),
    "asteroid_noam": Case(
        asteroid.NoamScheduler, formulas.asteroid_noam, {"d_model": 64, "warmup_steps": 3}
    ),
    "dptnet": Case(
        asteroid.DPTNetScheduler,
        formulas.dptnet,
        {"steps_per_epoch": 2, "d_model": 64, "warmup_steps": 3},
    ),
}
LENGTHS = {"num_warmup_steps": 3, "num_training_steps": 10}
# CASES are the recipes of the first release, of which pickles and states are kept as samples.
ALL_CASES = CASES | {
    "titok_constant": Case(
        partial(titok.get_constant_schedule_with_warmup, num_training_steps=10),
        formulas.constant,
        {"num_warmup_steps": 3},
    ),
    "muse_constant": Case(
        muse.get_constant_schedule_with_warmup, formulas.constant, {"num_warmup_steps": 3}
    ),
    "muse_linear": Case(muse.get_linear_schedule_with_warmup, formulas.muse_polynomial, LENGTHS),
    "muse_cosine": Case(muse.get_cosine_schedule_with_warmup, formulas.muse_cosine, LENGTHS),
    "muse_minimum": Case(
        muse.get_cosine_schedule_with_minimum_with_warmup,
        formulas.muse_cosine,
        LENGTHS | {"minimum_rate": 0.1},
    ),
    "muse_restarts": Case(
        muse.get_cosine_with_hard_restarts_schedule_with_warmup,
        formulas.muse_restarts,
        LENGTHS | {"num_cycles": 2},
    ),
    "muse_polynomial": Case(
        muse.get_polynomial_decay_schedule_with_warmup,
        formulas.muse_polynomial,
        LENGTHS | {"lr_end": 0, "power": 2},
    ),
}
# These take no last_epoch.
WITHOUT_BASES = ("titok_constant", "soundstorm", "asteroid_noam", "dptnet")

each_case = pytest.mark.parametrize("case", ALL_CASES.values(), ids=ALL_CASES)
each_case_with_bases = pytest.mark.parametrize(
    "case", [pytest.param(c, id=name) for name, c in ALL_CASES.items() if name not in WITHOUT_BASES]
)
# The scheduler is built (B) and loaded (S), and the optimizer is loaded (O).
each_order = pytest.mark.parametrize("order", ["BOS", "BSO", "OBS"])


def sgd(bases=BASES):
    groups = [{"params": [torch.zeros(1, requires_grad=True)], "lr": base} for base in bases]
    return torch.optim.SGD(groups, lr=1.0)


def rates(scheduler):
    return [float(group["lr"]) for group in scheduler.optimizer.param_groups]


def close(expected):
    return pytest.approx(expected, rel=1e-9, abs=1e-15)


def stepped(scheduler, calls):
    for _ in range(calls):
        scheduler.step()
    return scheduler


def trace(scheduler, calls):
    """The first group's rate now, and after each call."""
    return [rates(scheduler)[0], *(rates(stepped(scheduler, 1))[0] for _ in range(calls))]


def checkpoint(scheduler):
    """The optimizer's and the scheduler's state, through a file."""
    file = io.BytesIO()
    torch.save((scheduler.optimizer.state_dict(), scheduler.state_dict()), file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def resume(build, states, order="BOS", optimizer=None):
    optimizer = optimizer or sgd()
    for action in order:
        if action == "B":
            scheduler = build(optimizer)
        elif action == "O":
            optimizer.load_state_dict(states[0])
        else:
            scheduler.load_state_dict(states[1])
    return scheduler
