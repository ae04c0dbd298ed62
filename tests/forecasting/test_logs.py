"""From logs to forecasts, through the library and the command."""

import json

import numpy as np
import pytest
from forecasting.truth import PEAK, loss_of

import lrkit
from lrkit import ScheduleError, ScheduleWarning
from lrkit.cli import main
from lrkit.forecast import read_run

FLAT = lrkit.constant(peak=PEAK, warmup=200)
COSINE = lrkit.cosine(peak=PEAK, warmup=200, end="10%")


def final_loss(schedule, steps):
    return loss_of(np.maximum(schedule.over(steps).values(), 1e-12), [steps])[0]


def write(path, schedule, steps=range(39, 4000, 40)):
    rates, steps = schedule.over(4000).values(), np.array(steps)
    rows = np.column_stack([steps, rates[steps], loss_of(np.maximum(rates, 1e-12), steps)])
    np.savetxt(path, rows, "%.12g", ",", header="step,lr,loss", comments="")
    return str(path)


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    return write(folder / "cosine.csv", COSINE), write(folder / "[b]flat.csv", FLAT)


@pytest.fixture
def command(capsys):
    def run(*words, status=0):
        with pytest.raises(SystemExit) as stop:
            main(["forecast", *map(str, words)])
        out, err = capsys.readouterr()
        assert stop.value.code == status, err
        return err if status else json.loads(out) if "--json" in words else out

    return run


@pytest.mark.parametrize("given", [None, COSINE, lrkit.cosine(warmup="5%", end="10%")], ids=str)
@pytest.mark.parametrize("stop", [4000, 2500])
def test_a_sampled_log_gives_the_rate_of_every_update(tmp_path, given, stop):
    run = read_run(write(tmp_path / "log.csv", COSINE, range(39, stop, 40)), given)
    assert run.lr == pytest.approx(COSINE.over(4000).values()[: len(run.lr)], abs=PEAK / 1000)
    assert len(run.lr) > stop - 40


def test_a_log_with_no_row_in_its_warmup(tmp_path):
    path, expected = (
        write(tmp_path / "log.csv", FLAT, range(200, 4000, 40)),
        FLAT.over(3960).values(),
    )
    assert read_run(path, FLAT).lr[:3960] == pytest.approx(expected)
    with pytest.warns(ScheduleWarning, match="starts at step 200.* a linear warmup"):
        assert read_run(path).lr[:3960] == pytest.approx(expected)


def test_the_log_of_a_resumed_run_is_not_given_a_long_warmup(tmp_path):
    with pytest.warns(ScheduleWarning, match="starts at step 2000.* no warmup"):
        assert read_run(write(tmp_path / "log.csv", FLAT, range(2000, 4000, 40))).lr[0] == PEAK


def test_refuses_a_schedule_that_the_log_did_not_follow(logs):
    with pytest.raises(ScheduleError, match=r"cosine.csv does not follow lrkit.constant"):
        read_run(logs[0], FLAT)


def test_refuses_a_log_with_no_loss(tmp_path):
    (tmp_path / "log.csv").write_text("step,lr\n0,0.1\n1,0.1\n")
    with pytest.raises(ScheduleError, match="has no loss"):
        read_run(tmp_path / "log.csv")


def test_ranks_candidates(command, logs, tmp_path):
    (tmp_path / "my flat.json").write_text(json.dumps(FLAT.to_dict()))
    tried = ['cosine warmup="2 epochs" end=10%', tmp_path / "my flat.json", "cosine peak=1"]
    words = [*logs, "--epochs", 80, "--steps-per-epoch", 100, *(f"--try={t}" for t in tried)]
    rows = command(*words, "--json")["forecasts"]
    assert [(row["name"], row["rank"]) for row in rows] == [
        *zip(map(str, tried), [1, 2, None], strict=True)
    ]
    for row, schedule in zip(rows, [COSINE, FLAT], strict=False):
        assert abs(row["loss"] - final_loss(schedule, 8000)) < row["error"] < 0.04
    assert rows[2]["loss"] is None
    text = command(*words)
    assert f"{rows[0]['loss']:.3f}" in text
    assert "[b]flat.csv" in text
    assert 'Best:\nlrkit.cosine(warmup="2 epochs"' in text
    assert "cannot compare peaks" in text


def test_searches_saves_and_draws(command, logs, tmp_path):
    law, picture = tmp_path / "law.json", tmp_path / "loss.svg"
    found = command(*logs, "--steps", "8k", "--save", law, "--plot", picture, "--json")
    tied = [repr(lrkit.load(row["schedule"])) for row in found["forecasts"] if row["rank"] == 1]
    assert len(tied) > 1
    assert (found["best"], found["leaders"]) == (None, tied)
    assert "cosine.csv (observed)" in picture.read_text()
    text = command("--model", law, "--steps", "8k")
    assert set(tied) < set(text.splitlines())
    assert "Best" not in text
    assert "1 tie" in text
    assert "not promises" in text


def test_a_far_forecast_is_ranked_without_an_interval(command, logs):
    words = [*logs, "--steps", "100k", "--try", "cosine warmup=200"]
    [row] = command(*words, "--json")["forecasts"]
    assert (row["rank"], row["error"]) == (1, None)
    assert f"{row['loss']:.4f}     unknown\n[1] No interval" in command(*words)


def test_a_sweep_of_peaks_is_sent_to_compare(command, logs, tmp_path):
    higher = write(tmp_path / "higher.csv", lrkit.cosine(peak=3 * PEAK, warmup=200))
    assert "use `lrkit compare`" in command(logs[0], higher, "--steps", "8k", status=2)


def test_cools_the_last_run_down(command, logs):
    followed = ["--schedule", "cosine warmup=200 end=10%", "--schedule", "constant warmup=200"]
    found = command(*logs, *followed, "--cool-down", 800, "--json")
    best, now = found["forecasts"][0], found["steps"] - 800
    whole = lrkit.chain(FLAT.until(now), lrkit.load(best["schedule"]))
    assert now in (3999, 4000)
    assert found["leaders"][0] == repr(whole).replace(repr(FLAT), "schedule")
    assert abs(best["loss"] - final_loss(whole, now + 800)) < best["error"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--steps 100", "Name the logs"),
        ("0 1", "--steps N"),
        ("0 1 --tokens 1B", "--tokens-per-step"),
        ("1 --steps 8k", "Add a run"),
        ("0 1 --steps 8k --schedule cosine", "2 logs and 1 of --schedule"),
        ("0 1 --steps 8k --peak 1e-2", "keeps the runs' peak"),
        ("0 1 --steps 8k --cool-down 5", "by itself"),
        ("0 1 --steps 8k --try end='", "quote"),
        ("--model absent.json --steps 8k", "Cannot read absent.json"),
    ],
)
def test_bad_input(command, logs, words, message):
    paths = {"0": logs[0], "1": logs[1]}
    assert message in command(*(paths.get(word, word) for word in words.split()), status=2)


def test_the_published_logs_with_no_schedule_given(command, shared):
    folder = shared / "data" / "loss-curves" / "100M"
    paths = [folder / f"{name}.csv" for name in ("constant_24000", "cosine_24000", "wsdcon_9")]
    found = command(*paths, "--steps", "72k", "--try", "cosine warmup=2160 end=10%", "--json")
    outcome = np.loadtxt(folder / "cosine_72000.csv", delimiter=",", skiprows=1)[-1, 2]
    assert found["forecasts"][0]["loss"] == pytest.approx(outcome, abs=0.007)


def test_doubts_about_the_fit_stay_with_a_saved_model(command, logs, tmp_path):
    assert "Note: One run" in command(logs[0], "--steps", "8k", "--save", tmp_path / "law.json")
    found = command("--model", tmp_path / "law.json", "--steps", "8k", "--json")
    assert found["notes"][-1].startswith("One run")
