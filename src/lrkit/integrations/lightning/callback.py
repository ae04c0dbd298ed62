"""The callback that does for lrkit's schedulers what Lightning's loop leaves undone."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from lrkit.errors import ScheduleError
from lrkit.integrations.lightning import ending, peaks
from lrkit.integrations.lightning.adapter import LightningAdapter, adapters_of, updates_so_far
from lrkit.integrations.lightning.plateau import Observer
from lrkit.training.callback import Callback
from lrkit.training.wrappers import unwrapped


def install(trainer: Any) -> SchedulerCallback:
    """The trainer's one. A new one goes ahead of the callbacks that read or save the rate."""
    found = next((each for each in trainer.callbacks if isinstance(each, SchedulerCallback)), None)
    if found is None:
        found = SchedulerCallback()
        # A new list, since Lightning may be going through the old one.
        trainer.callbacks = [found, *trainer.callbacks]
    return found


class _Fit:
    """The parts that look after one set of schedulers."""

    def __init__(self, trainer: Any, adapters: list[LightningAdapter]) -> None:
        self.adapters, self.schedulers = adapters, [each.scheduler for each in adapters]
        self.observer = Observer(trainer, adapters)
        self.ending = ending.Ending(trainer, self.schedulers)


class SchedulerCallback(Callback):
    """Passes each of Lightning's events to the part that needs it."""

    def __init__(self) -> None:
        self._fit: _Fit | None = None
        self._finders = peaks.FinderWatch()
        # The trainer's step when the last schedulers were left, and each one's schedule and state.
        self._left: tuple[int, list[tuple[Any, dict[str, Any]]]] = 0, []

    def _current(self, trainer: Any) -> _Fit | None:
        """The parts for the trainer's schedulers, which a callback can replace at any time."""
        adapters = adapters_of(trainer)
        if self._fit and self._fit.adapters != adapters:
            if trainer.lr_scheduler_configs and not adapters:  # as by StochasticWeightAveraging
                first = self._fit.adapters[0]
                first.until = first.scheduler.updates
                first.scheduler.write_record()
            self._leave(trainer)
        if adapters and self._fit is None:
            self._place(trainer, adapters)
            self._fit = _Fit(trainer, adapters)
        return self._fit

    def _leave(self, trainer: Any) -> None:
        if self._fit:
            states = [(each.schedule, each.state_dict()) for each in self._fit.schedulers]
            self._fit, self._left = None, (trainer.global_step, states)

    def _place(self, trainer: Any, adapters: list[LightningAdapter]) -> None:
        """A second fit, or new optimizers within one, resume from the schedulers before them."""
        step, states = self._left
        if not trainer.global_step:
            return
        for adapter, (schedule, state) in zip(adapters, states, strict=False):
            new = adapter.scheduler
            if step == trainer.global_step and not new.is_placed and new.schedule == schedule:
                with suppress(ScheduleError):  # it has other groups, or counts another unit
                    new.load_state_dict(state)
        for adapter in adapters:
            adapter.scheduler.join(updates_so_far(trainer))

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self._fit = None
        if fit := self._current(trainer):
            self._finders.check(trainer, fit.schedulers)
            # What has trained before is placed only at its first batch, so a hook can still seek.
            for adapter in fit.adapters if not trainer.global_step else ():
                if not getattr(adapter.scheduler.optimizer, "state", None):
                    adapter.before_batch(0)
                    adapter.after_batch()
            fit.ending.start()
            fit.observer.catch_up()

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        if self._fit:
            self._fit.observer.settle_epoch()
        if self._current(trainer):
            peaks.show_peaks_to_finetuning(trainer)

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, index: int) -> None:
        if fit := self._current(trainer):
            if index == 0:
                peaks.restore_finetuning(trainer)
                self._finders.check(trainer, fit.schedulers)  # a finder may run at any epoch
            for adapter in fit.adapters:
                adapter.before_batch(index)

    def on_before_optimizer_step(self, trainer: Any, pl_module: Any, optimizer: Any) -> None:
        for adapter in self._fit.adapters if self._fit else ():
            own = adapter.scheduler.optimizer
            if own is optimizer or unwrapped(own) is unwrapped(optimizer):
                adapter.before_optimizer_step()

    def on_train_batch_end(self, trainer: Any, *args: Any, **kwargs: Any) -> None:
        if fit := self._fit:
            for adapter in fit.adapters:
                adapter.after_batch()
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
        self._leave(trainer)

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        peaks.restore_finetuning(trainer)
        with suppress(ScheduleError):  # it may be the error that has ended the fit
            self._leave(trainer)
        self._fit = None
