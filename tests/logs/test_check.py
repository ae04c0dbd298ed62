import json

import numpy as np
import pytest
from logs.runs import rates_of, write

import lrkit
from lrkit.logs import check

PEAK = 3e-4
COSINE = {"type": "cosine", "peak": PEAK, "warmup": 100}
LABELS = np.arange(10, 2001, 10)


def cosine(t, steps=2000, **changes):
    return rates_of(COSINE | changes, steps, t)


def swinging(t, steps=2000, **changes):
    return rates_of(COSINE | changes, steps, t, swings=True)


@pytest.fixture
def log(tmp_path):
    """A log of `rate`, a function of the update."""
    return lambda rate, labels=LABELS, rounding="none": write(
        tmp_path / "log.csv", labels, rate(np.maximum(labels - 1.0, 0)), rounding
    )


def verdict(report):
    return [(finding.code, finding.detail) for finding in report.findings]


@pytest.mark.parametrize(
    ("rate", "code", "detail"),
    [
        (lambda t: swinging(4 * t + 3), "too-fast", {"factor": 4}),
        (lambda t: cosine(1.5 * t), "too-fast", {"factor": 1.5}),
        (lambda t: cosine(t, 500), "too-fast", {"factor": 4}),
        (lambda t: cosine(t, 2100), "too-slow", {"factor": 1.05, "warmup_stretched": False}),
        (lambda t: cosine(t / 3), "too-slow", {"factor": 3, "warmup_stretched": True}),
        (lambda t: cosine(t // 4), "too-slow", {"factor": 4, "warmup_stretched": True}),
        (lambda t: cosine(t // 37), "per-epoch", {"steps_per_epoch": 37}),
        (lambda t: cosine(t // 250 + 1), "per-epoch", {"steps_per_epoch": 250}),
        (lambda t: cosine(t // 200 * 200), "per-epoch", {"steps_per_epoch": 200}),
        (lambda t: cosine(t % 713), "restarted", {"at_step": 713}),
        (
            lambda t: np.where(t < 800, cosine(t), cosine(t - 800, 1200)),
            "restarted",
            {"at_step": 800},
        ),
        (lambda t: cosine(t % 1000 - 3 * (t > 40) * (t < 1000)), "restarted", {"at_step": 1000}),
        (lambda t: cosine(np.minimum(t, 1050)), "stuck", {"value": PEAK / 2, "at_step": 1050}),
        (lambda t: 8 * cosine(t - 3 * (t > 40)), "wrong-peak", {"factor": 8}),
        (lambda t: PEAK * cosine(t), "wrong-peak", {"factor": PEAK}),
    ],
)
def test_a_fault_is_named_with_its_numbers(log, rate, code, detail):
    assert verdict(check(log(rate), COSINE, 2000)) == [(code, detail)]


def test_short_stairs_that_the_log_shows_are_epochs(log):
    report = check(log(lambda t: cosine(t // 7), np.arange(1, 2001)), COSINE, 2000)
    assert verdict(report) == [("per-epoch", {"steps_per_epoch": 7})]


def test_a_restart_from_a_lower_stair_is_placed_between_its_two_rows(log):
    stairs = {"type": "multistep", "peak": PEAK, "milestones": [1000], "factor": 0.1}
    (finding,) = check(log(lambda t: rates_of(stairs, 2000, t % 1512)), stairs, 2000).findings
    assert finding.code == "restarted"
    assert 1510 <= finding.detail["at_step"] < 1520


def test_an_early_restart_is_not_taken_for_skipped_updates(log):
    path = log(lambda t: cosine(np.where(t < 9, t, t - 9)), np.arange(1, 41))
    assert verdict(check(path, COSINE, 2000)) == [("restarted", {"at_step": 9})]


def test_two_faults_are_both_named(log):
    report = check(log(lambda t: 8 * cosine(2 * t)), COSINE, 2000)
    assert verdict(report) == [("too-fast", {"factor": 2}), ("wrong-peak", {"factor": 8})]


def test_a_wrong_peak_may_leave_an_absolute_end_alone(log):
    report = check(log(lambda t: cosine(t, peak=4 * PEAK, end=3e-5)), COSINE | {"end": 3e-5}, 2000)
    assert verdict(report) == [("wrong-peak", {"factor": 4})]


@pytest.mark.parametrize(
    "other", [{"type": "linear"}, {"type": "constant"}, {"warmup": 200}, {"end": 3e-5}]
)
def test_another_schedule_is_a_mismatch_and_is_spelled_out(log, other):
    (finding,) = check(log(lambda t: cosine(t, **other)), COSINE, 2000).findings
    assert finding.code == "mismatch"
    assert repr(lrkit.load(COSINE | other)) in finding.message


def test_a_cause_that_only_comes_close_is_not_blamed(log):
    report = check(log(cosine, LABELS[:20]), COSINE | {"type": "linear"}, 2000)
    assert [finding.code for finding in report.findings] == ["mismatch"]


def test_one_odd_row_in_a_long_log_is_a_note(log):
    path = log(lambda t: cosine(t, 30_000) * (1 + 0.05 * (t == 12_344)), np.arange(1, 30_001))
    report = check(path, COSINE, 30_000)
    assert report.findings == []
    assert "The row at step 12345 lies off the curve" in " ".join(report.notes)


def test_two_wrong_rows_side_by_side_in_a_long_log_are_seen(log):
    wrong = [12_344, 12_345]
    path = log(lambda t: cosine(t, 30_000) * (1 + 0.05 * np.isin(t, wrong)), np.arange(1, 30_001))
    assert verdict(check(path, COSINE, 30_000)) == [("mismatch", {"at_step": 12_345})]


@pytest.mark.parametrize(
    "rate",
    [
        lambda t: cosine(t + 1),
        lambda t: cosine(t + 2),
        lambda t: cosine(t + (t < 100)),
        lambda t: np.where(t < 100, PEAK * (t + 1) / 101, cosine(t)),
        lambda t: cosine(t, 2003),
    ],
)
def test_ways_of_counting_are_no_finding(log, rate):
    assert check(log(rate), COSINE, 2000).findings == []


@pytest.mark.parametrize("spelling", ["{:.1e}", "{:.2e}", "{:.6f}", "{:.5f}"])
@pytest.mark.parametrize("rows", [3, 12, 200])
def test_rounding_is_no_finding(log, spelling, rows):
    assert check(log(cosine, LABELS[:rows], spelling.format), COSINE, 2000).findings == []


def test_lagging_is_harmless_and_placed(log):
    report = check(
        log(lambda t: cosine(t - (t > 30) - (t > 500)), np.arange(1, 2001)), COSINE, 2000
    )
    assert verdict(report) == [("lagging", {"skipped": [30, 500]})]
    assert report.ok


def test_lagging_is_seen_in_a_few_rows_around_the_peak(log):
    args = {"type": "inverse_sqrt", "peak": PEAK, "warmup": 12}
    path = log(lambda t: rates_of(args, 400, t - (t > 1) - (t > 5)), np.arange(2, 22))
    assert verdict(check(path, args, 400)) == [("lagging", {"skipped": [1, 5]})]


def test_a_last_row_at_0_is_no_restart(log):
    assert check(log(lambda t: cosine(t) * (t < 1989), LABELS[:-1]), COSINE, 2000).findings == []


def test_early_in_the_warmup_it_names_the_causes_that_it_cannot_tell_apart(log):
    (finding,) = check(log(lambda t: cosine(2 * t), LABELS[:4]), COSINE, 2000).findings
    assert finding.code == "too-fast"
    others = [(each.code, each.detail) for each in finding.alternatives]
    assert others == [("wrong-peak", {"factor": 2}), ("mismatch", {})]
    assert "a peak 2 times the intended one (wrong-peak); a warmup of another" in finding.evidence
    assert finding.to_dict()["alternatives"][0]["factor"] == 2


def test_a_slow_decay_shows_a_few_rows_after_the_warmup(log):
    report = check(log(lambda t: cosine(t, 8000), LABELS[:14]), COSINE, 2000)
    assert verdict(report) == [("too-slow", {"factor": 4, "warmup_stretched": False})]


def test_a_plateau_that_goes_on_does_not_settle_the_factor(log):
    wsd = COSINE | {"type": "wsd", "decay": 400}
    (finding,) = check(log(lambda t: rates_of(wsd, 8000, t)), wsd, 2000).findings
    assert finding.code == "too-slow"
    assert "too-slow" in [each.code for each in finding.alternatives]


@pytest.mark.parametrize(
    "schedule",
    [
        lrkit.chain(lrkit.load(COSINE).until(1200), lrkit.ramp(end=0, shape="1-sqrt")),
        lrkit.load(COSINE) * lrkit.staircase(every=500, factor=0.5),
        lrkit.cosine_restarts(peak=PEAK, cycle=500, warmup=50),
    ],
    ids=repr,
)
def test_any_schedule_may_be_meant(log, schedule):
    curve = schedule.over(2000)
    assert check(log(curve), schedule, 2000).findings == []
    report = check(log(lambda t: curve(2 * t)), schedule, 2000)
    assert verdict(report) == [("too-fast", {"factor": 2})]


def test_a_trainers_own_config_and_the_length_in_its_log_are_enough(tmp_path):
    config = tmp_path / "args.json"
    settings = {"lr_scheduler_type": "cosine", "learning_rate": PEAK, "warmup_ratio": 0.05}
    config.write_text(json.dumps(settings))
    rates = cosine(LABELS - 1.0, 8000, warmup=400)
    rows = [{"step": int(s), "learning_rate": r} for s, r in zip(LABELS, rates, strict=True)]
    state = tmp_path / "trainer_state.json"
    state.write_text(json.dumps({"max_steps": 2000, "log_history": rows}))
    assert verdict(check(state, config)) == [("too-slow", {"factor": 4, "warmup_stretched": True})]


@pytest.mark.parametrize(("speed", "expected"), [(1, []), (2, [("too-fast", {"factor": 2})])])
def test_without_a_peak_only_the_shape_is_checked(log, speed, expected):
    path = log(lambda t: cosine(speed * t, end=1e-5))
    report = check(path, lrkit.cosine(warmup=100, end=1e-5), 2000)
    assert verdict(report) == expected
    assert "taken from the log (0.0003)" in " ".join(report.notes)


def test_a_length_that_is_needed_and_missing_is_an_error(log):
    with pytest.raises(lrkit.ScheduleError, match="Pass steps="):
        check(log(cosine), COSINE)


def test_an_axis_of_tokens_needs_the_tokens_in_an_update(log):
    schedule = lrkit.cosine(peak=PEAK, warmup="1M tokens")
    assert check(log(cosine), schedule, tokens="20M", tokens_per_step=10_000).findings == []
    with pytest.raises(lrkit.ScheduleError, match="tokens_per_step"):
        check(log(cosine), schedule, tokens="20M")


def test_rows_by_epoch_are_checked_against_a_schedule_in_updates(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("epoch,lr\n" + "".join(f"{e},{cosine(50 * e + 49)}\n" for e in range(40)))
    assert check(path, COSINE, 2000, steps_per_epoch=50).findings == []
    assert "steps_per_epoch=" in " ".join(check(path, COSINE, 2000).notes)


@pytest.mark.parametrize(
    ("rate", "expected"),
    [
        (cosine, []),
        (lambda t: cosine(t % 500, 500, warmup=0), []),
        (lambda t: 0 * t + PEAK, []),
        (lambda t: cosine(t - 3 * (t > 40)), []),
        (lambda t: 0 * t, [("stuck", {"value": 0})]),
        (lambda t: cosine(2 * t), [("too-fast", {"factor": 2})]),
        (lambda t: cosine(t // 250), [("per-epoch", {"steps_per_epoch": 250})]),
        (lambda t: cosine(t % 1200), [("restarted", {"at_step": 1200})]),
        (lambda t: swinging(t, 1500), [("rebound", {"at_step": 1500})]),
    ],
)
def test_with_no_schedule_it_reports_what_looks_wrong_by_itself(log, rate, expected):
    assert verdict(check(log(rate))) == expected
