"""The code was edited between a save and a resume. Every piece of advice is pasted and run."""

import copy
import math
import re

import pytest
import torch
from pytest import approx
from training.loops import group, rates, sgd, started, train

import lrkit
from lrkit import ScheduleError, Scheduler, ScheduleWarning, chain, hold, ramp

COSINE = lrkit.cosine(warmup=4)


def line(start, end, updates):
    return [start + (end - start) * t / updates for t in range(updates)]


def half_cosine(start, end, updates):
    return [end + (start - end) * (1 + math.cos(math.pi * t / updates)) / 2 for t in range(updates)]


def resumed(state, schedule, steps, **keywords):
    scheduler = Scheduler(sgd(0.1, 0.01), schedule, steps=steps, **keywords)
    scheduler.load_state_dict(state)
    return scheduler


def rest_of(scheduler):
    """The first group's rates up to the end. The second must keep its tenth."""
    used = []
    while not scheduler.finished:
        ((first, second),) = train(scheduler.optimizer, scheduler, 1)
        assert second == approx(first / 10)
        used.append(first)
    return used


def warning_of(state, schedule, steps, **keywords):
    with pytest.warns(ScheduleWarning) as seen:
        resumed(state, schedule, steps, **keywords)
    (only,) = seen
    return str(only.message)


def error_of(state, schedule, steps):
    with pytest.raises(ScheduleError) as caught:
        resumed(state, schedule, steps)
    return str(caught.value)


def advice_in(warning):
    return eval(re.search(r"write (lrkit\..*) as the schedule", warning)[1])


def pasted(state, schedule, steps):
    return rest_of(resumed(state, advice_in(warning_of(state, schedule, steps)), steps))


def saved(updates, schedule, steps=40):
    return started(updates, 0.1, 0.01, schedule=schedule, steps=steps)[1].state_dict()


def steered(at, change, until, schedule=COSINE, steps=40):
    optimizer, scheduler = started(at, 0.1, 0.01, schedule=schedule, steps=steps)
    change(scheduler)
    train(optimizer, scheduler, until - at)
    return scheduler.state_dict()


def cooled(until=20, **keywords):
    return steered(15, lambda each: each.cool_down(5, shape="linear"), until, **keywords)


AT_15 = half_cosine(0.1, 0, 36)[11]


# With no change of course.


@pytest.mark.parametrize(
    ("schedule", "at", "steps", "expected"),
    [
        (lrkit.cosine(end="10%"), 20, 60, line(0.055, 0.01, 40)),
        (lrkit.linear() * lrkit.custom(lambda t: 0.5), 20, 60, line(0.025, 0, 40)),
        # A finished run has nothing left to decay from.
        (lrkit.linear(warmup=4), 40, 80, line(0, 0.05, 4) + line(0.05, 0, 36)),
    ],
)
def test_the_advice_goes_on_with_no_jump_to_the_same_end(schedule, at, steps, expected):
    assert pasted(saved(at, schedule), schedule, steps) == approx(expected)


def test_the_advice_for_another_value_keeps_its_end():
    def build(steps, schedule):
        optimizer = torch.optim.SGD([group()], lr=0.1, weight_decay=0.1)
        return Scheduler(optimizer, lrkit.constant(), steps=steps, weight_decay=schedule)

    old = build(40, lrkit.linear(end=0.3))
    old.seek(20)
    with pytest.warns(ScheduleWarning, match="schedule of weight_decay") as seen:
        build(60, lrkit.linear(end=0.3)).load_state_dict(old.state_dict())
    new = build(60, advice_in(str(seen[0].message)))
    new.load_state_dict(old.state_dict())
    new.seek(40)
    assert rates(new.optimizer, "weight_decay") == approx([0.25])


# After a change of course.


@pytest.mark.parametrize("steps", [40, 20])
def test_a_cool_down_resumes_silently_if_the_code_asks_for_no_more(steps):
    assert rest_of(resumed(cooled(17), COSINE, steps)) == approx(line(AT_15, 0, 5)[2:])
    assert resumed(cooled(), COSINE, steps).finished


@pytest.mark.parametrize("old", [COSINE, lrkit.cosine(warmup=4, length=40)])
@pytest.mark.parametrize("start", [None, 0])
def test_a_schedule_that_goes_on_from_the_checkpoint_is_followed(old, start):
    again = chain(old.until(20), ramp(5, start=start, end="50%"), ramp(end=0))
    past = line(0, 0.1, 4) + half_cosine(0.1, 0, 36)[:11] + line(AT_15, 0, 5)
    expected = line(0, 0.05, 5) + line(0.05, 0, 55)
    scheduler = resumed(cooled(), again, 80)
    assert scheduler.curve.values() == approx(past + expected)
    stage = scheduler.stage()
    assert stage.schedule.over(peak=stage.peak, **stage.run).values() == approx(past + expected)
    for done in 0, 3, 30:  # the edited script is requeued, and does not warm up again
        scheduler.seek(20 + done)
        assert rest_of(resumed(scheduler.state_dict(), again, 80)) == approx(expected[done:])
        assert rest_of(copy.deepcopy(scheduler)) == approx(expected[done:])


def test_a_run_with_no_length_takes_that_of_the_edited_schedule():
    endless = lrkit.constant(warmup=4)
    state = cooled(schedule=endless, steps=None)
    again = chain(endless.until(20), ramp(5, end="50%"), ramp(10, end="10%"))
    assert rest_of(resumed(state, again, None)) == approx(line(0, 0.05, 5) + line(0.05, 0.01, 10))


def test_a_longer_run_after_a_cool_down_is_refused_with_a_fix():
    state = cooled(schedule=(linear := lrkit.linear(warmup=4)))
    error = error_of(state, linear, 80)
    assert re.search("length of the run has changed.*cool-down at position 15", error)
    assert rest_of(resumed(state, advice_in(error), 80)) == approx(
        line(0, 0.05, 4) + line(0.05, 0, 56)
    )


def test_an_edit_that_a_switch_would_override_is_refused_with_a_fix():
    state = steered(10, lambda each: each.switch(hold(level="50%")), 20, lrkit.constant())
    error = error_of(state, lrkit.wsd(decay=10), 40)
    assert rest_of(resumed(state, advice_in(error), 40)) == approx(line(0.05, 0, 20))


@pytest.mark.parametrize("schedule", [lrkit.constant(), lrkit.custom(lambda t: 0.1)])
def test_a_switched_run_is_extended_twice(schedule):
    state = steered(10, lambda each: each.switch(ramp(end=0)), 25, schedule)
    fix = advice_in(warning_of(state, schedule, 65))
    scheduler = resumed(state, fix, 65)
    assert rest_of(copy.deepcopy(scheduler)) == approx(line(0.05, 0, 40))
    scheduler.seek(45)
    assert pasted(scheduler.state_dict(), fix, 95) == approx(line(0.025, 0, 50))


def test_a_switch_that_a_new_length_does_not_move_resumes_silently():
    state = steered(10, lambda each: each.switch(hold(level="50%")), 20)
    assert rest_of(resumed(state, COSINE, 60)) == [0.05] * 40


def test_a_cooled_run_with_a_duration_goes_on():
    now = 0

    def build(schedule, duration):
        return Scheduler(sgd(), schedule, duration=duration, timer=lambda: now)

    def run(scheduler, updates=1000):
        nonlocal now
        used = []
        while not scheduler.finished and len(used) < updates:
            now += 1
            used += train(scheduler.optimizer, scheduler, 1)[0]
        return used

    run(old := build(lrkit.constant(warmup=4), "40 s"), 15)
    old.cool_down(5)
    run(old)
    with pytest.raises(ScheduleError, match="cool-down") as caught:
        build(lrkit.constant(warmup=4), "80 s").load_state_dict(old.state_dict())
    new = build(advice_in(str(caught.value)), "80 s")
    new.load_state_dict(old.state_dict())
    assert run(new) == approx(line(0, 0.05, 4) + line(0.05, 0, 56))
