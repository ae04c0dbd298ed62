"""Runs of the Trainer whose length, arguments or peak change under the schedule."""

import pytest
import torch
from pytest import approx
from support.toy import Toy, line, ramp, rows, warnings_of_lrkit
from support.with_transformers import calling, trained, trainer
from transformers import TrainingArguments

import lrkit
from lrkit.integrations.transformers import attach

LINEAR = lrkit.linear()
HALVE = lrkit.Plateau(patience=1, factor=0.5)
HALVED = [0.1] * 6 + [0.05] * 4 + [0.025] * 2  # 6 epochs of 2 updates, and no improvement


# The length


def resumed(folder, schedule, **arguments):
    """The rates after 1 of 4 epochs of 8 updates, when the run is resumed with `arguments`."""
    common = {"given": {"train_dataset": rows(8)}, "num_train_epochs": 4}
    trained(trainer(folder, save_strategy="epoch", **common), schedule)
    return trained(trainer(folder, **common, **arguments), schedule, folder / "checkpoint-8")


def test_a_resume_in_which_the_trainer_miscounts_the_epochs_still_ends_the_decay(tmp_path):
    # It takes the 8 updates for 2 epochs of 4, and so leaves one epoch out.
    with pytest.warns(lrkit.ScheduleWarning, match="max_steps=20"):
        used = resumed(tmp_path, LINEAR, gradient_accumulation_steps=2)
    assert used == approx(ramp(0.075, 0, 8))


def test_a_checkpoint_with_no_state_places_a_run_in_samples_or_is_refused(tmp_path):
    trainer(
        tmp_path, max_steps=4, save_strategy="steps", save_steps=2, save_only_model=True
    ).train()
    made, checkpoint = trainer(tmp_path, max_steps=4), tmp_path / "checkpoint-2"
    assert trained(made, LINEAR, checkpoint, samples=32, samples_per_step=8) == approx(line(4)[2:])
    with pytest.raises(lrkit.ScheduleError, match=r"seek\(seconds\)"):
        trained(trainer(tmp_path, max_steps=4), LINEAR, checkpoint, duration="1 h")


def test_a_resume_that_starts_its_epoch_anew_is_healthy(tmp_path):
    trained(trainer(tmp_path, save_strategy="steps", save_steps=6))
    made = trainer(tmp_path, ignore_data_skip=True)
    assert trained(made, LINEAR, tmp_path / "checkpoint-6")[:4] == approx(line(12)[6:10])


def test_the_batch_size_finder_sets_the_length(tmp_path):
    class Small(Toy):
        def forward(self, input_ids, labels=None):
            if len(input_ids) > 2:
                raise RuntimeError("CUDA out of memory.")
            return super().forward(input_ids)

    given = {"model": Small(), "train_dataset": rows(8)}
    made = trainer(tmp_path, given=given, per_device_train_batch_size=4, auto_find_batch_size=True)
    assert trained(made, lrkit.linear(warmup="1 epoch", start="10%")) == approx(line(12, warmup=4))


# Arguments and peaks


@pytest.mark.parametrize(
    ("name", "value"),
    [("warmup_steps", 2), ("warmup_ratio", 0.1), ("lr_scheduler_type", "cosine")],
)
@pytest.mark.parametrize("after_attach", [False, True])
def test_a_replaced_argument_gives_one_warning(tmp_path, name, value, after_attach):
    if name not in TrainingArguments.__dataclass_fields__:
        pytest.skip(f"this transformers has no {name}")
    made = trainer(tmp_path, max_steps=4, **{} if after_attach else {name: value})
    with warnings_of_lrkit() as said:
        attach(made, LINEAR)
        setattr(made.args, name, value)  # as hyperparameter_search does for each trial
        made.train()
        made.train()
    assert len(said) == 1 and f"{name}=" in said[0]
    assert made.used == approx(line(4))


@pytest.mark.parametrize("attaches_again", [False, True])
def test_an_optimizer_that_is_reused_takes_the_new_learning_rate(tmp_path, attaches_again):
    made = trainer(tmp_path, max_steps=4)
    trained(made)
    made.args.learning_rate = 0.02
    if attaches_again:
        attach(made, LINEAR)
    made.train()
    assert made.used == approx(ramp(0.02, 0, 4))


def test_a_new_learning_rate_after_a_run_without_lrkit_is_not_dropped_in_silence(tmp_path):
    (made := trainer(tmp_path, max_steps=4)).train()
    made.args.learning_rate = 0.02
    with pytest.raises(lrkit.ScheduleError, match=r"trainer\.optimizer = None"):
        trained(made)
    made.optimizer = None
    assert trained(made) == approx(ramp(0.02, 0, 4))


def test_a_search_cannot_move_a_peak_that_the_schedule_states(tmp_path):
    made = trainer(tmp_path, given={"model": None, "model_init": lambda: Toy()}, max_steps=4)
    trained(made, lrkit.linear(peak=0.1))
    made.args.learning_rate = 0.02
    with pytest.raises(lrkit.ScheduleError, match=r"learning_rate=0\.02"):
        made.train()


def test_a_group_that_a_callback_adds_is_scheduled_from_its_first_update(tmp_path):
    made, seen = trainer(tmp_path, max_steps=8), []
    group = {"params": [torch.zeros(1, requires_grad=True)], "lr": 0.05, "initial_lr": 0.05}

    def add(state, _):
        if state.global_step == 4:
            made.optimizer.add_param_group(group)

    made.add_callback(calling("on_step_begin", add))
    made.add_callback(calling("on_optimizer_step", lambda *_: seen.append(group["lr"])))
    assert trained(made) == approx(line(8))
    assert seen[4:] == approx(ramp(0.025, 0, 4))


def test_attach_during_training_is_refused_at_once(tmp_path):
    made = trainer(tmp_path, max_steps=4)
    made.add_callback(late := calling("on_train_begin", lambda *_: attach(made, LINEAR)))
    with pytest.raises(lrkit.ScheduleError, match=r"before trainer\.train\(\)"):
        made.train()
    made.remove_callback(late)
    assert trained(made) == approx(line(4))  # a run that was interrupted is over


# Plateaus


@pytest.mark.parametrize("step", [3, 4, 6])
@pytest.mark.parametrize("eval_on_start", [False, True])
def test_a_checkpoint_between_an_update_and_its_evaluation(tmp_path, step, eval_on_start):
    def run(checkpoint=None, **arguments):
        made = trainer(
            tmp_path,
            given={"train_dataset": rows(2)},
            num_train_epochs=6,
            eval_strategy="epoch",
            eval_on_start=eval_on_start,
            **arguments,
        )
        return trained(made, lrkit.constant(), checkpoint, plateau=HALVE)

    assert run(save_strategy="steps", save_steps=1) == HALVED
    assert run(tmp_path / f"checkpoint-{step}") == HALVED[step:]


# Checkpoints with no scheduler, and optimizers with another


def test_save_only_model_keeps_a_plateaus_cuts_and_a_cool_down(tmp_path):
    def run(checkpoint=None):
        arguments = {"save_strategy": "epoch", "eval_strategy": "epoch", "save_only_model": True}
        made = trainer(tmp_path, given={"train_dataset": rows(2)}, max_steps=20, **arguments)

        def cool(state, _):
            if state.global_step == 7:
                made.lr_scheduler.cool_down(3, shape="linear")

        made.add_callback(calling("on_step_end", cool))
        return trained(made, lrkit.constant(), checkpoint, plateau=HALVE)

    expected = HALVED[:7] + ramp(0.05, 0, 3)
    assert run() == approx(expected)
    assert run(tmp_path / "checkpoint-8") == approx(expected[8:])


def test_save_only_model_warns_of_a_jump_and_refuses_a_damaged_state(tmp_path):
    trained(trainer(tmp_path, max_steps=4, save_strategy="epoch", save_only_model=True))
    checkpoint = tmp_path / "checkpoint-4"
    with pytest.warns(lrkit.ScheduleWarning, match="jumps"):
        assert trained(trainer(tmp_path, max_steps=8), LINEAR, checkpoint) == approx(line(8)[4:])
    (checkpoint / "lrkit-scheduler.json").write_text("{")
    with pytest.raises(lrkit.ScheduleError, match="cannot be loaded"):
        trained(trainer(tmp_path, max_steps=8), LINEAR, checkpoint)


def test_a_scheduler_that_the_trainer_built_before_attach_leaves_no_trace(tmp_path):
    (made := trainer(tmp_path, max_steps=4)).create_optimizer_and_scheduler(4)
    assert trained(made, lrkit.linear(warmup=2, start="10%")) == approx(line(4, warmup=2))


@pytest.mark.parametrize(
    "build",
    [
        lambda optimizer: torch.optim.lr_scheduler.LambdaLR(optimizer, lambda _: 0.5),
        lambda optimizer: torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, 40),
        lambda optimizer: torch.optim.lr_scheduler.CyclicLR(optimizer, 0.001, 0.1),
    ],
)
def test_a_scheduler_that_is_replaced_leaves_its_peak_and_nothing_else(tmp_path, build):
    model = Toy()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1, betas=(0.8, 0.9))
    given = {"model": model, "optimizers": (optimizer, build(optimizer))}
    with warnings_of_lrkit() as said:
        assert trained(trainer(tmp_path, given=given, max_steps=4)) == approx(line(4))
    assert len(said) == 1 and "replaces" in said[0]
    assert optimizer.param_groups[0]["betas"] == (0.8, 0.9)
