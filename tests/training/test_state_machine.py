"""Random lives of a scheduler, beside an oracle that shares no code with it.

Warnings are errors in these tests, so every one of these lives must also be silent.
"""

import copy
import math
import pickle
import random
from types import SimpleNamespace

import pytest
import torch
from pytest import approx
from training.loops import group, rates

import lrkit

STEPS, WARMUP, RATE, DECAY, TEMPERATURE = 400, 20, 0.1, 0.04, 2.0
PATIENCE, CUT = 1, 0.5


class Oracle:
    """A cosine to 10% after a warmup, a weight decay that rises to 0.4, and a temperature."""

    def __init__(self, peak):
        self.peak = peak
        self.groups = [(RATE, DECAY, 1.0), (RATE / 4, 0.0, 0.5)]  # base, decay and lr_scale
        self.position = 0
        self.factor, self.best, self.bad = 1.0, None, 0
        self.cool_down = None  # its start and its length

    def level(self, t):
        if self.cool_down and t >= self.cool_down[0]:
            start, length = self.cool_down
            return self.planned_level(start) * max(1 - (t - start) / length, 0)
        return self.planned_level(t)

    def planned_level(self, t):
        if t < WARMUP:
            return self.peak * t / WARMUP
        progress = min((t - WARMUP) / (STEPS - WARMUP), 1)
        return self.peak * (0.55 + 0.45 * math.cos(math.pi * progress))

    def share_of_run(self):
        t = self.position
        if self.cool_down and t >= self.cool_down[0]:
            start, length = self.cool_down
            t = start + (STEPS - start) * (t - start) / length
        return min(t / STEPS, 1)

    def rates(self):
        level = self.level(self.position) * self.factor
        return [level * base / RATE * scale for base, _, scale in self.groups]

    def decays(self):
        level = DECAY + (0.4 - DECAY) * self.share_of_run()
        return [level * decay / DECAY for _, decay, _ in self.groups]

    def temperature(self):
        return TEMPERATURE * (1 - self.share_of_run() / 2)

    def observe(self, metric):
        if self.position < WARMUP:
            return
        if self.best is None or metric < self.best:
            self.best, self.bad = metric, 0
        else:
            self.bad += 1
        if self.bad > PATIENCE:
            self.bad = 0
            if self.level(self.position) * self.factor * (1 - CUT) > 1e-8:
                self.factor *= CUT


class Life:
    def __init__(self, seed):
        self.draw = random.Random(seed)
        self.own_peak = self.draw.choice([None, 0.03])
        self.tensors = self.draw.random() < 0.25
        self.oracle = Oracle(self.own_peak or RATE)
        self.first_groups = 2  # the fewest that the scheduler's state can be loaded with
        self.make_optimizer(2)
        self.make_scheduler()

    def new_group(self, index):
        base, decay, scale = self.oracle.groups[index]
        rate = torch.tensor(base, dtype=torch.float64) if self.tensors else base
        return group(lr=rate, weight_decay=decay, **({} if scale == 1 else {"lr_scale": scale}))

    def make_optimizer(self, groups):
        first = [self.new_group(index) for index in range(groups)]
        self.optimizer = torch.optim.SGD(first, lr=RATE, weight_decay=DECAY)

    def add_missing_groups(self):
        for index in range(len(self.optimizer.param_groups), len(self.oracle.groups)):
            self.optimizer.add_param_group(self.new_group(index))

    def make_scheduler(self):
        self.scheduler = lrkit.Scheduler(
            self.optimizer,
            lrkit.cosine(peak=self.own_peak, warmup=WARMUP, end="10%"),
            steps=STEPS,
            weight_decay=lrkit.linear(end=0.4),
            plateau=lrkit.Plateau(patience=PATIENCE, factor=CUT),
        )
        self.owner = SimpleNamespace(temperature=TEMPERATURE)
        self.scheduler.drive(self.owner, "temperature", lrkit.linear(end="50%"))

    def check(self):
        assert rates(self.optimizer) == approx(self.oracle.rates(), rel=1e-9, abs=1e-15)
        assert rates(self.optimizer, "weight_decay") == approx(self.oracle.decays(), rel=1e-9)
        assert self.owner.temperature == approx(self.oracle.temperature())
        assert self.scheduler.get_last_lr() == rates(self.optimizer)
        assert self.scheduler.position == self.oracle.position

    # The moves.

    def train(self, updates=None):
        for _ in range(updates or self.draw.randint(1, 8)):
            if self.scheduler.finished:
                return
            self.optimizer.step()
            self.check()  # these are the values that the update used
            self.scheduler.step()
            self.oracle.position += 1

    def seek(self):
        end = sum(self.oracle.cool_down or [STEPS])
        self.oracle.position = self.draw.randrange(end)
        self.scheduler.seek(self.oracle.position)

    def observe(self):
        for _ in range(3):
            metric = self.draw.choice([-2.0, -1.0, 3.0])
            self.oracle.observe(metric)
            self.scheduler.observe(metric)

    def add_group(self):
        if not self.scheduler.finished:
            self.oracle.groups.append(
                (self.draw.choice([0.01, 0.7]), self.draw.choice([0, 0.3]), 1)
            )
            self.add_missing_groups()
            self.train(1)

    def cool_down(self):
        if self.oracle.cool_down is None and WARMUP < self.oracle.position < STEPS:
            self.oracle.cool_down = self.oracle.position, self.draw.choice([30, 500])
            self.scheduler.cool_down(self.oracle.cool_down[1], shape="linear")

    def copy(self):
        self.scheduler, self.owner = pickle.loads(pickle.dumps((self.scheduler, self.owner)))
        self.optimizer = self.scheduler.optimizer

    def resume(self):
        weights, state = copy.deepcopy((self.optimizer.state_dict(), self.scheduler.state_dict()))
        self.make_optimizer(self.draw.choice([self.first_groups, len(self.oracle.groups)]))

        def load_optimizer():
            self.add_missing_groups()
            self.optimizer.load_state_dict(weights)

        actions = [self.make_scheduler, lambda: self.scheduler.load_state_dict(state)]
        actions.insert(self.draw.randrange(3), load_optimizer)
        for action in actions:
            action()

    def resume_from_the_optimizer_alone(self):
        if self.oracle.cool_down or not 0 < self.oracle.position < STEPS:
            return  # only the scheduler's state holds a change of course
        weights = copy.deepcopy(self.optimizer.state_dict())
        self.make_optimizer(2)

        def load_optimizer():
            self.add_missing_groups()
            self.optimizer.load_state_dict(weights)

        actions = [self.make_scheduler, lambda: self.scheduler.seek(self.oracle.position)]
        actions.insert(self.draw.randrange(3), load_optimizer)
        self.first_groups = len(self.oracle.groups) if actions[0] is load_optimizer else 2
        for action in actions:
            action()
        self.oracle.best, self.oracle.bad = None, 0  # the cuts are recovered, the patience is not


MOVES = [
    *(Life.train, Life.train, Life.seek, Life.observe, Life.add_group, Life.copy),
    *(Life.resume, Life.resume_from_the_optimizer_alone),
]


@pytest.mark.parametrize("seed", range(30))
def test_a_scheduler_agrees_with_the_oracle_whatever_happens_to_it(seed):
    life = Life(seed)
    for turn in range(25):
        move = Life.cool_down if turn == 18 else life.draw.choice(MOVES)
        move(life)
        life.check()
