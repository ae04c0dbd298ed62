"""Subclasses as users write them."""

import pickle
import threading

import numpy as np
import pytest
import torch
from compat.cases import CASES, checkpoint, close, each_order, rates, resume, sgd, stepped, trace

from lrkit import ScheduleError, ScheduleWarning
from lrkit.compat import asteroid, audiocaption, encodec, soundstorm


class Inverse(encodec.WarmupLrScheduler):
    def __init__(self, optimizer, timescale=2):
        self.timescale = timescale
        super().__init__(optimizer, 2, 0.5, "linear")

    def get_main_ratio(self):
        return self.timescale / self.last_epoch


class Counting(encodec.WarmupLrScheduler):
    def __init__(self, optimizer):
        self.ratio, self.history = 1.0, []
        super().__init__(optimizer, warmup_iter=0)

    def get_main_ratio(self):
        self.ratio /= 2
        self.history.append(self.ratio)
        return self.ratio


class OwnWarmup(encodec.WarmupExpLrScheduler):
    def __init__(self, optimizer):
        super().__init__(optimizer, 0.5, warmup_iter=2, warmup="square")

    def get_warmup_ratio(self):
        return (self.last_epoch / self.warmup_iter) ** 2


class Floored(audiocaption.CosineWithWarmup):
    def __init__(self, optimizer):
        super().__init__(optimizer, 4, 2)

    def lr_lambda(self, iteration):
        return max(super().lr_lambda(iteration), 0.1)


class Halved(soundstorm.WarmupCosineLRSchedule):
    def __init__(self, optimizer):
        super().__init__(optimizer, 0, 1, 0, 2, 4)
        self.share = 0.5

    def set_lr(self, lr):
        for group in self.optimizer.param_groups:
            group["lr"] = lr * self.share


class Rampup(asteroid._BaseScheduler):
    def __init__(self, optimizer, length=2):
        super().__init__(optimizer)
        self.length, self.shape, self.opt = length, lambda x: x**2, optimizer

    def _get_lr(self):
        self.lr = np.float64(self.shape(min(self.step_num / self.length, 1)))
        return self.lr


class Halving(asteroid.BaseScheduler):
    def __init__(self, optimizer):
        super().__init__(optimizer)
        self.seen = [1.0]

    def _get_lr(self):
        self.seen.append(self.seen[-1] / 2)
        return self.seen[-1]


class Recurrence(asteroid.BaseScheduler):
    def _get_lr(self):
        return [group["lr"] / 2 for group in self.optimizer.param_groups]

    def _set_lr(self, lr):
        for group, rate in zip(self.optimizer.param_groups, lr, strict=True):
            group["lr"] = rate


class Capped(asteroid.NoamScheduler):
    def __init__(self, optimizer):
        super().__init__(optimizer, 1, 4)
        self.cap = 0.3

    def _get_lr(self):
        return min(super()._get_lr(), self.cap)


class Cooling(asteroid.NoamScheduler):
    def __init__(self, optimizer, scale=1.0):
        super().__init__(optimizer, 1, 4, scale)

    def step(self, metrics=None, epoch=None):
        if self.step_num == 1:
            self.scale /= 2
        super().step()


class OwnState(Inverse):
    def state_dict(self):
        return {key: value for key, value in vars(self).items() if key != "optimizer"}


CURVES = {
    OwnState: [1 / 8, 3 / 16, 1 / 4, 1 / 6, 1 / 8],
    Inverse: [1 / 8, 3 / 16, 1 / 4, 1 / 6, 1 / 8],
    Counting: [1 / 8, 1 / 16, 1 / 32, 1 / 64, 1 / 128],
    OwnWarmup: [0, 1 / 16, 1 / 4, 1 / 8, 1 / 16],
    Floored: [1 / 8, 1 / 4, 1 / 8, 1 / 40, 1 / 40],
    Halved: [0, 0, 1 / 4, 1 / 2, 1 / 4],
    Rampup: [1 / 4, 1 / 4, 1, 1, 1],
    Halving: [1 / 4, 1 / 2, 1 / 4, 1 / 8, 1 / 16],
    Recurrence: [1 / 4, 1 / 8, 1 / 16, 1 / 32, 1 / 64],
    Capped: [1 / 8, 1 / 8, 1 / 4, 0.3, 0.3],
    Cooling: [1 / 8, 1 / 8, 1 / 8, 3 / 16, 1 / 4],
}


@pytest.mark.parametrize("make", CURVES)
@each_order
@pytest.mark.parametrize("calls", [0, 2, 3])
def test_a_subclass_runs_and_resumes(make, order, calls):
    scheduler = make(sgd())
    assert trace(scheduler, calls) == close(CURVES[make][: calls + 1])
    assert scheduler.get_last_lr() == rates(scheduler)
    resumed = resume(make, checkpoint(scheduler), order)
    assert trace(resumed, 4 - calls) == close(CURVES[make][calls:])


@pytest.mark.parametrize("order", ["BOS", "BSO"])
@pytest.mark.parametrize(
    ("make", "state"),
    [
        (Halving, {"step_num": 2, "seen": [1.0, 0.5, 0.25]}),
        (Recurrence, {"step_num": 2}),
        (Rampup, {"step_num": 2, "length": 2, "lr": 1.0}),
        (Counting, {"last_epoch": 2, "base_lrs": [0.25], "ratio": 1 / 8, "_last_lr": [1 / 32]}),
    ],
)
def test_a_subclass_resumes_from_an_original_state(make, state, order):
    states = sgd([CURVES[make][2]]).state_dict(), state
    assert trace(resume(make, states, order, sgd([0.9])), 2) == close(CURVES[make][2:])


def test_an_original_state_alone_writes_a_subclasss_rate():
    scheduler = Rampup(sgd())
    scheduler.load_state_dict({"step_num": 3, "length": 6})
    assert (rates(scheduler), scheduler.length) == ([0.25, 0.25], 6)


@pytest.mark.parametrize("make", [Inverse, OwnWarmup, Floored, Halved, Rampup, Capped])
def test_the_schedule_of_a_subclass_is_its_own_curve(make):
    scheduler = stepped(make(sgd()), 2)
    assert scheduler.schedule.over(5).values().tolist() == close(CURVES[make])
    assert trace(scheduler, 2) == close(CURVES[make][2:])


def test_the_schedule_of_a_subclass_is_a_value():
    scheduler = Inverse(sgd())
    schedule = pickle.loads(pickle.dumps(scheduler.schedule))
    scheduler.timescale = 99
    assert (repr(schedule), schedule.over()(4)) == ("lrkit.custom(Inverse)", 0.125)


@pytest.mark.parametrize("make", [Counting, Halving, Recurrence, Cooling])
def test_a_rate_that_depends_on_history_has_no_schedule(make):
    with pytest.raises(ScheduleError, match="depends on more than the position"):
        make(sgd()).schedule.over(5).values()


@each_order
def test_an_edit_in_the_code_wins_over_the_state(order):
    states = checkpoint(stepped(Inverse(sgd()), 4))
    with pytest.warns(ScheduleWarning, match="timescale is 1 in the code and was 2"):
        assert rates(resume(lambda optimizer: Inverse(optimizer, 1), states, order))[0] == 1 / 16
    states = checkpoint(stepped(Cooling(sgd()), 4))
    with pytest.warns(ScheduleWarning, match="scale is 4 in the code and was 1"):
        assert rates(resume(lambda optimizer: Cooling(optimizer, 4), states, order))[0] == 2


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("soundstorm", {"peak_lr": 0.3, "total_steps": 20}),
        ("exponential", {"total_iters": 20}),
        ("captioning_cosine", {"num_cycles": 2}),
        ("poly", {"max_iter": 20}),
        ("drops", {"milestones": [1]}),
        ("titok", {"num_training_steps": 20}),
        ("dptnet", {"exp_max": 0.1}),
    ],
)
def test_a_changed_attribute_applies_and_survives_a_restart(name, changes):
    case = CASES[name]
    scheduler = stepped(case.build(sgd()), 4)
    vars(scheduler).update(changes)
    assert rates(stepped(scheduler, 1)) == close(case.expected(5, **changes))
    resumed = stepped(resume(case.build, checkpoint(scheduler)), 2)
    assert rates(resumed) == close(case.expected(7, **changes))
    assert resumed.schedule.over()(7) == close(rates(resumed)[0])


def test_a_state_is_a_snapshot():
    scheduler = stepped(Halving(sgd()), 1)
    state = scheduler.state_dict()
    stepped(scheduler, 1).load_state_dict(state)
    stepped(scheduler, 1)
    assert state["seen"] == [1.0, 0.5]


def test_a_subclass_may_use_our_names_and_hold_anything():
    class Table(asteroid.BaseScheduler):
        def __init__(self, optimizer):
            super().__init__(optimizer)
            self.schedule, self.last_epoch = [0.5, 0.25], 7
            self.model, self.lock = torch.nn.Linear(1, 1), threading.Lock()

        def _get_lr(self):
            return self.schedule[self.step_num - 1]

    scheduler = Table(sgd())
    assert scheduler.as_tensor(stop=2).tolist() == trace(scheduler, 2)[1:] == [0.5, 0.25]
    assert "model" not in scheduler.state_dict()


def test_the_bases_ask_for_their_method():
    with pytest.raises(NotImplementedError, match="_get_lr"):
        asteroid.BaseScheduler(sgd()).step()
    with pytest.raises(NotImplementedError, match="get_main_ratio"):
        stepped(encodec.WarmupLrScheduler(sgd(), warmup_iter=2), 2)


def test_as_tensor_shows_a_stateful_subclass_every_step_on_a_copy():
    scheduler = stepped(Halving(sgd()), 1)
    assert scheduler.as_tensor(2, 4).tolist() == [1 / 8, 1 / 16]
    assert trace(scheduler, 1) == [1 / 2, 1 / 4]
