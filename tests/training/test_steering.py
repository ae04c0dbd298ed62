"""Changes of course: in the code, and from outside through a control file."""

import json
import pickle
import random
from types import SimpleNamespace

import pytest
import torch
from pytest import approx
from training.loops import S, group, rate_of_s, rates, sgd, started, to_the_end, train

import lrkit
from lrkit import ScheduleError, Scheduler


def test_finished_on_every_axis():
    for keywords, count in ({"steps": 3}, {}), ({"tokens": 25}, {"tokens": 10}):
        scheduler, seen = Scheduler(sgd(), lrkit.linear(), **keywords), []
        for _ in range(4):
            seen.append(scheduler.finished)
            scheduler.step(**count)
        assert seen == [False, False, False, True]
    assert not started(50, schedule=lrkit.constant(), steps=None)[1].finished


@pytest.mark.parametrize(("at", "length"), [(0, 8), (5, 8), (55, 20), (55, "20%"), (95, 20)])
def test_a_cool_down_goes_from_the_current_rate_and_ends_the_run(at, length):
    optimizer, scheduler = started(at, 0.1, 0.01)
    scheduler.cool_down(length)
    updates = 20 if length == "20%" else length
    expected = [rate_of_s(at) * (1 - (t / updates) ** 0.5) for t in range(updates)]
    assert scheduler.curve.values() == approx([*map(rate_of_s, range(at)), *expected])
    assert rates(optimizer) == approx([rate_of_s(at), rate_of_s(at, 0.01)])
    assert to_the_end(optimizer, scheduler) == approx(expected)
    assert rates(optimizer) == [0, 0]


def test_a_cool_down_never_warms():
    optimizer, scheduler = started(91)
    scheduler.cool_down(5, end="50%")
    assert to_the_end(optimizer, scheduler) == approx([0.01] * 5)


def test_a_group_with_its_own_schedule_cools_in_proportion():
    optimizer, scheduler = started(55, 0.1, 0.01, schedule=[S, lrkit.constant()])
    scheduler.cool_down(10, shape="linear", end=0.01)
    assert train(optimizer, scheduler, 11)[::5] == [
        approx(each) for each in ([0.05, 0.01], [0.03, 0.0055], [0.01, 0.001])
    ]


def test_a_cool_down_never_warms_a_group_with_its_own_schedule():
    low = lrkit.hold(level="1%")
    optimizer, scheduler = started(55, 0.1, 0.1, schedule=[S, low])
    scheduler.cool_down(10, shape="linear", end="10%")
    assert train(optimizer, scheduler, 11)[::5] == [
        approx([rate, 0.001]) for rate in (0.05, 0.03, 0.01)
    ]


@pytest.mark.parametrize("frozen", [lrkit.constant(peak=0), lrkit.hold(level=0)])
def test_a_frozen_group_stays_frozen_through_a_switch(frozen):
    optimizer, scheduler = started(55, 0.1, 0.1, schedule=[S, frozen])
    scheduler.switch(lrkit.constant())
    assert train(optimizer, scheduler, 3) == [approx([0.1, 0])] * 3


def test_updates_become_tokens_at_the_current_batch():
    scheduler = Scheduler(sgd(), lrkit.constant(), tokens="1M")
    for tokens in 100, 400:
        scheduler.step(tokens=tokens)
    scheduler.cool_down(10, shape="linear")
    assert (scheduler.curve.steps, scheduler.curve(2500)) == (4500, 0.05)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (lrkit.ramp(end="10%"), [0.05 - 0.04 * t / 45 for t in range(45)]),
        (lrkit.ramp(5, end="100%"), [0.05, 0.06, 0.07, 0.08, 0.09] + [0.1] * 40),
        (lrkit.ramp(5, end=0), [0.05, 0.04, 0.03, 0.02, 0.01]),
        (lrkit.hold(60), [0.05] * 60),
        ("linear peak=0.9", [0.02 * left for left in range(45, 0, -1)]),
    ],
)
def test_a_switch_keeps_the_runs_length_unless_it_is_longer_or_ends_at_0(schedule, expected):
    optimizer, scheduler = started(55)
    scheduler.switch(schedule)
    assert to_the_end(optimizer, scheduler) == approx(expected)


def test_a_switch_calls_a_cool_down_off():
    optimizer, scheduler = started(55)
    scheduler.cool_down(10, shape="linear")
    train(optimizer, scheduler, 5)
    scheduler.switch(lrkit.hold())
    assert to_the_end(optimizer, scheduler) == approx([0.025] * 40)


@pytest.mark.parametrize("length", [10, 90])
def test_other_values_reach_their_end_with_the_run(length):
    optimizer = torch.optim.SGD([group()], lr=0.1, weight_decay=0.1)
    scheduler = Scheduler(optimizer, S, steps=100, weight_decay=lrkit.linear(end=0.3))
    loss = SimpleNamespace(kl=1.0)
    scheduler.drive(loss, "kl", lrkit.constant(warmup=55))
    train(optimizer, scheduler, 50)
    scheduler.cool_down(length)
    for t in range(length + 1):
        assert rates(optimizer, "weight_decay") == approx([0.2 + 0.1 * t / length])
        assert loss.kl == approx(min((50 + t) / 55, 1))
        train(optimizer, scheduler, 1)


def steered_at_random(seed):
    draw = random.Random(seed)
    schedule = draw.choice([S, lrkit.cosine(warmup="10%", end="10%"), lrkit.wsd(warmup="1 epoch")])
    keywords = {"schedule": schedule, "steps": None, "epochs": 10, "steps_per_epoch": 10}
    optimizer, scheduler = started(0, **keywords)
    used = []
    for _ in range(draw.randint(1, 4)):
        used += train(optimizer, scheduler, draw.randint(0, 8))
        if draw.random() < 0.4:
            scheduler.cool_down(
                draw.choice([10, "15%", "2 epochs", 200]), end=draw.choice([0, "1%"])
            )
        else:
            options = [lrkit.ramp(end="30%"), lrkit.ramp("12%", end="50%"), lrkit.hold(150)]
            scheduler.switch(draw.choice([*options, lrkit.wsd(warmup="5%"), lrkit.ramp(20, end=0)]))
    return optimizer, scheduler, keywords, [rate for (rate,) in used]


@pytest.mark.parametrize("seed", range(25))
def test_the_state_the_pickle_the_curve_and_the_record_all_hold_the_whole_course(seed):
    optimizer, scheduler, keywords, past = steered_at_random(seed)
    resumed = started(0, **keywords)
    resumed[1].load_state_dict(json.loads(json.dumps(scheduler.state_dict())))
    twin, stage = pickle.loads(pickle.dumps(scheduler)), scheduler.stage()
    rest = to_the_end(optimizer, scheduler)
    assert to_the_end(*resumed) == to_the_end(twin.optimizer, twin) == rest
    assert scheduler.curve.values() == approx(past + rest, rel=1e-12)
    recorded = lrkit.load(stage.schedule.to_dict()).over(peak=stage.peak, **stage.run)
    assert recorded.values() == approx(past + rest, rel=1e-12)


def test_a_hundred_changes_are_no_trouble():
    optimizer, scheduler = started(0, schedule=lrkit.constant(), steps=300)
    for level in range(100, 0, -1):
        scheduler.switch(lrkit.hold(level=f"{level}%"))
        assert train(optimizer, scheduler, 2) == [approx([level / 1000])] * 2


def test_a_refused_change_changes_nothing():
    _, scheduler = started(100)
    before = scheduler.state_dict()
    for change, message in [
        (lambda: scheduler.cool_down(0), "not above 0"),
        (lambda: scheduler.cool_down(-5), "not above 0"),
        (lambda: scheduler.cool_down(5, shape="sqrt"), "means two things"),
        (lambda: scheduler.cool_down(5, end=-1), "negative"),
        (lambda: scheduler.cool_down("10 min"), "duration="),
        (lambda: scheduler.switch(lrkit.ramp(end=0)), "no length left"),
        (lambda: scheduler.switch(lrkit.custom(abs)), "Python function"),
        (lambda: scheduler.switch(0.1), "not a schedule"),
    ]:
        with pytest.raises(ScheduleError, match=message):
            change()
    assert scheduler.state_dict() == before
