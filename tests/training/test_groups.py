"""A peak is stated or certain: groups that come and go, and optimizers that were used before."""

import copy
import pickle

import pytest
import torch
from pytest import approx
from torch.optim import lr_scheduler
from training.loops import S, group, rate_of_s, rates, sgd, started, train

import lrkit
from lrkit import ScheduleError, Scheduler, ScheduleWarning

KINDS = pytest.mark.parametrize("kind", [float, torch.tensor])


def with_rates(kind, updates, schedule=S):
    optimizer = torch.optim.SGD([group()], lr=kind(0.1), foreach=False)
    scheduler = Scheduler(optimizer, schedule, steps=100)
    train(optimizer, scheduler, updates)
    return optimizer, scheduler


def test_the_first_update_of_an_added_group_is_scheduled_also_late_in_a_run():
    decay = lrkit.hold(level=0.5)
    optimizer, scheduler = started(550, steps=1000, schedule=lrkit.linear(), weight_decay=decay)
    optimizer.add_param_group(added := group(lr=0.4))
    assert scheduler.get_last_lr() == approx([0.045, 0.18])
    optimizer.step()
    assert added["params"][0].tolist() == approx([1 - 0.18 * 1.5] * 2)


def test_saving_changes_nothing():
    optimizer, scheduler = started(5)
    optimizer.add_param_group(group(lr=0.4))
    before = copy.deepcopy(optimizer.state_dict()), scheduler.current(), scheduler.get_last_lr()
    scheduler.state_dict()
    pickle.dumps(scheduler)
    assert (optimizer.state_dict(), scheduler.current(), scheduler.get_last_lr()) == before


@KINDS
@pytest.mark.parametrize("updates", [0, 5])
def test_a_group_that_copies_the_current_rate_goes_along_with_its_model(kind, updates):
    optimizer, scheduler = with_rates(kind, updates)
    optimizer.add_param_group(group(lr=optimizer.param_groups[0]["lr"]))
    assert train(optimizer, scheduler, 11 - updates)[-1] == approx([0.1, 0.1])


@KINDS
@pytest.mark.parametrize("share", [0.1, 0.25, 1 / 3, 2, 0.9**7, 1 / 2.6**3])
def test_a_rate_that_was_plainly_computed_from_the_current_one_keeps_that_share(kind, share):
    optimizer, scheduler = with_rates(kind, 41)
    optimizer.add_param_group(group(lr=optimizer.param_groups[0]["lr"] * share))
    assert train(optimizer, scheduler, 15)[-1] == approx([0.05, 0.05 * share])


@KINDS
@pytest.mark.parametrize(
    ("updates", "rate"),
    [(41, 0.02), (41, 0.1 / 3), (41, 0.1 * 0.9**7), (55, 0.5), (10, 0.01), (10, 0.1 / 7**0.5)],
)
def test_any_other_rate_is_the_groups_peak(kind, updates, rate):
    optimizer, scheduler = with_rates(kind, updates)
    optimizer.add_param_group(group(lr=kind(rate)))
    train(optimizer, scheduler, 55 - updates)
    assert scheduler.get_last_lr() == approx([0.05, rate / 2])


@KINDS
def test_a_rate_that_may_have_been_computed_from_either_is_refused(kind):
    optimizer, scheduler = with_rates(kind, 41)
    optimizer.add_param_group(group(lr=optimizer.param_groups[0]["lr"] / 7**0.5))
    with pytest.raises(lrkit.ScheduleError, match=r"initial_lr=0\.037796"):
        train(optimizer, scheduler, 1)


def test_a_layerwise_rate_is_no_share_of_a_stair():
    stairs = lrkit.multistep(milestones=[30])
    optimizer, scheduler = started(40, *(0.1 * 0.75**k for k in range(3)), schedule=stairs)
    optimizer.add_param_group(group(lr=0.1 * 0.75**3))
    assert train(optimizer, scheduler, 2)[1][-1] == approx(0.01 * 0.75**3)


@KINDS
@pytest.mark.parametrize(("updates", "fix"), [(55, "initial_lr=0.005 .*=0.01 "), (0, "initial_lr")])
def test_a_rate_with_two_readings_is_refused_before_its_first_update(kind, updates, fix):
    optimizer, scheduler = with_rates(kind, updates)
    optimizer.add_param_group(added := group(lr=optimizer.param_groups[0]["lr"] / 10))
    with pytest.raises(ScheduleError, match=fix):
        optimizer.step()
    assert added["params"][0].tolist() == [1, 1]

    optimizer, scheduler = with_rates(kind, updates)
    optimizer.add_param_group(group(lr=optimizer.param_groups[0]["lr"] / 10, initial_lr=0.01))
    train(optimizer, scheduler, 55 - updates)
    assert scheduler.get_last_lr() == approx([0.05, 0.005])


def test_under_a_stated_peak_an_added_rate_is_a_peak_and_the_default_goes_along():
    optimizer, scheduler = started(3, schedule=lrkit.constant(peak=1e-3))
    optimizer.add_param_group(group(lr=1e-4))
    optimizer.add_param_group(group())
    assert train(optimizer, scheduler, 2)[1] == approx([1e-3, 1e-4, 1e-3])


def test_a_copy_of_a_group_gets_the_rate_that_it_is_given():
    optimizer, scheduler = started(3, schedule=lrkit.constant())
    optimizer.add_param_group(optimizer.param_groups[0] | group(lr=0.003))
    assert train(optimizer, scheduler, 2)[1] == approx([0.1, 0.003])


def test_a_weight_decay_is_read_by_the_same_rule():
    optimizer = torch.optim.SGD([group()], lr=0.1, weight_decay=0.04)
    scheduler = Scheduler(optimizer, S, steps=100, weight_decay=lrkit.linear(end=0.4))
    train(optimizer, scheduler, 50)
    for decay in optimizer.param_groups[0]["weight_decay"], 0, 0.03:
        optimizer.add_param_group(group(weight_decay=decay))
    train(optimizer, scheduler, 50)
    assert rates(optimizer, "weight_decay") == approx([0.4, 0.4, 0, 0.3])


@pytest.mark.parametrize("removed", range(3))
def test_the_other_groups_keep_their_curves_when_one_is_removed(removed):
    optimizer, scheduler = started(30, 0.1, 0.02, 0.3, schedule=[S, S, lrkit.constant()])
    del optimizer.param_groups[removed]
    expected = [0.05, 0.01, 0.3]
    del expected[removed]
    assert train(optimizer, scheduler, 26)[-1] == approx(expected)


def test_groups_may_name_one_that_comes_later():
    optimizer = torch.optim.SGD([group(name="layer4")], lr=0.1)
    scheduler = Scheduler(optimizer, S, steps=100, groups={"layer3": lrkit.constant()})
    train(optimizer, scheduler, 55)
    optimizer.add_param_group(group(name="layer3", lr=0.2))
    assert train(optimizer, scheduler, 45)[-1] == approx([rate_of_s(99), 0.2])


def test_a_misspelt_name_is_refused_and_one_that_never_comes_is_noted():
    optimizer = torch.optim.SGD([group(name="backbone")], lr=0.1)
    for typed in "bakcbone", "Backbone", "backbon":
        with pytest.raises(ScheduleError, match=r"no group's name.*backbone"):
            Scheduler(optimizer, S, steps=100, groups={typed: S})
    scheduler = Scheduler(optimizer, S, steps=500, groups={"trunk": S})
    with pytest.warns(ScheduleWarning, match="no group's name in the whole run"):
        train(optimizer, scheduler, 500)
    assert [fault.code for fault in scheduler.faults] == ["unknown-group"]


def test_a_reused_optimizer_takes_a_new_rate_and_keeps_an_old_one():
    optimizer, _ = started(100, 0.1, 0.2)
    optimizer.param_groups[0]["lr"] = 0.01
    assert train(optimizer, Scheduler(optimizer, S, steps=100), 11)[-1] == [0.01, 0.2]


def after_torchs_decay_and_a_new_rate():
    optimizer = sgd()
    train(optimizer, lr_scheduler.StepLR(optimizer, 2), 3)
    optimizer.param_groups[0]["lr"] = 0.003
    return optimizer


def after_a_stated_peak():
    optimizer = torch.optim.AdamW([group()])
    train(optimizer, Scheduler(optimizer, lrkit.constant(peak=1e-5)), 3)
    return optimizer


def after_an_unused_cycle(**options):
    optimizer = torch.optim.SGD([group()], lr=0.1, momentum=0.9)
    lr_scheduler.CyclicLR(optimizer, 1e-4, 0.1, **options)
    return optimizer


@pytest.mark.parametrize(
    "used",
    [
        after_torchs_decay_and_a_new_rate,
        after_a_stated_peak,
        after_an_unused_cycle,
        lambda: after_an_unused_cycle(cycle_momentum=False),
    ],
)
def test_rates_that_disagree_ask_for_a_peak(used):
    with pytest.raises(ScheduleError, match="peak="):
        train(optimizer := used(), Scheduler(optimizer, lrkit.linear(), steps=9), 1)
    scheduler = Scheduler(optimizer := used(), lrkit.linear(peak=0.003), steps=9)
    assert train(optimizer, scheduler, 1) == [[0.003]]


def test_an_unused_one_cycle_leaves_no_trace_but_still_works_in_a_sequence():
    def build():
        optimizer = torch.optim.SGD([group()], lr=0.1, momentum=0.5)
        return optimizer, lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=20)

    optimizer, _ = build()
    assert train(optimizer, Scheduler(optimizer, lrkit.constant()), 1) == [[0.1]]
    assert rates(optimizer, "momentum") == [0.5] and "max_lr" not in optimizer.param_groups[0]

    optimizer, cycle = build()
    both = lr_scheduler.SequentialLR(optimizer, [cycle, Scheduler(optimizer, S, steps=100)], [10])
    expected = train(*build(), 10) + [[rate_of_s(t)] for t in range(20)]
    assert train(optimizer, both, 30) == [approx(each) for each in expected]


@pytest.mark.parametrize("default", [{}, {"lr": 1e-4}])
def test_a_peak_that_is_one_groups_rate_rescales_no_group(default):
    optimizer = torch.optim.AdamW([group(lr=1e-4), group(lr=16e-4)], **default)
    assert Scheduler(optimizer, lrkit.constant(peak=1e-4)).get_last_lr() == approx([1e-4, 16e-4])


def test_an_optimizer_with_a_schedule_of_its_own_is_refused():
    optimizer = sgd()
    optimizer.param_groups[0].update(lr=None, relative_step=True)  # as Adafactor is by default
    with pytest.raises(ScheduleError, match="relative_step=False"):
        Scheduler(optimizer, S, steps=100)


@pytest.mark.parametrize(("is_set", "expected"), [(True, [0.01, 0.02]), (False, [0.1, 0.2])])
def test_a_number_that_is_set_for_the_next_stage_counts_though_it_was_there(is_set, expected):
    optimizer, schedule = torch.optim.SGD([group()], 0.1, weight_decay=0.2), lrkit.cosine(end="10%")
    train(optimizer, lrkit.Scheduler(optimizer, schedule, steps=40, weight_decay=schedule), 40)
    if is_set:
        optimizer.param_groups[0].update(lr=0.01, weight_decay=0.02)
    second = lrkit.Scheduler(optimizer, schedule, steps=40, weight_decay=schedule)
    assert list(second.current().values()) == approx(expected)
