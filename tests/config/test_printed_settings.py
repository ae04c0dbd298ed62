"""Settings as training scripts print them."""

import argparse
import json
import pprint
import random

import pytest

from lrkit.config.parsers import printed
from lrkit.config.printed_settings import found_in

SETTINGS = {"lr": 0.0003, "warmup_steps": 500, "style": "cosine", "resume": None, "amp": True}
PREFIXES = [
    "",
    "[rank0]: ",
    " 0: ",
    "INFO:root:",
    "INFO:train.utils:",
    "2024-01-02 03:04:05 ",
    "2024-01-02 03:04:05,678 - INFO - ",
    "2024-01-02 03:04:05,678 - mmdet - INFO - ",
    "01/02/2024 03:04:05 - INFO - __main__ - ",
    "2024-01-02 03:04:05.678 | INFO     | core.trainer:before_train:131 - ",
    "[2024-01-02 03:04:05,678][train][INFO] - ",
    "[2024-01-02 03:04:05 tiny] (main.py 351): INFO ",
    "2024-01-02 03:04:05,678 INFO [train.py:999] (0/2) ",
    "[INFO|trainer.py:2134] 2024-01-02 03:04:05,678 >> ",
    "[01/02 03:04:05 detectron2]: ",
]


def each_line(form):
    return "\n".join(form.format(name, str(value)) for name, value in SETTINGS.items())


FORMS = {
    "namespace": f"args: {argparse.Namespace(**SETTINGS)}",
    "dict": str(SETTINGS),
    "pprint": pprint.pformat(SETTINGS, width=20),
    "json": json.dumps(SETTINGS, indent=2),
    "dataclass": "Parameters TrainingArguments(\n" + each_line("{}={},") + "\n)",
    "dots": each_line("  {} ........... {}"),
    "dashes": each_line("    - {} : {}"),
    "colons": each_line("{}: {}"),
    "equals": each_line("{} = {}"),
    "aligned": each_line("{:20}{}"),
    "table": each_line("| {:15} | {:9} |"),
    "boxes": each_line("│ {:15} │ {:9} │\n├─────┼─────┤"),
    "command": "python a.py --lr 3e-4 --warmup-steps=500 \\\n --style 'cosine' --resume None --amp",
    "argv": str(["a.py", "--lr=3e-4", "--warmup_steps", "500", "--style", "cosine"])[:-1]
    + ", '--resume', 'None', '--amp']",
}


def all_settings(text):
    return [dump.settings for dump in found_in(text)]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_after_every_prefix(form):
    for prefix in PREFIXES:
        lines = ["Starting up", *FORMS[form].splitlines(), "Building the model"]
        assert SETTINGS in all_settings("\n".join(prefix + line for line in lines)), prefix


def test_values_that_are_no_python():
    (settings,) = all_settings(
        "Arguments(\nhub_token=<HUB_TOKEN>,\noutput_dir=/data/bob's run,\nlr=5e-05,\n"
        "old=SchedulerType.COSINE,\nnew=<SchedulerType.LINEAR: 'linear'>,\n"
        "keywords={'min_lr': 1e-06},\nreport_to=['a', 'b'],\ninner=Config(size=(1, 2)),\n)"
    )
    assert settings == {
        "hub_token": "<HUB_TOKEN>",
        "output_dir": "/data/bob's run",
        "lr": 5e-5,
        "old": "cosine",
        "new": "linear",
        "keywords": {"min_lr": 1e-6},
        "report_to": ["a", "b"],
        "inner": {"size": [1, 2]},
    }


def test_yaml_with_sections_between_other_output():
    text = (
        "INFO Running with full config:\nDATA:\n  SIZE: 3\nSOLVER:\n  BASE_LR: 0.02\n"
        "  STEPS: (60, 80)\n  CLIP: None\nWarning: no GPU: using the CPU\n[12:00:00] Starting"
    )
    solver = {"BASE_LR": 0.02, "STEPS": [60, 80], "CLIP": None}
    assert all_settings(text) == [{"DATA": {"SIZE": 3}, "SOLVER": solver}]


def test_a_python_config_printed_or_inside_json():
    config = "optimizer = dict(\n    type='SGD', lr=0.02)\nseed = 1\n"
    expected = {"optimizer": {"type": "SGD", "lr": 0.02}, "seed": 1}
    assert expected in all_settings(f"01/02 03:04:05 - mmengine - INFO - Config:\n{config}\nDone.")
    assert expected in all_settings(json.dumps({"env_info": "linux", "config": config}))


def test_many_settings_on_one_line():
    settings = {f"key{i}": i for i in range(8)} | {"lr0": 0.01, "freeze": [0, 1]}
    line = "engine/trainer: " + ", ".join(f"{name}={value}" for name, value in settings.items())
    assert all_settings(line) == [settings]


def test_a_cut_dump_hides_no_later_one():
    assert SETTINGS in all_settings(f"Namespace(lr=0.1, sizes=[1,\nKilled\n{FORMS['namespace']}")


def test_settings_that_do_not_mention_the_rate_are_passed_over():
    assert found_in("Namespace(size=3, already=True)\na: 1\nb: 2\nc: 3\n") == []


def test_any_plain_data_is_read_back():
    chance = random.Random(0)

    def draw(depth):
        if depth == 0:
            return chance.choice([None, False, "it's (a, b]", 'a "b"\n', chance.uniform(-1, 1), 7])
        items = [draw(chance.randrange(depth)) for _ in range(chance.randrange(4))]
        return chance.choice([items, {f"key {i}": item for i, item in enumerate(items)}])

    for _ in range(200):
        value = {"root": draw(4)}
        for text in (repr(value), json.dumps(value)):
            assert printed.value(text) == value


def test_any_text_gives_mappings():
    chance = random.Random(0)
    pieces = [*"(){}[],:='\"<>\\|\n\n ", "lr", "--lr ", "Namespace(a=", "INFO", "- ", "1e-3", "  "]
    for _ in range(300):
        text = "".join(chance.choices(pieces, k=60))
        assert all(isinstance(settings, dict) for settings in all_settings(text))
