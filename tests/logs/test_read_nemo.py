"""A run's folder as NeMo's `exp_manager` writes it."""

import math

import pytest
from logs.files import write, write_events

from lrkit.logs import check
from lrkit.logs.reading.runs import runs_in

HPARAMS = """\
cfg:
  sample_rate: 16000
  optim:
    name: adamw
    lr: 0.002
    sched: {name: CosineAnnealing, warmup_steps: 100, warmup_ratio: null, max_steps: 1000}
"""
PRINTED = """\
[NeMo I 2025-03-03 10:30:12 modelPT:787] Optimizer config = AdamW (
    Parameter Group 0
        lr: 0.002
    )
[NeMo I 2025-03-03 10:30:12 lr_scheduler:948] Scheduler "<CosineAnnealing>"
    (warmup_steps: 100
    min_lr: 0.0
    )
"""


def rate(step):
    if step <= 100:
        return 0.002 * (step + 1) / 101
    return 0.001 * (1 + math.cos(math.pi * (step - 100) / 900))


@pytest.mark.parametrize(("scale", "verdict"), [(1, "as meant"), (4, "fault")])
def test_a_resumed_run_is_checked_against_its_hparams(tmp_path, scale, verdict):
    """A resume moves the files into run_0, all but the event files."""
    run = tmp_path / "nemo_experiments/Conformer/2025-03-03_10-30-00"
    for folder in run, run / "run_0":
        write(folder / "hparams.yaml", HPARAMS)
        write(folder / "nemo_log_globalrank-0_localrank-0.txt", PRINTED)
        write(folder / "lightning_logs.txt", "GPU available: True (cuda), used: True\n")
        write(folder / "cmd-args.log", "speech_to_text_ctc.py model.optim.lr=0.002")
    scalars = {
        "learning_rate": lambda step: scale * rate(step),
        "train_loss": lambda step: 100 / (step + 1),
        "global_step": float,
        "epoch": lambda step: step // 250,
    }
    for time, steps in (1740997812, range(9, 600, 10)), (1741001412, range(509, 1000, 10)):
        write_events(run / f"events.out.tfevents.{time}.host.7.0", steps, scalars)
    for folder in run, tmp_path:
        report = check(folder)
        assert (report.verdict, report.meant.tool, len(report.log.steps)) == (verdict, "NeMo", 100)
        assert runs_in(folder) == [folder]
