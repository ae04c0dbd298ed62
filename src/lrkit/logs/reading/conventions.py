"""One table of trainers: how each is recognised in its log, and how it logs its rate."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from lrkit import names
from lrkit.logs.formats import events, json_documents, trackio
from lrkit.logs.formats.base import Format
from lrkit.logs.log import Conventions


@dataclass(frozen=True)
class Clues:
    """What a trainer is recognised by: the log's format, and the names in it."""

    format: Format
    names: Collection[str]

    def has(self, *wanted: str) -> bool:
        return all(name in self.names for name in wanted)

    def has_any(self, test: Callable[[str], object]) -> bool:
        return any(test(name) for name in self.names)


@dataclass(frozen=True)
class KnownTrainer:
    """A row of the table.

    Args:
        conventions: What `identify` and `check` need to know.
        recognises: Whether a log is this trainer's.
        source: What the log is called, where `{}` stands for its format.
        steps_are_epochs: Whether it writes the epoch in the place of the step.
        decimals: To how many decimals it rounds the rate, if the digits need not show that.
        logs_interval_mean: Whether a row holds the mean rate of the steps since the row before.
    """

    conventions: Conventions
    recognises: Callable[[Clues], bool]
    source: str = "{}"
    steps_are_epochs: bool = False
    decimals: int | None = None
    logs_interval_mean: bool = False


# Version 5 of transformers logs the rate of the update just made, and older ones that of the next.
_TRANSFORMERS = Conventions("transformers", offsets=(-1, 0))

TRAINERS = (  # the first that recognises a log counts
    KnownTrainer(
        Conventions("LLaMA-Factory", offsets=_TRANSFORMERS.offsets),
        lambda log: log.has("current_steps"),
        source="LLaMA-Factory",
    ),
    KnownTrainer(_TRANSFORMERS, lambda log: log.format is json_documents.TRAINER_STATE),
    KnownTrainer(
        Conventions("Lightning", offsets=(0,)),
        lambda log: log.has_any(names.is_monitored) and log.has("step"),
        source="Lightning {}",
    ),
    KnownTrainer(
        Conventions("ESPnet"),
        lambda log: (
            log.has("train_time") and (log.has("optim0_lr0") or log.has("lr_0", "iter_time"))
        ),
        decimals=3,
        logs_interval_mean=True,
    ),
    KnownTrainer(
        Conventions("Keras"),
        lambda log: (
            log.format is events.EVENTS and (log.has("epoch_learning_rate") or log.has("epoch_lr"))
        ),
        steps_are_epochs=True,
    ),
    KnownTrainer(
        Conventions("mmengine", schedule_column="base_lr"),
        lambda log: log.has("base_lr", "lr"),
    ),
    KnownTrainer(
        Conventions("mmcv"),
        lambda log: log.has("mode", "iter", "lr", "data_time"),
        decimals=5,
    ),
    KnownTrainer(
        Conventions("Ultralytics", bias_columns=("lr/pg0", "lr/pg2"), may_replace_peak=True),
        lambda log: log.has("lr/pg0", "lr/pg1"),
        steps_are_epochs=True,
    ),
    KnownTrainer(
        Conventions("YOLOv5", bias_columns=("x/lr0", "x/lr2")),
        lambda log: log.has("x/lr0", "x/lr1"),
        steps_are_epochs=True,
    ),
    KnownTrainer(
        Conventions("timm", logs_mean_rate=True),
        lambda log: log.has("epoch", "train_loss", "eval_top1", "lr"),
    ),
    KnownTrainer(
        Conventions("DeiT and its relatives"),
        lambda log: log.has("epoch", "train_loss", "train_lr") and not log.has("lr"),
    ),
    # A tracker may hold the rows of any trainer above.
    KnownTrainer(Conventions("trackio"), lambda log: log.format is trackio.TRACKIO),
    KnownTrainer(
        Conventions("Weights & Biases"),
        lambda log: log.has("_step") or log.has_any(names.run_of),
        source="Weights & Biases",
    ),
    KnownTrainer(Conventions("MLflow"), lambda log: log.has("key", "timestamp"), source="MLflow"),
    KnownTrainer(  # the dicts that it prints
        _TRANSFORMERS,
        lambda log: log.has("loss", "learning_rate", "epoch") and not log.has("step"),
    ),
)
_UNKNOWN = KnownTrainer(Conventions(), lambda log: True)


def trainer_of(clues: Clues) -> KnownTrainer:
    return next((trainer for trainer in TRAINERS if trainer.recognises(clues)), _UNKNOWN)
