"""`lrkit.json`, the record that the adapters leave in a run's folder."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import lrkit
from lrkit.config import record
from lrkit.config.record import Stage

SAMPLE = Path(__file__).parent / "samples" / "record-version-1.json"
FIRST = Stage(schedule=lrkit.cosine(warmup=6), peak=2e-4, run={"steps": 60})


def stages_after(folder, *stages):
    for stage in stages:
        record.write(folder, [stage], trainer="transformers")
    return record.read(folder / "lrkit.json").optimizers[0]


def test_version_1_opens():
    stored = record.read(SAMPLE)
    (first, second), (other,) = stored.optimizers
    assert (stored.trainer, stored.steps_per_update) == ("Lightning", 2)
    assert first.schedule == lrkit.cosine(warmup="1 epoch", end="10%")
    assert (first.peak, first.group_peaks) == (2e-4, (2e-4, 2e-5))
    assert first.group_schedules == {1: lrkit.constant()}
    assert (second.since, second.factor, second.run["steps"]) == (40, 0.5, 80)
    assert (other.schedule, other.run) == (None, {"tokens": "10B", "tokens_per_step": 4096})


def test_what_is_written_is_version_1():
    assert record.to_dict(record.read(SAMPLE)) == json.loads(SAMPLE.read_text())


def test_a_new_folder_holds_only_the_record(tmp_path):
    assert stages_after(tmp_path / "runs" / "a", FIRST) == [FIRST]
    assert [path.name for path in (tmp_path / "runs" / "a").iterdir()] == ["lrkit.json"]


def test_a_change_keeps_the_past(tmp_path):
    longer = replace(FIRST, since=30, run={"steps": 90})
    assert stages_after(tmp_path, FIRST, longer) == [FIRST, longer]


def test_a_resume_that_changes_nothing_adds_nothing(tmp_path):
    assert stages_after(tmp_path, FIRST, replace(FIRST, since=30)) == [FIRST]


def test_a_resume_drops_the_stages_after_its_checkpoint(tmp_path):
    cut = replace(FIRST, since=40, factor=0.1)
    assert stages_after(tmp_path, FIRST, cut, replace(FIRST, since=30)) == [FIRST]


def test_a_new_run_replaces_an_older_one(tmp_path):
    new = replace(FIRST, peak=1e-3)
    assert stages_after(tmp_path, FIRST, replace(FIRST, since=30, factor=0.1), new) == [new]


def test_a_damaged_record_is_replaced(tmp_path):
    (tmp_path / "lrkit.json").write_text('{"format": ')
    assert stages_after(tmp_path, FIRST) == [FIRST]


def test_functions_and_numpy_numbers(tmp_path):
    stage = Stage(
        schedule=lrkit.custom(lambda t: 1.0),
        peak=np.float64(0.5),
        run={"steps": np.int64(60), "epochs": None},
    )
    assert stages_after(tmp_path, stage) == [Stage(schedule=None, peak=0.5, run={"steps": 60})]


def test_a_folder_that_cannot_be_written_is_a_warning(tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(lrkit.ScheduleWarning, match="cannot be written.*Training goes on"):
        record.write(tmp_path / "file" / "run", [FIRST], trainer="transformers")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version 2.*Upgrade lrkit"),
        ({"format": "other"}, "not a record"),
        ({"optimizers": []}, "holds no schedule"),
        ({"optimizers": [{"stages": [{}]}]}, "has no 'schedule'"),
        ({"optimizers": 3}, "wrong kind of value"),
    ],
)
def test_bad_records(change, message):
    with pytest.raises(lrkit.ScheduleError, match=message):
        record.from_dict(json.loads(SAMPLE.read_text()) | change)
