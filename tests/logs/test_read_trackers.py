"""The files of W&B, MLflow and trackio, whole, in use and damaged."""

import gzip
import math
import random
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from logs.files import write_events
from support import tracker_files as trackers
from support.tracker_files import wandb_config, wandb_row, wandb_start, wandb_summary, write_wandb

from lrkit import ScheduleError
from lrkit.logs import read
from lrkit.logs.formats import file_name, sqlite
from lrkit.logs.reading import SeveralRunsError, read_runs

CONFIG = {"learning_rate": 0.01, "optimizer": {"betas": [0.9, 0.99]}}
DATABASES = {"mlflow.db": trackers.write_mlflow, "project.db": trackers.write_trackio}
each_database = pytest.mark.parametrize(("name", "write"), DATABASES.items(), ids=DATABASES)


def rows(peak=1.0, count=20):
    return [(step, {"lr": peak / step, "loss": 9 / step}) for step in range(5, 5 * count + 1, 5)]


def assert_holds(log, expected):
    assert log.steps.tolist() == log.loss_steps.tolist() == [step for step, _ in expected]
    assert log.rates.tolist() == [metrics["lr"] for _, metrics in expected]
    assert log.losses.tolist() == [metrics["loss"] for _, metrics in expected]


WANDB_ROWS = {
    "flat": lambda step, row: [wandb_row(row | {"_step": step}), wandb_summary(row)],
    "an older client": lambda step, row: [wandb_row(row | {"_step": step}, key_field=1)],
    "nested": lambda step, row: [wandb_row({("train", k): row[k] for k in row} | {"_step": step})],
    "an object": lambda step, row: [wandb_row({"train": row, "_step": step})],
    "apart": lambda step, row: [
        wandb_row({key: row[key], "trainer/global_step": step, "_step": 2 * step + place})
        for place, key in enumerate(row)
    ],
    "over several blocks": lambda step, row: [
        wandb_row(row | {"_step": step, "x": "x" * 700 * step})
    ],
}


@pytest.mark.parametrize("records", WANDB_ROWS.values(), ids=WANDB_ROWS)
def test_the_history_of_wandb(tmp_path, records):
    log = read(write_wandb(tmp_path / "run", [r for row in rows() for r in records(*row)]))
    assert_holds(log, rows())
    assert not any("damaged" in note for note in log.notes)


def test_the_config_of_wandb_is_its_last_and_the_run_has_a_name_and_an_id(tmp_path):
    history = [wandb_row(row | {"_step": step}) for step, row in rows()]
    update = wandb_config({("optimizer", "eps"): 0.5, "learning_rate": 0.02})
    path = write_wandb(tmp_path / "run", [wandb_start("first", CONFIG), *history, update])
    changed = {"learning_rate": 0.02, "optimizer": {"betas": [0.9, 0.99], "eps": 0.5}}
    assert read(path).settings == changed
    assert read(path, run="first").run == read(path, run="a1b2c3d4").run == "first"
    with pytest.raises(ScheduleError, match="no run named 'second', only 'first'"):
        read(path, run="second")


@pytest.mark.parametrize(
    "path",
    ["run-1-a/files/wandb-summary.json", "offline-run-1-a/logs/debug.log", "wandb/debug.log"],
)
def test_the_other_files_of_wandb_are_no_logs(path):
    assert file_name(Path(path)) is None


@each_database
def test_a_database_of_several_runs(tmp_path, name, write):
    runs = [("low", rows(1)), ("high", rows(2)), ("twin", rows(3)), ("twin", rows(4))]
    path = write(tmp_path / name, runs, CONFIG)
    with pytest.raises(SeveralRunsError, match=r"4 runs.*run=.*'low', 'high', 'twin \(2222"):
        read(path)
    log = read(path, run="high")
    assert_holds(log, rows(2))
    assert (log.run, log.settings) == ("high", CONFIG)
    assert_holds(read(path, run="3" * 32), rows(4))
    assert [log.rates[0] for _, log in read_runs(path)] == [0.2, 0.4, 0.6, 0.8]
    assert [each.name for each in tmp_path.iterdir()] == [name]


@each_database
def test_a_run_with_no_rate_is_an_error_unless_its_loss_will_do(tmp_path, name, write):
    losses = [(step, {"loss": row["loss"]}) for step, row in rows()]
    path = write(tmp_path / name, [("whole", rows()), ("loss only", losses)])
    assert "named like a learning rate" in dict(read_runs(path))["loss only"].reason
    log = dict(read_runs(path, need_rate=False))["loss only"]
    assert (len(log.rates), log.losses.tolist()) == (0, [row["loss"] for _, row in losses])


@each_database
def test_a_database_is_read_in_pages_and_may_be_packed(tmp_path, monkeypatch, name, write):
    monkeypatch.setattr(sqlite, "_PAGE_ROWS", 7)
    packed = tmp_path / "odd ?#% name.gz"
    packed.write_bytes(gzip.compress(write(tmp_path / name, [("only", rows())]).read_bytes()))
    assert_holds(read(packed), rows())
    assert_holds(read((tmp_path / name).rename(tmp_path / "odd ?#% name")), rows())


def test_mlflow_keeps_a_nan_and_the_run_record_but_no_deleted_run(tmp_path):
    diverged = [*rows(count=2), (15, {"lr": 0.01, "loss": math.nan})]
    tags = {"lrkit": "{}", "mlflow.user": "me"}
    runs = [("deleted", rows()), ("kept", diverged)]
    log = read(trackers.write_mlflow(tmp_path / "mlflow.db", runs, tags=tags))
    assert math.isnan(log.losses[-1])
    assert (log.run, log.settings) == ("kept", {"lrkit": "{}"})


def test_metrics_that_were_logged_with_no_step_are_not_one_row(tmp_path):
    path = trackers.write_mlflow(tmp_path / "mlflow.db", [("a", [(0, row) for _, row in rows()])])
    with pytest.raises(ScheduleError, match="stands still"):
        read(path)
    assert len(read(path, step="row").rates) == 20


def test_what_a_job_has_committed_is_read_while_it_writes(tmp_path):
    path = trackers.write_trackio(tmp_path / "project.db", [("a", rows(count=2))])
    add = f"INSERT INTO metrics VALUES (NULL, '{'0' * 32}', 'a', ?, '{{\"lr\": 0.5}}')"
    with closing(sqlite3.connect(path)) as job:
        job.execute(add, (15,))
        job.commit()  # into the write-ahead log
        job.execute(add, (20,))
        assert read(path).steps.tolist() == [5, 10, 15]
        job.commit()
        assert read(path).steps.tolist() == [5, 10, 15, 20]


def test_a_database_that_lacks_its_last_bytes_is_refused(tmp_path):
    path = trackers.write_mlflow(tmp_path / "mlflow.db", [("a", rows(count=200))])
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(ScheduleError, match="SQLite"):
        read(path)


def test_a_view_is_not_run(tmp_path):
    endless = (
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i, i, i FROM n"
    )
    with closing(sqlite3.connect(tmp_path / "x.db")) as db:
        db.execute(f"CREATE VIEW metrics (run_name, step, metrics) AS {endless}")
    with pytest.raises(ScheduleError, match="neither text nor"):
        read(tmp_path / "x.db")


def mutations(path, count):
    """Cuts the file, or overwrites a few of its bytes, again and again."""
    whole, draw = path.read_bytes(), random.Random(0)
    for turn in range(count):
        place, size = draw.randrange(len(whole)), draw.choice([1, 1, 4, 100])
        rest = draw.randbytes(size) + whole[place + size :] if turn % 3 else b""
        path.write_bytes(whole[:place] + rest)
        try:
            yield read(path), bool(rest)
        except ScheduleError as error:
            assert str(error).startswith("Cannot read")


CHECKSUMMED = {
    "wandb": lambda path: write_wandb(path, [wandb_row(row | {"_step": t}) for t, row in rows(5)]),
    "events": lambda path: write_events(path, range(5, 101, 5), {"lr": lambda step: 5 / step}),
}


@pytest.mark.parametrize("write", CHECKSUMMED.values(), ids=CHECKSUMMED)
def test_a_damaged_file_gives_the_rows_before_the_damage_and_says_so(tmp_path, write):
    logs = list(mutations(write(tmp_path / "log"), 40))
    assert len(logs) > 20
    for log, was_overwritten in logs:
        assert log.steps.tolist() == list(range(5, 101, 5))[: len(log.steps)]
        assert log.rates == pytest.approx(5 / log.steps)
        assert "damaged" in " ".join(log.notes) or not was_overwritten


@each_database
def test_a_damaged_database_gives_rows_or_a_clear_error(tmp_path, name, write):
    logs = list(mutations(write(tmp_path / name, [("a", rows(count=200))], CONFIG), 30))
    assert 0 < len(logs) < 30


def test_a_count_of_calls_is_marked_and_gives_way_to_an_epoch(tmp_path):
    def log_of(row):
        calls = [wandb_row(row(call) | {"_step": call}) for call in range(5)]
        return read(write_wandb(tmp_path / "run", calls))

    assert log_of(lambda call: {"lr": 0.5}).may_count_log_calls
    assert not read(tmp_path / "run", step="_step").may_count_log_calls
    assert log_of(lambda call: {"lr": 0.5, "epoch": call + 1}).unit == "epoch"
    yolo = log_of(lambda call: {"x/lr0": call + 1, "x/lr1": call + 1, "x/lr2": 9 - call})
    assert (yolo.unit, yolo.columns["lr"], yolo.may_count_log_calls) == ("epoch", "x/lr0", False)
