"""Whose config it is, what is said about it, and the forms that a source can have."""

import argparse
import copy
import json
from contextlib import suppress

import pytest
from config.test_trainer_configs import KOHYA, TRAINER, lightning
from config.test_vision_configs import COSINE, WARMUPS, mmengine
from migration.peers import optimizer

import lrkit
from lrkit import ScheduleError, config

WSD = lrkit.wsd(warmup="5%", decay="20%")
ONLY_COMMON_KEYS = {
    "a module's arguments": ("transformers", {"learning_rate": 1, "max_steps": 9, "hidden": 64}),
    "a ratio": ("transformers", {"learning_rate": 1, "warmup_ratio": 0.1, "layers": 2}),
    "a loop of its own": ("transformers", TRAINER | {"with_tracking": True}),
    "a type": ("axolotl", {"learning_rate": 1, "lr_scheduler": "cosine"}),
    "alpaca-lora": ("axolotl", {"learning_rate": 1, "base_model": "a", "data_path": "b"}),
    "SimpleTuner": (
        "diffusers",
        {"learning_rate": 1, "lr_warmup_steps": 5, "validation_prompt": "", "model_family": "a"},
    ),
    "DeiT": ("timm", {"sched": "cosine", "lr": 1, "warmup_lr": 0, "repeated_aug": True}),
    "a section": ("torchtitan", {"optimizer": {"lr": 1}, "lr_scheduler": {"warmup_steps": 2}}),
}


@pytest.mark.parametrize("case", ONLY_COMMON_KEYS)
def test_a_tool_is_never_assumed_from_common_keys_but_can_be_named(case):
    tool, data = ONLY_COMMON_KEYS[case]
    with pytest.raises(config.NotAConfig, match=f'It states l.*"schedule".*tool="{tool}"'):
        lrkit.load(data)
    assert config.read(data, tool=tool).tool == tool


def test_an_unknown_programs_settings_are_shown_with_the_way_to_state_the_schedule():
    data = {"max_steps": 1000, "learning_rate": 6e-4, "decay_lr": False, "layers": 2}
    with pytest.raises(config.NotAConfig, match=r"states learning_rate=0\.0006, max_steps=1000\."):
        lrkit.load(data)
    assert lrkit.load(data | {"schedule": "constant peak=6e-4"}) == lrkit.constant(peak=6e-4)


@pytest.mark.parametrize(
    "inner", [{"learning_rate": 0.1}, {"adam": {"lr": 0.1}}, {"warmup_steps": 5}]
)
def test_a_default_does_not_replace_a_setting_in_a_section(inner):
    with pytest.raises(ScheduleError, match=r'is missing.*in "optimizer"'):
        lrkit.load({"lr_scheduler_type": "cosine", "optimizer": inner})


def slips(found):
    return [each.key for each in found.ignored if each.is_slip]


def test_a_slip_is_told_from_a_harmless_override():
    def of_trainer(kind, **others):
        return config.read({"lr_scheduler_type": kind, **others}, tool="transformers")

    assert slips(of_trainer("constant", warmup_steps=10)) == ["warmup_steps"]
    assert slips(of_trainer("cosine_with_restarts")) == ["lr_scheduler_type"]
    assert not slips(of_trainer("cosine_with_restarts", lr_scheduler_kwargs={"num_cycles": 2}))
    overridden = of_trainer("linear", warmup_steps=10, warmup_ratio=0.1)
    assert overridden.ignored and not slips(overridden)
    assert len(of_trainer("constant", warmup_steps=10).notes(with_slips=False)) == 1


def test_a_setting_may_lose_its_effect_in_a_short_run():
    saved = dict.fromkeys(["save_period", "plots", "overlap_mask", "deterministic", "bgr"], 0)
    found = config.read(saved | {"lr0": 0.1, "epochs": 100, "warmup_epochs": 5})
    assert not slips(found) and not slips(config.in_run(found, 100 * 20))
    short = config.in_run(found, 100 * 5)
    assert slips(short) == ["warmup_epochs"]
    assert "100 batches, which here are 20 epochs" in " ".join(short.notes())


def test_a_rate_that_follows_a_metric_has_an_error_of_its_own():
    with pytest.raises(config.FollowsMetric):
        lrkit.load({"lr_scheduler_type": "reduce_lr_on_plateau"})


@pytest.mark.parametrize("separator", "./")
def test_a_trackers_flat_strings(separator):
    strings = {
        "learning_rate": "0.1",
        "lr_scheduler_type": "SchedulerType.POLYNOMIAL",
        f"lr_scheduler_kwargs{separator}power": "2.0",
        "warmup_ratio": "None",
        "max_steps": "100",
        "deepspeed": "None",
    }
    assert lrkit.load(strings) == lrkit.polynomial(peak=0.1, power=2, end=1e-7, length=100)


OTHER_TOOLS = {
    "an ImageNet script": {"arch": "a", "lr": 1, "lr_scheduler": "cosine", "criterion": "ce"},
    "jsonargparse": {
        "optimizer": {"class_path": "torch.optim.AdamW"},
        "train": {"lr_warmup_steps": 9},
    },
    "maskrcnn-benchmark": {"MODEL": {"WEIGHT": "a"}, "SOLVER": {"BASE_LR": 1, "MAX_ITER": 9}},
    "TransReID": {"SOLVER": {"BASE_LR": 1, "MAX_EPOCHS": 9, "STEPS": [3]}},
    "nanoGPT": {"learning_rate": 1, "warmup_iters": 2, "lr_decay_iters": 9, "min_lr": 0},
    "a layer": {"model": {"head": {"type": "linear"}}},
    "a noise schedule": {"diffusion": {"schedule": {"type": "cosine"}}},
    "no_trainer": {"learning_rate": 1, "lr_scheduler_type": "linear", "num_warmup_steps": 5},
}


@pytest.mark.parametrize("case", OTHER_TOOLS)
def test_another_tools_config_is_none_of_ours(case):
    with pytest.raises(config.NotAConfig):
        config.read(OTHER_TOOLS[case])


def test_the_result_has_the_length_the_defaults_and_what_is_ignored():
    found = config.read({"lr_scheduler_type": "constant", "warmup_steps": 100, "max_steps": 1000})
    assert (found.tool, found.steps, found.epochs) == ("transformers", 1000, None)
    assert found.defaults == {"learning_rate": 5e-5}
    assert [(remark.key, remark.value) for remark in found.ignored] == [("warmup_steps", 100)]
    assert config.read(TRAINER | {"num_train_epochs": 2.5}).epochs == 2.5
    assert config.read(WSD).notes() == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("wsd warmup=5% decay=20%", WSD),
        ("  WSD\twarmup='5%'\n decay=20% ", WSD),
        ("cosine", lrkit.cosine()),
        ("cosine peak=0.001", lrkit.cosine(peak=0.001)),
        ("linear warmup=3 epochs", lrkit.linear(warmup="3 epochs")),
        ('linear warmup="3 epochs"', lrkit.linear(warmup="3 epochs")),
        ("multistep milestones=[30, 80%]", lrkit.multistep(milestones=[30, "80%"])),
    ],
)
def test_words(text, expected):
    assert lrkit.load(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cosin peak=0.1", 'Did you mean "cosine"'),
        ("cosine 2000", "stands alone"),
        ("cosine warmup = 3", "stands alone"),
        ("cosine steps=100", "belongs to the run"),
        ("cosine warmup='3", "not closed"),
        ("lrkit.cosine(peak=0.1)", "separate words"),
        ("cosine.yaml", "cannot be read"),
        ("my runs/lr=3.yaml", "cannot be read"),
        ("", "no preset and no file"),
    ],
)
def test_a_slip_in_words_is_named(text, message):
    with pytest.raises(ScheduleError, match=message):
        lrkit.load(text)


def test_an_existing_file_wins_over_words(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cosine peak=1.json").write_text('{"type": "linear"}')
    assert lrkit.load("cosine peak=1.json") == lrkit.linear()
    (tmp_path / "cosine").write_text("type: linear\n")
    assert lrkit.load("cosine") == lrkit.linear()


def test_whatever_takes_a_schedule_takes_words():
    scheduler = lrkit.Scheduler(optimizer(1.0), "wsd warmup=5% decay=20%", steps=100)
    scheduler.seek(90)
    assert scheduler.get_last_lr() == pytest.approx([0.5])
    assert lrkit.chain("wsd warmup=5% decay=20%") == lrkit.chain(WSD)


def test_namespaces_and_training_arguments(tmp_path):
    expected = lrkit.cosine(peak=2e-4, warmup="10%")
    assert lrkit.load(argparse.Namespace(**TRAINER)) == expected
    assert lrkit.load(argparse.Namespace(seed=1, schedule="wsd warmup=5% decay=20%")) == WSD
    arguments = pytest.importorskip("transformers").TrainingArguments(
        tmp_path, learning_rate=2e-4, lr_scheduler_type="cosine", warmup_steps=0.1
    )
    assert lrkit.load(arguments) == expected


CALLBACK = "lrkit.integrations.lightning.ScheduleCallback"


@pytest.mark.parametrize(
    "data",
    [
        {"model": {"type": "linear"}, "train": {"schedule": WSD.to_dict()}},
        {"share": "5%", "lr": WSD.to_dict() | {"warmup": "${share}"}},
        {"lr": WSD.to_dict(), "weight_decay": {"schedule": {"type": "linear"}}},
        {"a": [{"_target_": "lrkit.wsd", "warmup": "5%", "decay": "20%"}]},
        {
            "a": {
                "_target_": "lrkit.Scheduler",
                "lr": WSD.to_dict(),
                "betas": {"_target_": "lrkit.linear"},
            }
        },
        {"callbacks": [{"class_path": CALLBACK, "init_args": {"schedule": WSD.to_dict()}}]},
        TRAINER | {"schedule": "wsd warmup=5% decay=20%"},
    ],
)
def test_our_own_schedule_is_found_in_a_larger_config(data):
    assert lrkit.load(data) == WSD


def test_a_nested_schedule_that_is_in_doubt():
    with pytest.raises(config.NotAConfig, match='name it "schedule"'):
        lrkit.load({"scheduler": {"type": "cosine", "warmup": 5}})
    with pytest.raises(ScheduleError, match=r"several.*a\.schedule.*b\.schedule"):
        lrkit.load({"a": {"schedule": "cosine end=0"}, "b": {"schedule": "linear end=0"}})
    with pytest.raises(ScheduleError, match=r'In "schedule".*Did you mean "warmup"'):
        lrkit.load({"schedule": {"type": "cosine", "warmpu": 5}})


def test_the_files_of_weights_and_biases_and_of_hydra(tmp_path):
    wrapped = {key: {"desc": None, "value": value} for key, value in TRAINER.items()}
    assert lrkit.load(wrapped | {"wandb_version": 1}) == lrkit.load(TRAINER)
    (tmp_path / ".hydra").mkdir()
    data = TRAINER | {"rates": {"base": 2e-4}, "learning_rate": "${rates.base}"}
    (tmp_path / ".hydra" / "config.yaml").write_text(json.dumps(data))
    assert lrkit.load(tmp_path) == lrkit.load(TRAINER)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("${nowhere}", "not in this config"),
        ("${learning_rate}", "back to itself"),
        ("${a:b}", "not a number"),
    ],
)
def test_a_reference_that_leads_to_no_value(value, message):
    with pytest.raises(ScheduleError, match=message):
        lrkit.load(TRAINER | {"learning_rate": value})


def loaded(tmp_path, text):
    (tmp_path / "a.yaml").write_text(text)
    return lrkit.load(tmp_path / "a.yaml")


def test_python_tags_are_data(tmp_path):
    text = (
        "!!python/object:argparse.Namespace\nlearning_rate: 0.1\n"
        "betas: !!python/tuple [0.9, 0.99]\n"
        "out: !!python/object/apply:pathlib.PosixPath [a]\n"
        "lr_scheduler_type: !!python/object/apply:transformers.trainer_utils.SchedulerType [cosine]"
    )
    assert loaded(tmp_path, text) == lrkit.cosine(peak=0.1)


def test_any_other_tag_matters_only_if_it_is_read(tmp_path):
    text = "lr_scheduler_type: cosine\ndata: !include data.yaml\nnet: !apply:builtins.dict []\n"
    assert loaded(tmp_path, text + "learning_rate: 0.1") == lrkit.cosine(peak=0.1)
    with pytest.raises(ScheduleError, match=r"learning_rate=<YAML tag !env>"):
        loaded(tmp_path, text + "learning_rate: !env RATE")


def test_hyperpyyamls_calls_and_references(tmp_path):
    text = "lr: 0.5\nsizes: {warm: 10}\nrule: !apply:lrkit.cosine\n  peak: !ref <lr>\n  warmup: "
    assert loaded(tmp_path, text + "!ref (<sizes[warm]> + 5) * 2") == lrkit.cosine(
        peak=0.5, warmup=30
    )
    with pytest.raises(ScheduleError, match="warmup=!ref"):
        loaded(tmp_path, text + "!ref <lr> / 0")
    with pytest.raises(ScheduleError, match="back to itself"):
        loaded(tmp_path, text + "!ref <rule[warmup]> + <rule[warmup]>")


def test_a_repeated_key_matters_only_if_it_is_read(tmp_path):
    text = "lr_scheduler_type: cosine\nlearning_rate: 0.1\nlearning_rate: 0.1\nbf16: 0\nbf16: 1\n"
    assert loaded(tmp_path, text) == lrkit.cosine(peak=0.1)
    with pytest.raises(ScheduleError, match='"learning_rate" is given twice'):
        loaded(tmp_path, text + "learning_rate: 0.2\n")


def test_thousands_marks_in_a_list(tmp_path):
    text = "type: multistep\nmilestones: "
    for milestones in "[30,000, 60,000]", "[30,000]", "[1,500, 2,500]", "[800, 1,200]":
        with pytest.raises(ScheduleError, match="comma inside the number"):
            loaded(tmp_path, text + milestones)
    assert loaded(tmp_path, text + "[60,120,160]") == lrkit.multistep(milestones=[60, 120, 160])


def places(data):
    for key in data if isinstance(data, dict) else range(len(data)):
        yield data, key
        if isinstance(data[key], dict | list):
            yield from places(data[key])


@pytest.mark.parametrize(
    "good",
    [
        mmengine(WARMUPS[0], COSINE),
        lightning("StepLR", {"max_epochs": 5}, step_size=2),
        KOHYA | {"lr_scheduler": "polynomial", "lr_warmup": 10, "epoch": 2},
        {"lr": 1, "train_samples": 99, "global_batch_size": 4, "rampup_batch_size": [2, 1, 9]},
    ],
)
def test_a_value_of_the_wrong_kind_gives_a_curve_or_our_error(good):
    data = copy.deepcopy(good)
    for holder, key in list(places(data)):
        kept = holder[key]
        for holder[key] in None, "x", -1, 1e308, [[1]], {"a": {}}:
            with suppress(ScheduleError):
                assert config.read(data).schedule.until(9).over(peak=1, steps_per_epoch=9)(3) >= 0
        holder[key] = kept
