import pytest
import torch
from support.toy import Stream, Toy, line, rows
from support.with_transformers import IS_OLDEST, trained, trainer
from torch.optim.lr_scheduler import LambdaLR
from transformers import Trainer

import lrkit
from lrkit.integrations.transformers import attach

LINEAR = lrkit.linear()
HALVE = lrkit.Plateau(patience=1, factor=0.5)
HALVED = [0.1] * 6 + [0.05] * 4 + [0.025] * 2  # 12 updates, an evaluation after every 2
EVALUATING = {"eval_strategy": "steps", "eval_steps": 2}
SAVING = {"save_strategy": "steps", "save_steps": 2}


@pytest.mark.parametrize(
    ("arguments", "options", "updates", "length"),
    [
        ({"num_train_epochs": 2}, {}, 8, 8),
        ({"num_train_epochs": 1.6}, {}, 7, 7),
        ({"max_steps": 6}, {}, 6, 6),
        ({"num_train_epochs": 1}, {"steps": 50}, 4, 50),
        ({"num_train_epochs": 1}, {"epochs": 3}, 4, 12),
        ({"num_train_epochs": 1}, {"steps": 40, "epochs": 4}, 4, 40),
        ({"num_train_epochs": 1}, {"samples": 10, "samples_per_step": 1}, 4, 10),
    ],
)
def test_the_length_is_the_trainers_unless_the_user_gives_one(
    tmp_path, arguments, options, updates, length
):
    used = trained(trainer(tmp_path, **arguments), **options)
    assert used == pytest.approx(line(length)[:updates])


def test_an_iterable_dataset_has_no_epochs_until_the_user_says(tmp_path):
    made = trainer(tmp_path, given={"train_dataset": Stream(3)}, max_steps=8)
    schedule = lrkit.linear(warmup="1 epoch", start="10%")
    with pytest.raises(lrkit.ScheduleError, match=r"Pass steps_per_epoch=.*iterable"):
        trained(made, schedule)
    assert trained(made, schedule, steps_per_epoch=3) == pytest.approx(line(8, warmup=3))


def as_logged(rates):
    return [*rates[1:], 0] if IS_OLDEST else rates


def test_the_log_shows_the_rates_that_were_used(tmp_path):
    made = trainer(tmp_path, max_steps=6, logging_steps=1)
    trained(made)
    logged = [row["learning_rate"] for row in made.state.log_history if "loss" in row]
    assert logged == pytest.approx(as_logged(line(6)))


def test_a_second_train_starts_from_the_same_peaks(tmp_path):
    made = trainer(tmp_path, key="weight_decay", max_steps=4, weight_decay=0.1, logging_steps=1)
    assert trained(made, weight_decay=LINEAR) == pytest.approx(line(4))
    made.args.max_steps = 30
    made.train()
    assert made.used == pytest.approx(line(30))
    assert [row["learning_rate"] for row in made.state.log_history[:-1]] == pytest.approx(
        as_logged(line(30))
    )


def test_a_second_attach_replaces_the_first(tmp_path):
    made = trainer(tmp_path, max_steps=4)
    trained(made, lrkit.cosine())
    assert trained(made) == pytest.approx(line(4))


def test_model_init_gets_a_new_scheduler_each_time(tmp_path):
    made = trainer(tmp_path, given={"model": None, "model_init": lambda: Toy()}, max_steps=4)
    trained(made)
    made.args.learning_rate = 0.2
    made.train()
    assert made.used == pytest.approx([2 * rate for rate in line(4)])


def test_a_subclass_keeps_its_optimizer_and_loses_its_scheduler(tmp_path):
    class Own(Trainer):
        def create_optimizer(self):
            self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.2)
            return self.optimizer

        def create_scheduler(self, num_training_steps, optimizer=None):
            self.lr_scheduler = LambdaLR(self.optimizer, lambda _: 1)
            return self.lr_scheduler

    used = trained(trainer(tmp_path, kind=Own, max_steps=4))
    assert used == pytest.approx([2 * rate for rate in line(4)])


@pytest.mark.parametrize("with_scheduler", [False, True])
def test_an_optimizer_that_was_passed_in(tmp_path, with_scheduler):
    optimizer = torch.optim.SGD((toy := Toy()).parameters(), lr=0.2)
    scheduler = LambdaLR(optimizer, lambda t: t / 10) if with_scheduler else None
    given = {"model": toy, "optimizers": (optimizer, scheduler)}
    made = trainer(tmp_path, given=given, max_steps=4)
    if with_scheduler:
        with pytest.warns(lrkit.ScheduleWarning, match="replaces the LambdaLR in optimizers="):
            trained(made)
    else:
        trained(made)
    assert made.used == pytest.approx([2 * rate for rate in line(4)])


def test_arguments_that_are_replaced_give_one_warning(tmp_path):
    made = trainer(tmp_path, max_steps=4, warmup_steps=2, lr_scheduler_type="cosine")
    with pytest.warns(lrkit.ScheduleWarning) as caught:
        assert trained(made) == pytest.approx(line(4))
    (message,) = [str(each.message) for each in caught if each.category is lrkit.ScheduleWarning]
    assert 'replaces warmup_steps=2 and lr_scheduler_type="cosine"' in message


def test_what_cannot_work_is_refused_before_training(tmp_path):
    with pytest.raises(lrkit.ScheduleError, match="Pass a Trainer"):
        attach(LINEAR, trainer(tmp_path))
    with pytest.raises(lrkit.ScheduleError, match='Did you mean "cosine"'):
        attach(trainer(tmp_path), "cosin")
    with pytest.raises(lrkit.ScheduleError, match='without "_layerwise"'):
        attach(trainer(tmp_path, optim="galore_adamw_layerwise"), LINEAR)


@pytest.mark.parametrize(
    ("old", "schedule", "expected"),
    [
        ({}, LINEAR, line(8)[4:]),
        ({"save_only_model": True}, LINEAR, line(8)[4:]),
        (
            {"lr_scheduler_type": "reduce_lr_on_plateau", "metric_for_best_model": "loss"},
            lrkit.wsd(decay=4),
            line(4),
        ),
    ],
)
def test_a_checkpoint_from_before_the_switch(tmp_path, old, schedule, expected):
    trainer(tmp_path, max_steps=8, **EVALUATING, **SAVING, **old).train()
    used = trained(trainer(tmp_path, max_steps=8), schedule, tmp_path / "checkpoint-4")
    assert used == pytest.approx(expected)


def test_a_longer_run_warns_of_the_jump(tmp_path):
    trained(trainer(tmp_path, max_steps=4, **SAVING))
    with pytest.warns(lrkit.ScheduleWarning, match="jumps from 0.05 to 0.075"):
        used = trained(trainer(tmp_path, max_steps=8), LINEAR, tmp_path / "checkpoint-2")
    assert used == pytest.approx(line(8)[2:])


@pytest.mark.parametrize("step", [4, 6])
def test_a_plateau_observes_each_evaluation_and_resumes(tmp_path, step):
    def run(checkpoint=None):
        made = trainer(tmp_path, max_steps=12, eval_on_start=True, **EVALUATING, **SAVING)
        return trained(made, lrkit.constant(), checkpoint, plateau=HALVE)

    assert run() == HALVED
    assert run(tmp_path / f"checkpoint-{step}") == HALVED[step:]


def test_a_plateau_on_one_of_several_datasets(tmp_path):
    given = {"eval_dataset": {"news": rows(1), "code": rows(1)}}
    made = trainer(tmp_path, given=given, max_steps=12, **EVALUATING)
    assert trained(made, lrkit.constant(), plateau=HALVE, monitor="code_loss") == HALVED
    with pytest.raises(lrkit.ScheduleError, match='Did you mean "eval_code_loss"'):
        trained(made, plateau=HALVE, monitor="cod_loss")


def test_a_plateau_that_cannot_work_is_reported_at_once(tmp_path):
    with pytest.raises(lrkit.ScheduleError, match="eval_strategy"):
        attach(trainer(tmp_path), LINEAR, plateau=HALVE)
    with pytest.raises(lrkit.ScheduleError, match='mode="max"'):
        attach(trainer(tmp_path, metric_for_best_model="f1", **EVALUATING), LINEAR, plateau=HALVE)


def test_tokens_of_every_batch_of_an_update_are_counted(tmp_path):
    made = trainer(tmp_path, num_train_epochs=2, gradient_accumulation_steps=2)
    assert trained(made, tokens=40) == pytest.approx(line(4))


def test_the_length_is_the_trainers_under_a_ragged_accumulation(tmp_path):
    given = {"train_dataset": rows(10)}
    made = trainer(tmp_path, given=given, num_train_epochs=4, gradient_accumulation_steps=3)
    used = trained(made, lrkit.linear(warmup="1 epoch", start="10%"))
    assert used == pytest.approx(line(12, warmup=3) if IS_OLDEST else line(16, warmup=4))


@pytest.mark.skipif(IS_OLDEST, reason="its epochs have no short last update")
def test_tokens_are_counted_by_the_trainer_and_resume(tmp_path):
    def run(checkpoint=None):  # updates of 15, 5, 15 and 5 tokens
        made = trainer(tmp_path, num_train_epochs=2, gradient_accumulation_steps=3, **SAVING)
        return trained(made, LINEAR, checkpoint, tokens=40)

    expected = [0.1 * (1 - seen / 40) for seen in (0, 15, 20, 35)]
    assert run() == pytest.approx(expected)
    assert run(tmp_path / "checkpoint-2") == pytest.approx(expected[2:])


def test_samples_need_their_number_per_update(tmp_path):
    with pytest.raises(lrkit.ScheduleError, match="samples_per_step="):
        trained(trainer(tmp_path), samples=100)
