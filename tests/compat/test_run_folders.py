"""`lrkit check` on folders that are laid out as the projects' own, with the originals' rates."""

import json
import math
import re
import shlex
from pathlib import Path

import pytest
import yaml
from compat import formulas
from torch.utils.tensorboard import SummaryWriter
from typer.testing import CliRunner

from lrkit.cli import app

PAGE = (Path(__file__).parents[2] / "docs/reference/replacements.md").read_text("utf-8")
S1 = {"lr": 0.01, "lr_init": 1e-5, "lr_end": 1e-4, "warmup_steps": 2000, "decay_steps": 40_000}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def findings(folder):
    """Of the line in the docs that checks this folder."""
    pattern = rf"^lrkit (check {re.escape(folder)}(?: .*)?)$"
    (line,) = re.findall(pattern, PAGE.replace("\\\n", ""), re.MULTILINE)
    result = json.loads(CliRunner().invoke(app, [*shlex.split(line), "--json"]).stdout)
    assert "error" not in result, result
    return result["findings"]


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def write_events(folder, rows):
    with SummaryWriter(folder) as writer:
        for step, values in rows:
            for tag, value in values.items():
                writer.add_scalar(tag, value, step)


def test_titok_is_checked_against_its_own_config():
    params = {"learning_rate": "${optimizer.params.learning_rate}", "warmup_steps": 5000}
    config = {
        "optimizer": {"params": {"learning_rate": 1e-4}},
        "lr_scheduler": {"scheduler": "cosine", "params": params | {"end_lr": 1e-5}},
        "training": {"max_train_steps": 50_000},
    }
    write("titok_run1/config.yaml", yaml.safe_dump(config))
    for peak, codes in [(1e-4, []), (2e-4, ["wrong-peak"])]:
        lines = [
            f"[01/02 03:04:05] TiTok INFO: Batch (t): 0.3940 LR: {rate:0.6f} Step: {step} \n"
            for step in range(100, 50_001, 100)
            for rate in [formulas.titok(step, peak, 5000, 50_000, end_lr=1e-5)]
        ]
        write("titok_run1/log0.txt", "".join(lines))
        assert [finding["code"] for finding in findings("titok_run1")] == codes


@pytest.mark.parametrize("batches", [20, 61, 1000])
@pytest.mark.parametrize("locked", [True, False])
def test_gpt_sovits_locked_rate(batches, locked):
    def rate(step):
        # It updates at batches 4, 8, ... of each epoch, and logs the rate before the last call.
        epoch, batch = divmod(step, batches)
        calls = epoch * ((batches - 1) // 4) + batch // 4
        return (
            0.002 if locked else formulas.soundstorm(calls - 1, 0, 1e-5, 0.01, 1e-4, 2000, 40_000)
        )

    version = "logs/voice/logs_s1_v2/logs_s1_v2/version_0"
    config = {"optimizer": S1, "train": {"epochs": 40, "if_save_latest": True}}
    path = "output_dir: !!python/object/apply:pathlib.PosixPath\n- logs\n"
    write(f"{version}/hparams.yaml", yaml.safe_dump({"config": config}) + path)
    steps = range(49, 40 * batches, 50)
    write_events(version, [(t, {"lr_step": rate(t), "epoch": t // batches}) for t in steps])
    codes = [finding["code"] for finding in findings("logs/voice/logs_s1_v2")]
    assert codes == (["stuck"] if locked else [])


@pytest.mark.parametrize("original", [True, False])
def test_encodecs_phase(original):
    run = {"max_iter": 69_200, "eta_ratio": 0.1, "warmup_iter": 3460, "warmup_ratio": 1e-4}
    lines = ["INFO: There are 692 data to train the EnCodec\n"]
    for epoch in range(30):
        for batch in [*range(1, 692, 100), 692]:
            rate = formulas.encodec_cosine(epoch * 692 + batch, 3e-4, legacy_phase=original, **run)
            lines.append(
                f"2025-01-02 03:04:05,678: INFO: [train.py: 142]: Epoch {epoch + 1} {batch}/692\t"
                f"Avg loss_G: 5.1234\tlr_G: {rate:.6e}\tlr_D: {rate:.6e}\t\n"
            )
    write("checkpoints/train_encodec_bs12_lr0.0003.log", "".join(lines))
    write_events("checkpoints/runs", [(step, {"Train/Loss_G": 5.0}) for step in range(3)])
    codes = [finding["code"] for finding in findings("checkpoints")]
    assert codes == (["wrong-phase"] if original else [])


def test_audio_captioning_is_healthy():
    # It counts iterations from 1, and steps before each update.
    rates = [(i, formulas.exponential(i, 5e-4, 3000, 5e-7, 600)) for i in range(1, 3000)]
    write_events("experiments/baseline/seed_1/run", [(i, {"lr": rate}) for i, rate in rates])
    assert findings("experiments/baseline/seed_1") == []


@pytest.mark.parametrize("batch_size", [1, 3, 4])
def test_whams_divided_epoch(batch_size):
    batches = 5003
    write("exp/wham/conf.yml", yaml.safe_dump({"optim": {"lr": 1e-3}, "training": {"epochs": 200}}))
    rows = [
        (
            t,
            {
                "lr-Adam": formulas.dptnet(t, 0, batches // batch_size, 64, 4000),
                "epoch": t // batches,
            },
        )
        for t in range(49, 10 * batches, 50)
    ]
    write_events("exp/wham/lightning_logs/version_0", rows)
    found = findings("exp/wham")
    assert [finding["code"] for finding in found] == ([] if batch_size == 1 else ["too-fast"])
    for finding in found:
        assert math.isclose(finding["factor"], batch_size, rel_tol=0.01)
        assert "batch size" in json.dumps(finding)
