"""Logs of real trainers and of public runs, each with its known answer."""

import json

import numpy as np
import pytest

import lrkit
from lrkit.logs import check, identify, read


def entries(shared, folder, key):
    root = shared / "data" / folder
    return [(root / each[key], each) for each in json.loads((root / "truth.json").read_text())]


def intended(truth):
    names = {"peak", "warmup", "start", "end", "decay", "decay_shape", "milestones", "factor"}
    args = {name: value for name, value in truth.items() if name in names}
    shape = truth["shape"]
    if shape in ("constant", "multistep", "inverse_sqrt"):
        del args["end"]
    if shape.startswith("one_cycle"):
        args["warmup"] = (args["warmup"] + 1) / truth["total_steps"]
        args["shape"] = "linear" if shape.endswith("linear") else "cosine"
    return lrkit.load({"type": shape.replace("_linear", ""), **args})


@pytest.mark.parametrize("index", range(24))
def test_each_trainer_run_gets_its_verdict(shared, index):
    path, truth = entries(shared, "trainer-logs", "log")[index]
    report = check(path, intended(truth["intended"]), truth["steps"])
    assert [f.code for f in report.findings] == [truth["fault"]] * (truth["fault"] != "none")
    assert report.ok == (truth["fault"] in ("none", "lagging"))
    for finding in report.findings:
        assert finding.detail.keys() == truth["detail"].keys()
        for key, value in truth["detail"].items():
            room = truth["log_every"] if key == "skipped" else 0
            assert finding.detail[key] == pytest.approx(value, abs=room)


@pytest.mark.parametrize("index", [*range(10), 23])
def test_a_healthy_or_lagging_trainer_run_is_its_own_preset(shared, index):
    path, truth = entries(shared, "trainer-logs", "log")[index]
    found = identify(path)
    assert (found.schedule, found.steps) == (intended(truth["intended"]), truth["steps"])


@pytest.mark.parametrize("index", range(9))
def test_each_public_log_is_identified_and_raises_no_alarm(shared, index):
    path, truth = entries(shared, "public-logs", "file")[index]
    log = read(path)
    found = identify(log)
    assert found.preset == truth["shape"].replace("one_cycle_", "")
    assert found.steps == pytest.approx(truth["total_steps"], rel=0.01)
    curve = lrkit.load(found.to_dict()["schedule"]).over(found.steps)
    errors = np.abs(curve(log.steps) - log.rates) / truth["peak"]
    assert np.mean(errors <= 0.01) >= 0.95
    findings = check(log, intended(truth), truth["total_steps"]).findings
    assert [f.code for f in findings] == ["lagging"] * ("skipped" in truth["notes"].lower())
