"""The warmup and cosine of SoundStorm and GPT-SoVITS."""

import math
from collections.abc import Mapping
from itertools import repeat
from typing import Any

from torch.optim import Optimizer

from lrkit.compat import _curves, _state
from lrkit.compat._curves import Rise, curve, length
from lrkit.compat._recipe import Recipe
from lrkit.errors import ScheduleError, warn
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.presets.endless import constant
from lrkit.schedule.primitives import chain, hold

__all__ = ["WarmupCosineLRSchedule"]

_GPT_SOVITS_LOCK = 0.002


class WarmupCosineLRSchedule(Recipe):
    """Linear from `init_lr` to `peak_lr`, half a cosine to `end_lr`, then `end_lr`, in all groups.

    GPT-SoVITS overwrites this curve with a constant: `lock_lr=0.002` does the same.

    >>> import torch
    >>> optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1)
    >>> scheduler = WarmupCosineLRSchedule(optimizer, 0.0, 1.0, 0.0, warmup_steps=2, total_steps=4)
    >>> [scheduler.step() for _ in range(6)]
    [0.0, 0.5, 1.0, 0.5, 0.0, 0.0]
    """

    _recipe_methods = ("set_lr", "step")

    def __init__(
        self,
        optimizer: Optimizer,
        init_lr: float,
        peak_lr: float,
        end_lr: float,
        warmup_steps: float = 10000,
        total_steps: float = 400000,
        current_step: int = 0,
        *,
        lock_lr: float | None = None,
    ) -> None:
        self.init_lr = units.not_negative("init_lr", init_lr)
        self.peak_lr = units.not_negative("peak_lr", peak_lr)
        self.end_lr = units.not_negative("end_lr", end_lr)
        self.warmup_steps = length("warmup_steps", warmup_steps)
        self.total_steps = length("total_steps", total_steps, zero=False)
        self.current_step = units.whole("current_step", current_step, least=0)
        self.lock_lr = None if lock_lr is None else units.not_negative("lock_lr", lock_lr)
        if self.warmup_steps == self.total_steps:
            raise ScheduleError(
                f"warmup_steps={self.warmup_steps} equals total_steps, which leaves the cosine no "
                "room. Shorten the warmup, or lengthen the run."
            )
        super().__init__(optimizer, list(vars(self)))
        self._recipe_seek(0)
        self.lr = self._recipe_rate()
        self._recipe_start(self.lr)

    def step(self, epoch: int | None = None) -> float:  # type: ignore[override]
        """Write the next rate and return it. `epoch` is ignored."""
        self._current_step += 1
        self.last_epoch += 1
        self._recipe_writer.forget()  # a user's `set_lr` may go around the writer
        self._recipe_write()
        return self.lr

    def set_lr(self, lr: float) -> None:
        """Write a rate to all groups."""
        self.lr = lr
        self._recipe_writer.write(repeat(lr))

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict(state_dict)
        if not self._recipe_overridden():
            self.lr = self._recipe_rate()

    @property
    def _step_count(self) -> int:
        return self.last_epoch

    @_step_count.setter
    def _step_count(self, count: int) -> None:
        """Accelerate adds its micro-batches to this, and stops stepping beyond `total_steps`."""

    def _recipe_arguments(self) -> tuple[float, ...]:
        return self.init_lr, self.peak_lr, self.end_lr, self.warmup_steps, self.total_steps

    def _recipe_rate(self) -> float:
        if self.lock_lr is not None:
            return float(self.lock_lr)
        # The first call writes the rate that construction wrote.
        position = self._current_step - 1 if self.last_epoch else self._current_step
        return curve(_from, 0, *self._recipe_arguments())(max(position, 0))

    def _recipe_write(self) -> None:
        rate = self._recipe_rate()
        self.set_lr(rate)
        self.lr = rate

    def _recipe_seek(self, calls: int) -> None:
        self._current_step, self.last_epoch = self.current_step + calls, calls

    def _recipe_schedule(self) -> Schedule:
        if self.lock_lr is not None:
            return constant(peak=self.lock_lr)
        return _from(self.current_step, *self._recipe_arguments()).shift(-1)

    def _recipe_read(self, state: Mapping[str, Any]) -> dict[str, Any]:
        position = units.whole("_current_step", _state.entry(state, "_current_step"), least=0)
        if _state.VERSION in state:
            calls = units.whole("last_epoch", _state.entry(state, "last_epoch"), least=0)
            return {**state, "_current_step": position, "last_epoch": calls}
        # The original counts no calls, and its `_last_lr` is one call behind.
        fresh = position == self.current_step and state.get("lr") == state.get("init_lr")
        calls = 0 if fresh else max(position - self.current_step, 1)
        kept = {key: state[key] for key in state.keys() - {"_warmup_rate", "_decay_rate"}}
        return kept | {"_current_step": position, "last_epoch": calls, "_last_lr": None}

    def _recipe_resume(self, state: Mapping[str, Any], edited: bool) -> None:
        locked = state.get("lr") == state.get("end_lr") == _GPT_SOVITS_LOCK
        lock, rate = _GPT_SOVITS_LOCK if locked else state.get("lock_lr"), self._recipe_rate()
        if lock is not None and self.lock_lr is None and not math.isclose(lock, rate):
            warn(
                f"The checkpoint was trained at a constant rate of {lock:g}, but the run now goes "
                f"on along the curve, from {rate:g}. To keep the constant, pass lock_lr={lock:g}."
            )
            edited = True
        super()._recipe_resume(state, edited)


def _from(
    start: int, init: float, peak: float, end: float, warmup: float, total: float
) -> Schedule:
    # Here alone a warmup that is longer than the run is seen through, as in the original.
    moving = _curves.cosine(peak, end, Rise(warmup, init), max(warmup, total))
    return chain(moving.shift(start) if start else moving, hold(level=end))
