"""Runs under Accelerate whose length or groups change under the schedule."""

from itertools import chain, islice

import pytest
import torch
from accelerate import skip_first_batches
from integrations.toy import PEAK, Stream, advice_in, line, ramp, record, rows, warnings_of_lrkit
from integrations.with_accelerate import prepared, scheduled, train, updates
from pytest import approx
from torch.utils.data import DataLoader

import lrkit
from lrkit.config import control
from lrkit.integrations.accelerate import prepare

LINEAR = lrkit.linear()


def resumed(folder, schedule, batches, epochs=4, first=LINEAR, **arguments):
    """The rates after 2 of 4 epochs of 10 updates, when the run goes on with other settings."""
    parts = prepared(rows(10))
    train(parts, scheduled(parts, first, epochs=4), epochs=2)
    parts[0].save_state(folder)
    parts = prepared(rows(batches), **arguments)
    scheduler = scheduled(parts, schedule, epochs=epochs)
    parts[0].load_state(folder)
    return train(parts, scheduler, epochs=epochs - 2)


@pytest.mark.parametrize(
    ("batches", "accumulation", "left"), [(5, 1, 10), (20, 1, 40), (10, 2, 10), (10, 3, 8)]
)
def test_a_resume_with_another_epoch_length_ends_with_the_run(
    tmp_path, batches, accumulation, left
):
    def run(schedule):
        return resumed(tmp_path, schedule, batches, gradient_accumulation_steps=accumulation)

    with warnings_of_lrkit() as said:
        assert run(LINEAR) == approx(line(20 + left)[20:])
    assert len(said) == 1 and "jumps from 0.05" in said[0]
    assert run(advice_in(said[0])) == approx(ramp(0.05, 0, left))


@pytest.mark.parametrize("batches", [5, 20])
def test_three_epochs_still_mean_the_third_epoch(tmp_path, batches):
    schedule = lrkit.multistep(milestones=["1 epoch", "3 epochs"])
    used = resumed(tmp_path, schedule, batches, first=schedule)
    assert used == approx([0.01] * batches + [0.001] * batches)


def test_more_epochs_on_resume_warn_of_the_jump(tmp_path):
    with warnings_of_lrkit() as said:
        assert resumed(tmp_path, LINEAR, 10, epochs=8) == approx(line(80)[20:])
    assert len(said) == 1 and "jumps from 0.05 to 0.075" in said[0]


@pytest.mark.parametrize("way", ["the dataset grows", "a new loader", "less accumulation"])
def test_epochs_that_grow_make_the_run_longer(way):
    accumulation = 2 if way == "less accumulation" else 1
    parts = prepared(data := rows(4 * accumulation), gradient_accumulation_steps=accumulation)
    accelerator, model, optimizer, loader, used = parts
    train(parts, scheduler := scheduled(parts, epochs=4), epochs=2)
    if way == "the dataset grows":
        data += rows(4)
    elif way == "a new loader":
        loader = accelerator.prepare(DataLoader(rows(8)))
    else:
        accelerator.gradient_accumulation_steps = 1
    with warnings_of_lrkit() as said:
        train((accelerator, model, optimizer, loader, used), scheduler, epochs=2)
    assert used == approx(line(16)[:8] + line(24)[8:])
    assert len(said) == 1 and "steps=24" in said[0]


def test_a_run_that_grew_resumes_in_the_middle_of_an_epoch(tmp_path):
    parts = prepared(data := rows(4))
    train(parts, scheduler := scheduled(parts, epochs=4), epochs=2)
    data += rows(4)
    with warnings_of_lrkit():
        for done, _ in enumerate(updates(*parts[:4], scheduler), 1):
            if done == 3:
                parts[0].save_state(tmp_path)
    accelerator, model, optimizer, loader, _ = parts = prepared(rows(8))
    scheduler = scheduled(parts, epochs=4)
    accelerator.load_state(tmp_path)
    list(updates(accelerator, model, optimizer, skip_first_batches(loader, 3), scheduler))
    assert train(parts, scheduler) == approx(line(24)[11:])


def test_a_validation_loader_is_not_taken_for_an_epoch():
    parts = prepared(rows(4))
    scheduler, validation = scheduled(parts, epochs=3), parts[0].prepare(DataLoader(rows(9)))
    for _ in range(3):
        for _ in updates(*parts[:4], scheduler):
            list(validation)
    assert parts[-1] == approx(line(12))


def test_epochs_that_are_shorter_than_the_loader_says():
    class Boastful(Stream):
        def __len__(self):
            return 10

    parts = prepared(Boastful(5))
    with warnings_of_lrkit() as said:
        used = train(parts, scheduled(parts, epochs=4), epochs=4)
    assert used == approx(line(40)[:5] + line(20)[5:])
    assert len(said) == 1 and "steps_per_epoch=5" in said[0]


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


def test_an_epoch_that_a_resume_begins_again_makes_the_run_longer(tmp_path):
    with warnings_of_lrkit() as said:
        used = train(*saved_within_the_first_epoch(tmp_path), epochs=3)
    assert used == approx(line(30)[8:11] + line(38)[11:])
    assert len(said) == 1 and "skip_first_batches(dataloader, 8)" in said[0]


def test_a_resume_that_may_have_left_out_the_rest_of_an_epoch_gets_a_warning(tmp_path):
    def run(is_resumed, **options):
        scheduler = scheduled(parts := prepared(rows(50)), epochs=3, **options)
        if is_resumed:
            parts[0].load_state(tmp_path)
            return train(parts, scheduler, epochs=2)
        list(islice(updates(*parts[:4], scheduler), 4))
        return parts[0].save_state(tmp_path)

    run(is_resumed=False)
    with warnings_of_lrkit() as said:
        run(is_resumed=True)
    assert len(said) == 1 and "next epoch, pass steps=104" in said[0]
    with warnings_of_lrkit():
        assert run(is_resumed=True, steps=104) == approx(line(104)[4:])


def test_epochs_that_are_each_one_update_short():
    parts = prepared(rows(5))
    scheduler = scheduled(parts, epochs=8)
    with warnings_of_lrkit() as said:
        for _ in range(8):
            batches = (batch for index, batch in enumerate(parts[3]) if index != 2)
            list(updates(*parts[:3], batches, scheduler))
    assert parts[-1] == approx(line(40)[:8] + line(32)[8:])
    assert len(said) == 1 and "steps_per_epoch=4 " in said[0]


def test_batches_that_a_resume_passes_over_by_hand_are_no_repeat(tmp_path):
    parts, scheduler = saved_within_the_first_epoch(tmp_path)
    list(updates(*parts[:3], islice(parts[3], 8, None), scheduler))
    assert train(parts, scheduler, epochs=2) == approx(line(30)[8:])


def with_two_loaders(order, batches=3, **options):
    """The rates of passes over a main loader of 10 batches, "m", and over another, "o"."""
    parts = prepared(rows(10))
    loaders = {"m": parts[3], "o": parts[0].prepare(DataLoader(rows(batches)))}
    scheduler = scheduled(parts, **options)
    for name in order:
        list(updates(*parts[:3], loaders[name], scheduler))
    return parts[-1]


@pytest.mark.parametrize("epoch", ["mo", "om"])
def test_a_second_loader_in_every_epoch(epoch):
    with warnings_of_lrkit() as said:
        used = with_two_loaders(epoch * 4, epochs=4)
    assert used[23:] == approx(line(52)[23:])
    assert len(said) == 1 and "steps_per_epoch=13" in said[0]
    assert with_two_loaders(epoch * 4, epochs=4, steps_per_epoch=13) == approx(line(52))


def test_one_short_pass_over_a_second_loader_only_adds_its_updates():
    used = with_two_loaders("mommm", batches=1, epochs=4)
    assert used == approx(line(40)[:10] + line(41)[10:])


def test_a_second_loader_that_is_gone_through_twice_takes_over():
    with warnings_of_lrkit() as said:
        used = with_two_loaders("mmooo", batches=20, epochs=5)
    assert used[40:] == approx(line(80)[40:]) and len(said) == 1


def test_updates_at_a_rate_of_0_are_reported_long_before_they_are_a_hundred():
    parts = prepared(rows(100))
    with warnings_of_lrkit() as said:
        train(parts, scheduled(parts, steps=180, epochs=2), epochs=2)
    assert len(said) == 1 and "the last 10 updates" in said[0] and "steps=200" in said[0]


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
