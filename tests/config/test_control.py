"""The control file's format. What a job does with it is in `training/test_steering.py`."""

import json
from pathlib import Path

import lrkit
from lrkit.config import control

SAMPLE = Path(__file__).parent / "samples/control-version-1.json"


def test_version_1_is_read():
    request = control.parse(SAMPLE.read_bytes())
    assert request.cools_down
    assert request.schedule == lrkit.ramp(2000, end="10%", shape="1-sqrt")


def test_version_1_is_what_is_written(tmp_path):
    control.write(tmp_path / "control", control.cool_down(2000, end="10%"))
    written, stored = (json.loads(path.read_text()) for path in (tmp_path / "control", SAMPLE))
    assert written | {"nonce": ""} == stored | {"nonce": ""}
