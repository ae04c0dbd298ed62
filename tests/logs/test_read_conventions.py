"""Several rate columns, validation losses, and what is known about each trainer."""

import json

import pytest
from logs.files import write_events
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter

from lrkit import ScheduleError
from lrkit.logs import read


@pytest.fixture
def load(tmp_path):
    def load(rows, **options):
        (tmp_path / "log").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return read(tmp_path / "log", **options)

    return load


def others(log):
    return {series.name: series.values.tolist() for series in log.other_rates}


def test_every_distinct_rate_is_kept(load):
    rows = [{"step": t, "lr": 2 - t, "lr/1": 8 - 4 * t, "lr/2": 2 - t} for t in (0, 1)]
    log = load(rows)
    assert (log.rates.tolist(), others(log)) == ([2, 1], {"lr/1": [8, 4]})
    swapped = log.with_rate(log.other_rates[0])
    assert (swapped.rates.tolist(), others(swapped)) == ([8, 4], {"lr": [2, 1]})
    assert others(load(rows, lr="lr/1")) == {"lr": [2, 1]}


def test_a_list_holds_a_rate_for_each_group(load):
    log = load([{"step": 1, "lr": [1, 4]}, {"step": 2, "lr": [0.5, 2]}])
    assert (log.rates.tolist(), others(log)) == ([4, 2], {"lr[0]": [1, 0.5]})


@pytest.mark.parametrize("name", ["lr_time", "lr_gain"])
def test_a_measurement_with_lr_in_its_name_is_no_rate(load, name):
    log = load([{"step": t, "optim/lr": t / 1e4, name: 1 + t % 3} for t in range(1, 30)])
    assert (log.columns["lr"], log.other_rates) == ("optim/lr", ())


def test_a_phase_column_leaves_the_group_column_working(load):
    rows = [
        {"step": t, "phase": "train", "group": group, "lr": t * peak}
        for t in (1, 2)
        for group, peak in enumerate([4, 1])
    ]
    assert load(rows).rates.tolist() == [4, 8]


def test_negative_rates_are_kept(load):
    assert load([{"step": t, "lr": 1 - t} for t in range(3)]).rates.tolist() == [1, 0, -1]


def test_a_table_of_settings_is_no_log(load):
    for name in "epochs", "num_epochs":
        with pytest.raises(ScheduleError, match="no step or epoch"):
            load([{name: epochs, "lr": 0.1} for epochs in (30, 10, 50, 20, 40)])


def test_mmengine_has_its_schedule_in_base_lr_and_validates_by_epoch(load):
    rows = [{"base_lr": 1 / t, "lr": 9 / t, "iter": t, "step": t} for t in (50, 100, 150, 200)]
    rows.insert(2, {"val/loss": 7, "step": 1})
    log = load([*rows, {"val/loss": 6, "step": 2}])
    assert (log.columns["lr"], list(others(log))) == ("base_lr", ["lr"])
    assert (log.validation.steps.tolist(), log.validation.values.tolist()) == ([100, 200], [7, 6])


def test_mmcv_rounds_to_five_decimals(load):
    rates = [2e-4, 2e-5, 0.0]
    rows = [{"mode": "train", "iter": t, "lr": lr, "data_time": 1} for t, lr in enumerate(rates)]
    assert load(rows).resolution.tolist() == pytest.approx([5e-6] * 3)


@pytest.mark.parametrize("prefix", ["x/lr", "lr/pg"])
@pytest.mark.parametrize("biases", [0, 2])
def test_the_biases_of_yolo_warm_up_downwards(load, prefix, biases):
    weights, bias = [0.003, 0.006, 0.009, 0.008], [0.07, 0.04, 0.009, 0.008]
    rows = [
        {"epoch": e} | {f"{prefix}{g}": (bias if g == biases else weights)[e] for g in range(3)}
        for e in range(4)
    ]
    log = load(rows)
    assert (log.rates.tolist(), others(log)) == (weights, {f"{prefix}{biases}": bias})
    assert log.habits.may_replace_peak == (prefix == "lr/pg")


def test_timm_logs_the_mean_of_its_groups(load):
    rows = [{"epoch": e, "train_loss": 2, "eval_top1": 50, "lr": 0.1} for e in range(3)]
    assert load(rows).habits.logs_mean_rate


def test_a_step_with_its_total_in_one_cell(load):
    log = load([{"global_step/max_steps": f"{t}/90", "learning_rate": 0.1} for t in (5, 10)])
    assert (log.steps.tolist(), log.total_steps) == ([5, 10], 90)


def test_a_purge_step_of_tensorboard_voids_the_rows_after_it(tmp_path):
    write_events(tmp_path / "events.tfevents.1", range(0, 100, 10), {"lr": lambda step: 1})
    with (tmp_path / "events.tfevents.2").open("wb") as file:
        start = Event(wall_time=1.7e9, step=50, session_log=SessionLog(status=SessionLog.START))
        scalar, text = Event(wall_time=1.7e9, step=55), Event(wall_time=1.7e9)
        scalar.summary.value.add(tag="lr", simple_value=2)
        text.summary.value.add(tag="args/text_summary", tensor={"string_val": [b"seed: 1"]})
        for event in start, scalar, text:
            RecordWriter(file).write(event.SerializeToString())
    log = read(tmp_path)
    assert (log.steps.tolist(), log.resumes) == ([0, 10, 20, 30, 40, 55], (50,))
    assert log.head == "seed: 1"
