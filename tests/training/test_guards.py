import copy

import pytest
import torch
from pytest import approx
from torch.optim import lr_scheduler
from training.loops import S, group, rates, sgd, started, train

import lrkit
from lrkit import ScheduleError, Scheduler, ScheduleWarning
from lrkit.training.hooks import hooks_of


def micro_batches(optimizer, scheduler):
    for _ in range(20):
        optimizer.step()
        for _ in range(4):
            scheduler.step()


def per_epoch(updates):
    def loop(optimizer, scheduler):
        for _ in range(5):
            for _ in range(updates):
                optimizer.step()
            scheduler.step()

    return loop


def never(optimizer, scheduler):
    for _ in range(50):
        optimizer.step()


def overwriting(optimizer, scheduler):
    for _ in range(20):
        optimizer.param_groups[0]["lr"] = 0.002
        train(optimizer, scheduler, 1)


def chained(optimizer, scheduler):
    both = lr_scheduler.ChainedScheduler([scheduler, lr_scheduler.ExponentialLR(optimizer, 0.9)])
    train(optimizer, both, 20)


def past_the_end(optimizer, scheduler):
    scheduler.cool_down(10)
    train(optimizer, scheduler, 150)


FAULTS = {
    micro_batches: "too-fast",
    per_epoch(8): "too-slow",
    per_epoch(100): "stuck",
    never: "stuck",
    overwriting: "overwritten",
    chained: "overwritten",
    past_the_end: "zero-rate",
    lambda optimizer, scheduler: scheduler.step(0.37): "dropped-argument",
}
TOPICS = {
    "too-fast": "4 times too fast",
    "too-slow": 'too slowly.*interval="step"',
    "stuck": "does not move",
    "overwritten": "overwrote",
    "zero-rate": "learned nothing",
    "dropped-argument": "plateau=",
}


@pytest.mark.parametrize(("loop", "code"), FAULTS.items())
def test_an_early_fault_stops_the_run(loop, code):
    optimizer, scheduler = started(0, steps=1000)
    with pytest.raises(ScheduleError, match=TOPICS[code]):
        loop(optimizer, scheduler)
    assert hooks_of(optimizer).updates <= 35


@pytest.mark.parametrize(("loop", "code"), FAULTS.items())
def test_a_late_fault_is_one_warning_and_stays_in_the_state(loop, code):
    optimizer, scheduler = started(300, steps=10**4)
    with pytest.warns(ScheduleWarning, match=TOPICS[code]) as seen:
        for _ in range(1 if code == "zero-rate" else 15):
            loop(optimizer, scheduler)
    (resumed := started(0, steps=10**4)[1]).load_state_dict(scheduler.state_dict())
    assert (len(seen), [fault.code for fault in resumed.faults]) == (1, [code])


def test_a_late_writer_is_overruled_from_its_second_update_on():
    optimizer, scheduler = started(150, schedule=lrkit.constant())
    used = []
    with pytest.warns(ScheduleWarning, match="overwrote"):
        for _ in range(300):
            optimizer.param_groups[0]["lr"] = 0.5
            optimizer.step()
            used += rates(optimizer)
            scheduler.step()
    assert used == [0.5] + [0.1] * 299


def test_an_optimizer_that_starts_late_does_not_kill_a_long_job():
    late = started(0, steps=1000)
    early = started(150, steps=1000)
    with pytest.warns(ScheduleWarning, match="too fast"):
        micro_batches(*late)
    assert early[1].faults == ()


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("good_updates", [0, 30])
def test_a_scaler_that_skips_nearly_every_update_is_noted(fused, good_updates):
    with pytest.warns(ScheduleWarning, match="were skipped"):
        scheduler = with_a_scaler(range(good_updates, 360), 360, fused)
    assert [fault.code for fault in scheduler.faults] == ["skipped-updates"]


@pytest.mark.parametrize("loop", FAULTS)
def test_guards_can_be_turned_off(loop, recwarn):
    loop(*started(0, guards=False))
    assert not recwarn.list


def test_a_tensor_that_is_overwritten_in_place_is_noticed():
    optimizer = torch.optim.Adam([group()], lr=torch.tensor(0.1))
    scheduler = Scheduler(optimizer, S, steps=100)
    optimizer.param_groups[0]["lr"].fill_(0.5)
    with pytest.raises(ScheduleError, match=r"finds 0\.5"):
        scheduler.step()


def with_a_scaler(overflows, batches, fused, steps_when_skipped=True):
    if fused and torch.__version__ < "2.4":
        pytest.skip("fused optimizers need torch 2.4 on a CPU")
    weight = torch.ones(2, requires_grad=True)
    optimizer = torch.optim.AdamW([weight], lr=0.1, fused=fused or None)
    scheduler, scaler = Scheduler(optimizer, S, steps=batches), torch.amp.GradScaler("cpu")
    for i in range(batches):
        optimizer.zero_grad()
        scaler.scale(weight.sum() * (torch.inf if i in overflows else 1)).backward()
        scaler.step(optimizer)
        scaler.update()
        if steps_when_skipped or i not in overflows:
            scheduler.step()
    return scheduler


# Healthy runs. Warnings are errors in these tests.


@pytest.mark.parametrize("steps_when_skipped", [True, False])
@pytest.mark.parametrize("fused", [False, True])
def test_updates_that_a_grad_scaler_skips_raise_no_alarm(fused, steps_when_skipped):
    overflows = {*range(22), *range(24, 40, 2), 40, 41, 42, 70}
    scheduler = with_a_scaler(overflows, 100, fused, steps_when_skipped)
    assert scheduler.position == (100 if steps_when_skipped else 100 - len(overflows))


def test_a_gan_whose_generator_takes_every_fifth_turn():
    critic, generator = started(0, steps=500), started(0)
    for _ in range(100):
        train(*critic, 5)
        train(*generator, 1)
    assert critic[1].finished and generator[1].finished


def test_a_scheduler_that_is_only_stepped_while_it_matters():
    optimizer, warmup = started(10, schedule=lrkit.constant(warmup=10))
    never(optimizer, warmup)
    optimizer, plateau = started(0, schedule=lrkit.constant(), plateau=lrkit.Plateau(patience=0))
    for loss in 2, 1, 1:
        never(optimizer, plateau)
        plateau.step(loss)
    assert (warmup.get_last_lr(), rates(optimizer)) == ([0.1], approx([0.01]))


def test_a_finder_before_the_run_and_weight_averaging_after_it():
    optimizer, scheduler = started(0)
    state = copy.deepcopy(optimizer.state_dict())
    for t in range(120):
        optimizer.param_groups[0]["lr"] = 1e-5 * 1.1**t
        optimizer.step()
    optimizer.load_state_dict(state)
    averaging = torch.optim.swa_utils.SWALR(optimizer, 0.02, anneal_epochs=1)
    assert train(optimizer, scheduler, 11)[-1] == [0.1]
    for _ in range(3):
        never(optimizer, scheduler)
        averaging.step()
    assert rates(optimizer) == approx([0.02])


@pytest.mark.filterwarnings("ignore:The schedule's phases")
@pytest.mark.parametrize("steps", [1, 2, 5])
@pytest.mark.parametrize(
    "schedule",
    [
        *(lrkit.linear(), lrkit.cosine(warmup=2000), lrkit.wsd(warmup="5%"), lrkit.one_cycle()),
        lrkit.chain(lrkit.hold(300, level=0), lrkit.ramp(10, end="100%")),
    ],
)
def test_a_smoke_test(schedule, steps):
    assert started(steps, schedule=schedule, steps=steps)[1].finished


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


def test_stepping_with_no_update_to_draw_the_curve():
    _, scheduler = started(3)
    for _ in range(500):
        scheduler.step()
    assert scheduler.faults == ()


def test_healthy_habits_raise_no_alarm():
    class Logged(torch.optim.SGD):
        def step(self):
            return super().step()

    sgd()  # now SGD.step fires the hooks as well
    optimizer = Logged([group()], lr=0.1)
    replaced = Scheduler(optimizer, S, steps=100)
    for _ in range(30):  # catching up with no update
        replaced.step()
    train(optimizer, replaced, 30)
    scheduler = Scheduler(optimizer, S, steps=100)
    for position in range(0, 100, 10):
        scheduler.seek(position)
        optimizer.param_groups[0]["lr"] *= 1.0
        train(optimizer, scheduler, 3)
    optimizer.load_state_dict(optimizer.state_dict())
    assert scheduler.get_last_lr() == [optimizer.param_groups[0]["lr"]] != replaced.get_last_lr()


def test_a_fixed_batch_size_counts_updates_on_any_axis():
    with pytest.raises(ScheduleError, match="4 times too fast"):
        micro_batches(*started(0, steps=None, tokens=800, tokens_per_step=8))


def test_tokens_may_be_counted_after_every_micro_batch():
    optimizer = sgd()
    scheduler = Scheduler(optimizer, lrkit.linear(), tokens=1000)
    for i in range(100):
        scheduler.step(tokens=5)
        if i % 4 == 3:
            optimizer.step()
    assert scheduler.get_last_lr() == [0.05]


def test_a_loop_may_seek_once_for_each_rollout():
    optimizer, scheduler = started(0, schedule=lrkit.linear(), steps=10)
    for rollout in range(10):
        scheduler.seek(rollout)
        for _ in range(150):
            optimizer.step()
        assert optimizer.param_groups[0]["lr"] == pytest.approx(0.1 - 0.01 * rollout)


@pytest.mark.parametrize("length", [{"steps": 5000}, {"tokens": 5000}])
def test_a_wait_that_is_longer_than_any_rollout_is_warned_of(length):
    scheduler = lrkit.Scheduler(optimizer := sgd(), lrkit.linear(), **length)
    scheduler.seek(5)
    with pytest.warns(lrkit.ScheduleWarning, match="does not move"):
        for _ in range(1010):
            optimizer.step()
