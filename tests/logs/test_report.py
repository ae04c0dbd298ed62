"""The verdict that `check`, `run`, `vet` and `watch` share."""

import numpy as np
import pytest

import lrkit
from lrkit.logs import Report, read
from lrkit.logs.diagnose import diagnose
from lrkit.logs.intended import IntendedCurve
from lrkit.logs.observation import Observation
from lrkit.logs.report import gravest
from lrkit.schedule.timeline import Timeline

STEPS = np.arange(0, 200, 5)
RATES = 0.1 * (1 - STEPS / 200)


@pytest.fixture
def report_of(tmp_path):
    np.savetxt(tmp_path / "log.csv", np.c_[STEPS, RATES], "%d,%.9e", header="step,lr", comments="")
    log = read(tmp_path / "log.csv")

    def made(peak, unchecked=None):
        intended = peak and IntendedCurve.of(lrkit.linear(), Timeline.of(steps=200), peak)
        observation = Observation.of(log, intended=intended, steps=200)
        return Report.of(observation, diagnose(observation), log, unchecked=unchecked)

    return made


@pytest.mark.parametrize(
    ("peak", "unchecked", "verdict", "status", "reason"),
    [
        (0.1, None, "as meant", 0, "follows"),
        (None, None, "no fault seen", 0, "Not ruled out"),
        (0.4, None, "fault", 1, "0.25 times"),
        (0.4, "The pace was assumed.", "fault", 1, "0.25 times"),
        (0.1, "The pace was assumed.", "not checked", 3, "pace"),
        (None, "The config is broken.", "not checked", 3, "broken"),
    ],
)
def test_the_verdict_leads(report_of, peak, unchecked, verdict, status, reason):
    report = report_of(peak, unchecked)
    assert (report.verdict, report.exit_status, report.ok) == (verdict, status, status == 0)
    assert reason in report.reason
    assert next(iter(report.to_dict().items())) == ("verdict", verdict)
    assert repr(report).startswith(f"Report(verdict={verdict!r}")


def test_it_holds_the_curve_that_the_log_was_compared_with(report_of):
    report = report_of(0.4)
    assert report.intended == pytest.approx(4 * RATES, abs=0.0021)
    assert str(report.compared) == "linear(peak=0.4) over 200 steps"


def test_a_run_without_updates_is_not_checked():
    nothing = Observation({})
    assert Report.of(nothing, diagnose(nothing), None).verdict == "not checked"


def test_several_optimizers_have_the_gravest_verdict(report_of):
    reports = [report_of(0.1), report_of(None), report_of(0.1, "Unseen."), report_of(0.4)]
    verdicts = [gravest(reports[:count]).verdict for count in (1, 2, 3, 4)]
    assert verdicts == ["as meant", "no fault seen", "not checked", "fault"]
