"""What torch's `SequentialLR`, ignite and the trainers expect of any scheduler."""

import sys
from types import FrameType

from torch import Tensor
from torch.optim.lr_scheduler import LRScheduler

from lrkit.schedule import units
from lrkit.training.driver import Turn
from lrkit.training.outlets import give_up
from lrkit.training.steering import Steering


class TorchProtocol(Steering):
    """torch's attributes of a scheduler, in terms of a position."""

    # torch's schedulers set this while they ask for the rates to write, and so do their wrappers.
    _get_lr_called_within_step = False

    def get_last_lr(self) -> list[float]:  # type: ignore[override]
        """Each group's rate for the next update. They are floats, so no device is waited for."""
        if self._has_other_groups():
            return self._rates_at(self._tracks_now()[0], max(self._position, 0))
        return [rate or 0.0 for rate in self._rate_outlet.written()]

    def get_lr(self) -> list[float | Tensor]:
        """The same rates, for a wrapper that writes them itself."""
        if not self._get_lr_called_within_step:
            return [*self.get_last_lr()]
        self._turn = Turn.WRAPPER
        self._go_on()
        self._write()
        return [group["lr"] for group in self.optimizer.param_groups]

    @property
    def _last_lr(self) -> list[float]:  # type: ignore[override]
        return self.get_last_lr()

    @property
    def base_lrs(self) -> list[float]:  # type: ignore[override]
        """Each group's rate before it was scheduled."""
        return [base or 0.0 for base in self._tracks_now()[0].declared.bases]

    @property
    def last_epoch(self) -> int:
        """torch's name for the position. In a run with a duration, the count of updates."""
        if self._deadline is not None and self._position >= 0:
            return self._calls
        return self._position

    @last_epoch.setter
    def last_epoch(self, position: int) -> None:
        position = units.whole("last_epoch", position, least=-1)
        self._turn = self._turn_under(sys._getframe(1))
        if position == -1:  # the next step() goes to 0
            self._position, self._advance = -1, give_up
            self._guard.reset()
            if self._turn is Turn.SEQUENCE:
                self._stand_back()
        elif self._turn is Turn.WRAPPER and position == self.last_epoch + 1:
            # It moves on before the update for which it has just written the rates.
            self._pass_update(1 if self._update_size is None else self._update_size)
        elif self._deadline is not None and position:
            self._calls = position
        else:
            self._move_to(position)

    def _turn_under(self, caller: FrameType) -> Turn:
        """A loop, a `SequentialLR` and a wrapper all set `last_epoch`. Only the caller tells."""
        owner = caller.f_locals.get("self")
        if isinstance(owner, LRScheduler) and owner is not self:
            return Turn.SEQUENCE
        if caller.f_globals.get("__name__", "").startswith("ignite."):
            return Turn.WRAPPER
        return self._turn

    @property
    def _step_count(self) -> int:
        return self._updates + 1

    @_step_count.setter
    def _step_count(self, count: int) -> None:
        """Accelerate adds its micro-batches to this. They are no updates."""

    def _initial_step(self) -> None:
        self._move_to(0)

    def _update_lr(self, epoch: int | None = None) -> None:
        self._move_to(self._position + 1 if epoch is None else epoch)
