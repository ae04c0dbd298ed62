"""The base of the recipes that follow torch's protocol: `last_epoch`, `base_lrs` and `get_lr`."""

from collections.abc import Mapping
from typing import Any

from torch.optim import Optimizer

from lrkit.compat import _state
from lrkit.compat._recipe import Recipe
from lrkit.errors import ScheduleError, shown
from lrkit.schedule import units
from lrkit.training.wrappers import base_rate


class TorchStyleRecipe(Recipe):
    """Every attribute that is set before this constructor runs counts as an argument.

    Args:
        optimizer: The optimizer whose rates are scheduled.
        last_epoch: The last position that was trained, or -1 for a new run.
    """

    base_lrs: list[float]  # type: ignore[assignment]

    def __init__(self, optimizer: Optimizer, last_epoch: int) -> None:
        position = units.whole("last_epoch", last_epoch, least=-1)
        super().__init__(optimizer, list(vars(self)))
        if position >= 0 and not all("initial_lr" in group for group in optimizer.param_groups):
            raise ScheduleError(
                f'last_epoch={position} resumes from each group\'s "initial_lr", which is missing. '
                "Load the optimizer's state first, or leave last_epoch at -1."
            )
        self.base_lrs = [base_rate(group) for group in optimizer.param_groups]
        self._recipe_check()
        self._recipe_set_initial_lr()
        self._step_count = 0
        self.last_epoch = position
        self.step()

    def _recipe_check(self) -> None:
        """Refuse initial rates that the arguments do not suit."""

    def step(self, epoch: int | None = None) -> None:
        """Move on by one update, and write the rates.

        Args:
            epoch: A position to move to instead, as in torch.
        """
        if epoch is None:
            self.last_epoch += 1
        else:
            self.last_epoch = units.not_negative("epoch", epoch)  # type: ignore[assignment]
        self._step_count += 1
        self._recipe_write()

    def _recipe_write(self) -> None:
        if len(self.optimizer.param_groups) > len(self.base_lrs):
            self.base_lrs = self._recipe_all_base_lrs()
            self._recipe_set_initial_lr()
        self._recipe_writer().write(self.get_lr())

    def _recipe_all_base_lrs(self) -> list[float]:
        """`base_lrs`, and the own rate of each group that was added since the last step."""
        added = self.optimizer.param_groups[len(self.base_lrs) :]
        return [*self.base_lrs, *map(base_rate, added)]

    def _recipe_set_initial_lr(self) -> None:
        for group, base in zip(self.optimizer.param_groups, self.base_lrs, strict=False):
            group["initial_lr"] = base

    def _recipe_seek(self, calls: int) -> None:
        self.last_epoch = calls

    def state_dict(self) -> dict[str, Any]:
        """Every attribute that is data, a subclass's own too."""
        return super().state_dict() | _state.saved({"base_lrs": self._recipe_all_base_lrs()})

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume and write the rate. An edited argument wins, and any other jump is an error.

        Args:
            state_dict: What `state_dict()` returned, in this class or in the original.
        """
        if self.last_epoch < 0:  # rewound by a SequentialLR, to wait for its turn
            self._recipe_nested = True
        super().load_state_dict(state_dict)
        self._recipe_set_initial_lr()

    def _recipe_read(self, state: Mapping[str, Any]) -> dict[str, Any]:
        position = units.number("last_epoch", _state.entry(state, "last_epoch"))
        if position < 0 and not (self._recipe_nested and position == -1):
            raise ScheduleError(
                f"The state's last_epoch={position} is negative. If it is from inside a "
                "SequentialLR, load it through one."
            )
        bases, groups = _state.entry(state, "base_lrs"), len(self.optimizer.param_groups)
        if not isinstance(bases, list | tuple) or len(bases) != groups:
            raise ScheduleError(
                f"The state has base_lrs={shown(bases)}, but the optimizer has {groups} parameter "
                "groups. Build the groups as the saved run did."
            )
        bases = [float(units.not_negative("base_lrs", base)) for base in bases]
        return {**state, "last_epoch": position, "base_lrs": bases}

    # Only torch's SequentialLR calls these.

    def _initial_step(self) -> None:
        self._update_lr(0)

    def _update_lr(self, epoch: int | None = None) -> None:
        self._recipe_nested = True
        if epoch is None:
            epoch = self.last_epoch + 1
        self.last_epoch = epoch
        self._recipe_write()
