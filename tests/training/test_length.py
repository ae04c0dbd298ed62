"""The run turns out to have another length, or its epochs another size."""

import pickle
from fractions import Fraction

import pytest
from pytest import approx
from training.loops import S, rates, sgd, started, to_the_end, train

import lrkit
from lrkit import Scheduler, ScheduleWarning


def line(start, end, updates):
    return [start + (end - start) * t / updates for t in range(updates)]


def recorded(scheduler):
    stage = scheduler.stage()
    return lrkit.load(stage.schedule.to_dict()).over(peak=stage.peak, **stage.run).values()


@pytest.mark.filterwarnings("ignore:The schedule's phases")  # of 4 short epochs, until the load
@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (lrkit.linear(), line(0.05, 0, 10)),
        (lrkit.linear(warmup=10, end="10%"), line(0.07, 0.01, 10)),
        (lrkit.linear(warmup=25), line(0.08, 0.1, 5) + line(0.1, 0, 5)),
        (lrkit.linear(warmup="75%"), line(0.1 * 2 / 3, 0.1, 3) + line(0.1, 0, 7)),
        (lrkit.inverse_sqrt(warmup=5), [0.1 * (5 / t) ** 0.5 for t in range(20, 30)]),
        (lrkit.wsd(decay=4), [0.1] * 6 + line(0.1, 0, 4)),
        (lrkit.multistep(milestones=["3 epochs"], warmup=16), [0.1] * 5 + [0.01] * 5),
        (lrkit.staircase(every="1 epoch", factor=0.5), [0.025] * 5 + [0.0125] * 5),
        (lrkit.wsd(decay="1 epoch"), [0.1] * 5 + line(0.1, 0, 5)),
        (lrkit.constant(warmup="3 epochs"), line(0.1 * 2 / 3, 0.1, 5) + [0.1] * 5),
    ],
)
def test_with_a_larger_batch_the_rest_is_spread_over_the_updates_that_are_left(schedule, expected):
    """Two epochs of 10 updates, and then two of 5: in mid-run, and on a resume."""
    optimizer, scheduler = started(0, schedule=schedule, steps=None, epochs=4, steps_per_epoch=10)
    past = [rate for (rate,) in train(optimizer, scheduler, 20)]
    resumed = scheduler
    for _ in range(2):
        state, resumed = (
            resumed.state_dict(),
            Scheduler(sgd(), schedule, epochs=4, steps_per_epoch=5),
        )
        resumed.load_state_dict(state)
    scheduler.set_length({"steps": 30, "steps_per_epoch": 5}, epochs_done=Fraction(2), spread=True)
    for each in scheduler, resumed, pickle.loads(pickle.dumps(resumed)):
        assert each.curve.values() == approx(past + expected)
        assert to_the_end(each.optimizer, each) == approx(expected)


@pytest.mark.parametrize("schedule", [lrkit.linear(), lrkit.cosine(peak=0.3, warmup=7, end="5%")])
def test_the_run_record_has_the_curve_from_the_last_spread_on(schedule):
    optimizer, scheduler = started(0, schedule=schedule)
    for steps in 83, 140, 61:
        train(optimizer, scheduler, 13)
        scheduler.set_length({"steps": steps}, spread=True)
        at = scheduler.position
        assert recorded(scheduler)[at:] == approx(scheduler.curve.values()[at:], rel=1e-5)


def test_a_switch_and_a_cool_down_go_on_from_a_spread_curve():
    optimizer, scheduler = started(50, schedule=lrkit.linear())
    scheduler.set_length({"steps": 150}, spread=True)
    train(optimizer, scheduler, 20)
    scheduler.switch(lrkit.ramp(end=0.02))
    assert [rate for (rate,) in train(optimizer, scheduler, 40)] == approx(line(0.04, 0.03, 40))
    scheduler.set_length({"steps": 130}, spread=True)
    assert [rate for (rate,) in train(optimizer, scheduler, 10)] == approx(line(0.03, 0.025, 10))
    scheduler.cool_down(5, shape="linear")
    assert to_the_end(optimizer, scheduler) == approx(line(0.025, 0, 5))


def test_a_size_that_changes_in_every_epoch_keeps_the_state_small():
    optimizer, scheduler = started(0, schedule=lrkit.linear(), steps=1000)
    for epoch in range(120):
        train(optimizer, scheduler, 5)
        before = rates(optimizer)
        scheduler.set_length({"steps": 1001 + epoch % 3}, spread=True)
        assert rates(optimizer) == approx(before, rel=1e-3)
    assert len(scheduler.state_dict()["targets"]) < 5000


def test_more_epochs_give_the_longer_runs_curve_also_after_a_spread():
    optimizer, scheduler = started(25, steps=50)
    scheduler.set_length({"steps": 100}, spread=True)
    train(optimizer, scheduler, 30)
    with pytest.warns(ScheduleWarning, match="jumps.*from 100 to 190") as seen:
        scheduler.set_length({"steps": 190})
    assert (len(seen), train(optimizer, scheduler, 1)) == (1, [approx([0.075])])


class InTrainer(Scheduler):
    waits_for_trainer = True


def test_a_trainers_scheduler_says_nothing_of_a_length_that_was_only_a_guess():
    scheduler = InTrainer(sgd(), S, steps=7)
    scheduler.load_state_dict(started(55)[1].state_dict())
    scheduler.set_length({"steps": 100})
    scheduler.start()
    assert scheduler.get_last_lr() == [0.05]
