"""The run record in W&B, MLflow and trackio, by their real clients. `make test-trackers` runs this.

The clients run offline, and send nothing anywhere. Each run is cooled down, so its record changes.
"""

import os

import lightning.pytorch as pl
import pytest
from support import with_accelerate, with_lightning, with_transformers
from support.toy import at_each_batch, rows

import lrkit
from lrkit import logs

SCHEDULE = lrkit.wsd(warmup=4, start="10%", decay="20%")


@pytest.fixture(scope="module", autouse=True)
def offline(tmp_path_factory):
    home = tmp_path_factory.mktemp("clients")
    os.environ.update(
        dict.fromkeys(["WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"], str(home)),
        WANDB_MODE="offline",
        WANDB_ERROR_REPORTING="false",
        MLFLOW_DISABLE_TELEMETRY="true",
        HF_HUB_OFFLINE="1",
        HF_HUB_DISABLE_TELEMETRY="1",
        GRADIO_ANALYTICS_ENABLED="False",
        DO_NOT_TRACK="1",
        TRACKIO_DIR=str(home / "trackio"),
    )


def cool(scheduler):
    if scheduler.position == 12:
        scheduler.cool_down(18)


def in_lightning(tracker, name, folder):
    if tracker == "trackio":
        pytest.skip("Lightning has no logger for it")
    logger = pl.loggers.WandbLogger(save_dir=os.environ["WANDB_DIR"], offline=True)
    if tracker == "mlflow":
        logger = pl.loggers.MLFlowLogger(tracking_uri=os.environ["MLFLOW_TRACKING_URI"])
    model, monitor = with_lightning.module(SCHEDULE), pl.callbacks.LearningRateMonitor()
    at_each_batch(model.toy, lambda: cool(model.lr_schedulers()))
    with_lightning.trainer(
        max_epochs=4,
        logger=logger,
        log_every_n_steps=1,
        callbacks=[monitor],
        default_root_dir=folder,
    ).fit(model, with_lightning.loader(10))


def in_transformers(tracker, name, folder):
    more = {"project": name, "trackio_space_id": None} if tracker == "trackio" else {}
    made = with_transformers.trainer(
        folder, max_steps=40, logging_steps=1, report_to=tracker, **more
    )
    at_each_batch(made.model, lambda: cool(made.lr_scheduler))
    with_transformers.trained(made, SCHEDULE)


def in_accelerate(tracker, name, folder):
    parts = accelerator, *_ = with_accelerate.prepared(rows(30), log_with=tracker)
    scheduler = with_accelerate.scheduled(parts, SCHEDULE, steps=40)
    accelerator.init_trackers(name, {"batch_size": 1})
    for _ in with_accelerate.updates(*parts[:4], scheduler):
        cool(scheduler)
        step = scheduler.position
        accelerator.log({"lr": scheduler.get_last_lr()[0], "update": step}, step=step)
    for each in accelerator.trackers:
        each.finish()


@pytest.mark.parametrize("tracker", ["wandb", "mlflow", "trackio"])
@pytest.mark.parametrize("run", [in_lightning, in_transformers, in_accelerate])
def test_check_needs_only_the_trackers_file(tmp_path, monkeypatch, run, tracker):
    (kept := tmp_path / "tracker").mkdir()
    monkeypatch.chdir(kept)
    monkeypatch.setenv("WANDB_DIR", str(kept))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{kept}/mlflow.db")
    client = pytest.importorskip(tracker)
    if tracker == "wandb":
        client.teardown()  # so that it reads its folder again
    if tracker == "mlflow":
        client.set_tracking_uri(os.environ["MLFLOW_TRACKING_URI"])
    run(tracker, run.__name__, tmp_path / "output")
    if tracker == "wandb":
        client.finish()
        path = next(kept.rglob("*.wandb"))
    elif tracker == "mlflow":
        path = kept / "mlflow.db"
    else:
        path = f"{os.environ['TRACKIO_DIR']}/{run.__name__}.db"
    assert logs.read(path).settings.get("lr_scheduler_type", "lrkit") == "lrkit"
    report = logs.check(path)
    assert (report.verdict, report.meant.tool, report.meant.steps) == ("as meant", "lrkit", 30)
