"""The trainers on a GPU under fp16, where the scaler skips two updates."""

import json
import subprocess
import sys

import pytest
import torch
from pytest import approx
from support import with_lightning, with_transformers
from support.toy import PEAK, Toy, line, record, rows

import lrkit

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
fused_or_not = pytest.mark.parametrize("fused", [False, True])

OVERFLOWS = (2, 5)
USED = line(12)[:10]  # a skipped update takes no value of the curve


@pytest.fixture(autouse=True)
def fresh_accelerate():
    """Accelerate keeps the first device and precision of a process, for good."""
    from accelerate.state import AcceleratorState

    AcceleratorState._reset_state(reset_partial_state=True)
    yield
    AcceleratorState._reset_state(reset_partial_state=True)


@fused_or_not
def test_lightning(fused):
    module = with_lightning.module(lrkit.linear(), overflows=OVERFLOWS, fused=fused)
    trainer = with_lightning.trainer(accelerator="gpu", precision="16-mixed", max_epochs=3)
    trainer.fit(module, with_lightning.loader(4))
    assert module.used == approx(USED)


@fused_or_not
def test_transformers(tmp_path, fused):
    trainer = with_transformers.trainer(
        tmp_path,
        given={"model": Toy(OVERFLOWS)},
        use_cpu=False,
        fp16=True,
        num_train_epochs=3,
        optim="adamw_torch_fused" if fused else "adamw_torch",
    )
    assert with_transformers.trained(trainer) == approx(USED)


@fused_or_not
def test_accelerate(fused):
    from accelerate import Accelerator

    from lrkit.integrations.accelerate import prepare

    accelerator, model = Accelerator(mixed_precision="fp16"), Toy(OVERFLOWS).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), lr=PEAK, fused=fused)
    used = record(optimizer)
    loader = torch.utils.data.DataLoader(rows(12))
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    scheduler = prepare(accelerator, optimizer, lrkit.linear(), dataloader=loader, epochs=1)
    for batch in loader:
        accelerator.backward(model(**batch)["loss"])
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
    assert used == approx(USED)


SCRIPT = """
import math, torch
weight = torch.ones(1, device="cuda", requires_grad=True)
optimizer = torch.optim.AdamW([weight], lr=0.1, fused={fused})
scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda t: 1 - t / 100)
scaler = torch.amp.GradScaler()
for t in range(100):
    scaler.scale(weight.sum() * (math.inf if t in (2, 5) else 1)).backward()
    scaler.step(optimizer)
    scaler.update()
    scheduler.step()
    optimizer.zero_grad()
"""


@fused_or_not
def test_lrkit_run_records_only_real_updates(tmp_path, fused):
    command = [sys.executable, "-m", "lrkit", "run", "--record", "rates.jsonl"]
    command += ["--report", "report.json", "--", sys.executable, "-c", SCRIPT.format(fused=fused)]
    subprocess.run(command, cwd=tmp_path, check=True)
    rates = [json.loads(row)["lr"] for row in (tmp_path / "rates.jsonl").read_text().splitlines()]
    assert rates == approx([0.1 * (1 - t / 100) for t in range(100) if t not in OVERFLOWS])
    assert json.loads((tmp_path / "report.json").read_text())["findings"] == []
