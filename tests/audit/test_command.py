"""`lrkit run` as a command: what passes through it, what it writes, and how it ends a job."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from pytest import approx

import lrkit
from lrkit.audit import process_tree, watch
from lrkit.cli import main
from lrkit.logs import check, read

LRKIT = [sys.executable, "-m", "lrkit", "run"]
LOOP = """
import os, signal, sys, torch
weight = torch.ones(1, requires_grad=True)
weight.grad = torch.ones(1)
optimizer = torch.optim.SGD([weight], lr=0.1)
scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda t: 1 - t / 500)
def train(updates, each_update=lambda step: None):
    for step in range(updates):
        optimizer.step()
        scheduler.step()
        each_update(step)
"""
# Its schedulers touch all that a look-ahead could disturb.
MEDDLING = """
import gc, os, pickle, random, sys, warnings, weakref
import numpy as np, torch
from torch.optim.lr_scheduler import LambdaLR, StepLR
random.seed(0), torch.manual_seed(0)
factor, shared, log = 1.0, torch.zeros(1).share_memory_(), open("log.txt", "w")
mapped = np.memmap("mapped", mode="w+", shape=1)

def halving(t):
    global factor
    factor *= 0.5 if t % 20 == 19 else 1
    print(t, random.random(), torch.rand(1), file=log, flush=True)
    print("rate", t), os.write(2, b".")
    weights[0].data += 1e-3
    return factor

def acting(act):
    return lambda t: [act(t), 1][1]

class Warns(StepLR):
    def step(self):
        warnings.warn("stepped", stacklevel=2)
        super().step()

weights = [torch.ones(size, requires_grad=True) for size in range(1, 7)]
optimizers = [torch.optim.SGD([each], lr=0.1) for each in weights]
acts = [lambda t: shared.add_(1), lambda t: np.add(mapped, 1, out=mapped)]
acts += [lambda t: torch.save(t, "last.pt"), lambda t: os.mkdir(f"folder-{t}")]
rules = [halving, *map(acting, acts)]
schedulers = [*map(LambdaLR, optimizers, rules), Warns(optimizers[-1], 20)]
for step in range(40):
    for weight, optimizer, scheduler in zip(weights, optimizers, schedulers):
        weight.grad = torch.ones_like(weight)
        optimizer.step()
        scheduler.step()
print([each.tolist() for each in weights], shared, random.random(), torch.rand(1))
print(pickle.loads(pickle.dumps(schedulers[-1])).last_epoch, sorted(schedulers[-1].state_dict()))
for is_trained in False, True:  # as when a batch size is tried, and in a sweep
    weight = torch.ones(1)
    scheduler, freed = StepLR(torch.optim.SGD([weight], lr=0.1), 1), weakref.ref(weight)
    print(len(pickle.dumps(scheduler)), is_trained and scheduler.optimizer.step())
    del weight, scheduler
    gc.collect()
    print("freed", freed())
sys.exit(7)
"""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capfd):
    """lrkit's status and the output. It runs in this process, which saves loading it again."""

    def run(*words, script, command=(sys.executable, "train.py")):
        Path("train.py").write_text(script)
        with pytest.raises(SystemExit) as ended:
            main(["run", *words, "--", *command])
        return ended.value.code, *capfd.readouterr()

    return run


def files_in(folder):
    return {each.name: each.is_file() and each.read_bytes() for each in Path(folder).iterdir()}


def test_weights_files_and_output_are_the_same_with_lrkit_and_without(run, monkeypatch):
    for folder in "alone", "watched":
        Path(folder).mkdir()
    Path("alone/train.py").write_text(MEDDLING)
    alone = subprocess.run(
        [sys.executable, "train.py"], cwd="alone", capture_output=True, text=True
    )
    monkeypatch.chdir("watched")
    status, out, err = run("--record", "../r/rates.jsonl", "--report", "../r.json", script=MEDDLING)
    assert (status, out) == (alone.returncode, alone.stdout) and status == 7
    assert err.startswith(alone.stderr.replace("alone", "watched") + "\nlrkit: optimizer 1 of 7")
    assert files_in(".") == files_in("../alone")
    assert json.loads(Path("../r.json").read_text())["findings"] == []
    assert read("../r/rates.jsonl").rates == approx([0.1 / 2 ** ((t + 1) // 20) for t in range(40)])
    assert len(list(Path("../r").iterdir())) == 7


def test_a_killed_job_leaves_every_update_in_the_rate_log():
    Path("rates-2.jsonl").write_text("mine")
    second = "torch.optim.SGD([weight], lr=0.5).step()"
    script = f"train(500, lambda step: step == 36 and [{second}, os.kill(os.getpid(), 9)])"
    line = [*LRKIT, "--record", "rates.jsonl", sys.executable, "-c", LOOP + script]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode == -signal.SIGKILL and "with LambdaLR" in done.stderr
    assert len(read("rates.jsonl").rates) == 37
    assert check("rates.jsonl", lrkit.linear(peak=0.1), 500).ok
    assert Path("rates-2.jsonl").read_text() == "mine" and Path("rates-3.jsonl").exists()


def test_a_dry_run_ends_every_process_before_any_can_save(run):
    script = """
step = torch.compile(optimizer.step, backend="eager", fullgraph=True)
def work(rank):
    try:
        for _ in range(800):
            step()
            scheduler.step()
    finally:
        open("by-the-worker", "w")
torch.multiprocessing.start_processes(work, start_method="fork")
open("by-the-parent", "w")
"""
    shell = "sh", "-c", f'"{sys.executable}" train.py; touch by-the-shell'
    options = "--dry", "--plot", "a.png", "--report", "a.json"
    status, _, err = run(*options, script=LOOP + script, command=shell)
    assert status == 1 and "negative" in err and "800 updates to come" in err
    assert sorted(files_in(".")) == ["a.json", "a.png", "train.py"]
    assert next(iter(json.loads(Path("a.json").read_text()).items())) == ("verdict", "fault")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists what a process has loaded")
def test_a_dry_run_ends_a_python_that_it_cannot_reach(run):
    script = LOOP + "train(5); open('model.pt', 'w')"
    status, _, err = run("--dry", script=script, command=(sys.executable, "-E", "train.py"))
    assert status == 3 and "could not reach" in err and not Path("model.pt").exists()


def test_a_dry_run_ends_an_optimizer_that_is_not_torchs(run):
    script = "import torch; torch.ones(1, requires_grad=True).backward(); open('model.pt', 'w')"
    status, _, err = run("--dry", script=script)
    assert status == 3 and "no torch.optim.Optimizer" in err and not Path("model.pt").exists()


def test_fail_fast_ends_a_job_gently_and_then_firmly(run, monkeypatch):
    monkeypatch.setattr(process_tree, "GRACE_SECONDS", 1)
    script = """
import time
asked = []
signal.signal(signal.SIGTERM, lambda *_: asked.append(1))
def save_if_asked(step):
    if asked:
        print(os.getpid(), step, flush=True)
        time.sleep(60)
train(2000, save_if_asked)
"""
    status, out, err = run("--fail-fast", script=LOOP + script)
    pid, step = map(int, out.split())
    assert status == 1 and step < 100 and not psutil.pid_exists(pid)
    assert err.index("already certain") < err.index("ending the job") < err.index("Verdict: fault")


def test_no_error_of_the_probe_reaches_the_script_and_none_of_a_signal_handler_is_lost(run):
    script = """
class Timeout(Exception): pass
def on_signal(*_): raise Timeout
signal.signal(signal.SIGUSR1, on_signal)
class Rate(float):  # the probe reads it, and the update does not
    def __float__(self): return act()
def update_with(rate):
    weight.grad, optimizer.param_groups[0]["lr"] = None, rate
    optimizer.step()
train(10)
act = lambda: signal.raise_signal(signal.SIGUSR1)
try:
    update_with(Rate(1))
except Timeout:
    print("timeout")
act = lambda: 1 / 0
update_with(Rate(1))
print("trained")
"""
    status, out, err = run(script=LOOP + script)
    assert (status, out) == (3, "timeout\ntrained\n") and "no longer watching" in err


def test_a_users_own_sitecustomize_runs_and_standard_input_passes():
    Path("own").mkdir()
    Path("own/sitecustomize.py").write_text("MARK = 'mine'")
    script = "import sitecustomize; print(sitecustomize.MARK, input())"
    options = {"env": os.environ | {"PYTHONPATH": "own"}, "input": "typed", "text": True}
    done = subprocess.run([*LRKIT, sys.executable, "-c", script], capture_output=True, **options)
    assert (done.returncode, done.stdout) == (3, "mine typed\n")
    assert "not checked" in done.stderr


def test_each_signal_arrives_once_and_the_status_comes_through_a_closed_pipe():
    script = (
        "import signal, sys\n"
        "signal.signal(signal.SIGUSR1, lambda *_: print('got', flush=True))\n"
        "signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))\n"
        "print('ready', flush=True)\n"
        "while True: signal.pause()\n"
    )
    line, pipe = [*LRKIT, sys.executable, "-c", script], subprocess.PIPE
    with subprocess.Popen(line, stdout=pipe, stderr=pipe, start_new_session=True) as job:
        job.stderr.close()
        job.stdout.readline()
        time.sleep(0.3)
        for send in os.kill, os.killpg:
            send(job.pid, signal.SIGUSR1)
            job.stdout.readline()
            time.sleep(0.4)
        for child in psutil.Process(job.pid).children():
            child.send_signal(signal.SIGUSR1)
        job.stdout.readline()
        job.terminate()
        assert (job.stdout.read(), job.wait(60)) == (b"", 7)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--steps", "many"], '--steps "many"'),
        (["--expect", "cosin"], "cosine"),
        (["--expect", "cosine warmup='2 epochs'"], "updates or shares"),
        (["--record", "."], "folder"),
        (["--record", "mine.png"], "not a rate log"),
        (["--report", "mine.png"], "not a report"),
        (["--plot", "mine.png"], "left as it is"),
        (["--record", "busy.jsonl"], "another run"),
        (["--record", "a", "--report", "./a"], "same file"),
        (["--report", "out.json"], "the command names"),
        (["--record", "a", "--dry"], "--dry"),
        (["--dry", "docker", "run"], "could not stop"),
        (["--", "train.py"], "python train.py"),
    ],
)
def test_bad_input_is_refused_before_the_command_starts(words, message, capsys):
    import torch

    Path("mine.png").write_text("mine")
    other_run = watch(torch.optim.SGD([torch.zeros(1)]), record="busy.jsonl")
    with other_run, pytest.raises(SystemExit, match="2"):
        main(["run", *words, sys.executable, "-c", "open('started', 'w')", "--out=out.json"])
    assert message in capsys.readouterr().err and not Path("started").exists()
    assert Path("mine.png").read_text() == "mine"
