"""Logs that are Python values, and notebooks."""

import json
import random

import numpy as np
import pandas as pd
import pytest

from lrkit import ScheduleError
from lrkit.logs import read
from lrkit.logs.reading import read_runs

HISTORY = [
    {"step": 10, "loss": 3.0, "learning_rate": 0.25},
    {"step": 10, "eval_loss": 7.0},
    {"step": 20, "loss": 2.0, "learning_rate": 0.125},
]
FRAME = pd.DataFrame(HISTORY)
DATA = {
    "records": HISTORY,
    "a generator": (row for row in HISTORY),
    "NumPy's numbers": [{key: np.float32(row[key]) for key in row} for row in HISTORY],
    "a DataFrame": FRAME,
    "with pd.NA": FRAME.convert_dtypes(),
    "with the step as its index": FRAME.set_index("step"),
    "columns": {"step": range(10, 21, 10), "loss": (3, 2), "lr": np.array([0.25, 0.125])},
}


@pytest.mark.parametrize("data", DATA.values(), ids=DATA)
def test_every_shape_gives_the_same_numbers(data):
    log = read(data)
    assert log.steps.tolist() == log.loss_steps.tolist() == [10, 20]
    assert (log.rates.tolist(), log.losses.tolist(), log.files) == ([0.25, 0.125], [3, 2], ())
    assert read(log) is log


@pytest.mark.parametrize("kind", [list, tuple, np.array, pd.Series, lambda x: [[r] for r in x]])
def test_rates_alone_are_counted_from_0(kind):
    log = read(kind([0.5, 0.25, 0.125]))
    assert (log.steps.tolist(), log.rates.tolist()) == ([0, 1, 2], [0.5, 0.25, 0.125])


def test_a_frame_of_several_runs():
    frame = pd.concat([FRAME.assign(run="a"), FRAME.assign(run="b", step=FRAME.step * 3)])
    assert read(frame, run="b").steps.tolist() == [30, 60]
    assert {name: log.steps[-1] for name, log in read_runs(frame)} == {"a": 20, "b": 60}


@pytest.mark.parametrize(
    ("data", "topic"),
    [
        ([], "no rate"),
        ([(10, 0.5), (20, 0.25)], "tuples"),
        ([0.5, "high"], "row 1 has text"),
        ({"lr": [0.5, 0.25]}, "no step or epoch"),
        (b"step,lr", "a file, a folder"),
    ],
)
def test_a_refusal_names_the_cause(data, topic):
    with pytest.raises(ScheduleError, match=topic):
        read(data)


def notebook(*cells):
    """Each cell is a list of its outputs."""
    source = ["for epoch in range(9):\n", "    lr = 0.9  # step 7, lr 0.7\n"]
    code = [{"cell_type": "code", "source": source, "outputs": list(cell)} for cell in cells]
    return json.dumps(
        {"cells": [{"cell_type": "markdown", "source": "lr 5"}, *code], "nbformat": 4}
    )


def stream(text, name="stdout"):
    return {"output_type": "stream", "name": name, "text": text}


def test_a_notebook_is_what_its_cells_printed(tmp_path):
    picture = {"output_type": "display_data", "data": {"text/plain": "step 9 lr 9", "y": np.nan}}
    printed = [
        stream(["step 1 loss 3 lr 0."]),
        stream("5\n"),
        stream("Half an emoji: \ud83d", "stderr"),
        picture,
    ]
    text = notebook([stream("Namespace(seed=1)")], printed, [stream(["step 2 loss 2 lr 0.25"])])
    (tmp_path / "train.ipynb").write_text(text)
    log = read(tmp_path / "train.ipynb")
    assert (log.steps.tolist(), log.rates.tolist()) == ([1, 2], [0.5, 0.25])
    assert log.head == "Namespace(seed=1)\n"


@pytest.mark.parametrize(
    ("text", "topic"),
    [
        (notebook([]), "printed nothing"),
        (notebook([stream("step 1 loss 3 lr 0.5\nstep 2 loss 2 lr 0.25\n")])[:-30], "cut"),
        (notebook([stream(7)]), "damaged"),
    ],
    ids=range(3),
)
def test_a_notebook_that_cannot_be_read(tmp_path, text, topic):
    (tmp_path / "train.ipynb").write_text(text)
    with pytest.raises(ScheduleError, match=topic):
        read(tmp_path / "train.ipynb")


def test_a_damaged_notebook_gives_rows_or_a_clear_error(tmp_path):
    rows = [f"step {step} loss 2 lr {1 / step}\n" for step in range(1, 6)]
    whole, draw, outcomes = notebook([stream(rows)]).encode(), random.Random(0), set()
    for place in draw.sample(range(len(whole)), 60):
        (tmp_path / "a.ipynb").write_bytes(whole[:place] + draw.randbytes(1) + whole[place + 1 :])
        try:
            outcomes.add(bool((np.diff(read(tmp_path / "a.ipynb").steps) > 0).all()))
        except ScheduleError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}
