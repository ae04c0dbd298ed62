from math import cos, pi
from types import SimpleNamespace

import pytest
import torch
from pytest import approx
from training.loops import S, group, rates, sgd, started, train

import lrkit
from lrkit import ScheduleError, Scheduler


def test_weight_decay_may_rise_and_a_zero_stays_zero():
    optimizer = torch.optim.AdamW([group(weight_decay=0.04), group(weight_decay=0)])
    scheduler = Scheduler(optimizer, S, steps=100, weight_decay=lrkit.cosine(end=0.4))
    train(optimizer, scheduler, 25)
    assert rates(optimizer, "weight_decay") == [approx(0.4 - 0.18 * (1 + cos(pi / 4))), 0]


def test_beta2_leaves_beta1_alone_and_every_group_gets_the_value_itself():
    optimizer = torch.optim.Adam([group(betas=(0.9, 0.95)), group(betas=(0.8, 0.5))])
    scheduler = Scheduler(optimizer, S, steps=100, beta2=lrkit.linear(end=0.99))
    train(optimizer, scheduler, 50)
    assert [g["betas"] for g in optimizer.param_groups] == [
        approx((0.9, 0.97)),
        approx((0.8, 0.97)),
    ]
    assert scheduler.current() == approx({"lr": 1e-3 * 5 / 9, "beta2": 0.97})


def test_a_second_scheduler_starts_from_the_same_bases_unless_they_were_set_anew():
    optimizer = torch.optim.SGD([group(), group()], lr=0.1, weight_decay=0.2)
    owner = SimpleNamespace(beta=2.0)
    for _ in range(2):
        scheduler = Scheduler(optimizer, S, steps=100, weight_decay=lrkit.linear())
        scheduler.drive(owner, "beta", lrkit.linear())
        started_at = (*rates(optimizer, "weight_decay"), owner.beta)
        train(optimizer, scheduler, 100)
        optimizer.param_groups[1]["weight_decay"] = 0.1
    assert started_at == (0.2, 0.1, 2.0)


def test_a_value_of_zero_with_no_peak_is_suspect():
    with pytest.warns(lrkit.ScheduleWarning, match="kl is 0, and so is its whole curve"):
        started(0)[1].drive(SimpleNamespace(kl=0.0), "kl", lrkit.constant(warmup=10))


def test_an_edited_value_wins_with_a_warning():
    def build(weight_decay):
        optimizer = torch.optim.AdamW([group()], weight_decay=weight_decay)
        return Scheduler(optimizer, S, steps=100, weight_decay=lrkit.constant())

    with pytest.warns(lrkit.ScheduleWarning, match="weight_decay jumps from 0.1 to 0.01"):
        (scheduler := build(0.01)).load_state_dict(build(0.1).state_dict())
    assert scheduler.current()["weight_decay"] == 0.01


def test_a_key_that_only_some_groups_have():
    optimizer = torch.optim.SGD([group(trust=2.0), group()], lr=0.1)
    train(optimizer, Scheduler(optimizer, S, steps=100, trust=lrkit.linear()), 50)
    assert [g.get("trust") for g in optimizer.param_groups] == [1.0, None]


def test_adam_has_beta1_for_momentum_and_betas_stay_below_one():
    with pytest.raises(ScheduleError, match='Did you mean "beta1"'):
        Scheduler(torch.optim.Adam([group()]), S, steps=100, momentum=S)
    with pytest.raises(ScheduleError, match="Keep it below 1"):
        Scheduler(torch.optim.Adam([group()]), S, steps=100, beta2=lrkit.constant(peak=1))


def test_drive_writes_numbers_and_tensors_and_tells_owners_apart():
    optimizer, scheduler = started(20)
    first, second, loss = torch.nn.Dropout(0.5), torch.nn.Dropout(0.1), torch.nn.Module()
    loss.weight = weight = torch.nn.Parameter(torch.tensor(0.0))
    scheduler.drive(first, "p", lrkit.linear())
    scheduler.drive(second, "p", lrkit.linear())
    scheduler.drive(loss, "weight", lrkit.ramp(start=-1, end=1), name="kl")
    assert first.p == approx(0.4)
    train(optimizer, scheduler, 55)
    assert (first.p, second.p, weight.item()) == approx((0.125, 0.025, 0.5))
    assert list(scheduler.current()) == ["lr", "p", "p_2", "kl"]


def test_drive_refuses_what_it_cannot_write():
    _, scheduler = started(0)
    owner = SimpleNamespace(beta=1, label="x")
    scheduler.drive(owner, "beta", S)
    for attribute, message in ("bta", "no number"), ("label", "not a number"), ("beta", "already"):
        with pytest.raises(ScheduleError, match=message):
            scheduler.drive(owner, attribute, S)
    assert not hasattr(owner, "bta")


@pytest.mark.parametrize("drive_first", [True, False])
def test_everything_resumes_together(drive_first):
    def build(optimizer):
        return Scheduler(optimizer, S, steps=100, weight_decay=S, momentum=lrkit.linear())

    def fresh():
        return torch.optim.SGD([group(), group(weight_decay=0.1)], 0.1, 0.9, weight_decay=0.2)

    optimizer, owner = fresh(), SimpleNamespace(beta=2.0)
    scheduler = build(optimizer)
    scheduler.drive(owner, "beta", lrkit.linear())
    train(optimizer, scheduler, 55)
    # The optimizer and the owner come back with scheduled values, which are no bases.
    resumed_optimizer, resumed_owner = fresh(), SimpleNamespace(**vars(owner))
    resumed_optimizer.load_state_dict(optimizer.state_dict())
    resumed = build(resumed_optimizer)
    actions = [
        lambda: resumed.drive(resumed_owner, "beta", lrkit.linear()),
        lambda: resumed.load_state_dict(scheduler.state_dict()),
    ]
    for action in actions[:: 1 if drive_first else -1]:
        action()
    train(resumed_optimizer, resumed, 9)
    assert rates(resumed_optimizer, "weight_decay") == approx([0.08, 0.04])
    assert (*rates(resumed_optimizer, "momentum"), resumed_owner.beta) == approx(
        (0.324, 0.324, 0.72)
    )


@pytest.mark.parametrize("steps", [100, 333])
def test_one_cycle_with_its_momentum_is_torchs(steps):
    ours, theirs = sgd(), sgd()
    peer = torch.optim.lr_scheduler.OneCycleLR(theirs, 0.1, total_steps=steps)
    scheduler = Scheduler(ours, lrkit.one_cycle(), steps=steps, momentum=lrkit.one_cycle_momentum())
    for _ in range(steps - 1):
        train(ours, scheduler, 1)
        train(theirs, peer, 1)
        for key in ("lr", "momentum"):
            assert rates(ours, key) == approx(rates(theirs, key), rel=1e-9)
