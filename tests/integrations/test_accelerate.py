import copy
import pickle

import pytest
import torch
from accelerate.utils import GradientAccumulationPlugin
from support.toy import Stream, line, rows
from support.with_accelerate import prepared, scheduled, train, updates
from torch.utils.data import DataLoader

import lrkit
from lrkit.integrations.accelerate import prepare

LINEAR = lrkit.linear()


@pytest.mark.parametrize(
    ("options", "length"),
    [
        ({"epochs": 2}, 8),
        ({"epochs": 1.6}, 7),
        ({"epochs": 2, "steps": 50}, 50),
        ({"steps": "3 epochs"}, 12),
        ({"epochs": 2, "steps_per_epoch": 5}, 10),
        ({"dataloader": None, "steps": 9}, 9),
        ({"epochs": 2, "tokens": 100, "tokens_per_step": 5}, 20),
    ],
)
def test_the_length_is_the_loaders_unless_the_user_gives_one(options, length):
    parts = prepared(rows(4))
    assert train(parts, scheduled(parts, **options)) == pytest.approx(line(length)[:4])


def test_accumulation_that_runs_on_across_epochs():
    plugin = GradientAccumulationPlugin(num_steps=3, sync_with_dataloader=False)
    parts = prepared(rows(7), gradient_accumulation_plugin=plugin)
    assert train(parts, scheduled(parts, epochs=2), epochs=2) == pytest.approx(line(14 // 3))


def test_an_iterable_dataset_needs_a_length():
    parts = prepared(Stream(4))
    for options in {"epochs": 2}, {}:
        with pytest.raises(lrkit.ScheduleError, match=r"Pass steps.*iterable"):
            scheduled(parts, **options)
    assert train(parts, scheduled(parts, steps=8), epochs=2) == pytest.approx(line(8))


def test_an_endless_schedule_needs_no_length():
    parts = prepared(Stream(3))
    scheduler = scheduled(parts, lrkit.constant(warmup=2, start="10%"), epochs=1)
    assert train(parts, scheduler) == pytest.approx([0.01, 0.055, 0.1])


def test_what_is_not_prepared_is_refused():
    accelerator, _, optimizer, loader, _ = prepared(rows(4), gradient_accumulation_steps=2)
    with pytest.raises(lrkit.ScheduleError, match=r"optimizer=.* is not prepared"):
        prepare(accelerator, optimizer.optimizer, LINEAR, dataloader=loader, epochs=1)
    with pytest.raises(lrkit.ScheduleError, match="dataloader= is not prepared"):
        prepare(accelerator, optimizer, LINEAR, dataloader=DataLoader(rows(4)), epochs=1)


def test_preparing_it_again_changes_nothing(tmp_path):
    parts = prepared(rows(4))
    scheduler = scheduled(parts, epochs=1)
    assert parts[0].prepare(scheduler) is scheduler
    parts[0].save_state(tmp_path)
    assert [path.name for path in tmp_path.glob("scheduler*")] == ["scheduler.bin"]


def test_tokens_add_up_over_an_update_and_a_skip_drops_them():
    parts = prepared(rows(7), overflows=[2], gradient_accumulation_steps=2)
    scheduler = scheduled(parts, tokens=100)
    assert train(parts, scheduler, tokens=torch.tensor(5)) == pytest.approx([0.1, 0.09, 0.08])
    assert scheduler.position == 25
    with pytest.raises(lrkit.ScheduleError, match=r"step\(tokens=n\)"):
        train(parts, scheduler)


def test_a_plateau_resumes(tmp_path):
    def run(epochs, resume):
        parts = prepared(rows(1))
        scheduler = scheduled(
            parts, lrkit.constant(), plateau=lrkit.Plateau(patience=1, factor=0.5)
        )
        if resume:
            parts[0].load_state(tmp_path)
        for _ in range(epochs):
            used = train(parts, scheduler)
            scheduler.observe(1.0)
        parts[0].save_state(tmp_path)
        return used

    assert run(4, resume=False) + run(2, resume=True) == [0.1, 0.1, 0.1, 0.05, 0.05, 0.025]


def test_a_skip_holds_only_its_own_optimizer():
    parts = accelerator, *_ = prepared(rows(4), overflows=[1])
    weight = torch.nn.Parameter(torch.ones(1))
    other = accelerator.prepare(torch.optim.SGD([weight], lr=0.1))
    first, second = scheduled(parts, epochs=1), prepare(accelerator, other, LINEAR, steps=4)
    for _ in updates(*parts[:4], first):
        accelerator.backward(weight.sum())
        other.step()
        second.step()
    assert (first.position, second.position) == (3, 4)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda thing: pickle.loads(pickle.dumps(thing))])
def test_it_can_be_copied(clone):
    parts = prepared(rows(4))
    train(parts, scheduler := scheduled(parts, epochs=2))
    twin = clone(scheduler)
    twin.optimizer.step()
    twin.step()
    assert (twin.position, scheduler.position) == (5, 4)
    assert twin.get_last_lr() == pytest.approx([line(8)[5]])
