"""The facts of one `train()` of the Trainer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from transformers.trainer_utils import has_length

from lrkit.integrations import recorder, versions
from lrkit.integrations.adapter import Adapter
from lrkit.integrations.length import Progress, exactly
from lrkit.integrations.options import exact_epochs
from lrkit.training.updates import Seen


class TransformersAdapter(Adapter):
    """Counts epochs by the Trainer's `global_step`.

    Args:
        trainer: The Trainer.
        loader: Its training loader, once it has built that.
        promised: The updates in an epoch by its count, or None if the loader has no length.

    Attributes:
        max_steps: The Trainer's limit, until training has begun and its state holds that.
        tokens_before: Its count of tokens when the last update ended.
        has_trackers: Whether its trackers have started their runs.
    """

    name = "transformers"
    how_to_count = "The Trainer counts only tokens, in the model's main_input_name."

    def __init__(self, trainer: Any, loader: Any = None, promised: int | None = None) -> None:
        self._trainer, self._loader = trainer, loader
        self._promised = self._size = promised
        self._batches = self._loader_length()
        self._state: Any = None  # the Trainer's, once training has begun
        self._epoch = self._first_step = 0  # the current epoch, and global_step as it began
        self._uncounted = Fraction(0)
        self._max_epochs: Fraction | None = None
        self.max_steps, self.tokens_before, self.has_trackers = 0, 0, False

    def _loader_length(self) -> int | None:
        return len(self._loader) if has_length(self._loader) else None

    def begin(self, state: Any) -> str | None:
        """Go to where training starts. Returns a warning if the Trainer miscounts the epochs.

        It divides `global_step` by today's length of an epoch, whatever length the past ones had.
        """
        self._state, self.tokens_before = state, state.num_input_tokens_seen
        step, size, args = state.global_step, self._promised, self._trainer.args
        if size is None:
            return None
        self._max_epochs = None if args.max_steps > 0 else exact_epochs(args.num_train_epochs)
        self._epoch = step // size
        self._first_step = step if args.ignore_data_skip else self._epoch * size
        saved = self.scheduler.stored.tracker
        if saved is None or saved.epoch_size is None:
            return None
        self._uncounted = saved.last.uncounted_epochs
        if saved.epoch_size == saved.last.epoch_size == size:
            return None
        done = saved.epochs_done(step)
        self._uncounted = done - Fraction(step, size)
        if not self._uncounted or self._max_epochs is None:
            return None
        steps = step + math.ceil((self._max_epochs - done) * size)
        return (
            f"The checkpoint was saved after {float(done):.3g} epochs, but an epoch now has {size} "
            f"updates, so the Trainer takes it for {step / size:.3g} and will stop at update "
            f"{state.max_steps}. The schedule ends there too. To train just the epochs that are "
            f"left, set max_steps={steps}."
        )

    def end_epoch(self) -> None:
        self._epoch, self._first_step = self._epoch + 1, self._state.global_step

    def planned(self) -> Progress:
        return self.progress()

    def progress(self) -> Progress:
        state = self._state
        step, max_steps = (state.global_step, state.max_steps) if state else (0, self.max_steps)
        if not (state and self._promised and self._size):
            size = exactly(self._promised) if self._promised else None
            return Progress(epoch_size=size, max_steps=max_steps, step=step)
        if step == self._first_step:
            self._read_loader(self._promised)
        max_epochs = self._max_epochs
        if self._size < self._promised or self._first_step < self._epoch * self._promised:
            max_epochs = exactly(state.num_train_epochs)  # the passes that it expects to need
        return Progress(
            max_epochs=max_epochs,
            epoch=self._epoch,
            in_epoch=Fraction(step - self._first_step, self._size),
            epoch_size=exactly(self._size),
            uncounted_epochs=self._uncounted,
            max_steps=max_steps,
            step=step,
        )

    def _read_loader(self, promised: int) -> None:
        """Read its length again, since a callback may have changed the dataset."""
        batches = self._loader_length()
        if batches and batches != self._batches:
            self._batches = batches
            self._size = math.ceil(batches / self._trainer.args.gradient_accumulation_steps)
            if versions.installed("transformers") >= (5,):  # which cuts a longer epoch off
                self._size = min(self._size, promised)

    def judge(self, seen: Seen) -> Seen:
        return seen if seen is Seen.SKIP else Seen.UPDATE  # the Trainer steps only after one

    def counted_tokens(self) -> int | None:
        return (self._state and self._state.num_input_tokens_seen - self.tokens_before) or None

    def is_length_certain(self) -> bool:
        return True

    def run_folder(self) -> str:
        """`output_dir`, or in a search the trial's folder within it."""
        return str(self._trainer._get_output_dir(getattr(self._trainer, "_trial", None)))

    def destinations(self) -> Sequence[recorder.Destination]:
        if self._state is None or not self._state.is_world_process_zero:
            return []
        found = recorder.in_folders([self.run_folder()])
        for callback in self._trainer.callback_handler.callbacks if self.has_trackers else ():
            if client := getattr(callback, "_ml_flow", None):
                found.append(recorder.in_mlflow(client.set_tag))
            for name in ("_wandb", "_trackio", "_swanlab"):
                if client := getattr(callback, name, None):
                    found.append(recorder.in_client(client))
        return found
