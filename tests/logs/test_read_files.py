"""Event files, folders, limits, and logs of real trainers."""

import json

import numpy as np
import pytest
from logs.files import write, write_events
from tensorboard.util.tensor_util import make_tensor_proto

from lrkit import ScheduleError
from lrkit.logs.reading import read


def state(rate):
    return json.dumps({"log_history": [{"step": 1, "learning_rate": rate}]})


STORES = {
    "simple": lambda value: {"simple_value": value},
    "tensor": lambda value: {"tensor": make_tensor_proto(value, dtype="float32")},
    "double": lambda value: {"tensor": make_tensor_proto(value, dtype="float64")},
    "half": lambda value: {"tensor": make_tensor_proto(value, dtype="float16")},
    "packed": lambda value: {"tensor": {"dtype": 1, "tensor_content": np.float32(value).tobytes()}},
}


@pytest.mark.parametrize("store", STORES.values(), ids=STORES)
def test_scalars_however_they_are_stored(tmp_path, store):
    scalars = {"lr vs samples": lambda s: s, "train/lr": lambda s: s / 8, "loss": lambda s: 9 - s}
    log = read(write_events(tmp_path / "renamed", range(3), scalars, store))
    assert (log.rates.tolist(), log.losses.tolist()) == ([0, 0.125, 0.25], [9, 8, 7])


def test_keras_labels_by_epoch(tmp_path):
    path = write_events(tmp_path / "events", range(3), {"epoch_learning_rate": lambda s: 0.5})
    assert read(path).unit == "epoch"


@pytest.mark.parametrize("missing", [1, 10, 35])
def test_a_half_written_event(tmp_path, missing):
    path = write_events(tmp_path / "events", range(3), {"lr": lambda s: 0.5})
    path.write_bytes(path.read_bytes()[:-missing])
    log = read(path)
    assert log.steps.tolist() == [0, 1]
    assert "half written" in log.notes[1]


@pytest.mark.parametrize(
    "folders", [("", ""), ("runs/Mar31_10-00-00_host", "runs/Apr01_09-00-00_host")]
)
def test_the_event_files_of_a_resumed_run_are_joined(tmp_path, folders):
    write_events(tmp_path / folders[0] / "events.out.tfevents.999.b", range(6), {"lr": lambda s: 1})
    later = tmp_path / folders[1] / "events.out.tfevents.1000.a"
    write_events(later, range(4, 8), {"lr": lambda s: 2})
    log = read(tmp_path)
    assert (log.rates.tolist(), log.resumes) == ([1, 1, 1, 1, 2, 2, 2, 2], (4,))


def test_a_damaged_event_is_not_read_as_another_rate(tmp_path):
    path = write_events(tmp_path / "events", range(4), {"lr": lambda s: 1 + s})
    path.write_bytes(path.read_bytes().replace(np.float32(3).tobytes(), np.float32(9).tobytes()))
    log = read(path)
    assert log.rates.tolist() == [1, 2]
    assert "damaged" in log.notes[1]


def test_an_output_folder_of_transformers(tmp_path):
    write(tmp_path / "checkpoint-900/trainer_state.json", state(1))
    write(tmp_path / "checkpoint-1000/trainer_state.json", state(2))
    (tmp_path / "checkpoint-1100").mkdir()  # still being saved
    assert read(tmp_path).rates.tolist() == [2]
    assert read(tmp_path / "checkpoint-900").rates.tolist() == [1]
    write(tmp_path / "trainer_state.json", state(3))
    assert read(tmp_path).rates.tolist() == [3]


def test_the_last_version_of_lightning(tmp_path):
    for version in (9, 10):
        write(tmp_path / f"lightning_logs/version_{version}/metrics.csv", f"step,lr\n1,{version}\n")
    write(tmp_path / "data.csv", "x,y\n1,2\n")
    log = read(tmp_path)
    assert log.rates.tolist() == [10]
    assert "version_10" in log.notes[0]


def test_other_files_in_a_folder_are_passed_over(tmp_path):
    write(tmp_path / "a.csv", "x,y\n1,2,3\n")
    write(tmp_path / "b.csv", "model,lr,accuracy\nsmall,0.1,0.9\n")
    write(tmp_path / "c.csv", "step,lr\n1,0.5\n")
    assert read(tmp_path).rates.tolist() == [0.5]


def test_a_broken_log_in_a_folder_is_not_passed_over(tmp_path):
    write(tmp_path / "metrics.csv", "step,lr\n1,0.5\n2,oops\n")
    write(tmp_path / "old/metrics.csv", "step,lr\n1,0.5\n")
    with pytest.raises(ScheduleError, match=r"'metrics\.csv', line 3"):
        read(tmp_path)


def test_a_folder_of_several_runs(tmp_path):
    for run in "abc":
        write(tmp_path / run / "trainer_state.json", state(1))
    with pytest.raises(ScheduleError, match=r"several logs.*'a.*'b.*'c"):
        read(tmp_path)


def test_no_log_at_all(tmp_path):
    with pytest.raises(ScheduleError, match="holds no log"):
        read(tmp_path)
    with pytest.raises(ScheduleError, match=r"absent\.csv'"):
        read(tmp_path / "absent.csv")


def test_a_folder_without_rates_names_the_files_that_were_tried(tmp_path):
    write(tmp_path / "env.log", "Python 3.11\n")
    write(tmp_path / "train_log.txt", "epoch 1 loss 2.5\nepoch 2 loss 2.25\n")
    with pytest.raises(ScheduleError, match=r"'env\.log'.*'train_log\.txt'"):
        read(tmp_path)


def test_the_limits(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("step,lr\n" + "1,1\n" * 10_000_000)
    with pytest.raises(ScheduleError, match="more than 10,000,000 rows"):
        read(path)
    with path.open("wb") as file:
        file.truncate(2_100_000_000)  # a hole, which takes no space
    with pytest.raises(ScheduleError, match=r"2\.1 GB, and the limit is 2 GB"):
        read(path)
    path.unlink()


def test_the_logs_of_real_trainers(shared):
    folder = shared / "data/trainer-logs"
    for run in json.loads((folder / "truth.json").read_text()):
        log = read((folder / run["log"]).parent)
        assert set(np.diff(log.steps)) == {run["log_every"]}, run["log"]
        assert len(log.rates) == len(log.losses) == run["updates"] // run["log_every"], run["log"]
        assert {"s": 0, "s-1": -1}[run["alignment"]] in log.offsets, run["log"]


def test_public_logs(shared):
    folder = shared / "data/public-logs"
    for run in json.loads((folder / "truth.json").read_text()):
        log = read(folder / run["file"])
        assert (log.columns["step"], log.columns["lr"]) == (run["step_column"], run["lr_column"])
        assert log.rates.max() == pytest.approx(run["peak"], rel=0.01)


def test_the_wild_logs_are_read_right(shared):
    """`python benchmarks/real_logs.py` also names and checks each, which takes far longer."""
    folder = shared / "data/wild-logs"
    for truth in json.loads((folder / "truth.json").read_text()):
        log, room = read(folder / truth["file"]), 0.01 * truth["lr_max"]
        rates = pytest.approx([truth["lr_max"], truth["lr_last"]], abs=room)
        assert [log.rates.max(), log.rates[-1]] == rates, truth["file"]
        assert len(log.rates) == pytest.approx(truth["rows"], rel=0.1), truth["file"]
        if truth["clock"] == "step":
            assert log.steps[-1] == pytest.approx(truth["step_last"], rel=0.03), truth["file"]
