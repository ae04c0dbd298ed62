"""Only the optimizer's state was saved. The state machine has more cases that come out right."""

import copy

import pytest
import torch
from pytest import approx
from torch.distributed.checkpoint.state_dict import (
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)
from training.loops import S, adam, group, rate_of_s, rates, sgd, started, train

import lrkit
from lrkit import Plateau, ScheduleError, Scheduler, ScheduleWarning

each_order = pytest.mark.parametrize("order", ["optimizer first", "scheduler first"])


def resumed(old, new, order, position, schedule=S, **keywords):
    """The rates of the first update."""
    state = copy.deepcopy(old.state_dict())
    if order == "optimizer first":
        new.load_state_dict(state)
    scheduler = Scheduler(new, schedule, steps=100, **keywords)
    if order == "scheduler first":
        new.load_state_dict(state)
    if position is not None:
        scheduler.seek(position)
    return train(new, scheduler, 3)[0]


def trained(updates, schedule=S):
    train(optimizer := adam(), Scheduler(optimizer, schedule, steps=100), updates)
    return optimizer


@each_order
@pytest.mark.parametrize(
    ("position", "message"), [(None, r"seek\(position\)"), (5, "at position 5")]
)
def test_no_position_and_a_wrong_one_are_refused(order, position, message):
    with pytest.raises(ScheduleError, match=message):
        resumed(started(77)[0], sgd(), order, position)
    with pytest.warns(ScheduleWarning, match=message):
        used = resumed(started(77)[0], sgd(), order, position, guards=False)
    assert used == approx([rate_of_s(position or 0)])


@each_order
def test_a_flat_part_does_not_hide_that_the_optimizer_has_trained(order):
    with pytest.raises(ScheduleError, match="made 70 updates"):
        resumed(trained(70, lrkit.wsd(decay=20)), adam(), order, None, lrkit.wsd(decay=20))
    assert resumed(trained(70, lrkit.constant()), adam(), order, None, lrkit.constant()) == [0.1]


@each_order
@pytest.mark.parametrize("position", [0, 54, 56])
def test_a_fresh_start_and_a_checkpoint_before_the_step_are_silent(order, position):
    assert resumed(trained(55), adam(), order, position) == approx([rate_of_s(position)])


def with_a_first_scheduler(old, order):
    """An optimizer that has loaded the state of `old`, and has made no update since."""
    new, state = adam(), copy.deepcopy(old.state_dict())
    if order == "optimizer first":
        new.load_state_dict(state)
    first = Scheduler(new, lrkit.cosine(warmup=5), steps=100)
    if order == "scheduler first":
        new.load_state_dict(state)
    return new, first


@each_order
def test_a_second_scheduler_on_a_loaded_optimizer_needs_the_position_too(order):
    optimizer, _ = with_a_first_scheduler(trained(55), order)
    for _ in range(2):
        scheduler = Scheduler(optimizer, S, steps=100)
        with pytest.raises(ScheduleError, match="made 55 updates"):
            optimizer.step()
    scheduler.seek(55)
    assert train(optimizer, scheduler, 1) == [[0.05]]
    assert train(optimizer, Scheduler(optimizer, S, steps=100), 2) == [[0], [approx(0.01)]]


@each_order
@pytest.mark.parametrize("position", [0, 100])
def test_a_stage_that_began_anew_or_has_finished_may_be_followed_by_another(order, position):
    optimizer, first = with_a_first_scheduler(trained(100), order)
    first.seek(position)
    assert train(optimizer, Scheduler(optimizer, S, steps=100), 2) == [[0], [approx(0.01)]]


@each_order
def test_a_rate_that_is_set_for_the_second_scheduler_is_not_overruled(order):
    optimizer, _ = with_a_first_scheduler(trained(55), order)
    optimizer.param_groups[0]["lr"] = 0.02
    second = Scheduler(optimizer, S, steps=100)
    second.seek(0)
    with pytest.raises(ScheduleError, match=r"peak=0.02 or peak=0.1"):
        optimizer.step()


def test_a_second_scheduler_finds_where_a_loaded_weight_decay_began():
    def build(optimizer):
        return Scheduler(optimizer, S, steps=100, weight_decay=lrkit.linear(end=0.4))

    old, new = (torch.optim.AdamW([group(weight_decay=0.2)], lr=0.1) for _ in range(2))
    train(old, build(old), 50)
    new.load_state_dict(copy.deepcopy(old.state_dict()))
    build(new).seek(50)
    (second := build(new)).seek(50)
    train(new, second, 25)
    assert rates(new, "weight_decay") == approx([0.35])


def test_an_edited_rate_wins_or_is_asked_about():
    with pytest.warns(ScheduleWarning, match=r"now the code's 0\.3"):
        assert resumed(trained(55), adam(0.3), "scheduler first", 55) == approx([0.15])
    with pytest.raises(ScheduleError, match=r"peak=0.3 or peak=0.1"):
        resumed(trained(55), adam(0.3), "optimizer first", 55)


def test_a_rate_that_is_set_after_the_load_is_not_overruled():
    (optimizer := trained(100)).param_groups[0]["lr"] = 0.003
    with pytest.raises(ScheduleError, match=r"peak=0\.003"):
        resumed(optimizer, adam(), "optimizer first", 0)


@each_order
def test_a_run_that_was_scheduled_by_hand_or_not_at_all_goes_on(order):
    by_hand, flat = adam(), adam()
    for t in range(55):
        by_hand.param_groups[0]["lr"] = rate_of_s(t)
        by_hand.step()
        flat.step()
    for old in by_hand, flat:
        assert resumed(old, adam(), order, 55) == approx([0.05])
        with pytest.raises(ScheduleError, match="seek"):
            resumed(old, adam(), order, None)


@each_order
def test_a_change_of_course_that_is_lost_is_refused(order):
    optimizer, scheduler = started(55)
    scheduler.cool_down(10)
    train(optimizer, scheduler, 5)
    with pytest.raises(ScheduleError, match="scheduler's state"):
        resumed(optimizer, sgd(), order, 60)


def test_the_base_of_a_weight_decay_is_worked_out_from_its_value_or_asked_for():
    def build():
        return torch.optim.SGD([group(weight_decay=0.04), group()], lr=0.1, weight_decay=0.01)

    old, new, decay = build(), build(), lrkit.cosine(end=0.4)
    scheduler = Scheduler(old, S, steps=100, weight_decay=decay)
    train(old, scheduler, 55)
    resumed(old, new, "optimizer first", 55, weight_decay=decay)
    train(old, scheduler, 3)
    assert rates(new, "weight_decay") == approx(rates(old, "weight_decay"), rel=1e-12)

    late = lrkit.chain(lrkit.hold(10, level=0), lrkit.hold(level="100%"))
    train(old := build(), Scheduler(old, S, steps=100, weight_decay=late), 5)
    with pytest.raises(ScheduleError, match="what weight_decay was"):
        resumed(old, build(), "optimizer first", 5, weight_decay=late)


def test_a_load_of_the_optimizers_own_state_says_nothing_about_a_checkpoint():
    optimizer, scheduler = started(0)
    optimizer.load_state_dict(optimizer.state_dict())  # as accelerator.prepare() does
    scheduler.seek(55)
    assert train(optimizer, scheduler, 1) == [[0.05]]


def test_a_loop_may_catch_up_by_stepping():
    scheduler = Scheduler(optimizer := adam(), S, steps=100)
    optimizer.load_state_dict(trained(55).state_dict())
    for _ in range(55):
        scheduler.step()
    assert train(optimizer, scheduler, 1) == [[0.05]]


def test_updates_that_run_no_hooks_do_not_hide_a_missing_position():
    scheduler = Scheduler(optimizer := adam(), S, steps=100)
    optimizer.load_state_dict(trained(55).state_dict())
    with pytest.raises(ScheduleError):
        for _ in range(2):
            type(optimizer).step.__wrapped__(optimizer)  # as a compiled step is
            scheduler.step()


def test_going_back_to_better_weights_keeps_the_cuts():
    optimizer, scheduler = started(5, schedule=lrkit.constant(), plateau=Plateau(patience=0))
    best = copy.deepcopy(optimizer.state_dict())
    for metric in 1, 2:
        scheduler.observe(metric)
    optimizer.load_state_dict(best)
    assert train(optimizer, scheduler, 2) == [approx([0.01])] * 2


@pytest.mark.parametrize("start", [0, "10%"])
def test_a_distributed_checkpointers_step_does_not_start_the_run(start):
    def build():
        model = torch.nn.Linear(2, 1)
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.1)
        schedule = lrkit.linear(warmup=10, start=start)
        return model, optimizer, Scheduler(optimizer, schedule, steps=100)

    model, optimizer, scheduler = build()
    model(torch.ones(2)).backward()
    train(optimizer, scheduler, 55)
    saved = copy.deepcopy(get_optimizer_state_dict(model, optimizer))
    model, optimizer, scheduler = build()
    set_optimizer_state_dict(model, optimizer, optim_state_dict=saved)
    with pytest.raises(ScheduleError, match="made 55 updates"):
        optimizer.step()
    scheduler.seek(55)
    assert train(optimizer, scheduler, 1) == [[0.05]]


def test_a_load_that_runs_no_hooks_is_no_other_writer():
    class OwnLoad(torch.optim.SGD):  # as bitsandbytes' optimizers are
        def load_state_dict(self, saved):
            pairs = zip(self.param_groups, saved["param_groups"], strict=True)
            self.param_groups = [new | {"params": old["params"]} for old, new in pairs]

    optimizer = OwnLoad([group()], lr=0.1)
    (scheduler := Scheduler(optimizer, S, steps=100)).seek(55)
    optimizer.load_state_dict(started(54)[0].state_dict())
    optimizer.step()
    assert rates(optimizer) == [0.05]
    scheduler.step()


def test_an_initial_lr_from_the_code_is_no_sign_of_an_earlier_run():
    optimizer = torch.optim.Adam([group(lr=0.1, initial_lr=0.1)])
    assert train(optimizer, Scheduler(optimizer, S, steps=100), 6)[-1] == [0.05]
