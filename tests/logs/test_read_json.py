"""Logs in JSON and JSON Lines."""

import json

import numpy as np
import pytest

from lrkit import ScheduleError
from lrkit.logs.reading import read

ROWS = [{"step": 10, "loss": 3.0, "lr": 0.2}, {"step": 20, "loss": 2.0, "lr": 0.1}]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)


@pytest.fixture
def load(tmp_path):
    def load(text, **columns):
        (tmp_path / "log").write_text(text)
        return read(tmp_path / "log", **columns)

    return load


def state(history, **options):
    callbacks = {"TrainerControl": {"args": [{"should_save": True}]}}
    document = {"global_step": 20, "log_history": history, "max_steps": 90, "callbacks": callbacks}
    return json.dumps(document, **options)


SAME = {
    "lines": LINES,
    "no final newline": LINES.strip(),
    "half a line": LINES + '{"step": 30, "loss": 1.0, "lr": 0.0',
    "text between": "Starting\n" + LINES.replace("}\n", "}\n\nSaving the model\n"),
    "logger prefix": LINES.replace("{", "[12:00:01] INFO {"),
    "printed by Python": "".join(f"{row | {'norm': float('nan')}}\n" for row in ROWS),
    "settings first": '{"run_name": "a", "learning_rate": 0.5, "betas": [0.9, 0.99]}\n' + LINES,
    "nested": "".join(json.dumps({"step": row["step"], "train": row}) + "\n" for row in ROWS),
    "one rate a group": LINES.replace("0.2", "[0.02, 0.2]").replace("0.1", "[0.01, 0.1]"),
    "numbers as text": json.dumps([{key: str(row[key]) for key in row} for row in ROWS]),
    "list": json.dumps(ROWS),
    "list with a record a line": "[\n" + LINES.replace("}\n", "},\n") + "]",
    "indented list": json.dumps(ROWS, indent=2),
    "list in an object": json.dumps({"name": "a", "history": ROWS}),
    "indented records": "".join(json.dumps(row, indent=2) + "\n" for row in ROWS),
    "columns": json.dumps({key: [row[key] for row in ROWS] for key in ROWS[0]} | {"val_loss": [9]}),
    "state": state(ROWS, indent=2),
    "minified state": state(ROWS, separators=(",", ":")),
    "state cut short": state([*ROWS, {"step": 30, "lr": 0.05}]).partition("0.05")[0],
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_every_layout_gives_the_same_numbers(load, text):
    log = load(text)
    assert log.steps.tolist() == log.loss_steps.tolist() == [10, 20]
    assert (log.rates.tolist(), log.losses.tolist()) == ([0.2, 0.1], [3, 2])


def test_trainer_state(load):
    history = [
        {"step": 10, "epoch": 0.5, "learning_rate": 0.2, "loss": 3},
        {"step": 10, "epoch": 0.5, "eval_loss": 7},
        {"step": 20, "epoch": 1.0, "learning_rate": 0.1, "loss": float("nan"), "norm": np.inf},
        {"step": 20, "epoch": 1.0, "train_loss": 5},
    ]
    log = load(state(history, indent=2))
    assert (log.source, log.offsets, log.total_steps) == ("transformers", (-1, 0), 90)
    assert log.columns == {"step": "step", "lr": "learning_rate", "loss": "loss"}
    assert log.epochs.tolist() == [0.5, 1]
    np.testing.assert_array_equal(log.losses, [3, np.nan])


def test_llama_factory_states_its_length(load):
    rows = [{"current_steps": s, "total_steps": 90, "lr": lr} for s, lr in [(5, 0.2), (9, None)]]
    log = load("\n".join(map(json.dumps, rows)))
    assert (log.source, log.total_steps, log.steps.tolist()) == ("LLaMA-Factory", 90, [5])


def test_a_total_that_grows_is_no_length(load):
    assert load(LINES.replace('"loss"', '"total_steps"')).total_steps is None


def test_the_json_download_of_tensorboard(load):
    assert load("[[1.7e9, 10, 0.2], [1.7e9, 20, 0.1]]").rates.tolist() == [0.2, 0.1]


def test_a_broken_line_is_reported(load):
    log = load(LINES.replace("\n", '\n{"step": 15, "lo{"step": 15, "lr": 9}\n', 1))
    assert log.steps.tolist() == [10, 20]
    assert "first line 2" in log.notes[-1]


@pytest.mark.parametrize("layout", ["lines", "state"])
@pytest.mark.parametrize("extra", [0, {"text": "}]{"}])
def test_no_record_is_lost_between_blocks(load, layout, extra):
    rows = [{"step": s, "more": extra, "lr": 1 / s, "pad": "x" * 200} for s in range(1, 9000)]
    log = load(state(rows, indent=2) if layout == "state" else "\n".join(map(json.dumps, rows)))
    assert log.rates.tolist() == [1 / step for step in range(1, 9000)]
    assert log.total_steps == (90 if layout == "state" else None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (state([]), "no rows yet"),
        (state(ROWS).replace("3.0", "three"), "record 1 is not valid JSON"),
        ('{\n  "step": [1, 2],\n  "lr": [0.1]\n}', "'step', 'lr' differ in length"),
        ('{\n  "learning_rate": 0.1\n}', "settings, not a log"),
        ('{\n  "lr": [0.1,,]\n}', "not valid JSON.*line 2"),
        (LINES.replace("0.1", '"high"'), "line 2 has text in 'lr'"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=range(7),
)
def test_a_refusal_names_the_cause(load, text, message):
    with pytest.raises(ScheduleError, match=message):
        load(text)
