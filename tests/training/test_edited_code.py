"""The code was edited between a save and a resume. Every piece of advice is pasted and run."""

import copy
import math
import re

import pytest
import torch
from pytest import approx
from training.loops import group, rates, sgd, started, train

import lrkit
from lrkit import Scheduler, ScheduleWarning, chain, hold, ramp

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
        (lrkit.cosine(warmup="25%"), 2, 60, line(0.02, 0.1, 13) + half_cosine(0.1, 0, 45)),
        (lrkit.linear(warmup="25%", end="10%"), 2, 20, line(0.02, 0.1, 3) + line(0.1, 0.01, 15)),
        (lrkit.wsd(warmup="25%"), 2, 60, line(0.02, 0.1, 13) + [0.1] * 33 + line(0.1, 0, 12)),
        (lrkit.constant(warmup="25%"), 2, 60, line(0.02, 0.1, 13) + [0.1] * 45),
        (lrkit.cosine(end="10%"), 20, 60, half_cosine(0.055, 0.01, 40)),
        # Back up to the plateau, as fast as the warmup was.
        (lrkit.wsd(warmup=4), 36, 100, line(0.05, 0.1, 4) + [0.1] * 40 + line(0.1, 0, 20)),
        # A finished run has nothing left to decay from.
        (lrkit.linear(warmup=4), 40, 84, line(0, 0.05, 4) + line(0.05, 0, 40)),
        # The shorter run's warmup would be over, but this one's is not.
        (lrkit.linear(warmup="50%"), 12, 20, line(0.06, 0.06, 2) + line(0.06, 0, 6)),
    ],
)
def test_the_advice_keeps_the_phases_that_are_left(schedule, at, steps, expected):
    assert pasted(saved(at, schedule), schedule, steps) == approx(expected)


def test_the_advice_keeps_a_new_peak():
    used = pasted(saved(20, lrkit.constant(warmup=4)), lrkit.constant(warmup=4, peak=0.3), 40)
    assert used == approx(line(0.1, 0.3, 4) + [0.3] * 16)


def test_the_advice_keeps_drops_and_endless_decays():
    drops = lrkit.multistep(milestones=["50%", "75%"], warmup="25%")
    expected = line(0.02, 0.1, 18) + [0.1] * 20 + [0.01] * 20 + [0.001] * 20
    assert pasted(saved(2, drops), drops, 80) == approx(expected)
    root = lrkit.inverse_sqrt(warmup="25%")
    expected = line(0.02, 0.1, 18) + [0.1 * math.sqrt(20 / t) for t in range(20, 80)]
    assert pasted(saved(2, root), root, 80) == approx(expected)


def test_the_advice_finishes_the_warmup_of_a_custom_schedule():
    schedule = lrkit.linear(warmup="25%") * lrkit.custom(lambda t: 0.5)
    assert pasted(saved(2, schedule), schedule, 80) == approx(
        line(0.01, 0.05, 18) + line(0.05, 0, 60)
    )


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
    stage = scheduler._stage()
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
    assert pasted(state, lrkit.linear(warmup=4), 44) == approx(line(0, 0.05, 4) + line(0.05, 0, 20))


def test_a_longer_run_after_a_cool_down_is_one_warning_with_two_fixes():
    state = cooled(schedule=(linear := lrkit.linear(warmup=4)))
    warning = warning_of(state, linear, 84)
    assert re.search("from 40 to 84, but .* at position 15.* has finished", warning)
    expected = line(0, 0.075, 4) + line(0.075, 0, 60)
    assert rest_of(resumed(state, advice_in(warning), 84)) == approx(expected)
    with pytest.warns(ScheduleWarning):
        scheduler = resumed(state, linear, 84)
    assert scheduler.finished
    eval(re.search(r"scheduler\.switch\(.*\)", warning)[0])
    assert rest_of(scheduler) == approx(expected)


def test_an_edit_that_a_switch_overrides_is_one_warning():
    state = steered(10, lambda each: each.switch(hold(level="50%")), 20, lrkit.constant())
    edited = lrkit.wsd(decay=10)
    assert "follows lrkit.hold" in warning_of(state, edited, 40)
    assert pasted(state, edited, 40) == approx([0.05] + [0.1] * 9 + line(0.1, 0, 10))


def test_an_edit_that_also_moves_a_cool_down_is_still_one_warning():
    warning = warning_of(cooled(17), edited := lrkit.linear(), 40)
    assert "overrides" in warning and "jumps" in warning
    assert pasted(cooled(17), edited, 40) == approx(line(0.6 * AT_15, 0, 23))


def test_the_warning_does_not_wait_for_an_update_that_never_comes():
    scheduler = Scheduler(sgd(0.1, 0.01), COSINE, steps=80)
    scheduler._hold_warnings()
    scheduler.load_state_dict(cooled())
    with pytest.warns(ScheduleWarning, match="has finished"):
        assert scheduler.finished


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


def test_one_fix_mends_the_other_values_of_a_switched_run_too():
    def build(steps, schedule):
        optimizer = torch.optim.SGD([group()], lr=0.1, weight_decay=0.1)
        return Scheduler(optimizer, schedule, steps=steps, weight_decay=lrkit.linear(end=0.3))

    old = build(40, lrkit.constant())
    old.switch(hold(level="50%"))
    old.seek(20)
    with pytest.warns(ScheduleWarning, match="weight_decay jumps.*schedule of lr") as seen:
        build(60, lrkit.constant()).load_state_dict(old.state_dict())
    new = build(60, advice_in(str(seen[0].message)))
    new.load_state_dict(old.state_dict())
    new.seek(40)
    assert new.current() == approx({"lr": 0.05, "weight_decay": 0.25})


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
    with pytest.warns(ScheduleWarning, match="has finished") as seen:
        build(lrkit.constant(warmup=4), "80 s").load_state_dict(old.state_dict())
    new = build(advice_in(str(seen[0].message)), "80 s")
    new.load_state_dict(old.state_dict())
    assert run(new) == approx(line(0, 0.1, 4) + [0.1] * 56)
