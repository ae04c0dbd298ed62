import json
import runpy
from pathlib import Path

import numpy as np
import pytest

from lrkit.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_trains_the_long_run_at_the_advised_peak(tmp_path, monkeypatch, capfd):
    monkeypatch.syspath_prepend(EXAMPLES)
    runpy.run_path(str(EXAMPLES / "sweep.py"))["main"](short=5, long=30, out=tmp_path)
    assert "For 30 steps, use a peak of" in capfd.readouterr().out
    assert (tmp_path / "sweep.html").exists()

    with pytest.raises(SystemExit):
        main(["compare", str(tmp_path / "short-5"), "--steps", "30", "--json"])
    found = json.loads(capfd.readouterr().out)
    log = np.genfromtxt(tmp_path / "long" / "log.csv", delimiter=",", names=True)
    assert (len(found["runs"]), found["loss_kind"]) == (8, "validation")
    assert (len(log), log["lr"].max()) == (30, pytest.approx(found["choice"]["peak"]))
    assert log["val_loss"][-1] < found["runs"][0]["loss"]
