"""DeepSpeed, torchtitan and nanotron, the public files, and what is refused."""

import math

import numpy as np
import pytest
from config import formulas
from config.checks import check, grid

import lrkit

WARMUP = {"warmup_num_steps": [1, 2, 3, 17], "warmup_type": [..., "log", "linear"]}
LEVELS = {"warmup_min_lr": [..., 1e-5], "warmup_max_lr": [..., 3e-4]}
DEEPSPEED = {
    "WarmupLR": WARMUP | LEVELS,
    "WarmupDecayLR": WARMUP | LEVELS | {"total_num_steps": [60]},
    "WarmupCosineLR": WARMUP
    | {"total_num_steps": [60], "warmup_min_ratio": [..., 0.1], "cos_min_ratio": [..., 0, 0.2]},
    "LRRangeTest": {
        "lr_range_test_min_lr": [..., 1e-4],
        "lr_range_test_step_size": [..., 1, 7],
        "lr_range_test_step_rate": [..., 0.3, 5],
        "lr_range_test_staircase": [..., True],
    },
    "OneCycle": {
        "cycle_min_lr": [1e-4],
        "cycle_max_lr": [1e-3],
        "cycle_first_step_size": [1, 10, 17],
        "cycle_second_step_size": [..., 0, 23],
        "cycle_first_stair_count": [..., 3, 5],
        "cycle_second_stair_count": [..., 0, 4],
        "decay_lr_rate": [..., 0.3],
        "decay_step_size": [..., 7, 7],
        "cycle_min_mom": [..., 0.85],
    },
}


def deepspeed(kind="WarmupLR", **params):
    return {"optimizer": {"params": {"lr": 0.002}}, "scheduler": {"type": kind, "params": params}}


@pytest.mark.parametrize("kind", DEEPSPEED)
def test_deepspeed(kind):
    for params in grid(20, **DEEPSPEED[kind]):
        config = deepspeed(kind, **params)
        expected = [formulas.deepspeed(t, kind, 0.002, params) for t in range(70)]
        check(config, expected[:60], "total_num_steps" in params)
        assert lrkit.load(config).over(70).values() == pytest.approx(expected)


def test_deepspeed_leaves_the_peak_to_the_scripts_optimizer():
    config = deepspeed("WarmupCosineLR", total_num_steps=20, warmup_num_steps=5)
    del config["optimizer"]
    assert lrkit.load(config).over(peak=0.5)(5) == 0.5


TORCHTITAN = {
    "warmup_steps": [..., 0, 1, 2, 10],
    "decay_ratio": [..., 0, 0.25, 0.8, 1.0],
    "decay_type": [..., "sqrt", "cosine"],
    "min_lr_factor": [..., 0.1],
    "total_steps": [..., ..., 70],
}


def test_torchtitan():
    for section in grid(30, **TORCHTITAN):
        config = {"optimizer": {}, "lr_scheduler": section, "training": {"steps": 50}}
        check(config, [formulas.torchtitan(t, 50, 8e-4, section) for t in range(50)], True)


def test_older_torchtitan():
    config = {"job": {}, "optimizer": {"lr": 1}, "training": {"steps": 7, "warmup_steps": 3}}
    check(config, [0.25, 0.5, 0.75, 1, 0.75, 0.5, 0.25], True)
    config |= {"training": {"steps": 4}, "lr_scheduler": {"warmup_steps": 2, "lr_min": 0.5}}
    check(config, [0.5, 1, 1, 0.75], True)


NANOTRON = {
    "learning_rate": [3e-3],
    "lr_warmup_steps": [0, 1, 10, 10, 60],
    "lr_warmup_style": ["linear", "linear", "constant"],
    "lr_decay_style": ["linear", "cosine", "1-sqrt"],
    "lr_decay_steps": [..., 1, 20, 40, 99],
    "lr_decay_starting_step": [None, None, 0, 5, 30, 45],
    "min_decay_lr": [..., 0, 1e-4, 1e-4],
}


def nanotron(**section):
    return {"optimizer": {"learning_rate_scheduler": section}, "tokens": {"train_steps": 50}}


def test_nanotron():
    for section in grid(40, **NANOTRON):
        expected = [formulas.nanotron(t, 50, section) for t in range(50)]
        check(nanotron(**section), expected, True)
        check(nanotron(**section) | {"tokens": {}}, expected, False)


# The steps to pass, the curve's length, and values that the README of the files states or implies.
PUBLIC = {
    "deepspeed-warmup.json": (20, 20, {0: 0, 1: 0, 2: 1e-3 * math.log10(2), 10: 1e-3, 19: 1e-3}),
    "deepspeed-warmup-decay.json": (None, 800_000, {12_001: 5e-5, 406_001: 2.5e-5, 800_001: 0}),
    "torchtitan-deepseek-v3-16b.toml": (None, 1000, {0: 1.1e-6, 199: 2.2e-4, 600: 1.21e-4}),
    "nanotron-smollm2-135m.yaml": (None, 2 * 10**6, {1000: 1.5e-3, 1_900_000: 7.5e-4}),
    "llamafactory-lora-sft.yaml": (411, 411, {21: 5e-5, 42: 1e-4, 165: 7.5e-5}),
    "hf-zephyr-sft.yaml": (1000, 1000, {50: 1e-5, 100: 2e-5, 550: 1e-5}),
    "timm-resnet50.args.yaml": (1100, 1100, {9: 1e-9, 599: 0.0295, 600: 0.010365, 1000: 1e-6}),
}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_public_files(shared, name):
    steps, length, values = PUBLIC[name]
    curve = lrkit.load(shared / "data" / "public-configs" / name).over(steps)
    assert curve.steps == length
    np.testing.assert_allclose(curve(list(values)), list(values.values()), rtol=5e-5)


def test_the_public_file_with_auto_names_each(shared):
    path = shared / "data" / "public-configs" / "deepspeed-warmup-cosine-auto.json"
    with pytest.raises(lrkit.ScheduleError, match=r"auto.*total_num_steps.*warmup_num_steps.*\.lr"):
        lrkit.load(path)


TRL = {"learning_rate": 1e-4, "lr_scheduler_type": "cosine"}
AXOLOTL = {"learning_rate": 1e-4, "base_model": "a/b"}
TORCHTITAN_JOB = {"job": {}, "training": {"steps": 9}}
TIMM = {"sched": "cosine", "lr": 0.1}
REFUSED = {
    '"auto" leaves scheduler.params.warmup_max_lr': deepspeed(warmup_max_lr="auto"),
    '"warmup_steps" in scheduler.params.*"warmup_num_steps"': deepspeed(warmup_steps=5),
    'scheduler.type="StepLR"': deepspeed("StepLR") | {"zero_optimization": {}},
    'warmup_type="cosine"': deepspeed(warmup_type="cosine"),
    "warmup_max_lr.*differs by group": deepspeed(warmup_max_lr=[1, 2]),
    "last_batch_iteration=9": deepspeed(last_batch_iteration=9),
    "total_num_steps is missing": deepspeed("WarmupDecayLR"),
    'no "scheduler"': {"zero_optimization": {"stage": 2}},
    '"cycles" in lr_scheduler': {"job": {}, "lr_scheduler": {"cycles": 2}},
    '"scheduler" is set': TORCHTITAN_JOB | {"scheduler": {"warmup": 2}},
    "lr_scheduler=5 is not a section": TORCHTITAN_JOB | {"lr_scheduler": 5},
    '"learning_rate" is not read.*"lr"': TORCHTITAN_JOB | {"optimizer": {"learning_rate": 1}},
    '"Learnig_rate" is not read': {"lr_scheduler_type": "cosine", "Learnig_rate": 1},
    '"max_step" is not read': TRL | {"max_step": 10},
    '"lr" is set': {"lr_scheduler_type": "cosine", "lr": 1},
    "curve is not known": {"optimizer": {"lr": 1}, "training": {"steps": 5}},
    'lr_decay_style="exponential"': nanotron(learning_rate=1, lr_decay_style="exponential"),
    "squares the learning rate": nanotron(learning_rate=1, lr_decay_steps=0),
    '"auto" leaves learning_rate': TRL | {"learning_rate": "auto"},
    "warmup_ratio=10 is above 1": TRL | {"warmup_ratio": 10},
    "warmup_steps=-1 is negative": TRL | {"warmup_steps": -1},
    '"warmup_stpes" is set': TRL | {"warmup_stpes": 10},
    '"min_lr" in lr_scheduler_kwargs': TRL | {"lr_scheduler_kwargs": {"min_lr": 1e-5}},
    "lr_scheduler_kwargs=.*not a JSON": TRL | {"lr_scheduler_kwargs": "{"},
    "one of min_lr and min_lr_rate": TRL | {"lr_scheduler_type": "cosine_with_min_lr"},
    "deepspeed.scheduler": TRL | {"deepspeed": deepspeed()},
    'lr_scheduler="rex"': AXOLOTL | {"lr_scheduler": "rex"},
    '"jagged_restart_steps" is set': AXOLOTL | {"sequence_len": 8, "jagged_restart_steps": 100},
    "both set": AXOLOTL | {"warmup_steps": 5, "warmup_ratio": 0.1},
    "lr_noise=": TIMM | {"lr_noise": [0.4, 0.9]},
    "lr_base": TIMM | {"lr": None, "lr_base": 0.1},
    "plateau": TIMM | {"sched": "plateau"},
    'lr_decay_fn="exp"': TIMM | {"sched": "wsd", "lr_decay_fn": "exp"},
    "decay_milestones.*out of order": TIMM | {"sched": "multistep", "decay_milestones": [9, 3]},
    "too large": TIMM | {"lr_cycle_limit": 1000, "lr_cycle_mul": 10.0},
    'has no "type"': {"max_steps": 10, "num_train_epochs": 1, "log_history": []},
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_not_modelled_is_named(message):
    with pytest.raises(lrkit.ScheduleError, match=message):
        lrkit.load(REFUSED[message])


def test_keys_about_other_things_are_left_alone():
    others = {"cosine_max_len": 1000, "max_length": 5, "loraplus_lr_ratio": 16, "bf16": "auto"}
    assert lrkit.load(TRL | others | {"min_lr": None}) == lrkit.cosine(peak=1e-4)
