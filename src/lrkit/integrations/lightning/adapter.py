"""The facts of Lightning's loop.

Its own `estimated_stepping_batches` is wrong for several optimizers, for an accumulation that
changes, and after a resume with another loader.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import torch

from lrkit.integrations import recorder
from lrkit.integrations.adapter import Adapter, TrainerScheduler
from lrkit.integrations.length import Progress, changed, exactly, share
from lrkit.integrations.options import StatedLength
from lrkit.training.plateau import as_metric
from lrkit.training.updates import Seen, on_updates

ADVICE = (
    "Lightning knows the run's length from max_steps, or from max_epochs and a loader with a "
    "len(), which an iterable dataset lacks. An epoch has a fixed length only with such a loader "
    "and one accumulation throughout."
)
_DEFAULT_EPOCHS = 1000
# By now the usual patterns, such as five updates of a critic to one, have come round a few times.
_BATCHES_TO_JUDGE_LOG = 20


class LightningAdapter(Adapter):
    """One optimizer's part in a fit, in automatic or in manual optimization.

    Args:
        trainer: Lightning's trainer.
        monitor: The logged metric that the plateau rule observes, or None with no such rule.
        given: The user's keywords for `Scheduler`.

    Attributes:
        until: The update from which another scheduler has the rate, if one has taken it over.
    """

    name = "Lightning"
    how_to_count = (
        "Call scheduler.step({axis}=n), with n of all processes, in the module's "
        "lr_scheduler_step or, in manual optimization, after optimizer.step()."
    )

    def __init__(
        self, trainer: Any, monitor: str | None = None, given: Mapping[str, Any] | None = None
    ) -> None:
        self.trainer, self.monitor = trainer, monitor
        self.is_manual = not getattr(trainer.lightning_module, "automatic_optimization", True)
        self.until: int | None = None
        self._stated_size = StatedLength(given or {}).epoch_size
        self._is_deepspeed = trainer.strategy.handles_gradient_accumulation
        self._has_scaler = getattr(trainer.precision_plugin, "scaler", None) is not None
        self._epoch = self._batch = self._step = self._peers = 0  # as the current batch began
        self._is_in_batch = False
        self._was_called = False  # whether Lightning has called the optimizer since `step()`
        self._was_heard = False  # whether its hooks have run since then
        self._has_hooks = False  # whether they ever have
        self._planned: tuple[object, int] = None, 0  # the length under a changing accumulation
        self._callbacks: list[Any] = []  # the trainer's, when these two were looked for among them
        self._plan: Any = None
        self._averaging: Any = None

    # The loop's events.

    def stand_at(self, batch: int) -> None:
        """The current epoch's batch of this number comes next."""
        trainer = self.trainer
        self._epoch, self._batch, self._step = trainer.current_epoch, batch, trainer.global_step

    def before_batch(self, batch: int) -> None:
        self.stand_at(batch)
        scheduler, self._is_in_batch = self.scheduler, True
        if len(self.trainer.lr_scheduler_configs) > 1:
            others = (each for each in self.schedulers() if each is not scheduler)
            self._peers = sum(each.stored.attempts > 0 for each in others)
        scheduler.detector.forget()  # a callback may have written the weights
        # In manual optimization it is not known yet whether this batch makes an update.
        if not (self.is_manual and scheduler.has_started):
            scheduler.sync(is_before_update=not self.is_manual)

    def after_batch(self) -> None:
        """In manual optimization, move on for an update that the module has not stepped for."""
        if self.is_manual and (self._was_called or self._was_heard or self._shows_an_update()):
            self.scheduler.step()
        self._is_in_batch = False

    def _shows_an_update(self) -> bool:
        """As after a compiled step. Plain SGD shows it only in weights, which others write too."""
        optimizer = self.scheduler.optimizer
        is_only_writer = len(self.trainer.optimizers) == 1 and not self._has_hooks
        is_plain = is_only_writer and isinstance(optimizer, torch.optim.SGD)
        is_shown = is_plain or bool(getattr(optimizer, "state", None))
        return is_shown and self.scheduler.detector.peek() is Seen.UPDATE

    def is_training(self) -> bool:
        return self._is_in_batch  # a finder makes its trials without the callbacks

    def before_optimizer_step(self) -> None:
        """Lightning is calling the optimizer, or is about to have a `GradScaler` skip it."""
        if self.is_manual and self._was_called and self._has_scaler:
            self.scheduler.step()  # for the call before this one
        self._was_called = True

    # The optimizer's hook in manual optimization, where one batch may make several updates.

    def before_update(self) -> None:
        if self in adapters_of(self.trainer):
            if self._was_heard:
                self.scheduler.step()
            self.scheduler.sync()
        self._was_heard = self._has_hooks = True

    def judge(self, seen: Seen) -> Seen:
        was_called, self._was_called, self._was_heard = self._was_called, False, False
        if seen is Seen.UPDATE or seen is Seen.SKIP:
            return seen
        if self._is_deepspeed:  # it scales the loss itself, and accumulates in the optimizer
            return Seen.NOTHING if self.is_manual else Seen.SKIP
        if self._has_scaler:
            return Seen.SKIP if was_called else Seen.NOTHING
        may_be_hidden = not self.is_manual or self.scheduler.detector.may_be_captured()
        return Seen.UPDATE if seen is Seen.UNKNOWN and may_be_hidden else Seen.NOTHING

    # The run's length.

    def planned(self) -> Progress:
        return self.progress()

    def progress(self) -> Progress:
        progress = self.of_the_loop()
        optimizers = len(self.trainer.optimizers) if self.is_manual else 1
        if optimizers <= 1 or self not in (adapters := adapters_of(self.trainer)):
            return progress
        # max_steps counts the steps of all optimizers together.
        stated = [each._stated_size for each in adapters]
        usual = progress.epoch_size or max(filter(None, stated), default=Fraction(1))
        step_size = _share_of_steps(self._stated_size, usual, optimizers, *stated)
        peers = self._peers if progress.max_steps else 0  # they take nothing from its epochs
        return changed(progress, step_size=step_size, peers=peers)

    def of_the_loop(self) -> Progress:
        """The progress of an optimizer that is the only one, and steps as the trainer says."""
        trainer = self.trainer
        loop = trainer.fit_loop
        max_epochs, max_steps = loop.max_epochs, loop.epoch_loop.max_steps
        if 0 in (max_epochs, max_steps, trainer.limit_train_batches):
            return Progress(epoch_size=Fraction(1), max_steps=1)  # no training, which is no error
        if self._callbacks != trainer.callbacks:
            self._callbacks = list(trainer.callbacks)
            self._plan = _callback_with(trainer, "get_accumulate_grad_batches")
            self._averaging = _callback_with(trainer, "swa_start")
        epochs, batches = _trained_epochs(max_epochs, self._averaging), _promised_batches(trainer)
        max_steps = max_steps if max_steps > 0 else None
        accumulation, size = trainer.accumulate_grad_batches, None
        if batches and self._plan is None:
            size = exactly(-(-batches // accumulation))
        elif batches and epochs:
            planned = self._steps_under(self._plan, epochs)
            max_steps, epochs = min(max_steps or planned, planned), None
        usual = self._stated_size if size is None else size
        return Progress(
            max_epochs=None if epochs is None else exactly(epochs),
            epoch=self._epoch,
            in_epoch=exactly(0) if usual is None else share(self._batch // accumulation, usual),
            epoch_size=size,
            max_steps=max_steps,
            step=self._step,
        )

    def _steps_under(self, plan: Any, epochs: int) -> int:
        """The run's length under a `GradientAccumulationScheduler`."""
        batches = _promised_batches(self.trainer) or 0
        if self._planned[0] != (key := (self._epoch, epochs, batches)):
            sizes = [plan.get_accumulate_grad_batches(each) for each in range(self._epoch, epochs)]
            done = self._batch // sizes[0] if sizes else 0
            self._planned = key, self._step - done + sum(math.ceil(batches / n) for n in sizes)
        return self._planned[1]

    def is_length_certain(self) -> bool:
        module = self.trainer.lightning_module
        has_own_step = not module.optimizer_step.__qualname__.startswith("LightningModule.")
        is_averaged = self._averaging is not None
        return not (
            self.is_manual or has_own_step or is_averaged or has_default_limit(self.trainer)
        )

    # The rest of the trainer.

    def position_in(self, torch_state: Mapping[str, Any]) -> int:
        return updates_so_far(self.trainer)  # the old scheduler may have counted epochs

    def schedulers(self) -> list[TrainerScheduler]:
        return schedulers_of(self.trainer)

    def mean_of_ranks(self, metric: Any) -> Any:
        # Without sync_dist=True each rank has its own. NCCL cannot reduce a tensor on the CPU.
        strategy = self.trainer.strategy
        if self.trainer.world_size == 1:
            return metric
        value = torch.tensor(as_metric(metric), device=strategy.root_device)
        return strategy.reduce(value, reduce_op="mean")

    def stop(self) -> None:
        self.trainer.should_stop = True

    def destinations(self) -> Sequence[recorder.Destination]:
        trainer = self.trainer
        if not trainer.is_global_zero or trainer.fast_dev_run:
            return []
        folders, trackers = [], []
        for logger in trainer.loggers:
            if any(kind.__name__ == "MLFlowLogger" for kind in type(logger).__mro__):
                set_tag = partial(logger.experiment.set_tag, logger.run_id)
                trackers.append(recorder.in_mlflow(set_tag))
            elif logger.log_dir:
                folders.append(logger.log_dir)
            else:
                trackers.append(recorder.in_config(type(logger).__name__, logger.log_hyperparams))
        # The working directory is the default, which is the project's folder and not this run's.
        if not folders and Path(trainer.default_root_dir).resolve() != Path.cwd().resolve():
            folders = [trainer.default_root_dir]
        return [*recorder.in_folders(folders), *trackers]

    def log_layout(self) -> dict[str, Any]:
        if not self.is_manual:
            return {"until": self.until}
        # The step in the log counts batches then.
        states = [each.stored for each in self.schedulers() or [self.scheduler]]
        first, batches = states[0], self.trainer.fit_loop.epoch_loop._batches_that_stepped
        interval = first.steps_per_update or max(round(batches / max(first.attempts, 1)), 1)
        is_apart = any(abs(each.attempts * interval - batches) > interval for each in states)
        if batches >= _BATCHES_TO_JUDGE_LOG:
            first.steps_per_update, first.is_apart = interval, first.is_apart or is_apart
        is_apart |= first.is_apart
        return {"until": self.until, "steps_per_update": None if is_apart else interval}


def new_scheduler(
    trainer: Any, optimizer: Any, schedule: Any, monitor: str | None, given: Mapping[str, Any]
) -> TrainerScheduler:
    adapter = LightningAdapter(trainer, monitor, given)
    scheduler = TrainerScheduler(optimizer, schedule, given, adapter)
    if adapter.is_manual and not trainer.strategy.handles_gradient_accumulation:
        on_updates(optimizer, before=adapter.before_update, first=True)
    return scheduler


def adapters_of(trainer: Any) -> list[LightningAdapter]:
    """Those of the schedulers that `configure` or `ScheduleCallback` built for the trainer."""
    return [
        adapter
        for config in trainer.strategy.lr_scheduler_configs
        if isinstance(adapter := getattr(config.scheduler, "adapter", None), LightningAdapter)
    ]


def schedulers_of(trainer: Any) -> list[TrainerScheduler]:
    return [each.scheduler for each in adapters_of(trainer)]


def updates_so_far(trainer: Any) -> int:
    """The updates of one optimizer, if all have made as many. Skipped ones count."""
    return int(trainer.global_step) // len(trainer.optimizers)


def has_default_limit(trainer: Any) -> bool:
    return bool(trainer.max_epochs == _DEFAULT_EPOCHS and trainer.max_steps == -1)


def _callback_with(trainer: Any, attribute: str) -> Any:
    return next((each for each in trainer.callbacks if hasattr(type(each), attribute)), None)


@lru_cache(maxsize=16)
def _share_of_steps(
    own: Fraction | None, usual: Fraction, optimizers: int, *stated: Fraction | None
) -> Fraction:
    """One optimizer's, from the updates in an epoch that are stated for each scheduled one."""
    unscheduled = max(optimizers - len(stated), 0)
    return (own or usual) / sum((size or usual for size in stated), usual * unscheduled)


def _trained_epochs(max_epochs: int | None, averaging: Any) -> int | None:
    """`max_epochs`, less the one that `StochasticWeightAveraging` adds to update BatchNorm."""
    if max_epochs is None or max_epochs == -1:
        return None
    adds_an_epoch = getattr(averaging, "_model_contains_batch_norm", False)
    return int(max_epochs) - bool(adds_an_epoch and averaging._max_epochs == max_epochs - 1)


def _promised_batches(trainer: Any) -> int | None:
    """The batches in an epoch by the loader's own account, or None if it has no length."""
    if trainer.train_dataloader is None:
        trainer.fit_loop.setup_data()
        if trainer.ckpt_path:
            # The checkpoint is not read yet. The loader may depend on its epoch, or have a state
            # in it, so Lightning must set it up again.
            trainer.fit_loop._combined_loader = None
    batches = trainer.num_training_batches
    if batches == math.inf and isinstance(trainer.limit_train_batches, int):
        batches = trainer.limit_train_batches
    return None if batches == math.inf else int(batches)
