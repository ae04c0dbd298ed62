"""The run changes under the scheduler: its length, its groups, its peak, or what was saved."""

import copy
import io
import pickle
import pickletools
import re
from fractions import Fraction
from types import SimpleNamespace

import pytest
import torch
from pytest import approx
from torch.optim import lr_scheduler
from training.loops import S, group, rate_of_s, rates, sgd, started, train

import lrkit
from lrkit import Plateau, ScheduleError, Scheduler, ScheduleWarning

ORDERS = ["optimizer first", "scheduler first"]


def only_warning(seen):
    assert len(seen) == 1, [str(each.message) for each in seen]
    return str(seen[0].message)


# The length.


def test_training_on_at_a_rate_of_0_is_one_warning():
    optimizer, scheduler = started(200)
    with pytest.warns(ScheduleWarning, match="ended after 100 updates.*learned nothing") as seen:
        train(optimizer, scheduler, 500)
    only_warning(seen)


def test_a_schedule_that_ends_before_its_run_is_that_warning_too():
    with pytest.warns(ScheduleWarning, match="ended after 30 updates"):
        started(70, schedule=lrkit.linear(length=30), steps=1000)


@pytest.mark.parametrize(
    "schedule",
    [
        lrkit.cosine(end="1%"),
        lrkit.chain(lrkit.hold(300, level=0), lrkit.ramp(10, end="100%")),
        [lrkit.linear(), lrkit.constant()],
    ],
)
def test_a_floor_a_late_start_and_one_frozen_group_are_no_waste(schedule):
    steps = 400 if "hold" in repr(schedule) else 10
    assert started(250, 0.1, 0.1, schedule=schedule, steps=steps)[1].position == 250


@pytest.mark.parametrize(
    ("schedule", "before", "after"),
    [
        (
            lrkit.multistep(milestones=["5 epochs"]),
            {"steps_per_epoch": 10},
            {"steps_per_epoch": 20},
        ),
        (lrkit.cosine(warmup="2 epochs"), {"steps_per_epoch": 10}, {"steps_per_epoch": 7}),
        (lrkit.linear(peak=0.3), {"steps_per_epoch": 10}, {"steps_per_epoch": 30}),
        (lrkit.ramp(end="10%"), {"steps_per_epoch": 10}, {"steps_per_epoch": 30}),
        (S * lrkit.custom(lambda t: 0.5), {"steps_per_epoch": 10}, {"steps_per_epoch": 30}),
    ],
)
def test_the_advice_against_a_jump_works_when_pasted(schedule, before, after):
    def build(written, sizes):
        return Scheduler(sgd(0.1, 0.01), written, epochs=20, **sizes)

    old = build(schedule, before)
    old.seek(80)
    with pytest.warns(ScheduleWarning, match="jumps") as seen:
        build(schedule, after).load_state_dict(old.state_dict())
    advised = build(eval(re.search(r"lrkit\.chain\(.*\)\)", only_warning(seen))[0]), after)
    advised.load_state_dict(old.state_dict())
    assert advised.get_last_lr() == approx(old.get_last_lr())


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (lrkit.multistep(milestones=["3 epochs"], warmup=16), [0.1] * 5 + [0.01] * 5),
        (lrkit.staircase(every="1 epoch", factor=0.5), [0.025] * 5 + [0.0125] * 5),
        (lrkit.wsd(decay="1 epoch"), [0.1] * 6 + [0.08, 0.06, 0.04, 0.02]),
        (lrkit.constant(warmup="3 epochs"), [0.1 * min(2 + t / 5, 3) / 3 for t in range(10)]),
    ],
)
def test_epochs_keep_their_meaning_when_they_get_shorter(schedule, expected):
    """Two epochs of 10 updates, and then two of 5."""
    optimizer, scheduler = started(0, schedule=schedule, steps=40, steps_per_epoch=10)
    past = [rate for (rate,) in train(optimizer, scheduler, 20)]
    scheduler._resize(steps=30, steps_per_epoch=5, epochs_done=Fraction(2))
    resumed = started(0, schedule=schedule, steps=30, steps_per_epoch=5)
    resumed[1].load_state_dict(scheduler.state_dict())
    assert scheduler.curve.values() == approx(past + expected)
    assert [rate for (rate,) in train(*resumed, 10)] == approx(expected)


def test_a_new_length_in_mid_run_is_one_warning_about_the_jump():
    optimizer, scheduler = started(55)
    with pytest.warns(ScheduleWarning, match="jumps from 0.05.*from 100 to 190") as seen:
        scheduler._resize(steps=190)
    only_warning(seen)
    assert train(optimizer, scheduler, 1) == [approx([0.075])]


def test_a_held_warning_is_dropped_if_the_length_turns_out_right():
    _, scheduler = started(0, steps=70)
    scheduler._hold_warnings()
    scheduler.load_state_dict(started(55)[1].state_dict())
    scheduler._resize(steps=100)
    scheduler._release_warnings()
    assert scheduler.get_last_lr() == [0.05]


# Groups and peaks.


def test_the_first_update_of_an_added_group_is_scheduled():
    optimizer, scheduler = started(5, weight_decay=lrkit.hold(level=0.5), guards=False)
    optimizer.add_param_group(added := group(lr=0.4))
    assert scheduler.get_last_lr() == [0.05, 0.2]
    optimizer.step()
    assert added["params"][0].tolist() == approx([1 - 0.2 * 1.5] * 2)


def test_saving_changes_nothing():
    optimizer, scheduler = started(5)
    optimizer.add_param_group(group(lr=0.4))
    before = copy.deepcopy(optimizer.state_dict()), scheduler.current(), scheduler.get_last_lr()
    scheduler.state_dict()
    pickle.dumps(scheduler)
    assert (optimizer.state_dict(), scheduler.current(), scheduler.get_last_lr()) == before


@pytest.mark.parametrize("updates", [0, 5])
def test_a_group_that_copies_the_current_rate_goes_along_with_its_model(updates):
    optimizer, scheduler = started(updates)
    optimizer.add_param_group(group(lr=optimizer.param_groups[0]["lr"]))
    assert train(optimizer, scheduler, 11 - updates)[-1] == [0.1, 0.1]


@pytest.mark.parametrize("share", [0.1, 0.25, 2])
def test_a_group_at_a_share_of_the_current_rate_keeps_that_share(share):
    optimizer, scheduler = started(40)
    optimizer.add_param_group(group(lr=optimizer.param_groups[0]["lr"] * share))
    assert train(optimizer, scheduler, 16)[-1] == approx([0.05, 0.05 * share])


def test_a_round_tenth_of_the_current_rate_may_have_been_typed_and_is_a_warning():
    optimizer, scheduler = started(55)
    optimizer.add_param_group(group(lr=optimizer.param_groups[0]["lr"] / 10))
    with pytest.warns(ScheduleWarning, match=r"a tenth of the current rate.*lr=0\.01\.") as seen:
        train(optimizer, scheduler, 5)
    only_warning(seen)


def test_a_group_added_at_0_is_a_warning():
    optimizer, scheduler = started(0)
    optimizer.add_param_group(group(lr=optimizer.param_groups[0]["lr"] / 10))
    with pytest.warns(ScheduleWarning, match="group 1 was added with a learning rate of 0") as seen:
        train(optimizer, scheduler, 5)
    only_warning(seen)


def test_groups_may_name_one_that_comes_later():
    optimizer = torch.optim.SGD([group(name="layer4")], lr=0.1)
    scheduler = Scheduler(optimizer, S, steps=100, groups={"layer3": lrkit.constant()})
    train(optimizer, scheduler, 55)
    optimizer.add_param_group(group(name="layer3", lr=0.02))
    assert train(optimizer, scheduler, 45)[-1] == approx([rate_of_s(99), 0.02])


@pytest.mark.parametrize(("typed", "updates"), [("bakcbone", 0), ("Backbone", 0), ("trunk", 100)])
def test_a_name_that_no_group_has_is_a_warning_at_once_or_at_the_end(typed, updates):
    optimizer = torch.optim.SGD([group(name="backbone")], lr=0.1)
    with pytest.warns(ScheduleWarning, match="no group's name.*backbone") as seen:
        train(optimizer, Scheduler(optimizer, S, steps=100, groups={typed: S}), updates)
    only_warning(seen)


def test_a_reused_optimizer_takes_a_new_rate_and_keeps_an_old_one():
    optimizer, _ = started(100, 0.1, 0.2)
    optimizer.param_groups[0]["lr"] = 0.01
    assert train(optimizer, Scheduler(optimizer, S, steps=100), 11)[-1] == [0.01, 0.2]


def test_a_rate_that_may_be_new_or_left_by_torch_is_a_warning():
    optimizer = sgd()
    train(optimizer, lr_scheduler.StepLR(optimizer, 2), 3)
    optimizer.param_groups[0]["lr"] = 0.003
    with pytest.warns(ScheduleWarning, match="lr was 0.003.*peak=") as seen:
        train(optimizer, Scheduler(optimizer, lrkit.constant()), 3)
    only_warning(seen)
    assert train(optimizer, Scheduler(optimizer, lrkit.constant(peak=0.003)), 1) == [[0.003]]


def test_a_peak_that_is_the_optimizers_own_rate_rescales_nothing():
    optimizer = torch.optim.SGD([group(), group(lr=16e-4)], lr=1e-4)
    config = {"stage": "sft", "learning_rate": 1e-4, "lr_scheduler_type": "cosine"}
    assert Scheduler(optimizer, lrkit.load(config), steps=9).get_last_lr() == approx([1e-4, 16e-4])


def test_a_peak_that_is_only_a_small_groups_rate_is_a_warning():
    with pytest.warns(ScheduleWarning, match="16 times lower.*lr=0.0001"):
        optimizer, _ = started(0, 1e-4, 16e-4, schedule=lrkit.cosine(peak=1e-4))
    assert rates(optimizer) == approx([1e-4 / 16, 1e-4])


def test_an_optimizer_with_a_schedule_of_its_own_is_refused():
    optimizer = sgd()
    optimizer.param_groups[0].update(lr=None, relative_step=True)  # as Adafactor is by default
    with pytest.raises(ScheduleError, match="relative_step=False"):
        Scheduler(optimizer, S, steps=100)


# Only the optimizer's state was saved. The state machine has the cases that come out right.


def from_the_optimizer(old, new, order, position, schedule=S, **keywords):
    state = copy.deepcopy(old.state_dict())
    if order == "optimizer first":
        new.load_state_dict(state)
    scheduler = Scheduler(new, schedule, steps=100, **keywords)
    if order == "scheduler first":
        new.load_state_dict(state)
    if position is not None:
        scheduler.seek(position)
    return train(new, scheduler, 3)[0]


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(
    ("rate", "position", "message"),
    [
        (0.3, 55, "lr is 0.3 in the code"),
        (0.1, None, r"starts anew at 0\..*seek\(position\)"),
        (0.1, 5500, "saved with lr=0.05, but at position 5500 the schedule gives 0"),
    ],
)
def test_what_the_curve_does_not_explain_is_one_warning(order, rate, position, message):
    with pytest.warns(ScheduleWarning, match=message) as seen:
        from_the_optimizer(started(55)[0], torch.optim.SGD([group()], lr=rate), order, position)
    only_warning(seen)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("position", [0, 54, 56])
def test_a_fresh_start_and_a_checkpoint_before_the_step_are_silent(order, position):
    assert from_the_optimizer(started(55)[0], sgd(), order, position) == approx(
        [rate_of_s(position)]
    )


@pytest.mark.parametrize("order", ORDERS)
def test_a_change_of_course_that_is_lost_is_a_warning(order):
    optimizer, scheduler = started(55)
    scheduler.cool_down(10)
    train(optimizer, scheduler, 5)
    with pytest.warns(ScheduleWarning, match="state_dict"):
        from_the_optimizer(optimizer, sgd(), order, 60)


def test_the_base_of_a_weight_decay_is_worked_out_from_its_value():
    def build():
        return torch.optim.SGD([group(weight_decay=0.04), group(weight_decay=0.01)], lr=0.1)

    old, new, decay = build(), build(), lrkit.cosine(end=0.4)
    scheduler = Scheduler(old, S, steps=100, weight_decay=decay)
    train(old, scheduler, 55)
    from_the_optimizer(old, new, "optimizer first", 55, weight_decay=decay)
    train(old, scheduler, 3)
    assert rates(new, "weight_decay") == approx(rates(old, "weight_decay"), rel=1e-12)


def test_a_load_of_the_optimizers_own_state_says_nothing_about_a_checkpoint():
    optimizer, scheduler = started(0)
    optimizer.load_state_dict(optimizer.state_dict())  # as accelerator.prepare() does
    scheduler.seek(55)
    assert train(optimizer, scheduler, 1) == [[0.05]]


def test_a_loop_may_catch_up_by_stepping():
    optimizer, scheduler = started(0)
    optimizer.load_state_dict(started(55)[0].state_dict())
    for _ in range(55):
        scheduler.step()
    assert train(optimizer, scheduler, 1) == [[0.05]]


def test_going_back_to_better_weights_keeps_the_cuts():
    optimizer, scheduler = started(5, schedule=lrkit.constant(), plateau=Plateau(patience=0))
    best = copy.deepcopy(optimizer.state_dict())
    for metric in 1, 2:
        scheduler.observe(metric)
    optimizer.load_state_dict(best)
    assert train(optimizer, scheduler, 2) == [approx([0.01])] * 2


# Plateaus.


@pytest.mark.parametrize(("mode", "gain"), [("min", -1), ("max", 1)])
def test_a_negative_metric_must_improve_as_much_as_a_positive_one(mode, gain):
    _, scheduler = started(0, schedule=lrkit.constant(), plateau=Plateau(patience=0, mode=mode))
    for metric in -5, -5 + gain * 1e-3, -5 + gain * 1.1e-3:
        scheduler.observe(metric)
    assert scheduler.get_last_lr() == approx([0.01])


def test_a_rising_factor_is_no_warmup_while_the_rate_falls():
    schedule = S * lrkit.knots({0: 0.999, "100%": 1})
    _, scheduler = started(55, schedule=schedule, plateau=Plateau(patience=0))
    for metric in 1, 2:
        scheduler.observe(metric)
    assert scheduler.get_last_lr() == approx([0.005], rel=1e-3)


def test_the_state_says_whether_the_last_update_was_validated():
    _, scheduler = started(30, plateau=Plateau())
    before = scheduler.state_dict()
    scheduler.observe(1.0)
    for state, observed_at in (scheduler.state_dict(), 30), (before, None):
        scheduler.load_state_dict(state)
        assert scheduler._observed_at == observed_at


# What is stored.


@pytest.mark.skipif(torch.__version__ < "2.4", reason="torch has no list of safe functions")
def test_a_schedule_and_a_rule_load_with_weights_only():
    ported = lrkit.load({"stage": "sft", "learning_rate": 0.1, "warmup_ratio": 0.07})
    stored = [lrkit.chain(S.until(5), lrkit.knots({0: 1, 9: 0}) * 2), ported, Plateau(patience=3)]
    torch.save(stored, file := io.BytesIO())
    file.seek(0)
    assert torch.load(file, weights_only=True) == stored


def test_a_pickle_names_three_things_of_ours():
    _, scheduler = started(30, plateau=Plateau(), momentum=lrkit.hold(level=0.9))
    scheduler.drive(SimpleNamespace(beta=1.0), "beta", S)
    scheduler.cool_down(10)
    operations = pickletools.genops(pickle.dumps(scheduler, protocol=2))
    names = {name for code, name, _ in operations if code.name == "GLOBAL" and "lrkit" in name}
    assert {name.split()[1] for name in names} == {"Scheduler", "Plateau", "_rebuild"}


def test_a_step_after_last_epoch_was_rewound_goes_to_the_start():
    optimizer, scheduler = started(55)
    scheduler.last_epoch = -1
    scheduler.step()
    assert train(optimizer, scheduler, 2) == [[0], approx([0.01])]


def test_a_load_writes_after_a_loop_has_rewound_last_epoch():
    optimizer, scheduler = started(0)
    scheduler.last_epoch = -1
    scheduler.load_state_dict(started(55)[1].state_dict())
    assert rates(optimizer) == [0.05]
