"""The run record, as `lrkit.json` and in a tracker's config."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import lrkit
from lrkit.stored import record
from lrkit.stored.record import Batches, LateFault, Record, Stage

VERSION_1, VERSION_2 = sorted((Path(__file__).parent / "samples").glob("record-version-*.json"))
FIRST = Stage(schedule=lrkit.cosine(warmup=6), peak=2e-4, run={"steps": 60})


def record_of(*stages):
    return Record(trainer="transformers", optimizers=[list(stages)], faults=[])


def test_version_1_opens():
    stored = record.read(VERSION_1)
    (first, second), (other,) = stored.optimizers
    assert (stored.trainer, stored.steps_per_update, stored.faults) == ("Lightning", 2, ())
    assert first.schedule == lrkit.cosine(warmup="1 epoch", end="10%")
    assert (first.peak, first.group_peaks) == (2e-4, (2e-4, 2e-5))
    assert first.group_schedules == {1: lrkit.constant()}
    assert (second.since, second.factor, second.run["steps"]) == (40, 0.5, 80)
    assert (other.schedule, other.run) == (None, {"tokens": "10B", "tokens_per_step": 4096})


def test_version_2_opens_and_is_what_is_written(tmp_path):
    stored = record.read(VERSION_2)
    assert stored.batches == Batches(4, 41)
    assert stored.faults == [LateFault(412, "The last 21 updates were at 0.", "zero-rate")]
    record.save(path := tmp_path / "runs" / "lrkit.json", stored)
    assert json.loads(path.read_text()) == json.loads(VERSION_2.read_text())


@pytest.mark.parametrize(
    ("past", "current", "kept"),
    [
        ([{}], {"since": 30, "run": {"steps": 90}}, 2),  # a change
        ([{}], {"since": 30}, 1),  # a resume
        ([{}, {"since": 40, "factor": 0.1}], {"since": 30}, 1),  # from before the cut
    ],
)
def test_a_history_keeps_what_led_up_to_the_current_stage(past, current, kept):
    past, current = [replace(FIRST, **each) for each in past], replace(FIRST, **current)
    assert record.continued(past, current) == [FIRST, current][:kept]


def test_functions_and_numpy_numbers(tmp_path):
    stage = Stage(
        schedule=lrkit.custom(lambda t: 1.0), peak=np.float64(0.5), run={"steps": np.int64(60)}
    )
    record.save(path := tmp_path / "lrkit.json", record_of(stage))
    assert record.read(path) == record_of(Stage(schedule=None, peak=0.5, run={"steps": 60}))


def test_it_replaces_a_record_and_nothing_else(tmp_path):
    (path := tmp_path / "lrkit.json").write_text(VERSION_1.read_text()[:80])
    record.save(path, record_of(FIRST))
    assert record.read(path) == record_of(FIRST)
    path.write_text('{"type": "cosine"}')
    with pytest.raises(lrkit.ScheduleError, match="left as it is"):
        record.save(path, record_of(FIRST))
    assert path.read_text() == '{"type": "cosine"}'


def test_a_tracker_holds_it_in_parts_even_over_a_longer_one():
    longer = record_of(*(replace(FIRST, since=since) for since in range(9)))
    config = record.for_tracker(longer, 100) | record.for_tracker(record_of(FIRST), 100)
    assert max(map(len, config.values())) == 100
    assert record.from_tracker(config) == record_of(FIRST)
    assert record.from_tracker(record.for_tracker(longer)) == longer
    assert record.from_tracker({"lrkit": "cosine"}) is record.from_tracker({}) is None
    del config["lrkit.1"]
    with pytest.raises(lrkit.ScheduleError, match="damaged"):
        record.from_tracker(config)


def with_stage(**fields):
    return {"optimizers": [{"stages": [record.to_data(FIRST) | fields]}]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "version 3.*Upgrade lrkit"),
        ({"format": "other"}, "not a record"),
        ({"optimizers": []}, "holds no schedule"),
        ({"optimizers": [{"stages": [{}]}]}, "damaged.*schedule"),
        ({"optimizers": 3}, "damaged"),
        ({"steps_per_update": 0}, "damaged.*steps_per_update"),
        (with_stage(peak=-1), "damaged.*peak"),
        (with_stage(since="soon"), "damaged.*since"),
        (with_stage(schedule={"type": "cosin"}), "damaged.*cosine"),
    ],
)
def test_bad_records(change, message):
    with pytest.raises(lrkit.ScheduleError, match=message):
        record.from_dict(json.loads(VERSION_2.read_text()) | change)
