"""`check` on runs as people have them: several groups, odd rows, batches and fractional epochs."""

import numpy as np
import pytest
from logs.runs import rates_of, write

import lrkit
from lrkit.logs import check, identify

PEAK = 3e-4
COSINE = {"type": "cosine", "peak": PEAK, "warmup": 100}
LABELS = np.arange(10, 2001, 10)


def cosine(t, steps=2000, **changes):
    return rates_of(COSINE | changes, steps, np.maximum(t, 0))


def verdict(report):
    return [(finding.code, finding.detail) for finding in report.findings]


def codes(report):
    return [finding.code for finding in report.findings]


@pytest.fixture
def table(tmp_path):
    """A CSV file with the given columns."""

    def written(**columns):
        path = tmp_path / "metrics.csv"
        rows = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
        header = ",".join(name.replace("__", "/") for name in columns)
        path.write_text("\n".join([header, *(",".join(map(repr, row)) for row in rows)]) + "\n")
        return path

    return written


@pytest.fixture
def printout(tmp_path):
    """The dicts that transformers' Trainer prints. They hold a rounded epoch, and no step."""

    def written(steps, rates, steps_per_epoch):
        rows = [
            {"loss": 2.5, "learning_rate": float(rate), "epoch": round(step / steps_per_epoch, 2)}
            for step, rate in zip(np.asarray(steps).tolist(), rates, strict=True)
        ]
        path = tmp_path / "nohup.out"
        path.write_text("".join(f"{row}\n" for row in rows))
        return path

    return written


# Fractional epochs


@pytest.mark.parametrize(
    "run", [{"steps": 2000}, {"steps": 2000, "epochs": 3}, {"epochs": 3, "steps_per_epoch": 666.6}]
)
def test_a_healthy_printout_is_healthy_however_its_length_is_given(printout, run):
    assert check(printout(LABELS, cosine(LABELS - 1), 2000 / 3), COSINE, **run).findings == []


def test_the_slope_of_the_warmup_gives_a_printout_its_updates(printout):
    steps = np.arange(25, 2001, 25)
    found = identify(printout(steps, cosine(steps - 1), 1000))
    assert (found.schedule, found.steps, found.unit) == (lrkit.load(COSINE), 2000, "step")


def test_rows_that_share_a_rounded_epoch_all_count(printout):
    steps = np.arange(5, 701, 5)
    path = printout(steps, cosine(steps - 1), 2000)
    assert check(path, COSINE, 2000).findings == []
    assert identify(path).schedule == lrkit.load(COSINE)


def test_a_printout_with_no_warmup_fits_the_interval_that_gives_its_schedule(printout):
    steps = np.arange(50, 1201, 50)
    path = printout(steps, cosine(steps - 1, warmup=0), 800)
    report = check(path, COSINE | {"warmup": 0}, 2000)
    assert report.findings == []
    assert "800 updates" in " ".join(report.notes)


def test_with_no_way_to_count_updates_the_line_is_in_shares(printout):
    steps = np.arange(50, 2001, 50)
    found = identify(printout(steps, cosine(steps, warmup=400), 1000))
    assert found.schedule == lrkit.cosine(peak=PEAK, warmup="20%")
    assert "only shares of the run are certain" in " ".join(found.notes)


@pytest.mark.parametrize(("speed", "code"), [(2, "too-fast"), (1 / 4, "too-slow")])
def test_a_printout_at_the_wrong_speed_is_found_out(printout, speed, code):
    path = printout(LABELS, cosine(speed * (LABELS - 1)), 1000)
    assert codes(check(path, COSINE, 2000)) == [code]


def test_a_printout_that_stays_at_0_within_its_first_epoch_is_stuck(printout):
    path = printout(range(4, 10), [0] * 6, 40)
    assert codes(check(path, COSINE, 2000, steps_per_epoch=40)) == ["stuck"]


def test_a_printout_may_be_given_its_length_in_epochs_alone(printout):
    steps = np.arange(10, 101, 10)
    path = printout(steps, PEAK * steps / 1000, 50)
    assert codes(check(path, epochs=2)) == ["endless-warmup"]
    assert codes(check(path, epochs=20)) == []


# Several columns of rates


def test_the_peak_may_be_that_of_any_group(table):
    rates = cosine(LABELS)
    path = table(step=LABELS, lr__a=rates, lr__b=16 * rates)
    for peak in PEAK, 16 * PEAK:
        assert check(path, COSINE | {"peak": peak}, 2000).findings == []
        assert check(path, peak=peak).findings == []
    assert codes(check(path, COSINE | {"peak": 3 * PEAK}, 2000)) == ["wrong-peak"]


@pytest.mark.parametrize("schedule", [COSINE, None])
def test_a_group_that_never_moves_is_pointed_out(table, schedule):
    path = table(step=LABELS, lr__muon=cosine(LABELS), lr__adamw=0 * LABELS + 1e-4)
    report = check(path, schedule, 2000)
    assert report.findings == []
    assert "'lr/adamw' never moves from 0.0001" in " ".join(report.notes)


@pytest.mark.parametrize("schedule", [COSINE, None])
def test_a_fault_in_one_group_alone_is_named_with_its_column(table, schedule):
    path = table(step=LABELS, lr__g=cosine(LABELS), lr__d=cosine(LABELS % 1200) / 2)
    assert verdict(check(path, schedule, 2000)) == [
        ("restarted", {"at_step": 1200, "column": "lr/d"})
    ]


def test_a_group_with_a_schedule_of_its_own_is_no_fault(table):
    path = table(step=LABELS, lr__a=cosine(LABELS), lr__b=cosine(LABELS, type="linear") / 2)
    report = check(path, COSINE, 2000)
    assert report.findings == []
    assert "'lr/b' follows another curve" in " ".join(report.notes)


# Faults that show by themselves


def test_a_negative_rate_is_a_finding_with_or_without_a_schedule(table):
    path = table(step=LABELS, lr=PEAK * np.minimum(LABELS / 100, (1500 - LABELS) / 1400))
    expected = [("negative", {"at_step": 1510, "value": pytest.approx(-PEAK * 500 / 1400)})]
    assert verdict(check(path)) == expected
    assert verdict(check(path, COSINE | {"type": "linear"}, 1500)) == expected
    assert identify(path).schedule == lrkit.linear(peak=PEAK, warmup=100)


def test_a_run_that_goes_on_at_0_is_a_finding(table):
    path = table(step=LABELS, lr=cosine(LABELS, 1800))
    assert verdict(check(path, COSINE, 1800)) == [("at-zero", {"at_step": 1800})]
    assert codes(check(path)) == ["at-zero"]


def test_a_few_updates_at_0_are_no_finding(table):
    path = table(step=LABELS, lr=cosine(LABELS, 1950))
    assert check(path, COSINE, 1950).findings == check(path).findings == []


def test_a_low_rate_that_only_prints_as_0_is_no_finding(tmp_path):
    stairs = {"type": "multistep", "peak": 2e-4, "milestones": [1200, 1600], "factor": 0.1}
    path = write(
        tmp_path / "log.csv", LABELS, rates_of(stairs, 2000, LABELS), lambda r: round(r, 5)
    )
    assert check(path).findings == check(path, stairs, 2000).findings == []
    assert identify(path).schedule == lrkit.load(stairs)


@pytest.mark.parametrize("shape", ["cosine", "linear"])
def test_a_decay_over_updates_that_is_stepped_per_epoch_needs_no_schedule(table, shape):
    steps = np.arange(19, 6000, 20)
    path = table(
        epoch=steps // 400, step=steps, lr=cosine(steps // 400, 6000, warmup=0, type=shape)
    )
    assert verdict(check(path)) == [("per-epoch", {"steps_per_epoch": 400})]


@pytest.mark.parametrize(
    "of_epoch",
    [
        lambda e: cosine(e, 300, warmup=0),
        lambda e: PEAK * 0.999875**e,
        lambda e: cosine(e, 15, warmup=3),
        lambda e: cosine(e, 300, warmup=20) + 1e-6,
    ],
)
def test_a_curve_that_is_meant_per_epoch_is_not_accused(table, of_epoch):
    steps = np.arange(19, 6000, 20)
    assert check(table(epoch=steps // 400, step=steps, lr=of_epoch(steps // 400))).findings == []


def test_a_peak_that_is_given_alone_is_checked(table):
    path = table(step=LABELS, lr=cosine(LABELS))
    assert verdict(check(path, peak=PEAK / 10)) == [("wrong-peak", {"factor": 10})]
    assert check(path, peak=PEAK).findings == []


def test_a_log_that_has_not_reached_its_peak_does_not_contradict_it(table):
    assert check(table(step=LABELS[:6], lr=cosine(LABELS[:6])), peak=PEAK).findings == []


def test_with_nothing_to_compare_with_the_first_note_says_so(table):
    report = check(table(step=LABELS, lr=cosine(LABELS)))
    assert report.intended is None
    assert report.reason.startswith("There is no schedule to compare with")


# The right cause


@pytest.mark.parametrize("meant", [1200, 2000])
def test_a_length_that_changed_on_resume_is_found_there(table, meant):
    path = table(step=LABELS, lr=np.where(LABELS < 900, cosine(LABELS, 1200), cosine(LABELS)))
    expected = [("length-changed", {"at_step": 900, "steps_before": 1200, "steps_after": 2000})]
    assert verdict(check(path, COSINE, meant)) == expected
    assert verdict(check(path)) == expected


def test_a_finished_run_that_was_extended_is_no_restart(table):
    left = 1 - LABELS / np.where(LABELS < 1400, 1400, 2000)
    path = table(step=LABELS, lr=1e-4 + 0.0099 * left**0.9)
    (finding,) = check(path, lrkit.polynomial(peak=0.01, power=0.9, end=1e-4), 2000).findings
    assert (finding.code, finding.detail["at_step"]) == ("length-changed", 1400)


@pytest.mark.parametrize("row", [0, 5, 120, -1])
@pytest.mark.parametrize(
    ("rate", "expected"),
    [
        (cosine, []),
        (lambda t: cosine(2 * t), ["too-fast"]),
        (lambda t: cosine(t % 1500), ["restarted"]),
        (lambda t: 0 * t + PEAK / 5, ["stuck"]),
    ],
)
def test_one_odd_row_changes_no_verdict(table, row, rate, expected):
    rates = rate(LABELS)
    rates[row] = 3 * PEAK
    path = table(step=LABELS, lr=rates)
    assert codes(check(path, COSINE, 2000)) == expected
    if expected != ["stuck"]:  # with no schedule, a constant rate is taken as meant
        assert codes(check(path)) == expected


@pytest.mark.parametrize("first", [49, 50])
def test_the_logs_steps_may_count_batches(table, first):
    batches = np.arange(first, 8001, 50)
    path = table(step=batches, lr=cosine((batches - first + 49) // 4))
    report = check(path, COSINE, 2000, batches_per_update=4)
    assert report.findings == []
    assert report.intended == pytest.approx(cosine((batches - first + 49) // 4))
    (finding,) = check(path, COSINE, 2000).findings
    assert finding.code == "too-slow"
    assert "batches_per_update=" in finding.fix


@pytest.mark.parametrize("count", [0, 2.5, "many"])
def test_batches_per_update_is_a_whole_number(table, count):
    with pytest.raises(lrkit.ScheduleError, match="batches_per_update"):
        check(table(step=LABELS, lr=cosine(LABELS)), batches_per_update=count)


def test_encodecs_cosine_is_ahead_by_its_warmup(table):
    swinging = PEAK * (0.1 + 0.9 * (1 + np.cos(np.pi * LABELS / 1800)) / 2)
    path = table(step=LABELS, lr=np.where(LABELS < 200, PEAK * LABELS / 200, swinging))
    meant = lrkit.cosine(peak=PEAK, warmup=200, end="10%")
    assert verdict(check(path, meant, 2000)) == [("wrong-phase", {"at_step": 200})]
    assert codes(check(path)) == ["wrong-phase"]


@pytest.mark.parametrize(("warmup", "expected"), [(10, []), (400, ["wrong-phase"])])
def test_a_cosine_that_counts_from_0_is_a_fault_only_if_that_matters(table, warmup, expected):
    rates = np.where(warmup > LABELS, PEAK * LABELS / warmup, cosine(LABELS, warmup=0))
    assert codes(check(table(step=LABELS, lr=rates), COSINE | {"warmup": warmup}, 2000)) == expected


def test_an_epoch_that_was_divided_by_the_batch_size_is_named(table):
    i = LABELS + 1
    rates = np.where(i <= 200, 64**-0.5 * i * 200**-1.5, 4e-4 * 0.9 ** ((i // 62 - 1) // 2))
    meant = lrkit.dptnet(d_model=64, warmup=200, factor=0.9)
    (finding,) = check(table(step=LABELS, lr=rates), meant, 2000, steps_per_epoch=250).findings
    assert (finding.code, finding.detail["steps_per_epoch"]) == ("too-fast", 62)
    assert "divided by the batch size" in finding.reason


def test_schedules_that_are_equal_get_the_same_epoch_from_the_log(table):
    rates = 0.04 * ((1 + (LABELS / 5000) ** 2) * (1 + (LABELS // 200 / 6) ** 2)) ** -0.25
    rates *= np.minimum(0.5 + LABELS / 1000, 1)
    path = table(step=LABELS, lr=rates, epoch=LABELS // 200)
    for schedule in lrkit.eden(peak=0.04), lrkit.eden(peak=0.04, epoch="1 epoch"):
        assert check(path, schedule, 2000).findings == []
