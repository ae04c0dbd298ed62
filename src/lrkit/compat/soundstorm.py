"""The warmup and cosine of SoundStorm and GPT-SoVITS.

It matches `AR/modules/lr_schedulers.py` of yangdongchao/SoundStorm at da29b72 and, with
`lock_lr=0.002`, that of RVC-Boss/GPT-SoVITS at 48b1a01.
"""

from collections.abc import Mapping
from typing import Any

from torch.optim import Optimizer

from lrkit.compat import _curves, _state
from lrkit.compat._curves import Warmup, curve_of, length, positive_length
from lrkit.compat._recipe import Recipe
from lrkit.errors import ScheduleError
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.presets.endless import constant
from lrkit.schedule.primitives import chain, hold

__all__ = ["WarmupCosineLRSchedule"]

# GPT-SoVITS writes this rate at every step, and into the attributes `lr` and `end_lr`.
_GPT_SOVITS_LOCK = 0.002


class WarmupCosineLRSchedule(Recipe):
    """Linear from `init_lr` to `peak_lr`, half a cosine to `end_lr`, then `end_lr`, in all groups.

    Args:
        optimizer: The optimizer. Its own rates are overwritten.
        init_lr: The rate at the start of the warmup.
        peak_lr: The rate at the end of the warmup.
        end_lr: The rate from `total_steps` on.
        warmup_steps: The updates of the warmup.
        total_steps: The update at which the cosine ends, counted from the start of the warmup.
        current_step: The position to start at.
        lock_lr: A constant rate that replaces the curve. To train as GPT-SoVITS does, pass 0.002.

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
        self.total_steps = positive_length("total_steps", total_steps)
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
        self._recipe_write_first(self.lr)

    def step(self, epoch: int | None = None) -> float:  # type: ignore[override]
        """Write the next rate, and return it.

        Args:
            epoch: Ignored.
        """
        self._current_step += 1
        self.last_epoch += 1
        self._recipe_writer().forget_loads()  # a user's `set_lr` may write to the groups itself
        self._recipe_write()
        return self.lr

    def set_lr(self, lr: float) -> None:
        """Write a rate to all groups. It lasts until the next `step()`.

        Args:
            lr: The rate.
        """
        self.lr = lr
        self._recipe_writer().write_to_all(lr)

    @property
    def _step_count(self) -> int:
        return self.last_epoch

    @_step_count.setter
    def _step_count(self, count: int) -> None:
        """Ignored: Accelerate adds its micro-batches, and would stop early at `total_steps`."""

    def _recipe_arguments(self) -> tuple[float, ...]:
        return self.init_lr, self.peak_lr, self.end_lr, self.warmup_steps, self.total_steps

    def _recipe_rate(self) -> float:
        if self.lock_lr is not None:
            return float(self.lock_lr)
        position = self._current_step
        if self.last_epoch and position:
            position -= 1  # the first call writes the same rate as construction did
        return curve_of(_cosine_from, 0, *self._recipe_arguments())(position)

    def _recipe_write(self) -> None:
        rate = self._recipe_rate()
        self.set_lr(rate)
        self.lr = rate

    def _recipe_seek(self, calls: int) -> None:
        self._current_step, self.last_epoch = self.current_step + calls, calls

    def _recipe_schedule(self) -> Schedule:
        if self.lock_lr is not None:
            return constant(peak=self.lock_lr)
        return _cosine_from(self.current_step, *self._recipe_arguments()).shift(-1)

    def _recipe_read(self, state: Mapping[str, Any]) -> dict[str, Any]:
        position = units.whole("_current_step", _state.entry(state, "_current_step"), least=0)
        if _state.VERSION in state:
            calls = units.whole("last_epoch", _state.entry(state, "last_epoch"), least=0)
            return {**state, "_current_step": position, "last_epoch": calls}
        # The original counts no calls, and its `_last_lr` is one call behind.
        kept = {key: state[key] for key in state.keys() - {"_warmup_rate", "_decay_rate"}}
        kept |= {"_current_step": position, "last_epoch": 0, "_last_lr": None}
        if position == self.current_step and state.get("lr") == state.get("init_lr"):
            return kept  # saved before the first call
        kept["last_epoch"] = max(position - self.current_step, 1)
        is_locked = state.get("lr") == state.get("end_lr") == _GPT_SOVITS_LOCK
        if "lr" in state and (is_locked or not self._recipe_overridden()):
            kept["_last_lr"] = [state["lr"]] * len(self.optimizer.param_groups)
        if is_locked:
            kept["lock_lr"] = _GPT_SOVITS_LOCK
        return kept

    def _recipe_resume(self, state: Mapping[str, Any], edits: Mapping[str, Any]) -> None:
        super()._recipe_resume(state, edits)
        if not self._recipe_overridden():
            self.lr = self._recipe_rate()

    def _recipe_report_jump(
        self, saved: list[float], rates: list[float], edits: Mapping[str, Any]
    ) -> None:
        if saved and edits.get("lock_lr") is not None:
            # Compare the curves themselves, since a user's `set_lr` may scale both.
            saved, rates = [units.number("lock_lr", edits["lock_lr"])], [self._recipe_rate()]
        super()._recipe_report_jump(saved, rates, edits)

    def _recipe_is_edit(self, edits: Mapping[str, Any]) -> bool:
        # Leaving the lock out is what a script for the original does, so it asks for no curve.
        is_unlocked = edits.get("lock_lr") is not None and self.lock_lr is None
        return not is_unlocked and bool(edits.keys() - {"current_step"})

    def _recipe_jump_advice(self, saved: list[float], edits: Mapping[str, Any]) -> str:
        if edits.get("lock_lr") is not None and self.lock_lr is None:
            return (
                "The checkpoint was trained at a constant rate, but the code gives a "
                f"curve. To keep the constant, pass lock_lr={saved[0]:g}."
            )
        # The position comes from the state, so another `current_step` causes no jump.
        causes = {name: old for name, old in edits.items() if name != "current_step"}
        return super()._recipe_jump_advice(saved, causes)


def _cosine_from(
    position: int, init: float, peak: float, end: float, warmup: float, total: float
) -> Schedule:
    """As in the original, a warmup that is longer than the run is completed."""
    decay = _curves.cosine_decay(peak, end)
    moving = _curves.warmup_then_decay(peak, Warmup(warmup, init), max(warmup, total), decay)
    if position:
        moving = moving.shift(position)
    return chain(moving, hold(level=end))
