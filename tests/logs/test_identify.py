import numpy as np
import pytest
from logs.runs import rates_of, write

import lrkit
from lrkit.logs import identify

PEAK = 3e-4
COSINE = {"type": "cosine", "peak": PEAK, "warmup": 100}
LABELS = np.arange(10, 2001, 10)


@pytest.fixture
def found(tmp_path):
    return lambda rates, labels=LABELS, rounding="none": identify(
        write(tmp_path / "log.csv", labels, rates, rounding)
    )


@pytest.mark.parametrize(
    "schedule",
    [
        lrkit.polynomial(peak=PEAK, warmup=100, power=3),
        lrkit.rex(peak=PEAK, warmup=100),
        lrkit.wsd(peak=PEAK, warmup=100, decay=400, decay_shape="1-sqrt"),
        lrkit.staircase(peak=PEAK, warmup=100, every=200, factor=0.5),
        lrkit.multistep(peak=PEAK, milestones=[600, 1200, 1800], factor=0.1),
        lrkit.inverse_sqrt(peak=PEAK, warmup=100, timescale=1000),
        lrkit.t5(peak=PEAK, hold=300),
        lrkit.one_cycle(peak=PEAK, warmup=600),
        lrkit.triangular(peak=PEAK, up=200, factor=0.5),
        lrkit.cosine_restarts(peak=PEAK, cycle=250, stretch=2, end=1e-6),
        lrkit.cosine_restarts(peak=PEAK, cycle=500, cycle_warmup=50, factor=0.5),
        lrkit.repeated_wsd(peak=PEAK, cycles=2, warmup=100, decay=200),
        lrkit.linear(peak=PEAK, warmup=200, warmup_shape="logarithmic"),
        lrkit.cosine(peak=PEAK, warmup=200, start=1e-6, end=1e-5),
    ],
    ids=repr,
)
def test_a_preset_comes_back_as_it_was_written(found, schedule):
    result = found(schedule.over(2000)(LABELS - 1))
    assert (result.schedule, result.steps) == (schedule, 2000)
    assert result.max_error < 1e-9


@pytest.mark.parametrize("offset", [-1, 0, 1])
@pytest.mark.parametrize("rounding", ["none", "3 digits"])
def test_the_alignment_never_shifts_the_warmup(found, offset, rounding):
    result = found(rates_of(COSINE, 2000, LABELS + offset), rounding=rounding)
    assert (result.schedule, result.steps) == (lrkit.load(COSINE), 2000)


def test_numbers_that_are_not_round_are_kept(found):
    args = {"type": "cosine", "peak": 4.37e-4, "warmup": 109}
    result = found(rates_of(args, 2178, LABELS - 1))
    assert (result.schedule, result.steps) == (lrkit.load(args), 2178)


def test_an_odd_length_is_not_taken_for_a_skipped_step(found):
    args = {"type": "wsd", "peak": PEAK, "warmup": 100, "decay": 400}
    assert found(rates_of(args, 2001, LABELS - 1)).steps == 2001


def test_cycles_of_a_fractional_length_come_out_as_cycles(found):
    t = LABELS - 1
    waves = PEAK * (1 + np.cos(np.pi * (3 * (t - 100) / 1900 % 1))) / 2
    result = found(np.where(t < 100, PEAK * t / 100, waves))
    written = result.schedule.to_dict()
    assert (written["type"], written["warmup"], written["cycles"]) == ("cosine_restarts", 100, 3)
    assert result.max_error < 0.005


def test_skipped_steps_do_not_spoil_the_numbers(found):
    result = found(rates_of(COSINE, 2000, LABELS - 1 - 2 * (LABELS > 30) - (LABELS > 700)))
    assert (result.schedule, result.steps) == (lrkit.load(COSINE), 2000)
    assert result.max_error == pytest.approx(0.02)
    assert "falls 3 behind" in " ".join(result.notes)


def test_ties_go_to_the_plainer_preset(found):
    straight = lrkit.polynomial(peak=PEAK, power=1).over(2000)(LABELS)
    assert found(straight).schedule == lrkit.linear(peak=PEAK)


def test_a_curve_that_no_preset_draws_is_traced_with_knots(found):
    rates = PEAK * (1.2 + np.sin(LABELS / 130) * LABELS / 2000)
    result = found(rates)
    assert result.schedule.to_dict()["type"] == "knots"
    assert "No preset fits" in " ".join(result.notes)
    curve = lrkit.load(result.to_dict()["schedule"]).over(result.steps)
    assert np.abs(curve(LABELS) - rates).max() < 0.01 * rates.max()


@pytest.mark.parametrize(
    ("args", "labels", "words"),
    [
        (COSINE, LABELS[:5], "still rising"),
        (COSINE, LABELS[:1], "single row"),
        (COSINE, np.arange(80, 2001, 80), "Only one row lies in the warmup"),
        (COSINE, LABELS[20:], "too late for a shorter warmup"),
        (COSINE, LABELS[:50], "covers 25% of the run"),
        (COSINE | {"type": "wsd", "decay": 400}, LABELS[:100], "still on its plateau"),
    ],
)
def test_it_says_what_the_log_cannot_settle(found, args, labels, words):
    result = found(rates_of(args, 2000, labels - 1), labels)
    assert words in " ".join(result.notes)
    assert result.max_error < 1e-6


def test_a_long_log_is_verified_on_every_row(found):
    labels = np.arange(1, 30_001)
    rates = rates_of(COSINE, 30_000, labels - 1)
    rates[12_345] += 0.2 * PEAK
    result = found(rates, labels)
    assert result.schedule == lrkit.load(COSINE)
    assert result.max_error == pytest.approx(0.2, abs=0.01)


def error_of_line(result, rates, labels=LABELS):
    """How far the line to paste is from the log, as a share of the peak."""
    curve = lrkit.load(result.to_dict()["schedule"]).over(result.steps)
    return np.abs(curve(labels) - rates).max() / rates.max()


def from_0(t, steps=2000):
    return (1 + np.cos(np.pi * t / steps)) / 2


T, EPOCHS = LABELS, LABELS // 100


@pytest.mark.parametrize(
    ("preset", "shape"),
    [
        pytest.param("cosine", np.where(T < 400, T / 400, from_0(T)), id="timm"),
        pytest.param(
            "cosine", np.where(T < 400, T / 400 * from_0(400), from_0(T)), id="detectron2"
        ),
        pytest.param("cosine", np.where(T < 200, T / 200, from_0(T, 1800)), id="EnCodec"),
        pytest.param("cosine", from_0(T, 1500), id="rebound"),
        pytest.param(
            "cosine", np.where(T < 400, (T / 400) ** 2, from_0(T - 400, 1600)), id="YOLOX"
        ),
        pytest.param("cosine", np.where(T < 200, 0.1, from_0(T - 200, 1800)), id="flat warmup"),
        pytest.param("polynomial", np.minimum(T / 300, 1) * (1 - T / 2000) ** 0.9, id="mmcv"),
        pytest.param("cosine", from_0(EPOCHS, 20), id="per epoch"),
        pytest.param(
            "cosine",
            np.where(EPOCHS < 5, 0.01 + 0.99 * EPOCHS / 5, from_0(EPOCHS, 20)),
            id="timm per epoch",
        ),
        pytest.param("cosine", np.minimum(T / 50, 1) * from_0(EPOCHS, 20), id="mmcv per epoch"),
        pytest.param("linear", 1 - EPOCHS / 20, id="linear per epoch"),
        pytest.param("staircase", 1e-4 ** (T // 20), id="stairs down to the last float"),
        pytest.param("staircase", 0.97**EPOCHS, id="exponential per epoch"),
        pytest.param("multistep", np.select([T < 600, T < 1500], [1, 0.5], 0.05), id="two factors"),
        pytest.param(
            "multistep",
            0.5 ** np.searchsorted([300, 700, 800, 1100, 1200, 1700], T, "right"),
            id="plateau",
        ),
    ],
)
def test_the_curves_of_other_libraries_are_written_exactly(found, preset, shape):
    result = found(PEAK * shape)
    assert result.preset == preset
    assert error_of_line(result, PEAK * shape) < 1e-6


def test_dptnet_is_known(found):
    i = LABELS + 1
    rates = np.where(i <= 400, 64**-0.5 * i * 400**-1.5, 4e-4 * 0.98 ** ((i // 125 - 1) // 2))
    result = found(rates)
    assert (result.preset, error_of_line(result, rates) < 1e-6) == ("dptnet", True)


def test_eden_is_known(found):
    rates = 0.04 * ((1 + (LABELS / 500) ** 2) * (1 + (LABELS // 300 / 4) ** 2)) ** -0.25
    rates *= np.minimum(0.5 + LABELS / 200, 1)
    expected = lrkit.eden(peak=0.04, warmup=100, timescale=500, epoch=300, epoch_timescale=1200)
    assert found(rates).schedule == expected


def test_an_odd_length_between_two_rows_is_no_skipped_update(found):
    labels = np.arange(0, 917, 10)
    result = found(PEAK * np.minimum(np.minimum(labels / 41, 1), (917 - labels) / 93), labels)
    assert (result.schedule, result.steps) == (lrkit.wsd(peak=PEAK, warmup=41, decay=93), 917)
    assert "skips" not in " ".join(result.notes)


def test_skips_that_only_a_plateau_could_hide_are_not_claimed(found):
    args = {"type": "wsd", "peak": 6e-4, "decay": 417, "decay_shape": "cosine"}
    labels = np.arange(1, 1251)
    result = found(rates_of(args, 1250, labels - 1), labels, "cut to 3 digits")
    assert (result.schedule, result.steps) == (lrkit.load(args), 1250)
    assert "skips" not in " ".join(result.notes)


def test_a_plateau_is_not_taken_for_a_flat_warmup(found):
    args = {"type": "wsd", "peak": PEAK, "end": PEAK / 10, "decay": 529}
    labels = np.arange(20, 1588, 20)
    result = found(rates_of(args, 1587, labels), labels, "5 digits")
    assert result.preset == "wsd"
    assert result.max_error < 1e-4


def test_a_log_that_counts_from_1_gets_no_warmup_of_1(found):
    args, labels = {"type": "cosine", "peak": 2e-5, "end": 2e-6}, np.arange(1, 400)
    result = found(rates_of(args, 417, labels - 1), labels, "{:.5e}".format)
    assert (result.schedule, result.steps) == (lrkit.load(args), 417)


def test_nanogpts_warmup_is_written_so_that_it_gives_the_logged_rates(found):
    t = np.arange(2000)
    rates = np.where(t < 100, PEAK * (t + 1) / 101, rates_of(COSINE, 2000, t))
    result = found(rates, t)
    assert result.steps == 2000
    assert error_of_line(result, rates, t) < 1e-7


def test_a_shift_between_the_line_and_the_rows_is_stated(found):
    assert ".shift(1)" in " ".join(found(rates_of(COSINE, 2000, LABELS + 1)).notes)


def test_the_tail_of_a_run_gets_no_warmup_as_long_as_the_missing_part(found):
    labels = np.arange(70_100, 100_001, 100)
    args = {"type": "linear", "peak": 1e-3, "warmup": 2000}
    result = found(rates_of(args, 100_000, labels), labels, "5 digits")
    assert (result.schedule, result.steps) == (lrkit.load(args), 100_000)
    assert "extrapolated" in " ".join(result.notes)


@pytest.mark.parametrize("rounding", ["{:.5f}".format, "cut to 3 digits"])
def test_rates_that_are_rounded_to_stairs_or_cut_keep_their_preset(found, rounding):
    result = found(rates_of(COSINE, 2000, LABELS), rounding=rounding)
    assert (result.schedule, result.steps) == (lrkit.load(COSINE), 2000)


def test_a_warmup_that_no_preset_has_does_not_hide_the_decay(found):
    rates = rates_of(COSINE | {"warmup": 400}, 2000, LABELS)
    rates += 0.1 * PEAK * np.sin(LABELS * np.pi / 200) * (LABELS < 400)
    result = found(rates)
    assert (result.preset, result.steps) == ("cosine", 2000)
    assert "only sketches" in " ".join(result.notes)


def test_regular_drops_in_epochs_that_count_from_1_keep_their_period():
    epochs = list(range(1, 26))
    found = identify({"epoch": epochs, "lr": [1e-3 * 0.1 ** ((e - 1) // 7) for e in epochs]})
    assert found.schedule == lrkit.multistep(peak=1e-3, milestones=[7, 14, 21], factor=0.1)
    assert ".shift(-1)" in " ".join(found.notes)


def test_a_few_late_rows_show_no_warmup():
    rates = [2e-4 * 0.999875**epoch for epoch in (41, 44, 48)]
    assert "warmup" not in identify({"step": [2400, 2600, 2800], "lr": rates}).schedule.to_dict()


def by_epoch(rates, first=1):
    epochs = list(range(first, first + len(rates)))
    return identify({"epoch": epochs, "lr": [float(f"{rate:.5g}") for rate in rates]})


def warmed_by_batch(decay, batches, warmup):
    """The rate at each epoch's last batch, where a warmup of batches multiplies the decay."""
    last_batch = batches * np.arange(1, len(decay) + 1) - 1
    return PEAK * decay * np.minimum(last_batch / warmup, 1)


@pytest.mark.parametrize("preset", ["linear", "cosine"])
@pytest.mark.parametrize(("batches", "warmup"), [(12, 100), (30, 100), (500, 1500)])
def test_a_warmup_of_batches_may_end_within_an_epoch(preset, batches, warmup):
    epochs = np.arange(60)
    height = 1 - epochs / 60 if preset == "linear" else from_0(epochs, 60)
    rates = warmed_by_batch(0.01 + 0.99 * height, batches, warmup)
    result = by_epoch(rates)
    assert (result.preset, result.steps) == (preset, 60)
    assert result.schedule.over(60).peak == PEAK
    assert error_of_line(result, rates, epochs) < 1e-4


def test_a_warmup_that_outlasts_the_log_does_not_bend_the_decay():
    rates = warmed_by_batch(1 - 0.99 * np.arange(20) / 20, batches=1, warmup=100)
    result = by_epoch(rates)
    assert result.preset == "linear"
    assert error_of_line(result, rates, np.arange(20)) < 1e-4
    assert "higher peak fits as well" in " ".join(result.notes)


@pytest.mark.parametrize("first", [0, 1])
def test_milestones_in_epochs_move_by_no_more_than_a_trainer_moves_them(first):
    rates = [PEAK * 0.5 ** ((epoch >= 38) + (epoch >= 48)) for epoch in range(55)]
    assert by_epoch(rates, first).schedule.to_dict()["milestones"] == [38, 48]


def test_rows_by_epoch_that_lie_far_off_are_not_called_close():
    rates = [0.1 * min(epoch * 0.3, 1) * (1 if epoch != 2 else 0.85) for epoch in range(1, 13)]
    result = by_epoch(rates)
    assert result.max_error > 0.02
    assert "comes close" not in " ".join(result.notes)


def test_stairs_may_follow_a_warmup_that_fits_only_at_the_middle_of_each_epoch():
    rates = [PEAK * min((epoch + 0.5) / 5, 1) * 0.1 ** (epoch >= 30) for epoch in range(40)]
    result = by_epoch(rates)
    assert (result.preset, result.schedule.to_dict()["milestones"]) == ("multistep", [30])
