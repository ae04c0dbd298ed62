"""The facts of a loop under Accelerate, which the user writes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from fractions import Fraction
from importlib import import_module
from typing import Any

from accelerate import Accelerator
from accelerate.utils import gather_object

from lrkit.integrations import recorder
from lrkit.integrations.accelerate.epochs import EpochCounter
from lrkit.integrations.accelerate.passes import always_starts_anew
from lrkit.integrations.adapter import Adapter, TrainerScheduler
from lrkit.integrations.length import TOLERANCE, Progress
from lrkit.integrations.options import StatedLength, has_length
from lrkit.schedule import units
from lrkit.stored.record import Batches
from lrkit.training.plateau import as_metric
from lrkit.training.updates import Seen

# Optimizers that take turns, such as a generator and its critic, each have one within this many
# updates of the other.
_LONGEST_TURN = 20


class AccelerateAdapter(Adapter):
    """See `prepare` for the arguments."""

    name = "Accelerate"

    def __init__(
        self,
        accelerator: Accelerator,
        loader: Any,
        epochs: Fraction | None,
        given: Mapping[str, Any],
    ) -> None:
        self._accelerator, self._epochs = accelerator, epochs
        self._counter = EpochCounter(accelerator, loader, StatedLength(given).epoch_size)
        self._counted_for: object = None  # the state from which it has counted
        # For each other optimizer, its updates and epochs as this one made its first update.
        self._waits: dict[TrainerScheduler, tuple[int, Fraction]] = {}

    def before_update(self) -> None:
        """The optimizer's hook."""
        scheduler = self.scheduler
        if scheduler in self._accelerator._schedulers:  # and no later `prepare` has replaced it
            scheduler.sync()

    def planned(self) -> Progress:
        return self.progress()

    def progress(self) -> Progress:
        scheduler, counter = self.scheduler, self._counter
        stored = scheduler.stored
        if self._counted_for is not stored or stored.tracker is None:  # it was loaded, or placed
            self._counted_for = stored
            counter.resume(stored.tracker, stored.attempts, stored.lead)
        peers = stored.tracker.last.peers if stored.tracker else 0
        may_be_late = not peers and (self._waits or not stored.attempts)
        if may_be_late and (missed := self._missed_epochs()):
            counter.skip(missed)
            peers = 1
        epoch, in_epoch, size = counter.place(stored.attempts, scheduler.is_update_due)
        stored.lead = counter.lead
        if counter.repeats:
            counter.repeats = False
            self._refuse_whole_loader(in_epoch)
        return Progress(
            max_epochs=self._epochs, epoch=epoch, in_epoch=in_epoch, epoch_size=size, peers=peers
        )

    def _missed_epochs(self) -> Fraction:
        """The epochs that another optimizer had made alone, once the two are seen to take turns."""
        attempts = self.scheduler.stored.attempts
        if not attempts:
            self._waits = {
                other: (other.updates, _epochs_before_its_turn(other))
                for other in self.schedulers()
                if isinstance(other.adapter, AccelerateAdapter)
                and other.adapter._epochs == self._epochs
                and other is not self.scheduler
            }
        elif attempts > _LONGEST_TURN or attempts >= (self._counter.size() or 0):
            self._waits = {}
        joined = (epochs for other, (then, epochs) in self._waits.items() if other.updates > then)
        return max(joined, default=Fraction(0))

    def _refuse_whole_loader(self, in_epoch: Fraction) -> None:
        """The loop may repeat the epoch, go on with the next, or count its updates itself."""
        scheduler, counter = self.scheduler, self._counter
        is_in_epochs = self._epochs and not has_length(scheduler.given)
        if is_in_epochs and always_starts_anew(counter.running) and scheduler.needs_length:
            size = counter.size() or Fraction(1)
            done = (in_epoch * size - counter.lead) / (size - counter.lead)
            batches = round(done * (counter.batches or 0)) if done > 0 else round(in_epoch * size)
            scheduler.report_fault(
                "unknown-length",
                "The run was resumed within an epoch, but the loop has started on the whole "
                "loader, so epochs= no longer says when it ends. Finish that epoch with "
                f"accelerator.skip_first_batches(dataloader, {batches}), or pass the run's whole "
                "length as steps=.",
            )

    def judge(self, seen: Seen) -> Seen:
        optimizer: Any = self.scheduler.optimizer
        if not optimizer.gradient_state.sync_gradients:
            return Seen.NOTHING
        if optimizer.step_was_skipped:
            return Seen.SKIP
        if seen is Seen.UNKNOWN and not self.scheduler.updates:
            # It has yet to start if another optimizer's updates show. DeepSpeed's may not.
            return Seen.NOTHING if any(each.updates for each in self.schedulers()) else Seen.UPDATE
        return Seen.UPDATE if seen is Seen.UNKNOWN else seen

    def position_in(self, torch_state: Mapping[str, Any]) -> int:
        steps = units.whole("last_epoch", torch_state["last_epoch"], least=0)
        accelerator = self._accelerator
        if accelerator.step_scheduler_with_optimizer and not accelerator.split_batches:
            return int(steps // accelerator.num_processes)  # its wrapper stepped once per process
        return steps

    def schedulers(self) -> list[TrainerScheduler]:
        return [
            each for each in self._accelerator._schedulers if isinstance(each, TrainerScheduler)
        ]

    def mean_of_ranks(self, metric: Any) -> float:
        values: list[float] = gather_object([as_metric(metric)])
        return sum(values) / len(values)

    def after_load(self) -> None:
        # The loop may read the rate, or ask whether the run has finished, before any update.
        if self.scheduler.stored.tracker:
            self.scheduler.sync(is_before_update=False)

    def stop(self) -> None:
        self._accelerator.set_trigger()

    def destinations(self) -> Sequence[recorder.Destination]:
        accelerator = self._accelerator
        if not accelerator.is_main_process:
            return []
        folder = accelerator.logging_dir or accelerator.project_dir
        found = recorder.in_folders([folder] if folder else [])
        # Aim's and ClearML's trackers would replace the user's config, and not add to it.
        for tracker in getattr(accelerator, "trackers", ()):
            if tracker.name == "mlflow":
                found.append(recorder.in_mlflow(import_module("mlflow").set_tag))
            elif tracker.name in ("wandb", "trackio", "swanlab"):
                found.append(recorder.in_client(import_module(tracker.name)))
            elif tracker.name in ("comet_ml", "dvclive"):
                found.append(recorder.in_config(tracker.name, tracker.store_init_configuration))
        return found

    def log_layout(self) -> dict[str, Any]:
        schedulers = self.schedulers() or [self.scheduler]
        stored = schedulers[0].stored
        if len(schedulers) > 1:
            counts = [each.updates for each in schedulers]
            stored.is_apart |= max(counts) - min(counts) > 1 + TOLERANCE * max(counts)
        layout: dict[str, Any] = {"steps_per_update": None if stored.is_apart else 1}
        if (size := self._accelerator.gradient_accumulation_steps) > 1:
            ends_with_epoch = self._accelerator.gradient_state.sync_with_dataloader
            per_epoch = self._counter.batches if ends_with_epoch else None
            layout["batches"] = Batches(size, per_epoch)
        return layout


def _epochs_before_its_turn(other: TrainerScheduler) -> Fraction:
    """Its last update may be of the batch in which another starts, unless that ended an epoch."""
    tracker = other.stored.tracker
    if tracker is None:
        return Fraction(0)
    done = tracker.epochs_done(other.stored.attempts)
    return done if done.denominator == 1 else tracker.last.epoch + tracker.last.in_epoch
