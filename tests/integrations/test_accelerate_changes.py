"""Runs under Accelerate whose length or groups change under the schedule."""

from itertools import chain, islice

import pytest
import torch
from integrations.toy import PEAK, line, ramp, record, rows
from integrations.with_accelerate import prepared, scheduled, train, updates
from pytest import approx
from torch.utils.data import DataLoader

import lrkit
from lrkit.integrations.accelerate import prepare
from lrkit.stored import control

LINEAR = lrkit.linear()


def test_a_validation_loader_is_not_taken_for_an_epoch():
    parts = prepared(rows(4))
    scheduler, validation = scheduled(parts, epochs=3), parts[0].prepare(DataLoader(rows(9)))
    for _ in range(3):
        for _ in updates(*parts[:4], scheduler):
            list(validation)
    assert parts[-1] == approx(line(12))


def test_a_second_prepare_replaces_the_first_in_the_checkpoint(tmp_path):
    parts = prepared(rows(4))
    train(parts, scheduled(parts, lrkit.constant()))
    train(parts, scheduled(parts, epochs=2))
    parts[0].save_state(tmp_path)
    scheduler = scheduled(parts := prepared(rows(4)), epochs=2)
    parts[0].load_state(tmp_path)
    assert train(parts, scheduler) == approx(line(8)[4:])


def test_an_added_group_is_scheduled_from_its_first_update():
    parts, seen = prepared(rows(4)), []
    train(parts, scheduler := scheduled(parts, epochs=2))
    parts[2].add_param_group(group := {"params": [torch.zeros(1, requires_grad=True)], "lr": 0.05})
    parts[2].optimizer.register_step_post_hook(lambda *_: seen.append(group["lr"]))
    train(parts, scheduler)
    assert seen == approx(ramp(0.025, 0, 4))


def saved_within_the_first_epoch(folder):
    """The parts and the scheduler of a run of 3 epochs of 10 updates, resumed after 8."""
    parts = prepared(rows(10))
    list(islice(updates(*parts[:4], scheduled(parts, epochs=3)), 8))
    parts[0].save_state(folder)
    scheduler = scheduled(parts := prepared(rows(10)), epochs=3)
    parts[0].load_state(folder)
    return parts, scheduler


def test_batches_that_a_resume_passes_over_by_hand_are_no_repeat(tmp_path):
    parts, scheduler = saved_within_the_first_epoch(tmp_path)
    list(updates(*parts[:3], islice(parts[3], 8, None), scheduler))
    assert train(parts, scheduler, epochs=2) == approx(line(30)[8:])


def gan(turns, schedule=LINEAR, epochs=4, passes=4, **options):
    """Each optimizer's rates. `turns(batch, schedulers)` lists those that step in that batch."""
    accelerator, _, _, loader, _ = prepared(rows(10))
    weights = [torch.nn.Parameter(torch.ones(1)) for _ in range(2)]
    optimizers = [torch.optim.SGD([weight], lr=PEAK) for weight in weights]
    used = [record(optimizer) for optimizer in optimizers]
    optimizers = accelerator.prepare(*optimizers)
    schedulers = [
        prepare(accelerator, each, schedule, dataloader=loader, epochs=epochs, **options)
        for each in optimizers
    ]
    for batch, _ in enumerate(chain.from_iterable([loader] * passes)):
        for which in turns(batch, schedulers):
            accelerator.backward(weights[which].sum())
            optimizers[which].step()
            schedulers[which].step()
        if accelerator.check_trigger():
            break
    return used


@pytest.mark.parametrize(
    ("start", "order"), [(20, (0, 1)), (20, (1, 0)), (25, (0, 1)), (3, (0, 1))]
)
def test_an_optimizer_that_starts_late_gets_the_whole_curve(start, order):
    used = gan(lambda batch, _: order if batch >= start else (0,))
    assert used == [approx(line(40)), approx(line(40 - start))]


def test_a_step_of_the_scheduler_without_its_optimizer_does_not_move_it():
    def turns(batch, schedulers):
        if batch:
            schedulers[1].step()
        return (0, 1) if batch >= 15 else (0,)

    assert gan(turns) == [approx(line(40)), approx(line(25))]


@pytest.mark.parametrize("turn", [lambda batch: batch // 20, lambda batch: batch // 10 % 2])
def test_optimizers_with_passes_of_their_own_do_not_start_late(turn):
    assert gan(lambda batch, _: [turn(batch)], epochs=2) == [approx(line(20))] * 2


def test_a_cool_down_from_the_control_file_ends_all_optimizers_together(tmp_path):
    def turns(batch, _):
        if batch == 6:
            control.write(tmp_path / "control", control.cool_down(10, "linear"))
        return (0, 1) if batch % 5 == 4 else (0,)

    fast, slow = gan(turns, lrkit.constant(), 9, 9, control=tmp_path / "control")
    assert fast == approx([PEAK] * 26 + ramp(PEAK, 0, 10))
    assert slow == approx([PEAK] * 5 + ramp(PEAK, 0, 2))
