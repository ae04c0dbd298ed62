import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def examples(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[2] / "examples")


def test_a_run_on_the_real_clock_ends_on_its_floor(monkeypatch, capsys):
    import deadline

    monkeypatch.setattr(deadline, "WIDTH", 8)
    monkeypatch.setattr(deadline, "BATCH", 2)
    deadline.train("2 s")
    seconds = re.search(r"in ([\d.]+) s, and ended at lr 0\.0005\.", capsys.readouterr().out)[1]
    assert float(seconds) > 1.5


def test_a_run_is_cooled_down_from_the_command_line(monkeypatch, capsys, tmp_path):
    import cool_down

    monkeypatch.setattr(cool_down, "WIDTH", 8)
    interrupted = threading.Event()

    class Corpus(cool_down.Corpus):
        def batch(self, step, size):
            if step == 30:
                words = ["steer", tmp_path / "control", "--cool-down", "40"]
                subprocess.run([sys.executable, "-m", "lrkit", *words], check=True)
            if step == 65:
                interrupted.set()
            return super().batch(step, 2)

    monkeypatch.setattr(cool_down, "Corpus", Corpus)
    cool_down.train(tmp_path, interrupted)
    assert "Stopped after 66 updates" in capsys.readouterr().out
    cool_down.train(tmp_path, threading.Event())
    out = capsys.readouterr().out
    start = int(re.search(r"From update (\d+): 1-sqrt decay", out)[1])
    assert 30 < start <= 55 and f"Finished after {start + 40} updates at lr 0," in out
