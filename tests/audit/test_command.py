"""`lrkit run` as a command: what passes through it, and what it writes."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from pytest import approx

import lrkit
from lrkit.logs import check, read

LRKIT = [sys.executable, "-m", "lrkit", "run"]
LOOP = """
import os, random, sys, torch
random.seed(0)
weight = torch.ones(1, requires_grad=True)
optimizer = torch.optim.SGD([weight], lr=0.1)
scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda t: random.random() * 0 + 1 - t / 50)
try:
    for step in range(50):
        weight.grad = torch.ones(1)
        optimizer.step()
        scheduler.step()
        {each_update}
finally:
    print("weight", round(weight.item(), 4), random.random())
"""


def run(*words, script, python=(sys.executable,), **options):
    Path("train.py").write_text(script)
    line = [*LRKIT, *words, "--", *python, "train.py"]
    return subprocess.run(line, capture_output=True, text=True, timeout=300, **options)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_training_and_its_output_stay_as_they_are():
    import random

    options = "--record", "r/rates.jsonl", "--report", "report.json", "--expect", "linear peak=0.1"
    done = run(*options, script=LOOP.format(each_update="") + "sys.exit(3)")
    draws = random.Random(0)
    last_draw = [draws.random() for _ in range(52)][-1]
    assert (done.returncode, done.stdout) == (3, f"weight {1 - 0.1 * 25.5:.4g} {last_draw}\n")
    assert "with LambdaLR: 50 updates" in done.stderr
    assert json.loads(Path("report.json").read_text())["findings"] == []
    assert read("r/rates.jsonl").rates == approx([0.1 * (1 - t / 50) for t in range(50)])


def test_a_killed_job_leaves_every_update_in_the_record():
    kill = "if step == 36: os.kill(os.getpid(), 9)"
    done = run("--record", "rates.jsonl", script=LOOP.format(each_update=kill))
    assert done.returncode == -signal.SIGKILL and "with LambdaLR" in done.stderr
    assert len(read("rates.jsonl").rates) == 37
    assert check("rates.jsonl", lrkit.linear(peak=0.1), 50).ok


def test_a_dry_run_makes_no_update_and_runs_no_clean_up():
    done = run("--dry", "--steps", "80", "--plot", "a.png", script=LOOP.format(each_update=""))
    assert (done.returncode, done.stdout) == (1, "")
    assert "negative" in done.stderr and Path("a.png").stat().st_size


def test_under_torchrun_rank_0_alone_writes():
    script = LOOP.format(each_update="").replace("lr=0.1", "lr=0.1 + int(os.environ['RANK'])")
    torchrun = sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"
    done = run("--record", "rates.jsonl", script=script, python=torchrun)
    assert done.returncode == 0 and done.stderr.count("with LambdaLR") == 1
    assert [path.name for path in Path().glob("rates*")] == ["rates.jsonl"]
    assert read("rates.jsonl").rates[0] == 0.1


def test_a_record_that_cannot_be_written_does_not_stop_the_training():
    block = "import os; os.remove('rates.jsonl'); os.mkdir('rates.jsonl')"
    done = run("--record", "rates.jsonl", script=block + LOOP.format(each_update=""))
    assert done.returncode == 0 and done.stdout.startswith("weight -1.55")
    assert "no longer watching" in done.stderr


def test_a_users_own_sitecustomize_runs_and_standard_input_passes():
    Path("own").mkdir()
    Path("own/sitecustomize.py").write_text("MARK = 'mine'")
    script = "import sitecustomize; print(sitecustomize.MARK, input())"
    done = run(script=script, env=os.environ | {"PYTHONPATH": "own"}, input="typed")
    assert (done.returncode, done.stdout) == (0, "mine typed\n")
    assert "No update of a torch optimizer was seen" in done.stderr


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_arrives_once(send):
    Path("train.py").write_text(
        "import signal, sys, time\n"
        "got = []\n"
        "signal.signal(signal.SIGTERM, lambda *_: got.append(1))\n"
        "print('ready', flush=True)\n"
        "while not got: time.sleep(0.01)\n"
        "time.sleep(0.5)\n"
        "sys.exit(10 + len(got))\n"
    )
    line = [*LRKIT, sys.executable, "train.py"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, start_new_session=True) as process:
        process.stdout.readline()
        time.sleep(0.2)
        send(process.pid, signal.SIGTERM)
        assert process.wait(60) == 11


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--steps", "many"], '--steps "many"'),
        (["--expect", "cosin"], "cosine"),
        (["--expect", "cosine warmup='2 epochs'"], "updates or shares"),
        (["--record", "."], "cannot be written"),
        (["--record", "a", "--report", "a"], "same file"),
        (["--record", "a", "--dry"], "--dry"),
        (["--", "train.py"], "python train.py"),
    ],
)
def test_bad_input_is_refused_before_the_command_starts(words, message, capsys):
    from lrkit.cli import main

    with pytest.raises(SystemExit, match="2"):
        main(["run", *words, sys.executable, "-c", "open('started', 'w')"])
    assert message in capsys.readouterr().err and not Path("started").exists()
