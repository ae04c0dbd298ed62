"""Feeds the metrics that a module logs to the schedulers' plateau rules, each exactly once."""

from __future__ import annotations

import copy
from typing import Any

from lrkit.errors import shown, warn
from lrkit.integrations.adapter import TrainerScheduler
from lrkit.integrations.lightning.adapter import LightningAdapter
from lrkit.integrations.options import missing_monitor


class Observer:
    """Observes a validation's metric after that validation, and any other after its epoch.

    Args:
        trainer: Lightning's trainer, with its checkpoint restored.
        adapters: Those of its schedulers. Only the ones with a plateau rule matter here.
    """

    def __init__(self, trainer: Any, adapters: list[LightningAdapter]) -> None:
        self.trainer = trainer
        self._monitors = {each.scheduler: each.monitor for each in adapters if each.monitor}
        self._earlier: dict[str, Any] = {}  # the metrics as the validation began
        self._validated: set[str] | None = None  # the names that validations have logged
        # Some versions repeat a validation, or the end of an epoch, as the first act of a resume.
        self._has_trained = False
        self._epoch_has_ended = False

    def catch_up(self) -> None:
        """Make the observation that fell between a checkpoint and the resume from it."""
        due = [scheduler for scheduler in self._monitors if scheduler.stored.observation_due]
        for scheduler in due:
            scheduler.stored.observation_due = False
        if _repeats_last_batch(self.trainer):
            return  # and so comes to the observation by itself
        for scheduler in due:
            if scheduler.stored.monitors_training:
                monitor = shown(self._monitors[scheduler])
                warn(
                    f"The checkpoint was saved before its epoch's {monitor} was "
                    "logged, so the plateau misses that value. Resume from a checkpoint of an "
                    "epoch's end: leave every_n_train_steps out of ModelCheckpoint."
                )
        if self.trainer.enable_validation and any(not s.stored.monitors_training for s in due):
            self._has_trained = True
            _validate(self.trainer)
            self._has_trained = False

    def after_batch(self) -> None:
        self._has_trained = True
        loop = self.trainer.fit_loop
        for scheduler in self._monitors:
            if scheduler.stored.monitors_training:
                scheduler.stored.observation_due = bool(self.trainer.is_last_batch)
            else:
                is_due = loop.epoch_loop._should_check_val_fx(loop._data_fetcher)
                scheduler.stored.observation_due = bool(is_due)

    def before_validation(self) -> None:
        self._earlier = dict(self.trainer.callback_metrics)

    def after_validation(self) -> None:
        if not self._has_trained:
            return
        metrics = self.trainer.callback_metrics
        fresh = {name for name, value in metrics.items() if value is not self._earlier.get(name)}
        self._validated = fresh | (self._validated or set())
        for scheduler, monitor in self._monitors.items():
            if monitor in fresh:
                self._observe(scheduler)

    def after_epoch(self) -> None:
        """Only take note: the module's own hook comes later, and may still log the metric."""
        self._epoch_has_ended = self._has_trained

    def settle_epoch(self) -> bool:
        """Observe the training metrics of an epoch that has ended, and say if there were any."""
        if not self._epoch_has_ended:
            return False
        self._epoch_has_ended, observed = False, False
        metrics = self.trainer.callback_metrics
        for scheduler, monitor in self._monitors.items():
            if monitor in (self._validated or ()):
                continue
            if monitor in metrics:
                scheduler.stored.monitors_training = observed = True
                self._observe(scheduler)
            elif self._validated is not None or not self.trainer.enable_validation:
                scheduler.report_fault("no-metric", missing_monitor(monitor, metrics))
        return observed

    def _observe(self, scheduler: TrainerScheduler) -> None:
        scheduler.observe(self.trainer.callback_metrics[self._monitors[scheduler]])
        scheduler.stored.observation_due = False


def _repeats_last_batch(trainer: Any) -> bool:
    """Before 2.5, Lightning resumes with the batch after which a checkpoint was saved."""
    loop = trainer.fit_loop.epoch_loop
    is_unfinished = loop.batch_progress.current.completed < loop.batch_progress.current.ready
    return is_unfinished and not hasattr(loop, "restarted_on_train_batch_end")


def _validate(trainer: Any) -> None:
    """Run one whole validation, which saves nothing and leaves the loop's progress as it was."""
    loop, callbacks = trainer.fit_loop.epoch_loop.val_loop, trainer.callbacks
    progress, restarting = copy.deepcopy(loop.batch_progress.state_dict()), loop.restarting
    # The progress bar has not been started yet.
    left_out = [*trainer.checkpoint_callbacks, trainer.progress_bar_callback]
    trainer.callbacks = [callback for callback in callbacks if callback not in left_out]
    trainer.validating, loop.restarting = True, False
    try:
        loop.run()
    finally:
        trainer.callbacks, trainer.training = callbacks, True
        loop.batch_progress.load_state_dict(progress)
        loop.restarting = restarting
