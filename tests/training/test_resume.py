import copy
import io
import json
import warnings
from itertools import permutations
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from schedule.strategies import RUN, STEPS, schedules
from torch.optim import lr_scheduler
from training.loops import S, adam, group, rate_of_s, rates, sgd, started, to_the_end, train

import lrkit
from lrkit import ScheduleError, Scheduler, ScheduleWarning

ORDERS = [
    order
    for order in permutations(["load optimizer", "build", "load scheduler"])
    if order.index("build") < order.index("load scheduler")
]


def saved(optimizer, scheduler):
    file = io.BytesIO()
    torch.save([optimizer.state_dict(), scheduler.state_dict()], file)
    file.seek(0)
    return torch.load(file, weights_only=True)


def resumed(checkpoint, optimizer, order=ORDERS[0], schedule=S, **keywords):
    for action in order:
        if action == "build":
            scheduler = Scheduler(optimizer, schedule, **{"steps": 100, **keywords})
        elif action == "load scheduler":
            scheduler.load_state_dict(checkpoint[1])
        else:
            optimizer.load_state_dict(checkpoint[0])
    return optimizer, scheduler


@pytest.mark.parametrize("order", ORDERS, ids=", ".join)
def test_any_order_matches_an_unbroken_run_bit_for_bit(order):
    unbroken = started(55)
    again = resumed(saved(*unbroken), sgd(), order)
    assert rates(again[0]) == [0.05]
    assert train(*again, 60) == train(*unbroken, 60)


@settings(max_examples=40)
@given(schedules, st.integers(0, STEPS), st.sampled_from(ORDERS))
def test_resuming_anywhere_equals_an_unbroken_run(schedule, stop, order):
    keywords = RUN | {"guards": False}  # a random curve may well be dead
    unbroken = started(stop, 0.1, 0.03, schedule=schedule, **keywords)
    again = resumed(saved(*unbroken), sgd(0.1, 0.03), order, schedule, **keywords)
    assert train(*again, 30) == train(*unbroken, 30)


@pytest.mark.parametrize("order", [("load optimizer", "build"), ("build", "load optimizer")])
def test_with_only_the_optimizers_state_the_warmed_down_rate_is_not_the_peak(order):
    optimizer, scheduler = resumed(saved(*started(5)), sgd(), order)
    scheduler.seek(5)
    assert train(optimizer, scheduler, 6)[::5] == [[0.05], [0.1]]


def test_an_optimizer_state_from_before_any_scheduler_gets_its_base_back():
    optimizer, _ = resumed([sgd().state_dict(), started(5)[1].state_dict()], sgd(), ORDERS[-1])
    assert (rates(optimizer), rates(optimizer, "initial_lr")) == ([0.05], [0.1])


@pytest.mark.parametrize("steps_since", [0, 3])
@pytest.mark.parametrize("added", ["at once", "before loading", "after loading"])
def test_an_added_group_resumes(added, steps_since):
    optimizer, scheduler = started(55, schedule=(schedule := lrkit.linear(warmup=10, peak=0.1)))
    optimizer.add_param_group(group(lr=0.2))
    train(optimizer, scheduler, steps_since)
    checkpoint = saved(optimizer, scheduler)
    new = sgd(0.1, 0.2) if added == "at once" else sgd()
    again = Scheduler(new, lrkit.linear(warmup=10, peak=0.1), steps=100)
    if added == "before loading":
        new.add_param_group(group(lr=0.2))
    again.load_state_dict(checkpoint[1])
    if added == "after loading":
        new.add_param_group(group(lr=0.2))
    new.load_state_dict(checkpoint[0])
    assert again.curve == schedule.over(100)
    assert rates(new) == approx([rate_of_s(55 + steps_since, peak) for peak in (0.1, 0.2)])


@pytest.mark.parametrize("order", ORDERS, ids=", ".join)
def test_a_longer_run_wins_with_one_warning_about_the_jump(order):
    with pytest.warns(ScheduleWarning, match="jumps from 0.05 to 0.0763158") as seen:
        optimizer, _ = resumed(saved(*started(55)), sgd(), order, steps=200)
    assert rates(optimizer) == approx([0.1 * 145 / 190])
    advice = lrkit.chain(lrkit.linear(warmup=10, length=100).until(55), lrkit.ramp(end=0))
    assert [repr(advice) in str(each.message) for each in seen] == [True]
    assert rates(resumed(saved(*started(55)), sgd(), order, advice, steps=200)[0]) == [0.05]


@pytest.mark.parametrize("order", ORDERS, ids=", ".join)
def test_an_edited_rate_wins_and_stays_on_the_next_resume(order):
    def edited():
        return torch.optim.SGD([group()], lr=0.3)

    with pytest.warns(ScheduleWarning, match=r"jumps from 0\.05 to 0\.15") as seen:
        again = resumed(saved(*started(55)), edited(), order)
    assert (len(seen), rates(again[0])) == (1, approx([0.15]))
    assert train(*resumed(saved(*again), edited(), order), 1) == [approx([0.15])]


@pytest.mark.parametrize("order", ORDERS, ids=", ".join)
def test_a_rate_that_a_finder_set_is_no_edit(order):
    optimizer, scheduler = started(0)
    scheduler.set_bases([0.02])
    train(optimizer, scheduler, 55)
    for _ in range(2):
        optimizer, scheduler = resumed(saved(optimizer, scheduler), sgd(), order)
    assert train(optimizer, scheduler, 1) == [approx([0.01])]


def test_an_edit_that_a_load_has_hidden_is_refused():
    checkpoint = saved(*started(55, 0.1, 0.01))
    optimizer = torch.optim.SGD([group(), group(lr=0.03)], lr=0.3)
    with pytest.raises(ScheduleError, match="loaded before"):
        train(*resumed(checkpoint, optimizer), 1)
    checkpoint[0]["param_groups"][0]["lr"] = 0.003  # as if it was set after the load
    with pytest.raises(ScheduleError, match="loaded before"):
        train(*resumed(checkpoint, sgd(0.1, 0.01)), 1)


@pytest.mark.parametrize("cools_down", [True, False])
def test_a_finished_run_makes_no_further_update(cools_down):
    optimizer, scheduler = started(50)
    if cools_down:
        scheduler.cool_down(5, end="10%")
    to_the_end(optimizer, scheduler)
    optimizer, scheduler = resumed(saved(optimizer, scheduler), sgd())
    with pytest.raises(ScheduleError, match="has finished"):
        optimizer.step()


@pytest.mark.parametrize(("make", "peer"), [(adam, "StepLR"), (sgd, "CosineAnnealingLR")])
def test_a_position_in_epochs_is_not_taken_for_updates(make, peer):
    theirs = getattr(lr_scheduler, peer)(old := make(), 4)
    for _ in range(2):
        for _ in range(25):
            old.step()
        theirs.step()
    optimizer, scheduler = resumed(saved(old, theirs), make(), schedule=lrkit.cosine())
    with pytest.raises(ScheduleError, match=r"last_epoch=2.*seek\(updates\)"):
        optimizer.step()
    scheduler.seek(50)
    assert train(optimizer, scheduler, 1) == [approx([0.05])]


def test_the_state_is_flat_and_fixed():
    plain = started(0)[1].state_dict()
    custom = lrkit.constant() * lrkit.custom(lambda t: 0.5)
    _, rich = started(
        30, 0.1, 0.2, schedule=custom, momentum=lrkit.hold(level=0.9), plateau=lrkit.Plateau()
    )
    rich.observe(torch.tensor(1.0))
    state = rich.state_dict()
    assert list(state) == list(plain)
    assert {type(value) for value in state.values()} <= {int, float, str, type(None)}
    rich.load_state_dict(json.loads(json.dumps(state, allow_nan=False)))
    assert rich.state_dict() == state
    assert lrkit.load(json.loads(plain["schedule"])) == S


def test_a_state_of_format_1_loads():
    optimizer = torch.optim.SGD([group(), group(lr=0.01)], lr=0.1, weight_decay=0.2)
    scheduler = Scheduler(
        optimizer, S, steps=100, weight_decay=S, plateau=lrkit.Plateau(patience=1)
    )
    scheduler.load_state_dict(
        json.loads((Path(__file__).parent / "samples/state-1.json").read_text())
    )
    assert (*rates(optimizer), *rates(optimizer, "weight_decay")) == approx(
        (0.025, 0.0025, 0.1, 0.1)
    )
    scheduler.observe(2.0)  # the second bad one in a row
    assert rates(optimizer) == approx([0.0025, 0.00025])


def test_a_state_of_format_2_loads_and_is_saved_as_it_was():
    """It is 5 updates into a cool-down of 20, which began at half the peak."""
    state = json.loads((Path(__file__).parent / "samples/state-2.json").read_text())
    optimizer, scheduler = started(0, 0.1, 0.01)
    scheduler.load_state_dict(state)
    details, old = json.loads(scheduler.state_dict()["targets"]), json.loads(state["targets"])
    assert details["course"].items() >= old["course"].items() and details["notes"] == old["notes"]
    used = train(optimizer, scheduler, 15)
    assert used == [approx([0.0025 * left, 0.00025 * left]) for left in range(15, 0, -1)]
    assert scheduler.finished


def test_a_state_of_format_3_loads_and_is_saved_as_it_was():
    """At update 50 its last half was spread over 100 updates. A finder had chosen 0.2."""
    state = json.loads((Path(__file__).parent / "samples/state-3.json").read_text())
    optimizer, scheduler = started(0, schedule=lrkit.linear(), steps=150, steps_per_epoch=20)
    scheduler.load_state_dict(state)
    assert scheduler.state_dict() == state
    assert [(fault.update, fault.code) for fault in scheduler.faults] == [(120, "overwritten")]
    assert to_the_end(optimizer, scheduler) == approx([left / 1000 for left in range(30, 0, -1)])


def test_a_distributed_checkpoint_of_format_1_loads(tmp_path):
    """It fills the keys of a new state from the old checkpoint, and refuses any that it lacks."""
    import torch.distributed.checkpoint as dcp

    old = json.loads((Path(__file__).parent / "samples/state-1.json").read_text())
    _, scheduler = started(0, 0.1, 0.01)
    assert list(scheduler.state_dict()) == list(old)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.distributed is")  # there is no process group
        dcp.save({"scheduler": old}, checkpoint_id=tmp_path)
        dcp.load({"scheduler": scheduler}, checkpoint_id=tmp_path)
    assert scheduler.get_last_lr() == approx([0.025, 0.0025])


GOOD = started(80)[1].state_dict()


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (None, "Pass what state_dict"),
        ({}, "has no 'last_epoch'"),
        ({"scheduler": GOOD}, "not the whole checkpoint"),
        (GOOD | {"format_version": 99}, "Upgrade lrkit"),
        (GOOD | {"position": -7}, "damaged.*position"),
        (GOOD | {"position": -1}, "SequentialLR"),
        (GOOD | {"targets": "{"}, "damaged"),
        (GOOD | {"targets": GOOD["targets"].replace("[0.1]", "[NaN]")}, "not finite"),
        (GOOD | {"axis": "tokens"}, "call seek"),
        (started(1, 0.1, 0.1)[1].state_dict(), "for 2 parameter groups"),
        *(({k: v for k, v in GOOD.items() if k != key}, "The state") for key in GOOD),
        *((GOOD | {key: [None]}, "The state") for key in GOOD),
    ],
)
def test_a_failed_load_changes_nothing(state, message):
    optimizer, scheduler = started(55)
    before = copy.deepcopy((optimizer.state_dict(), scheduler.state_dict()))
    with pytest.raises(ScheduleError, match=message):
        scheduler.load_state_dict(state)
    assert (optimizer.state_dict(), scheduler.state_dict()) == before


def from_transformers(optimizer):
    optimization = pytest.importorskip("transformers.optimization")
    return optimization.get_linear_schedule_with_warmup(optimizer, 10, 100)


def warmup_then_cosine(optimizer):
    warmup = lr_scheduler.LinearLR(optimizer, 0.1, total_iters=10)
    decay = lr_scheduler.CosineAnnealingLR(optimizer, 90)
    return lr_scheduler.SequentialLR(optimizer, [warmup, decay], [10])


def chained(optimizer):
    return lr_scheduler.ChainedScheduler([lr_scheduler.StepLR(optimizer, 20) for _ in range(2)])


@pytest.mark.filterwarnings("ignore:The epoch parameter")
@pytest.mark.parametrize("order", ORDERS, ids=", ".join)
@pytest.mark.parametrize(
    ("peer", "schedule"),
    [
        (from_transformers, S),
        (lambda o: lr_scheduler.CosineAnnealingLR(o, 100), lrkit.cosine()),
        (lambda o: lr_scheduler.StepLR(o, 30), lrkit.staircase(every=30)),
        (warmup_then_cosine, lrkit.cosine(warmup=10, start="10%")),
        (chained, lrkit.staircase(every=20, factor=0.01)),
        (lambda o: lr_scheduler.OneCycleLR(o, [0.1, 0.01], 100), lrkit.one_cycle()),
        (
            lambda o: lr_scheduler.CyclicLR(o, [0.01, 0.001], [0.1, 0.01], 20),
            lrkit.triangular(up=20, low="10%"),
        ),
    ],
)
def test_a_run_switches_to_lrkit_midway(peer, schedule, order):
    optimizer = sgd(0.1, 0.01)
    scheduler = peer(optimizer)
    train(optimizer, scheduler, 55)
    checkpoint = copy.deepcopy([optimizer.state_dict(), scheduler.state_dict()])
    used = train(*resumed(checkpoint, sgd(0.1, 0.01), order, schedule), 40)
    assert used == [approx(each, rel=1e-9) for each in train(optimizer, scheduler, 40)]


def test_a_state_from_before_the_step_goes_on_after_one_more():
    optimizer, scheduler = started(54)
    optimizer.step()
    new, resumed = started(0)
    new.load_state_dict(optimizer.state_dict())
    resumed.load_state_dict(scheduler.state_dict())
    resumed.step()
    assert train(new, resumed, 1) == [[0.05]]
