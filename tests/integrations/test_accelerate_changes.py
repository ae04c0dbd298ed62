"""Runs under Accelerate whose length or groups change under the schedule."""

from itertools import chain, cycle, islice, pairwise

import pytest
import torch
from accelerate import skip_first_batches
from pytest import approx
from support.toy import (
    PEAK,
    line,
    ramp,
    record,
    rows,
    spread,
    step_without_hooks,
    warnings_of_lrkit,
)
from support.with_accelerate import prepared, scheduled, train, updates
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
    parts[2].add_param_group(
        group := {"params": [torch.zeros(1, requires_grad=True)], "lr": 0.05, "initial_lr": 0.05}
    )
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


def test_a_whole_loader_after_a_resume_within_an_epoch_is_refused(tmp_path):
    parts, scheduler = saved_within_the_first_epoch(tmp_path)
    with pytest.raises(lrkit.ScheduleError, match=r"skip_first_batches\(dataloader, 8\).*steps="):
        train(parts, scheduler)
    assert parts[-1] == []
    scheduler = scheduled(parts := prepared(rows(10)), steps=30)
    parts[0].load_state(tmp_path)
    assert train(parts, scheduler, epochs=2) == approx(line(30)[8:28])


def test_a_sampler_that_keeps_its_own_place_is_not_refused(tmp_path):
    class Resuming(torch.utils.data.SequentialSampler):
        start = 8

        def __iter__(self):
            start, self.start = self.start, 0
            return iter(range(start, 10))

    saved_within_the_first_epoch(tmp_path)
    accelerator, model, optimizer, _, used = prepared(data := rows(10))
    loader = accelerator.prepare(DataLoader(data, sampler=Resuming(data)))
    scheduler = scheduled(parts := (accelerator, model, optimizer, loader, used), epochs=3)
    accelerator.load_state(tmp_path)
    assert train(parts, scheduler, epochs=3) == approx(line(30)[8:])


@pytest.mark.parametrize(
    ("batches", "epochs", "taken", "expected"),
    [
        (20, 4, (10,), spread(80, (10, 40))),  # as by break
        (400, 1, (3, None, 4), line(400)[:2] + line(100)[2:]),  # as by accumulation by hand
    ],
)
def test_a_loop_that_leaves_out_batches(batches, epochs, taken, expected):
    scheduler = scheduled(parts := prepared(rows(batches)), epochs=epochs)
    with warnings_of_lrkit():
        for _ in range(epochs):
            list(updates(*parts[:3], islice(parts[3], *taken), scheduler))
    assert parts[-1] == approx(expected)


@pytest.mark.parametrize("look", [lambda loader: next(iter(loader)), list])
def test_a_look_at_the_training_data_within_an_epoch_begins_no_other(look):
    scheduler = scheduled(parts := prepared(rows(20)), epochs=3)
    for _ in range(3):
        for index, _ in enumerate(updates(*parts[:4], scheduler)):
            if index % 8 == 5:
                look(parts[3])
    assert parts[-1] == approx(line(60))


@pytest.mark.parametrize("saved_at", [10, 15])
@pytest.mark.parametrize("when", ["before prepare", "before the load", "after it"])
@pytest.mark.parametrize("is_kept", [False, True])
def test_a_look_at_a_batch_before_a_resume_is_no_pass(tmp_path, saved_at, when, is_kept):
    kept = []

    def look(now):
        if now == when:
            next(batches := iter(parts[3]))
            kept.append(is_kept and batches)

    scheduler = scheduled(parts := prepared(rows(10)), epochs=4)
    list(islice(updates(*parts[:3], chain(parts[3], parts[3]), scheduler), saved_at))
    parts[0].save_state(tmp_path)
    parts = prepared(rows(10))
    look("before prepare")
    scheduler = scheduled(parts, epochs=4)
    look("before the load")
    parts[0].load_state(tmp_path)
    look("after it")
    list(updates(*parts[:3], skip_first_batches(parts[3], saved_at - 10), scheduler))
    assert train(parts, scheduler, epochs=2) == approx(line(40)[saved_at:])


def test_passes_that_were_left_early_do_not_count_in_this_job_or_the_next(tmp_path):
    def job(accelerator, model, optimizer, loader, used, done=0):
        validation = accelerator.prepare(DataLoader(rows(7)))
        scheduler = prepare(accelerator, optimizer, LINEAR, dataloader=loader, epochs=3)
        if done:
            accelerator.load_state(tmp_path)
        for data in skip_first_batches(loader, done) if done else loader, loader, loader:
            for _ in updates(accelerator, model, optimizer, data, scheduler):
                next(iter(validation))
                if scheduler.position % 7 == 0:
                    list(loader)
                if scheduler.position == 5:
                    accelerator.save_state(tmp_path)
        return used

    second = prepared(rows(10))  # first, since making one clears what Accelerate has listed
    assert job(*prepared(rows(10))) == approx(line(30))
    assert job(*second, done=5) == approx(line(30)[5:])


def test_a_loader_that_is_read_ahead_or_cycled_is_healthy():
    def read_ahead(loader):
        return (batch for batch, _ in pairwise(chain(loader, [None])))

    for batches in lambda it: chain(*map(read_ahead, [it] * 3)), lambda it: islice(cycle(it), 60):
        scheduler = scheduled(parts := prepared(rows(20)), epochs=3)
        list(updates(*parts[:3], batches(parts[3]), scheduler))
        assert parts[-1] == approx(line(60))


@pytest.mark.parametrize(
    ("order", "batches", "epochs", "expected"),
    [
        ("mo" * 4, 3, 4, spread(40, (13, 52))),
        ("mo" * 4, 10, 4, spread(40, (20, 50), (40, 80))),
        ("om" * 4, 3, 4, line(52)),
        ("om" * 4, 25, 4, line(140)),
        ("om" * 4, 10, 4, spread(40, (20, 80))),
        ("ommmm", 3, 4, spread(52, (13, 43))),
        ("mommm", 1, 4, spread(40, (11, 41))),
        ("mmmom", 1, 4, spread(40, (31, 41))),
        ("mo" * 4, 1, 4, spread(40, (11, 41), (22, 44))),
        ("oomm", 10, 4, line(40)),
        ("ommm", 10, 4, line(40)),
        ("mmoo", 10, 4, line(40)),
        ("mmooo", 20, 5, spread(50, (40, 80))),
    ],
)
def test_passes_over_a_second_loader(order, batches, epochs, expected):
    parts = prepared(rows(10))
    loaders = {"m": parts[3], "o": parts[0].prepare(DataLoader(rows(batches)))}
    scheduler = scheduled(parts, epochs=epochs)
    with warnings_of_lrkit():
        for name in order:
            list(updates(*parts[:3], loaders[name], scheduler))
    assert parts[-1] == approx(expected)


def test_a_loader_that_is_prepared_later_takes_over_and_resumes(tmp_path):
    train(parts := prepared(rows(4)), scheduler := scheduled(parts, epochs=4), epochs=2)
    longer = parts[0].prepare(DataLoader(rows(8)))
    with pytest.warns(lrkit.ScheduleWarning, match="24 updates"):
        list(islice(updates(*parts[:3], longer, scheduler), 3))
    parts[0].save_state(tmp_path)
    scheduler = scheduled(parts := prepared(rows(8)), epochs=4)
    parts[0].load_state(tmp_path)
    list(updates(*parts[:3], skip_first_batches(parts[3], 3), scheduler))
    assert train(parts, scheduler) == approx(spread(16, (8, 24))[11:])


def test_a_resume_in_a_second_loaders_pass(tmp_path):
    def run(passes, checkpoint=None):
        parts = prepared(rows(10))
        loaders = {"m": parts[3], "o": parts[0].prepare(DataLoader(rows(3)))}
        scheduler = scheduled(parts, epochs=4)
        if checkpoint:
            parts[0].load_state(checkpoint)
        for name in passes:
            list(updates(*parts[:3], loaders[name], scheduler))
        parts[0].save_state(tmp_path)
        return parts[-1]

    with warnings_of_lrkit():
        assert run("mom") + run("omomo", tmp_path) == approx(spread(40, (13, 52)))


@pytest.mark.parametrize("saved_at", [2, 3, 7, 13, 15, 16, 20, 26, 45])
def test_a_resume_of_epochs_that_begin_with_a_second_loader(tmp_path, saved_at):
    def run(done, until):
        parts = prepared(rows(10))
        loaders = [parts[0].prepare(DataLoader(rows(3))), parts[3]]
        scheduler = scheduled(parts, epochs=4)
        if done:
            parts[0].load_state(tmp_path)
        for loader in loaders * 4:
            rest = skip_first_batches(loader, done) if done > 0 else loader
            if done < len(loader):
                list(islice(updates(*parts[:3], rest, scheduler), until - scheduler.position))
            done -= len(loader)
        parts[0].save_state(tmp_path)
        return parts[-1]

    assert run(0, saved_at) + run(saved_at, 52) == approx(line(52))


def test_the_length_is_right_as_soon_as_a_state_is_loaded(tmp_path):
    train(parts := prepared(rows(10)), scheduled(parts, epochs=4), epochs=2)
    parts[0].save_state(tmp_path)
    scheduler = scheduled(parts := prepared(rows(5)), epochs=4)
    parts[0].load_state(tmp_path)
    assert not scheduler.finished and scheduler.get_last_lr() == approx([0.05])


def test_compiled_updates_after_eager_ones_move_it():
    accelerator, model, optimizer, loader, _ = parts = prepared(rows(6))
    scheduler, used = scheduled(parts, epochs=1), []
    for index, batch in enumerate(loader):
        accelerator.backward(model(**batch)["loss"])
        used += scheduler.get_last_lr()
        optimizer.step() if index < 2 else step_without_hooks(optimizer.optimizer)
        scheduler.step()
    assert used == approx(line(6))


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
