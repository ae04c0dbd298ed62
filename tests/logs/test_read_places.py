"""Where a log may be: compressed, in a pipe, in MLflow's store, or somewhere in a folder."""

import bz2
import gzip
import io
import json
import lzma
import os
import sys
import threading

import pytest
from logs.files import write, write_events

from lrkit import ScheduleError
from lrkit.cli import main
from lrkit.logs import read
from lrkit.logs.reading import opening
from lrkit.logs.reading.runs import runs_in


def console(steps, rate=0.5):
    return "".join(f"step {step} loss 2.5 lr {rate}\n" for step in steps)


def table(steps, rate=0.5):
    return "step,lr\n" + "".join(f"{step},{rate}\n" for step in steps)


def state(last, rate=0.5):
    history = [{"step": step, "learning_rate": rate} for step in range(100, last + 1, 100)]
    return json.dumps({"log_history": history})


def write_at(path, text, hour):
    write(path, text)
    os.utime(path, (1.7e9 + 3600 * hour,) * 2)


@pytest.mark.parametrize("module", [gzip, lzma, bz2])
@pytest.mark.parametrize("layout", [console, table])
def test_compressed_files(tmp_path, module, layout):
    ending = {gzip: "gz", lzma: "xz", bz2: "bz2"}[module]
    (tmp_path / f"train.log.{ending}").write_bytes(module.compress(layout(range(9)).encode()))
    assert read(tmp_path).steps.tolist() == list(range(9))


def test_a_compressed_file_that_is_cut_or_damaged(tmp_path):
    packed = gzip.compress(console(range(5000)).encode())
    path = tmp_path / "log.gz"
    path.write_bytes(packed[: len(packed) // 2])
    log = read(path)
    assert log.steps.tolist() == list(range(len(log.steps)))
    assert len(log.steps) > 1000 and "ends early" in log.notes[1]
    path.write_bytes(packed[:20] + bytes(range(255, 0, -1)))
    with pytest.raises(ScheduleError, match="cannot be unpacked"):
        read(path)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_standard_input(monkeypatch, capsys, pack):
    text = "".join(f"<{step}|{1 - step / 100}>\n" for step in range(100))
    stream = io.BufferedReader(io.BytesIO(pack(text.encode())))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(stream))
    with pytest.raises(SystemExit):
        main(["identify", "-", "--json", "--pattern", r"<(?P<step>\d+)\|(?P<lr>.*)>"])
    assert json.loads(capsys.readouterr().out)["schedule"]["type"] == "linear"


def test_a_named_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_text, args=[table(range(9))])
    writer.start()
    assert len(read(pipe).steps) == 9
    writer.join()


def test_something_that_is_no_path():
    with pytest.raises(ScheduleError, match=r"audit\.trace"):
        read(object())


@pytest.mark.parametrize(
    ("start", "message"), [(b"step 1 lr ", "a line of"), (b'[{"lr": "', "a JSON record of")]
)
@pytest.mark.parametrize("pack", [bytes, lambda data: gzip.compress(data, 1)])
def test_an_endless_line_is_refused(tmp_path, start, message, pack):
    (tmp_path / "log").write_bytes(pack(start + b"x" * (18 << 20)))
    with pytest.raises(ScheduleError, match=f"{message} more than 16 MB"):
        read(tmp_path / "log")


def test_the_limit_is_on_the_unpacked_size(tmp_path, monkeypatch):
    monkeypatch.setattr(opening, "MAX_BYTES", 10_000_000)
    (tmp_path / "log.gz").write_bytes(gzip.compress(console([1]).encode() * 500_000, 1))
    with pytest.raises(ScheduleError, match=r"unpacks to more than 0\.01 GB"):
        read(tmp_path / "log.gz")


def test_a_run_in_the_file_store_of_mlflow_is_picked_by_its_name(tmp_path):
    for run, name, rate in ("5f2c9e", "low", 0.25), ("7a1b3d", "high", 0.5):
        write(tmp_path / run / "tags/mlflow.runName", name)
        write(tmp_path / run / "metrics/lr", f"1700000000000 {rate} 0\n1700000000001 {rate} 1\n")
    assert read(tmp_path, run="high").rates.tolist() == [0.5, 0.5]
    with pytest.raises(ScheduleError, match="run=: 'low', 'high'"):
        read(tmp_path)


@pytest.mark.parametrize("other_rate", [0.5, 0.25])
def test_an_event_file_makes_one_run_unless_the_logs_beside_it_disagree(tmp_path, other_rate):
    files = [write_events(tmp_path / "events.out.tfevents.1", range(3), {"lr": lambda step: 0.5})]
    for name, rate in ("one.csv", 0.5), ("two.trainer_state.json", other_rate):
        rows = [{"step": step, "learning_rate": rate} for step in range(3)]
        table = "step,lr\n" + "".join(f"{step},{rate}\n" for step in range(3))
        write(tmp_path / name, table if "csv" in name else json.dumps({"log_history": rows}))
        files.append(tmp_path / name)
    assert runs_in(tmp_path) == ([tmp_path] if other_rate == 0.5 else files)


def test_the_file_store_of_mlflow(tmp_path):
    run = tmp_path / "mlruns/0/5f2c9e"
    write(run / "params/lr", "0.9")
    for name, value in ("train/lr", 0.5), ("loss", 2.5), ("accuracy", 0.7):
        write(run / "metrics" / name, "".join(f"1700000000000 {value} {s}\n" for s in (0, 10)))
    for place in tmp_path, run, run / "metrics", run / "metrics/train/lr":
        log = read(place)
        assert (log.source, log.steps.tolist(), log.rates.tolist()) == (
            "MLflow",
            [0, 10],
            [0.5] * 2,
        )
    assert read(run).losses.tolist() == [2.5, 2.5]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("train.log", "lr_scheduler:\n  args: {}\nlr: 0.1\nseed: 1\n"),
        ("metrics.csv", "step,loss\n1,2.5\n2,2,4,6\n"),
        ("metrics.json", "{oops"),
        ("trainer_state.json", ""),
        ("logs/version_9/metrics.csv", "step,test_loss\n0,2.5\n"),
    ],
)
def test_a_file_with_no_rates_never_hides_one_that_has_them(tmp_path, name, text):
    write(tmp_path / name, text)
    write(tmp_path / "logs/version_0/metrics.jsonl", '{"step": 1, "lr": 0.5}\n' * 2)
    assert read(tmp_path).rates.tolist() == [0.5]


@pytest.mark.parametrize(
    ("layout", "names"),
    [
        (table, ["version_9/metrics.csv", "version_10/metrics.csv"]),
        (console, ["slurm-99812.out", "slurm-100207.out"]),
        (console, ["20240101_100000/20240101_100000.log", "20240102_090000/20240102_090000.log"]),
        (console, ["train.log", "resumed.log"]),
        (console, ["train.log.1", "train.log"]),
    ],
)
def test_the_files_of_a_restarted_run_are_joined(tmp_path, layout, names):
    write(tmp_path / names[0], layout(range(1, 8), 1))
    write(tmp_path / names[1], layout(range(5, 10), 2))
    log = read(tmp_path)
    assert (log.rates.tolist(), log.resumes) == ([1] * 4 + [2] * 5, (5,))
    assert log.files == tuple(tmp_path / name for name in names)


def test_a_fresh_start_is_not_joined_to_an_older_run(tmp_path):
    write(tmp_path / "slurm-99812.out", console(range(1, 80), 1))
    write(tmp_path / "slurm-99813.out", console(range(1, 5), 2))
    assert read(tmp_path).rates.tolist() == [2] * 4


def test_a_file_for_each_rank_is_one_run(tmp_path):
    for rank in range(12):
        write(tmp_path / f"log_rank{rank}.txt", console(range(9)))
    assert read(tmp_path).files == (tmp_path / "log_rank0.txt",)


@pytest.mark.parametrize("old", ["checkpoint-900/trainer_state.json", "trainer_state.json"])
@pytest.mark.parametrize(
    ("new", "text"),
    [("checkpoint-300/trainer_state.json", state(300, 2)), ("train.log", console(range(400), 2))],
    ids=["checkpoint", "console"],
)
def test_the_older_run_of_a_reused_folder_does_not_win(tmp_path, old, new, text):
    write_at(tmp_path / old, state(900, 1), hour=0)
    write_at(tmp_path / new, text, hour=5)
    log = read(tmp_path)
    assert set(log.rates) == {2}
    assert "left from an earlier start" in log.notes[0]


def test_a_json_log_of_any_name_is_the_last_resort(tmp_path):
    write(tmp_path / "resnet50_coco.json", state(900, 1))
    write(tmp_path / "coco_results.json", '{"mAP": 0.4}')
    assert set(read(tmp_path).rates) == {1}
    write(tmp_path / "nohup.out", console(range(9), 2))
    assert set(read(tmp_path).rates) == {2}


def test_blocks_of_a_table_that_overlap_a_little_are_sorted(tmp_path):
    steps = [*range(160, 400), *range(80, 163), *range(81), *range(3)]
    write(tmp_path / "log.csv", table(steps))
    assert read(tmp_path).steps.tolist() == list(range(400))


def test_of_two_losses_with_one_name_that_beside_the_step_is_the_whole(tmp_path):
    parts = "".join(f"  Train net output #{i}: loss = 0.85 (* 1 = 0.85 loss)\n" for i in (1, 2))
    row = "Iteration {0}, loss = 1.7\n" + parts + "Iteration {0}, lr = 0.01\n"
    write(tmp_path / "log.txt", "".join(map(row.format, range(0, 5000, 500))))
    assert set(read(tmp_path).losses) == {1.7}


def test_checkpoints_of_one_run_count_by_their_number_whenever_they_were_copied(tmp_path):
    write_at(tmp_path / "checkpoint-900/trainer_state.json", state(900), hour=0)
    write_at(tmp_path / "checkpoint-300/trainer_state.json", state(300), hour=5)
    assert read(tmp_path).steps[-1] == 900


def test_the_folders_of_add_scalars_are_the_groups_of_one_run(tmp_path):
    write_events(tmp_path / "events.out.tfevents.1", range(3), {"loss": lambda step: 2})
    for group, rate in ("head", 0.5), ("body", 0.25):
        path = tmp_path / f"lr_{group}/events.out.tfevents.2"
        write_events(path, range(3), {"lr": lambda step, rate=rate: rate})
    log = read(tmp_path)
    assert (log.columns["lr"], [other.name for other in log.other_rates]) == (
        "lr/head",
        ["lr/body"],
    )
    assert log.losses.tolist() == [2] * 3


@pytest.mark.parametrize(
    ("files", "runs"),
    [
        ("trainer_state.json checkpoint-5/trainer_state.json runs/a/events.tfevents", "."),
        ("train.log train.jsonl log/more.csv", "."),
        ("a.csv b.jsonl c.log config.yaml README.md", "a.csv b.jsonl c.log"),
        ("a/log.csv b/log.csv other.csv summary.csv sweep.log", "a b other.csv"),
        ("a/log.csv crashed/config.yaml configs/base.yaml", "a crashed"),
        ("lr=1/0/train.log lr=1/1/train.log lr=2/0/train.log", "lr=1/0 lr=1/1 lr=2"),
        ("a/files/output.log a/final/log.csv b/rank0/train.log b/rank1/train.log", "a b"),
    ],
)
def test_the_runs_in_a_folder(tmp_path, files, runs):
    for name in files.split():
        write(tmp_path / name, "")
    assert runs_in(tmp_path) == [tmp_path / name for name in runs.split()]


def test_a_run_in_a_folder_is_picked_by_its_name(tmp_path):
    for name, rate in ("a/log.csv", 1), ("b/log.csv", 2), ("b/c.csv", 3):
        write(tmp_path / name, table(range(9), rate))
    (tmp_path / "latest").symlink_to("a")
    with pytest.raises(ScheduleError, match=r"several logs.*a/log.csv.{1,9}b/log.csv.\.$"):
        read(tmp_path)
    assert [read(tmp_path, run=name).rates[0] for name in "abc"] == [1, 2, 3]
    with pytest.raises(ScheduleError, match="no run named 'd'"):
        read(tmp_path, run="d")


@pytest.mark.parametrize(("flag", "file"), [("--json", "new.json"), ("--markdown", "new.md")])
def test_a_file_after_a_flag_that_prints_is_explained(tmp_path, capsys, flag, file):
    write(tmp_path / "train.log", console(range(5)))
    with pytest.raises(SystemExit, match="2"):
        main(["check", str(tmp_path / "train.log"), flag, str(tmp_path / file)])
    assert f"{flag} > FILE" in " ".join(capsys.readouterr().err.split())
