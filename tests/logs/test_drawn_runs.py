"""Seeded draws of a schedule, a fault, a logging interval and a rounding.

benchmarks/logs.py runs many more, on other seeds.
"""

import pytest
from logs.runs import FAULTS, draw, error_of, has_true_numbers, is_owned_up, is_right

from lrkit.logs import check, identify


@pytest.mark.parametrize("share", [1, 0.05])
@pytest.mark.parametrize("seed", range(len(FAULTS)))
def test_a_fault_is_named_or_said_to_be_open(tmp_path, seed, share):
    run = draw(seed, FAULTS[seed % len(FAULTS)], share)
    findings = check(run.log(tmp_path), run.args, run.steps).findings
    assert is_right(run, findings) or is_owned_up(run, findings), (run, findings)


@pytest.mark.parametrize("share", [1, 0.03])
def test_healthy_runs_raise_no_alarm(tmp_path, share):
    for seed in range(75):
        run = draw(seed, "none", share)
        assert check(run.log(tmp_path), run.args, run.steps).findings == [], run


def test_healthy_runs_are_identified(tmp_path):
    right = 0
    for seed in range(12):
        run = draw(seed, "none")
        found = identify(run.log(tmp_path))
        assert found.schedule.to_dict()["type"] == run.args["type"], run
        assert error_of(run, found) < 0.006, run  # three digits round by up to 0.5%
        right += has_true_numbers(run, found)
    assert right >= 11  # a sparse or rounded log may allow rounder numbers than the true ones
