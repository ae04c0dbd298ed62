import pytest
from compat.cases import CASES, checkpoint, close, each_order, rates, resume, sgd, stepped, trace

from lrkit import ScheduleError

CASE = CASES["soundstorm"]


def original(position, lr, **changes):
    """A checkpoint with the keys that the original program saves."""
    state = CASE.arguments | {"_warmup_rate": 0.03, "_decay_rate": -0.08 / 7, "_last_lr": [0.5] * 2}
    return sgd([lr, lr]).state_dict(), state | {"_current_step": position, "lr": lr} | changes


def test_step_returns_the_rate_and_lr_holds_it():
    scheduler = CASE.build(sgd(), current_step=2)
    assert scheduler.lr == close(0.07)
    assert [scheduler.step(), scheduler.step(epoch=40), scheduler.lr] == close([0.07, 0.1, 0.1])
    assert scheduler.get_last_lr() == close([0.1, 0.1])


def test_set_lr_uses_its_argument_until_the_next_step():
    scheduler = CASE.build(sgd())
    scheduler.set_lr(0.7)
    assert rates(scheduler) == scheduler.get_last_lr() == [0.7, 0.7]
    assert scheduler.step() == 0.01


def test_the_lock_gives_a_constant():
    scheduler = CASE.build(sgd(), lock_lr=0.002)
    assert trace(scheduler, 12) == scheduler.schedule.over(13).values().tolist() == [0.002] * 13
    assert (scheduler.lr, scheduler.end_lr) == (0.002, 0.02)


@each_order
@pytest.mark.parametrize("ours", [False, True])
def test_a_locked_state_is_refused_without_the_lock(order, ours):
    states = original(5, 0.002, end_lr=0.002)
    if ours:
        states = checkpoint(stepped(CASE.build(sgd(), lock_lr=0.002), 5))
    with pytest.raises(ScheduleError, match=r"lock_lr=0\.002"):
        resume(CASE.build, states, order)
    scheduler = resume(CASE.build, [states[0], states[1] | {"_last_lr": None}], order)
    assert [scheduler.lr, *rates(scheduler)] == close([CASE.expected(5)[0]] * 3)
    assert scheduler.end_lr == 0.02
    locked = resume(lambda optimizer: CASE.build(optimizer, lock_lr=0.002), states, order)
    assert trace(locked, 2) == [0.002] * 3


def test_a_curve_that_really_ended_at_the_locks_rate_is_silent():
    scheduler = resume(lambda o: CASE.build(o, end_lr=0.002), original(20, 0.002, end_lr=0.002))
    assert trace(scheduler, 1) == [0.002, 0.002]


@pytest.mark.parametrize(
    ("in_code", "position", "lr", "expected"),
    [
        (0, 0, 0.01, [0.01, 0.01, 0.04]),
        (0, 1, 0.01, [0.01, 0.04, 0.07]),
        (2, 2, 0.01, [0.07, 0.07, 0.1]),  # saved before the first call
        (2, 2, 0.04, [0.04, 0.07, 0.1]),  # the user passes the position, and loads it too
        (9, 2, 0.04, [0.04, 0.07, 0.1]),
    ],
)
def test_the_position_comes_from_an_original_state(in_code, position, lr, expected):
    scheduler = resume(lambda o: CASE.build(o, current_step=in_code), original(position, lr))
    assert trace(scheduler, 2) == close(expected)
