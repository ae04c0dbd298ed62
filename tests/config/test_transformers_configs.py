"""TrainingArguments, LLaMA-Factory and axolotl, beside the real schedulers of transformers."""

import json
import math
from types import SimpleNamespace

import pytest
from config.checks import check, grid
from migration.peers import optimizer, stepped
from torch.optim.lr_scheduler import OneCycleLR

import lrkit

transformers = pytest.importorskip("transformers")

CYCLES = [..., ..., 0.5, 0.4, 1, 2.25]
KWARGS = {
    "linear": {},
    "cosine": {"num_cycles": CYCLES},
    "cosine_with_restarts": {"num_cycles": [..., 2, 3, 7, 1.5]},
    "polynomial": {"power": [..., 2, 0.5], "lr_end": [..., 0, 1e-5]},
    "constant": {},
    "constant_with_warmup": {},
    "inverse_sqrt": {"timescale": [..., 1, 30]},
    "cosine_with_min_lr": {"min_lr": [0, 1e-5], "num_cycles": CYCLES},
    "cosine_warmup_with_min_lr": {
        "min_lr_rate": [0.07, 0.1],
        "warmup_lr_rate": [..., ..., 0, 0.01],
        "num_cycles": CYCLES,
    },
    "warmup_stable_decay": {
        "num_decay_steps": [0, 1, 20, 99],
        "num_stable_steps": [..., ..., 0, 11],
        "warmup_type": [..., "cosine", "1-sqrt"],
        "decay_type": [..., ..., "linear", "1-sqrt"],
        "min_lr_ratio": [..., 0.1],
        "num_cycles": CYCLES,
    },
}


def real(kind, warmup, steps, kwargs=None, peak=3e-4):
    arguments = SimpleNamespace(warmup_steps=warmup)
    warmup = transformers.TrainingArguments.get_warmup_steps(arguments, steps)
    return stepped(transformers.get_scheduler(kind, optimizer(peak), warmup, steps, kwargs), steps)


@pytest.mark.filterwarnings("ignore:Both num_training_steps")
@pytest.mark.parametrize("kind", KWARGS)
def test_each_type_is_that_of_transformers(kind):
    count = 8 + 6 * len(KWARGS[kind])
    runs = grid(
        count,
        warmup=[0, 1, 2, 13, 7.9, 0.1, 0.07, 0.03],
        steps=[100, 83],
        as_ratio=[True, False],
        in_file=[True, False],
    )
    for run, kwargs in zip(runs, grid(count, seed=1, **KWARGS[kind]), strict=True):
        key = "warmup_ratio" if run["as_ratio"] and run["warmup"] < 1 else "warmup_steps"
        config = {"learning_rate": "3e-4", "lr_scheduler_type": kind, key: run["warmup"]}
        config["max_steps"] = run["steps"] if run["in_file"] else -1
        config["lr_scheduler_kwargs"] = json.dumps(kwargs) if run["as_ratio"] else kwargs
        expected = real(kind, run["warmup"], run["steps"], kwargs)
        check(config, expected, run["in_file"], cut_short=kwargs.get("num_decay_steps") == 99)


def test_every_other_type_is_refused_by_name():
    others = {kind.value for kind in transformers.SchedulerType} - set(KWARGS)
    assert others
    for kind in others:
        with pytest.raises(lrkit.ScheduleError, match=f"{kind}.*follows a metric"):
            lrkit.load({"lr_scheduler_type": kind})


def test_the_defaults_are_those_of_transformers():
    defaults = transformers.TrainingArguments
    expected = real(defaults.lr_scheduler_type, 0.1, 50, peak=defaults.learning_rate)
    check({"warmup_ratio": 0.1}, expected, False)


def test_saved_training_arguments_load(tmp_path):
    arguments = transformers.TrainingArguments(
        tmp_path, learning_rate=3e-4, max_steps=50, warmup_steps=5, lr_scheduler_type="cosine"
    )
    (tmp_path / "arguments.json").write_text(arguments.to_json_string())
    check(tmp_path / "arguments.json", real("cosine", 5, 50), True)


def test_the_usual_config_is_a_preset():
    config = {"learning_rate": 1e-4, "lr_scheduler_type": "cosine", "warmup_ratio": 0.05}
    assert lrkit.load(config) == lrkit.cosine(peak=1e-4, warmup="5%")
    assert lrkit.load(config | {"warmup_steps": 9}) == lrkit.cosine(peak=1e-4, warmup=9)


@pytest.mark.filterwarnings("ignore:Both num_training_steps")
@pytest.mark.parametrize("kwargs", [{}, {"num_decay_steps": 10}, {"num_stable_steps": 5}])
def test_llama_factory_holds_for_a_third_by_default(kwargs):
    config = {"stage": "sft", "learning_rate": 3e-4, "warmup_ratio": 0.1}
    config |= {"lr_scheduler_type": "warmup_stable_decay", "lr_scheduler_kwargs": kwargs}
    filled = {"num_stable_steps": 30, "num_decay_steps": 62} | kwargs
    check(config, real("warmup_stable_decay", 11, 103, filled), False)


AXOLOTL = {"base_model": "a/b", "learning_rate": 3e-4, "num_epochs": 4, "optimizer": "adamw_8bit"}


@pytest.mark.parametrize(
    ("options", "steps", "warmup"),
    [
        ({"warmup_ratio": 0.1}, 109, 10),
        ({"warmup_ratio": 0.1}, 19, 2),
        ({"warmup_ratio": 0.1}, 9, 0),
        ({"warmup_steps": 1}, 50, 2),
        ({"warmup_steps": 0}, 500, 0),
        ({"warmup_steps": None}, 199, 5),
        ({}, 4000, 100),
        ({"warmup_ratio": 0.1, "max_steps": 109}, 109, 10),
    ],
)
def test_axolotl_rounds_warmup_its_own_way(options, steps, warmup):
    check(AXOLOTL | options, real("cosine", warmup, steps), "max_steps" in options)
    linear = AXOLOTL | options | {"lr_scheduler": "linear", "cosine_min_lr_ratio": 0.1}
    check(linear, real("linear", warmup, steps), "max_steps" in options)


@pytest.mark.parametrize(
    ("options", "power", "floor", "end"),
    [
        ({"cosine_min_lr_ratio": 0.1}, 1, 0.1, 101),
        ({"cosine_min_lr_ratio": 0.1, "cosine_constant_lr_ratio": 0.8}, 1, 0.1, 80),
        ({"cosine_constant_lr_ratio": 0.8}, 1, 0, 101),
        ({"lr_quadratic_warmup": "yes", "cosine_min_lr_ratio": 0.1}, 2, 0, 101),
    ],
)
def test_the_cosines_of_axolotl(options, power, floor, end):
    rise = [(t / 10) ** power for t in range(10)]
    fall = [math.cos(math.pi / 2 * min(s / (end - 10), 1)) ** 2 for s in range(91)]
    expected = [3e-4 * each for each in (*rise, *(floor + (1 - floor) * f for f in fall))]
    check(AXOLOTL | {"warmup_steps": 10} | options, expected, False)


@pytest.mark.parametrize("warmup", [0, 10])
@pytest.mark.parametrize(
    "kwargs",
    [
        {},
        {"pct_start": 0.25},
        {"div_factor": 10, "final_div_factor": 3, "anneal_strategy": "linear"},
    ],
)
def test_the_one_cycle_of_axolotl(warmup, kwargs):
    options = {"lr_scheduler": "one_cycle", "warmup_steps": warmup, "lr_scheduler_kwargs": kwargs}
    peer = OneCycleLR(optimizer(1), 3e-4, 83, **{"pct_start": warmup / 83} | kwargs)
    check(AXOLOTL | options, stepped(peer, 83), False)


def test_the_arguments_that_a_run_of_axolotl_saves():
    saved = {"learning_rate": 3e-4, "lr_scheduler_type": "cosine", "warmup_steps": 10}
    expected = real("cosine_with_min_lr", 10, 83, {"min_lr_rate": 0.1})
    check(saved | {"lr_quadratic_warmup": False, "cosine_min_lr_ratio": 0.1}, expected, False)
    peer = OneCycleLR(optimizer(1), 3e-4, 83, pct_start=10 / 83)
    check(saved | {"alternate_lr_scheduler_type": "one_cycle"}, stepped(peer, 83), False)
