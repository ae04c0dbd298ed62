"""What the recipes share whose originals are functions that return a `LambdaLR`."""

from collections.abc import Callable, Mapping
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from lrkit.compat._curves import Formula, curve_of, schedule_of
from lrkit.compat._torch_style import TorchStyleRecipe
from lrkit.errors import ScheduleError, shown, suggestion
from lrkit.schedule.base import Schedule


class LambdaRecipe(TorchStyleRecipe, LambdaLR):
    """A `LambdaLR` whose `lr_lambdas` follow `_recipe_formula`, unless a user replaces one.

    Args:
        optimizer: The optimizer whose rates are scheduled.
        last_epoch: The last position that was trained, or -1 for a new run.
    """

    _recipe_methods = ("get_lr", "step")

    def __init__(self, optimizer: Optimizer, last_epoch: int) -> None:
        self.lr_lambdas = [self._recipe_factor]
        super().__init__(optimizer, last_epoch)

    def _recipe_formula(self, peak: float) -> Formula:
        """The curve of a group whose initial rate is `peak`."""
        raise NotImplementedError

    def _recipe_factor(self, current_step: int) -> float:
        # Pickles of lrkit 0.1 name this method.
        return curve_of(*self._recipe_formula(1.0))(current_step)

    def _recipe_schedule(self) -> Schedule | None:
        if self.lr_lambdas[0] != self._recipe_factor:
            return None
        return schedule_of(*self._recipe_formula(self.base_lrs[0]))

    def get_lr(self) -> list[float]:  # type: ignore[override]
        """Each group's initial rate, times its function of `last_epoch`."""
        position, bases = max(self.last_epoch, 0), self.base_lrs
        if self.lr_lambdas.count(self._recipe_factor) == len(bases):
            factor = self._recipe_factor(position)
            return [base * factor for base in bases]
        self.lr_lambdas += [self._recipe_factor] * (len(bases) - len(self.lr_lambdas))
        pairs = zip(bases, self.lr_lambdas, strict=False)
        return [base * function(position) for base, function in pairs]

    def state_dict(self) -> dict[str, Any]:
        """The attributes, in a form that torch's own `LambdaLR` loads too."""
        state = super().state_dict()
        return state | {"lr_lambdas": [None] * len(state["base_lrs"])}

    def __getstate__(self) -> dict[str, Any]:
        # None stands for our own function, so that a pickle names no private method.
        functions = [None if each == self._recipe_factor else each for each in self.lr_lambdas]
        return super().__getstate__() | {"lr_lambdas": functions}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.lr_lambdas = [each or self._recipe_factor for each in state["lr_lambdas"]]


def find_function(
    name: Any, functions: Mapping[Any, Callable[..., Any]]
) -> tuple[str, Callable[..., Any]]:
    """A scheduler's name as text, and its function. Names and keys may be text or enum members."""
    by_text = {getattr(key, "value", key): function for key, function in functions.items()}
    text = getattr(name, "value", name)
    if text not in list(by_text):  # a list, since what was passed may have no hash
        hint = suggestion(text, map(str, by_text))
        raise ScheduleError(f"name={shown(name)} is not a scheduler. {hint}")
    return text, by_text[text]


def require_counts(name: str, arguments: Mapping[str, Any]) -> None:
    """Refuse to build the scheduler `name` if a count among its arguments was left out."""
    counts = ("num_warmup_steps", "num_training_steps")
    if missing := [count for count in counts if arguments.get(count, 0) is None]:
        raise ScheduleError(
            f"The {name} scheduler needs {' and '.join(missing)}. Pass a count of updates."
        )
