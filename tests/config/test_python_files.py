"""Python configs, which are parsed and never run."""

import random

import pytest

from lrkit import ScheduleError
from lrkit.config.parsers.python import MAX_BYTES, Unknown, parse, read

BASE = """
max_epochs = 12
optimizer = dict(type="SGD", lr=0.02, momentum=0.9, extra=dict(a=1, b=2))
param_scheduler = [dict(type="LinearLR", end=500), dict(type="MultiStepLR", milestones=[8, 11])]
"""


def child(tmp_path, text):
    (tmp_path / "base").mkdir(exist_ok=True)
    (tmp_path / "base" / "schedule.py").write_text(BASE)
    (tmp_path / "config.py").write_text(text, encoding="utf-8")
    return read(tmp_path / "config.py")


def test_literals_names_and_arithmetic():
    names = parse(
        "from torch.optim import AdamW\n"
        "base, size = 0.004, 64\n"
        "epochs: int = 300\n"
        "epochs -= 20\n"
        "shared = {'eps': 1e-8}\n"
        "optimizer = dict(type=AdamW, lr=base * size / 256, betas=(0.9, -1), **shared)\n"
        "steps = [epochs // 2, *[1]] + [int(epochs * 0.75)]\n"
        "optimizer['decay'] = shared['eps']\n"
    )
    expected = {"type": "AdamW", "lr": 0.001, "betas": [0.9, -1], "eps": 1e-8, "decay": 1e-8}
    assert (names["optimizer"], names["steps"]) == (expected, [140, 1, 210])


def test_dicts_merge_over_the_base_and_lists_replace_it(tmp_path):
    names = child(
        tmp_path,
        "_base_ = ['base/schedule.py']\n"
        "optimizer = dict(lr=0.01, extra=dict(_delete_=True, c=3))\n"
        "param_scheduler = [dict(end={{_base_.max_epochs}}, begin=_base_.max_epochs // 2)]\n",
    )
    assert names["optimizer"] == {"type": "SGD", "lr": 0.01, "momentum": 0.9, "extra": {"c": 3}}
    assert names["param_scheduler"] == [{"end": 12, "begin": 6}]


def test_the_base_is_edited_in_place(tmp_path):
    names = child(tmp_path, "_base_ = 'base/schedule.py'\n_base_.param_scheduler[0].end = 50\n")
    assert names["param_scheduler"][0]["end"] == 50


def test_inheriting_by_import(tmp_path):
    names = child(
        tmp_path,
        "from mmengine.config import read_base\n"
        "with read_base():\n    from .base.schedule import *\n"
        "optimizer.update(lr=0.5, extra=dict(b=5))\n",
    )
    assert (names["optimizer"]["lr"], names["optimizer"]["extra"]) == (0.5, {"a": 1, "b": 5})


@pytest.mark.parametrize(
    "code",
    [
        "lr = compute()",
        "lr = lr * os.cpu_count()",
        "if fast:\n    lr = 0.2",
        "for lr in rates:\n    pass",
        "lr = 9 ** 9 ** 9",
        "lr = [0] * 10 ** 12",
        "lr = 1 / 0",
        "lr = [1]; lr.append(2)",
        "lr = dict(a=1); del lr['a']",
    ],
)
def test_what_needs_running_is_unknown(code):
    names = parse(f"import os\nlr = 0.1\nsteps = 5\n{code}\n")
    assert isinstance(names["lr"], Unknown) and names["steps"] == 5


def test_nothing_is_run(tmp_path):
    marker = tmp_path / "marker"
    assert child(tmp_path, f"open({str(marker)!r}, 'w')\nlr = 0.1\n") == {"lr": 0.1}
    assert not marker.exists()


def test_as_windows_saves_it(tmp_path):
    names = child(tmp_path, "\ufeffroot = 'D:\\data'  # größe\r\nlr = 0.1\r\n")
    assert names == {"root": "D:\\data", "lr": 0.1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lr = (", r"not valid Python.*line 1"),
        ("_base_ = 'config.py'", "inherits from itself"),
        ("_base_ = 'mmdet::a.py'", "mmdet::a.py.*not a Python file beside it"),
        ("_base_ = where()", "code on line 1"),
        ("#" * (MAX_BYTES + 1), "limit of"),
        ("a = " + "[" * 150 + "]" * 150, "nests more than"),
        ("a = " + "-" * 50_000 + "1", "nests more than"),
        ("a = dict()\na['a'] = a", "contains itself"),
        ("a = [1]\n" + "a = a + a\n" * 60, "more than 250000 values"),
        ("a = [1]\n" + "a = [a, a]\n" * 60, "more than 250000 values"),
    ],
    ids=range(10),
)
def test_refusals(tmp_path, text, message):
    with pytest.raises(ScheduleError, match=message):
        child(tmp_path, text)


def test_any_plain_data_is_read_back():
    chance = random.Random(0)

    def draw(depth):
        if depth == 0:
            return chance.choice([None, True, "it's", chance.uniform(-1, 1), chance.randint(-9, 9)])
        items = [draw(chance.randrange(depth)) for _ in range(chance.randrange(4))]
        return chance.choice([items, {f"key{i}": item for i, item in enumerate(items)}])

    for _ in range(200):
        value = draw(4)
        assert parse(f"value = {value!r}") == {"value": value}
