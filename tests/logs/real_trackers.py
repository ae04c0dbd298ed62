"""Read what the real clients of W&B, MLflow and trackio write. `make test-trackers` runs this.

The clients are too heavy for the other tests. They run offline, and send nothing anywhere.
"""

import math
import os

import pytest

from lrkit.logs import read
from lrkit.logs.reading import SeveralRunsError, read_runs

STEPS = list(range(10, 3001, 10))  # enough for several of W&B's blocks
CONFIG = {"learning_rate": 0.01, "name": "cosine", "optimizer": {"betas": [0.9, 0.99]}}


def rate(step, peak=0.01):
    return peak * (1 + math.cos(math.pi * step / 3000)) / 2


def loss(step):
    return math.nan if step == 50 else 100 / step


def assert_is_the_run(log, peak=0.01, steps=STEPS):
    assert log.steps.tolist() == log.loss_steps.tolist() == steps
    assert log.rates.tolist() == [rate(step, peak) for step in steps]
    assert log.losses.tolist() == pytest.approx([loss(step) for step in steps], nan_ok=True)


@pytest.fixture(scope="module", autouse=True)
def offline(tmp_path_factory):
    home = tmp_path_factory.mktemp("clients")
    os.environ.update(
        WANDB_MODE="offline",
        WANDB_ERROR_REPORTING="false",
        WANDB_CONFIG_DIR=str(home),
        WANDB_CACHE_DIR=str(home),
        WANDB_DATA_DIR=str(home),
        MLFLOW_DISABLE_TELEMETRY="true",
        HF_HUB_OFFLINE="1",
        HF_HUB_DISABLE_TELEMETRY="1",
        DO_NOT_TRACK="1",
        TRACKIO_DIR=str(home / "trackio"),
    )
    return home


WANDB_CALLS = {
    "a step is passed": lambda run, t: run.log({"lr": rate(t), "loss": loss(t)}, step=t),
    "as transformers logs": lambda run, t: run.log(
        {"train/learning_rate": rate(t), "train/loss": loss(t), "train/global_step": t}
    ),
    "as Lightning logs": lambda run, t: (
        run.log({"lr-AdamW": rate(t), "trainer/global_step": t}),
        run.log({"train_loss": loss(t), "epoch": t // 1000, "trainer/global_step": t}),
    ),
    "nested": lambda run, t: run.log({"step": t, "train": {"lr": rate(t), "loss": loss(t)}}),
    "long rows": lambda run, t: run.log(
        {"lr": rate(t), "loss": loss(t), "text": "x" * (70_000 if t % 1000 == 0 else 1)}, step=t
    ),
}


@pytest.mark.parametrize("call", WANDB_CALLS.values(), ids=WANDB_CALLS)
def test_weights_and_biases(tmp_path, call):
    import wandb

    with wandb.init(dir=tmp_path, name="first", config=CONFIG) as run:
        for step in STEPS:
            call(run, step)
        run.config.update({"learning_rate": 0.02}, allow_val_change=True)
    log = read(tmp_path)
    assert_is_the_run(log)
    assert (log.run, log.settings) == ("first", CONFIG | {"learning_rate": 0.02})
    assert read(log.files[0], run=run.id).run == "first"


def test_mlflow(tmp_path):
    import mlflow

    store = tmp_path / "mlflow.db"
    client = mlflow.MlflowClient(f"sqlite:///{store}")
    experiment = client.create_experiment("sweep", artifact_location=str(tmp_path / "artifacts"))
    for name, peak in {"low": 0.01, "high": 0.1, "deleted": 1}.items():
        run = client.create_run(experiment, run_name=name).info.run_id
        for key, value in CONFIG.items():
            client.log_param(run, key, value)
        client.set_tag(run, "lrkit", "{}")
        for step in STEPS[:40]:
            client.log_metric(run, "lr", rate(step, peak), step=step)
            client.log_metric(run, "loss", loss(step), step=step)
            if step == 200:  # the job goes on writing after this
                assert_is_the_run(read(store, run=name), peak, STEPS[:20])
    client.delete_run(run)
    with pytest.raises(SeveralRunsError, match=r"2 runs.*'low', 'high'"):
        read(tmp_path)
    runs = dict(read_runs(tmp_path))
    assert_is_the_run(runs["high"], 0.1, STEPS[:40])
    assert runs["low"].settings == CONFIG | {"lrkit": "{}"}


def test_trackio(offline):
    import trackio

    for name, peak in {"low": 0.01, "high": 0.1}.items():
        trackio.init("sweep", name=name, config=CONFIG, embed=False)
        for step in STEPS:
            trackio.log({"lr": rate(step, peak)}, step=step)
            trackio.log({"loss": loss(step)}, step=step)
        trackio.finish()
    runs = dict(read_runs(offline / "trackio/sweep.db"))
    assert list(runs) == ["low", "high"]
    assert_is_the_run(runs["high"], 0.1)
    assert runs["low"].settings == CONFIG
