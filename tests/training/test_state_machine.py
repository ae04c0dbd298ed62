"""Random lives of a scheduler, beside an oracle that shares no code with it.

Warnings are errors in these tests, so these lives must also be silent, but for an edited rate.
"""

import copy
import math
import pickle
import random
import warnings
from types import SimpleNamespace

import pytest
import torch
from pytest import approx
from training.loops import group, rates

import lrkit

EPOCHS, EPOCH, WARMUP, RATE, DECAY, TEMPERATURE = 10, 40, 20, 0.1, 0.04, 2.0
PATIENCE, CUT = 1, 0.5


class Oracle:
    """A cosine to 10% after a warmup, a weight decay that rises to 0.4, and a temperature."""

    def __init__(self, peak):
        self.peak, self.rate = peak, RATE
        self.steps, self.epoch = EPOCHS * EPOCH, EPOCH
        # At this position, so much of the cosine and of the whole run was done.
        self.spread_at, self.cosine_done, self.run_done = 0, 0.0, 0.0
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
        return self.peak * (0.55 + 0.45 * math.cos(math.pi * self.share_of_cosine(t)))

    def share_of_cosine(self, t):
        start = max(self.spread_at, WARMUP)
        return min(
            self.cosine_done + (1 - self.cosine_done) * (t - start) / (self.steps - start), 1
        )

    def change_epoch(self, size):
        """Shares of what is left stay as they are."""
        at = self.position
        self.cosine_done = self.share_of_cosine(at) if at > WARMUP else 0.0
        self.run_done, self.spread_at = self.share_of_run(), at
        self.steps, self.epoch = at + (self.steps - at) * size // self.epoch, size

    def edit_rate(self, factor):
        self.rate *= factor
        self.groups = [(base * factor, *rest) for base, *rest in self.groups]

    def share_of_run(self):
        t = self.position
        if self.cool_down and t >= self.cool_down[0]:
            start, length = self.cool_down
            t = start + (self.steps - start) * (t - start) / length
        done = (t - self.spread_at) / (self.steps - self.spread_at)
        return min(self.run_done + (1 - self.run_done) * done, 1)

    def rates(self):
        level = self.level(self.position) * self.factor
        return [level * base / self.rate * scale for base, _, scale in self.groups]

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
        more = {} if scale == 1 else {"lr_scale": scale}
        if index >= 2:
            more |= {"initial_lr": base, "initial_weight_decay": decay}
        return group(lr=rate, weight_decay=decay, **more)

    def make_optimizer(self, groups):
        first = [self.new_group(index) for index in range(groups)]
        self.optimizer = torch.optim.SGD(first, lr=self.oracle.rate, weight_decay=DECAY)

    def add_missing_groups(self):
        for index in range(len(self.optimizer.param_groups), len(self.oracle.groups)):
            self.optimizer.add_param_group(self.new_group(index))

    def make_scheduler(self):
        self.scheduler = lrkit.Scheduler(
            self.optimizer,
            lrkit.cosine(peak=self.own_peak, warmup=WARMUP, end="10%"),
            epochs=EPOCHS,
            steps_per_epoch=self.oracle.epoch,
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
        end = sum(self.oracle.cool_down or [self.oracle.steps])
        self.oracle.position = self.draw.randrange(self.oracle.spread_at, end)
        self.scheduler.seek(self.oracle.position)

    def observe(self):
        for _ in range(3):
            metric = self.draw.choice([-2.0, -1.0, 3.0])
            self.oracle.observe(metric)
            self.scheduler.observe(metric)

    def add_group(self):
        """With a typed rate, or a share of the current one. An unclear one needs a second try."""
        if self.scheduler.finished:
            return
        oracle, decay = self.oracle, self.draw.choice([0, 0.3])
        if self.draw.random() < 0.5:
            rate = self.draw.choice([0.01, 0.7])
            base = rate * oracle.rate / oracle.peak
        else:
            share = self.draw.choice([0.1, 0.5])
            rate, base = share * rates(self.optimizer)[0], share * oracle.rate
        oracle.groups.append((base, decay, 1))
        held = torch.tensor(rate, dtype=torch.float64) if self.tensors else rate
        self.optimizer.add_param_group(
            group(lr=held, weight_decay=decay, initial_weight_decay=decay)
        )
        try:
            self.train(1)
        except lrkit.ScheduleError as error:
            assert "initial_lr" in str(error) and rate == approx(float(f"{rate:.4g}"), rel=1e-9)
            self.optimizer.param_groups.pop()
            self.scheduler.seek(oracle.position)
            self.add_missing_groups()
            self.train(1)

    def cool_down(self):
        if self.oracle.cool_down is None and WARMUP < self.oracle.position < self.oracle.steps:
            self.oracle.cool_down = self.oracle.position, self.draw.choice([30, 500])
            self.scheduler.cool_down(self.oracle.cool_down[1], shape="linear")

    def copy(self):
        self.scheduler, self.owner = pickle.loads(pickle.dumps((self.scheduler, self.owner)))
        self.optimizer = self.scheduler.optimizer

    def resume(self, edit=lambda: None, may_load_first=True):
        if self.scheduler.finished:
            return
        weights, state = copy.deepcopy((self.optimizer.state_dict(), self.scheduler.state_dict()))
        edit()
        self.make_optimizer(self.draw.choice([self.first_groups, len(self.oracle.groups)]))

        def load_optimizer():
            self.add_missing_groups()
            self.optimizer.load_state_dict(weights)

        actions = [self.make_scheduler, lambda: self.scheduler.load_state_dict(state)]
        actions.insert(self.draw.randrange(not may_load_first, 3), load_optimizer)
        for action in actions:
            action()

    def resume_with_another_batch(self):
        oracle = self.oracle
        size = oracle.epoch * 2 if oracle.epoch < 3 * EPOCH else oracle.epoch // 2
        if oracle.position and not oracle.cool_down and not (oracle.steps - oracle.position) % 2:
            self.resume(lambda: oracle.change_epoch(size))

    def resume_with_another_rate(self):
        oracle, factor = self.oracle, self.draw.choice([0.5, 2])

        def edit():
            oracle.edit_rate(factor)
            oracle.peak = self.own_peak or oracle.rate

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "lr jumps")
            self.resume(edit, may_load_first=False)
            self.train(1)

    def forget_the_position(self):
        """Another process loads the optimizer alone, and is stopped."""
        if self.oracle.position > WARMUP:
            other = copy.copy(self)
            other.make_optimizer(len(self.oracle.groups))
            other.make_scheduler()
            other.optimizer.load_state_dict(copy.deepcopy(self.optimizer.state_dict()))
            with pytest.raises(lrkit.ScheduleError, match="seek"):
                other.optimizer.step()

    def resume_from_the_optimizer_alone(self):
        oracle = self.oracle
        if oracle.cool_down or oracle.spread_at or not 0 < oracle.position < oracle.steps:
            return  # only the scheduler's state holds a change of course or of size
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
    *(Life.resume, Life.resume_from_the_optimizer_alone, Life.forget_the_position),
    *(Life.resume_with_another_batch, Life.resume_with_another_rate),
]


@pytest.mark.parametrize("seed", range(30))
def test_a_scheduler_agrees_with_the_oracle_whatever_happens_to_it(seed):
    life = Life(seed)
    for turn in range(25):
        move = Life.cool_down if turn == 18 else life.draw.choice(MOVES)
        move(life)
        life.check()
