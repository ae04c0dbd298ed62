"""Optimizers inside optimizers, schedulers inside wrappers, and the hooks that see through them."""

import copy
import sys
import types

import pytest
import torch
from pytest import approx
from training.loops import S, group, rate_of_s, rates, sgd, started, train

import lrkit
from lrkit import ScheduleError, Scheduler
from lrkit.training.hooks import hooks_of
from lrkit.training.pace import Pace, PaceFault, PaceKind


class SharpnessAware(torch.optim.Optimizer):
    """It shares its groups with the optimizer inside, and its own `step` is never called."""

    def __init__(self):
        super().__init__([group()], {"lr": 0.1})
        self.base_optimizer = torch.optim.SGD(self.param_groups, lr=0.1)
        self.param_groups = self.base_optimizer.param_groups
        self.inner = [self.base_optimizer]

    def update(self):
        self.base_optimizer.step()


class Nested(SharpnessAware):
    def step(self):
        self.base_optimizer.step()

    def update(self):
        self.step()


class Lookahead(torch.optim.Optimizer):
    """It skips torch's constructor, and loads into the optimizer inside."""

    def __init__(self):
        self._base_optimizer = sgd()
        self.inner = [self._base_optimizer]
        self.param_groups, self.update = self.inner[0].param_groups, self.inner[0].step
        self.state_dict, self.load_state_dict = (
            self.inner[0].state_dict,
            self.inner[0].load_state_dict,
        )


class Several:
    """No `Optimizer` at all: the groups of two in one list."""

    def __init__(self):
        self.inner = [sgd(), sgd()]
        self.param_groups = [each for inner in self.inner for each in inner.param_groups]

    def update(self):
        for inner in self.inner:
            inner.step()

    def state_dict(self):
        return [inner.state_dict() for inner in self.inner]

    def load_state_dict(self, states):
        for inner, state in zip(self.inner, states, strict=True):
            inner.load_state_dict(state)


WRAPPERS = [SharpnessAware, Nested, Lookahead, Several]


def run(wrapper, scheduler, updates):
    """The rate that each optimizer inside had at the last update."""
    for _ in range(updates):
        wrapper.update()
        used = [rate for inner in wrapper.inner for rate in rates(inner)]
        scheduler.step()
    return used


@pytest.mark.parametrize("kind", WRAPPERS)
def test_the_guards_see_the_updates_inside(kind):
    wrapper = kind()
    scheduler = Scheduler(wrapper, S, steps=100)
    run(wrapper, scheduler, 30)
    assert hooks_of(wrapper).updates == 30
    with pytest.raises(ScheduleError, match="does not move"):
        for _ in range(31):
            wrapper.update()


@pytest.mark.parametrize("with_state", [True, False])
@pytest.mark.parametrize("loaded_first", [True, False])
@pytest.mark.parametrize("kind", WRAPPERS)
def test_the_rate_still_reaches_the_update_after_a_load(kind, loaded_first, with_state):
    old, new = kind(), kind()
    run(old, saved := Scheduler(old, S, steps=100), 30)
    if loaded_first:
        new.load_state_dict(copy.deepcopy(old.state_dict()))
    scheduler = Scheduler(new, S, steps=100)
    if not loaded_first:
        new.load_state_dict(copy.deepcopy(old.state_dict()))
    if with_state:
        scheduler.load_state_dict(saved.state_dict())
    else:
        scheduler.seek(30)
    assert run(new, scheduler, 26) == approx([0.05] * len(new.inner))


def test_one_step_may_stand_for_many_updates_on_an_axis_of_samples():
    optimizer = sgd()
    scheduler = Scheduler(optimizer, lrkit.linear(), samples=1000)
    for _ in range(5):
        for _ in range(80):
            optimizer.step()
        scheduler.step(samples=100)
    assert rates(optimizer) == [0.05]


def in_parts(optimizer, scheduler):
    for _ in range(30):
        for _ in range(3):
            optimizer.step()
        scheduler.step()


def test_steps_that_each_show_one_group_are_one_update():
    optimizer, scheduler = started(0, 0.1, 0.2, 0.3)
    groups = optimizer.param_groups
    for _ in range(55):
        for each in groups:  # as DeepSpeed's ZeRO 1 and 2 do
            optimizer.param_groups = [each]
            optimizer.step()
            optimizer.param_groups = groups
        scheduler.step()
    assert (hooks_of(optimizer).updates, rates(optimizer)) == (55, approx([0.05, 0.1, 0.15]))


def test_only_a_step_made_by_deepspeed_may_be_part_of_an_update(monkeypatch):
    monkeypatch.setitem(sys.modules, "deepspeed.runtime.engine", types.ModuleType("engine"))
    with pytest.raises(ScheduleError, match="3 times too slowly"):
        in_parts(*started(0))
    from_deepspeed = types.FunctionType(in_parts.__code__, {"__name__": "deepspeed.runtime.zero"})
    from_deepspeed(*started(0))


@pytest.mark.parametrize(
    ("steps", "options", "fault"),
    [
        (range(99), {}, None),
        (range(0, 99, 4), {}, PaceFault(PaceKind.TOO_FAST, 44, 11)),
        ([t // 5 for t in range(99)], {}, PaceFault(PaceKind.TOO_SLOW, 3, 15)),
        ([t // 5 for t in range(99)], {"may_skip": True}, PaceFault(PaceKind.TOO_SLOW, 6, 30)),
        ([t // 5 for t in range(99)], {"in_parts": True}, None),
        ([0] * 99, {}, PaceFault(PaceKind.STUCK, 0, 30)),
    ],
)
def test_pace_needs_only_counts(steps, options, fault):
    pace = Pace()
    assert next(filter(None, (pace.update(count, **options) for count in steps)), None) == fault


def test_an_optimizer_has_one_set_of_hooks_however_many_schedulers_it_has_had():
    optimizer = sgd()
    for _ in range(5):
        Scheduler(optimizer, S, steps=100)
    assert len(optimizer._optimizer_step_pre_hooks) + len(optimizer._optimizer_step_post_hooks) == 1


@pytest.mark.filterwarnings("ignore:Please make sure to attach", "ignore::DeprecationWarning")
@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("rate", [0.1, torch.tensor(0.1)])
def test_under_ignites_wrapper_each_update_gets_its_own_values(rate, legacy):
    ignite = pytest.importorskip("ignite.engine")
    from ignite.handlers import LRScheduler

    def build():
        optimizer = torch.optim.SGD([group(), group()], lr=rate, weight_decay=0.1)
        scheduler = Scheduler(optimizer, S, steps=100, weight_decay=S)

        def update(engine, batch):
            optimizer.step()
            seen.append(rates(optimizer) + rates(optimizer, "weight_decay"))
            assert type(optimizer.param_groups[0]["lr"]) is type(rate)

        engine, handler = ignite.Engine(update), LRScheduler(scheduler, use_legacy=legacy)
        events = ignite.Events
        engine.add_event_handler(
            events.ITERATION_COMPLETED if legacy else events.ITERATION_STARTED, handler
        )
        return engine, handler

    seen = []
    engine, handler = build()
    engine.run(range(30))
    if not legacy:
        state, saved = handler.state_dict(), copy.deepcopy(handler.optimizer.state_dict())
        engine, handler = build()
        handler.optimizer.load_state_dict(saved)
        handler.load_state_dict(state)
    engine.run(range(30))
    assert seen == [approx([rate_of_s(t)] * 4) for t in range(60)]


def test_three_schedulers_in_a_sequence_share_one_base():
    optimizer = sgd()
    first, last = (Scheduler(optimizer, S, steps=100) for _ in range(2))
    between = torch.optim.lr_scheduler.ConstantLR(optimizer, 0.25, total_iters=99)
    sequence = torch.optim.lr_scheduler.SequentialLR(optimizer, [first, between, last], [30, 60])
    expected = [*map(rate_of_s, range(30)), *[0.025] * 30, *map(rate_of_s, range(30))]
    assert [rate for (rate,) in train(optimizer, sequence, 90)] == approx(expected)
