"""The callback that does for lrkit's schedulers what Lightning's loop leaves undone."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from lrkit.integrations.lightning import ending, length, peaks
from lrkit.integrations.lightning.planner import Planner
from lrkit.integrations.lightning.plateau import Observer
from lrkit.integrations.lightning.scheduler import LightningScheduler, schedulers_of
from lrkit.integrations.recorder import Logging, Recorder
from lrkit.training.callback import Callback


def install(trainer: Any) -> Keeper:
    """The trainer's `Keeper`. A new one goes ahead of the callbacks that read or save the rate."""
    keeper = next((each for each in trainer.callbacks if isinstance(each, Keeper)), None)
    if keeper is None:
        keeper = Keeper()
        # A new list, since Lightning may be going through the old one.
        trainer.callbacks = [keeper, *trainer.callbacks]
    return keeper


class _Fit:
    """The parts that look after one set of schedulers."""

    def __init__(self, trainer: Any, schedulers: list[LightningScheduler]) -> None:
        self.schedulers = schedulers
        self.planner = Planner(trainer, schedulers)
        self.observer = Observer(trainer, schedulers)
        self.ending = ending.Ending(trainer, schedulers)
        self.recorder = Recorder("Lightning", _run_folders(trainer))
        for scheduler in schedulers:
            scheduler._join(length.updates_so_far(trainer), {})


class Keeper(Callback):
    """Passes each of Lightning's events to the part that needs it."""

    def __init__(self) -> None:
        self._fit: _Fit | None = None
        self._finders = peaks.FinderWatch()

    def _current(self, trainer: Any) -> _Fit | None:
        """The parts for the trainer's schedulers, which a callback can replace at any time."""
        schedulers = schedulers_of(trainer)
        if not schedulers:
            if self._fit and trainer.lr_scheduler_configs:  # as by StochasticWeightAveraging
                self._fit.recorder.hand_over(self._fit.schedulers)
            self._fit = None
        elif self._fit is None or self._fit.schedulers != schedulers:
            self._fit = _Fit(trainer, schedulers)
        return self._fit

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self._fit = None
        if fit := self._current(trainer):
            self._finders.check(trainer, fit.schedulers)
            # Where in its epoch a resumed run goes on is settled only at its first batch.
            if not trainer.global_step:
                fit.planner.follow(batch=0)
            fit.ending.start()
            fit.observer.catch_up()

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        if fit := self._current(trainer):
            fit.observer.settle_epoch()
            peaks.show_peaks_to_finetuning(trainer)

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, index: int) -> None:
        if fit := self._current(trainer):
            if index == 0:
                peaks.restore_finetuning(trainer)
                self._finders.check(trainer, fit.schedulers)  # a finder may run at any epoch
            fit.planner.before_batch(index)
            fit.recorder.update(fit.schedulers, Logging(fit.planner.steps_per_update))

    def on_before_optimizer_step(self, trainer: Any, pl_module: Any, optimizer: Any) -> None:
        if self._fit:
            self._fit.planner.count_attempt(optimizer)

    def on_train_batch_end(self, trainer: Any, *args: Any, **kwargs: Any) -> None:
        if fit := self._fit:
            for scheduler in fit.schedulers:
                if scheduler.manual:
                    scheduler.step()
            fit.planner.after_batch()
            fit.ending.after_batch()
            fit.observer.after_batch()

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        if self._fit:
            self._fit.observer.before_validation()

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if self._fit and trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._fit.observer.after_validation()

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if self._fit:
            self._fit.planner.after_epoch()
            self._fit.observer.after_epoch()

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if self._fit and "lr_schedulers" in checkpoint and self._fit.observer.settle_epoch():
            configs = trainer.lr_scheduler_configs
            checkpoint["lr_schedulers"] = [config.scheduler.state_dict() for config in configs]

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        peaks.restore_finetuning(trainer)
        if fit := self._fit:
            fit.observer.settle_epoch()
            fit.ending.save()
        self._fit = None

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        peaks.restore_finetuning(trainer)
        self._fit = None


def _run_folders(trainer: Any) -> list[str]:
    """Where the run's logs are. It is nowhere on all ranks but the first, and in a smoke test."""
    if not trainer.is_global_zero or trainer.fast_dev_run:
        return []
    folders = [logger.log_dir for logger in trainer.loggers if logger.log_dir]
    if folders:
        return list(dict.fromkeys(folders))
    if Path(trainer.default_root_dir).resolve() == Path.cwd().resolve():
        return []  # the default, which is the project's folder and not this run's
    return [trainer.default_root_dir]
