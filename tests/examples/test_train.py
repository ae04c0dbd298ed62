import csv
import math
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
JOB = ["linear", "warmup=4", "--steps", "24", "--peak", "0.02", "--width", "4"]


@pytest.fixture(scope="module")
def interrupted(tmp_path_factory):
    """The folder and the output of a run that stopped and resumed."""
    folder = tmp_path_factory.mktemp("train")
    command = [sys.executable, EXAMPLES / "train.py", *JOB]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0 and "lrkit: ending the job" in done.stderr
    assert "too-fast" in done.stderr and "Trained to the end" not in done.stdout
    return folder / "runs" / "train", done.stdout


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    import train

    return train


def test_a_new_process_resumes_on_the_curve_and_the_loss_falls(interrupted):
    folder, out = interrupted
    (first, start), (second, middle) = re.findall(r"Process (\d+) \w+ at update (\d+)", out)
    assert (first != second, start, middle) == (True, "0", "12")
    log = list(csv.DictReader((folder / "log.csv").read_text().splitlines()))
    expected = [0.02 * min(t / 4, (24 - t) / 20) for t in range(24)]
    assert [float(row["lr"]) for row in log] == pytest.approx(expected, rel=1e-12)
    assert float(log[-1]["val_loss"]) < math.log(128) - 1 < float(log[0]["val_loss"])
    assert "All 24 updates" in out
    assert "The log follows the schedule" in out.partition("$ lrkit check")[2]
    assert (folder / "train.png").read_bytes().startswith(b"\x89PNG")


def test_an_unbroken_run_has_the_same_losses(interrupted, example, tmp_path):
    job = example.plan(JOB[:2], example.RunOptions(steps="24", peak="0.02"), 16, tmp_path)
    example.train(job, 24, resume=False)
    unbroken, resumed = (
        [float(row.split(",")[2]) for row in (folder / "log.csv").read_text().splitlines()[1:]]
        for folder in (tmp_path, interrupted[0])
    )
    assert unbroken == pytest.approx(resumed, rel=1e-5)  # the count of threads may differ


def test_a_wrong_rate_is_caught_on_an_axis_of_tokens(example, tmp_path, capsys):
    job = example.plan(["linear"], example.RunOptions(tokens="2048", peak="0.5"), 4, tmp_path)
    example.train(job, job.updates, resume=False)
    log = (tmp_path / "log.csv").read_text()
    assert "\n3,0.125," in log  # 512 tokens to an update
    (tmp_path / "log.csv").write_text(log.replace("\n3,0.125,", "\n3,0.126,"))
    assert not example.report(job, 0)
    assert "Update 3 missed the curve's rate (1 in all)" in capsys.readouterr().out


def test_a_schedule_with_a_length_sets_that_of_the_run(example, tmp_path):
    assert example.plan(["cosine", "length=7"], example.RunOptions(), 4, tmp_path).updates == 7
