"""What all recipes share: their state, their native schedule, and care for users' subclasses.

A subclass may use any attribute that the original left free, so ours start with `_recipe_`.
Its methods may keep state, so outside `step()` they are only called on a trial copy.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Generic, TypeVar

from torch.nn import Module
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from typing_extensions import Self

from lrkit.compat import _jumps, _state
from lrkit.compat._rates import RateWriter
from lrkit.errors import ScheduleError
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.primitives import custom
from lrkit.training.wrappers import check_optimizer

T = TypeVar("T")

# The key under which a pickle holds `RateWriter.to_dict()`, beside the attributes.
_PICKLED_WRITER = "_recipe_link"


class replaceable_property(Generic[T]):
    """A property that gives way to an attribute of the same name, which a subclass may set."""

    def __init__(self, function: Callable[[Any], T]) -> None:
        self.function, self.__doc__ = function, function.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        return self.function(instance)


class Recipe(LRScheduler):
    """A scheduler whose attributes are its arguments and its state, as in the originals.

    Args:
        optimizer: The optimizer whose rates are scheduled.
        settings: The names of the attributes that are arguments. They are already set.
    """

    __slots__ = ("_recipe_last_writer",)  # out of `__dict__`, which a user's `state_dict` may save
    _recipe_last_writer: RateWriter
    _recipe_methods: tuple[str, ...]  # overriding one of these changes the rates
    _recipe_nested = False  # inside a SequentialLR, where another scheduler may be in charge
    _step_count = 0  # Accelerate adds to this

    def __init__(self, optimizer: Optimizer, settings: Iterable[str]) -> None:
        # torch's constructor is not called: its arguments, and what it does to a tensor rate,
        # change from one version to the next.
        check_optimizer(optimizer)
        for group in optimizer.param_groups:
            units.not_negative("The optimizer's lr", group.get("lr"))
        self._recipe_settings = _state.settings(vars(self), settings)
        self.optimizer = optimizer

    # What each recipe supplies.

    def _recipe_schedule(self) -> Schedule | None:
        """The native schedule of the first group, if the class has one."""
        return None

    def _recipe_seek(self, calls: int) -> None:
        """Move to the position after `calls` calls of `step()`, and write nothing."""
        raise NotImplementedError

    def _recipe_write(self) -> None:
        """Write the rates of the present position, through the methods that users override."""
        raise NotImplementedError

    def _recipe_read(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """A state of ours or of the original, checked and in our terms.

        Its "_last_lr" holds the rates at the time of saving, if they are known.
        """
        raise NotImplementedError

    def _recipe_jump_advice(self, saved: list[float], edits: Mapping[str, Any]) -> str:
        """Why a resumed run does not go on from the `saved` rates, and the fix."""
        return _jumps.advice(edits, self._recipe_settings)

    # Reading and writing the rates.

    @replaceable_property
    def schedule(self) -> Schedule:
        """The native schedule whose value at `n` is the first group's rate after `n` calls."""
        if not self._recipe_overridden() and (native := self._recipe_schedule()):
            return native
        return custom(_Sampled(self._recipe_trial_copy()))

    @replaceable_property
    def _last_lr(self) -> list[float]:  # type: ignore[override]
        return self._recipe_writer().rates()

    def get_last_lr(self) -> list[float]:  # type: ignore[override]
        """Each group's rate for the next update, as floats."""
        return self._recipe_writer().rates()

    def get_lr(self) -> list[float]:  # type: ignore[override]
        """Each group's rate at the present position."""
        return self.get_last_lr()

    def _recipe_writer(self) -> RateWriter:
        """The writer of `self.optimizer`, which trainers and users sometimes replace."""
        writer: RateWriter | None = getattr(self, "_recipe_last_writer", None)
        if writer is None or writer.optimizer is not self.optimizer:
            pickled = vars(self).pop(_PICKLED_WRITER, {})
            writer = self._recipe_last_writer = RateWriter(self.optimizer, **pickled)
        return writer

    def _recipe_write_first(self, rate: float) -> None:
        """Write the first rate, for a recipe whose original wrote none at construction."""
        rates = [rate] * len(self.optimizer.param_groups)
        if self._recipe_overridden():
            # The original never called a user's methods this early, so they may not be ready.
            with suppress(Exception):
                rates = self._recipe_trial_copy()._recipe_rewritten()
        self._recipe_writer().write(rates)

    # Saving and resuming.

    def state_dict(self) -> dict[str, Any]:
        """Every attribute that is data, a subclass's own too."""
        return _state.saved(vars(self)) | {
            "_last_lr": self._recipe_writer().rates(),
            _state.SETTINGS: copy.deepcopy(self._recipe_settings),
            _state.VERSION: _state.FORMAT_VERSION,
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume and write the rate. A load that fails changes nothing.

        An edited argument wins, with a warning if the rate jumps. Any other jump is an error.

        Args:
            state_dict: What `state_dict()` returned, in this class or in the original.
        """
        _state.check(state_dict)
        state = self._recipe_read(state_dict)
        if state_dict.get("_last_lr", ()) is None:  # the caller accepts any jump
            state["_last_lr"] = None
        edits = _state.edits(state, self._recipe_settings, type(self))
        restored = {name: value for name, value in _state.saved(state).items() if name not in edits}
        before = dict(vars(self))
        vars(self).update(restored)
        try:
            if not self._recipe_nested:
                self._recipe_resume(state, edits)
        except BaseException:
            self.__dict__ = before
            raise

    def _recipe_resume(self, state: Mapping[str, Any], edits: Mapping[str, Any]) -> None:
        writer, saved = self._recipe_writer(), _state.saved_rates(state)
        same_curve = state.get(_state.SETTINGS) == self._recipe_settings
        if self._recipe_overridden() and not edits:
            # A user's method may give another rate when called again, so the saved rates stand.
            rates = saved or writer.from_optimizer
            if not rates or len(rates) != len(self.optimizer.param_groups):
                # The best that can be had. The optimizer's state may still overrule it.
                writer.write(self._recipe_trial_copy()._recipe_rewritten())
                return
            if not same_curve:
                self._recipe_report_jump(saved, self._recipe_repeatable_rates(), edits)
        else:
            rates = self._recipe_trial_copy()._recipe_rewritten()
            if not same_curve:
                self._recipe_report_jump(saved, rates, edits)
        writer.write(rates)
        writer.from_scheduler = rates

    def _recipe_report_jump(
        self, saved: list[float], rates: list[float], edits: Mapping[str, Any]
    ) -> None:
        if jump := _jumps.first_jump(saved, rates):
            advice = self._recipe_jump_advice(saved, edits)
            _jumps.report(*jump, self.last_epoch, advice, self._recipe_is_edit(edits))

    def _recipe_is_edit(self, edits: Mapping[str, Any]) -> bool:
        """Whether these changed arguments show that the code asks for another curve."""
        return bool(edits)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {_PICKLED_WRITER: self._recipe_writer().to_dict()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # An optimizer that holds its scheduler is still empty here. Then the writer is made later.
        if hasattr(state.get("optimizer"), "param_groups"):
            self._recipe_writer()

    # Users' subclasses.

    def _recipe_overridden(self) -> bool:
        """Whether a user's code has a say in the rates."""
        return not all(_is_ours(getattr(self, name)) for name in self._recipe_methods)

    def _recipe_rewritten(self) -> list[float]:
        """Write the rates of the present position, and return them. For a trial copy."""
        self._recipe_write()
        return self._recipe_writer().rates()

    def _recipe_repeatable_rates(self) -> list[float]:
        """A subclass's rates at this position, or none if they depend on more than that."""
        if not _is_ours(self.step):
            return []
        trial = self._recipe_trial_copy()
        with suppress(Exception):  # the original did not call a user's methods on loading
            rates = trial._recipe_rewritten()
            if trial._recipe_rewritten() == rates:
                return rates
        return []

    def _recipe_trial_copy(self) -> Self:
        """A copy to try things on. It shares models, and writes to groups of its own."""
        trial = object.__new__(type(self))
        pairs = zip(self.optimizer.param_groups, self._recipe_writer().rates(), strict=True)
        optimizer = SimpleNamespace(
            param_groups=[{**group, "lr": rate} for group, rate in pairs],
            defaults=getattr(self.optimizer, "defaults", {}),
            state=getattr(self.optimizer, "state", {}),
        )
        memo: dict[int, Any] = {id(self): trial, id(self.optimizer): optimizer}
        memo |= {id(value): value for value in vars(self).values() if isinstance(value, Module)}
        for name, value in vars(self).items():
            try:
                vars(trial)[name] = copy.deepcopy(value, memo)
            except (TypeError, RuntimeError):  # an open file or a lock, say
                vars(trial)[name] = value
        return trial


def _is_ours(method: Any) -> bool:
    return str(getattr(method, "__module__", "")).startswith("lrkit.compat.")


@dataclass(frozen=True, eq=False)
class _Sampled:
    """The curve of a user's subclass, as a function of the number of calls.

    The pickle of such a subclass's `.schedule` names this class, so it stays where it is.
    """

    recipe: Recipe

    def __call__(self, calls: int) -> float:
        trial = self.recipe._recipe_trial_copy()
        rate = _rate_after(trial, calls)
        if _rate_after(trial, calls) != rate:
            raise ScheduleError(
                f"The rate of {self!r} depends on more than the position, so it has no schedule. "
                "Step it, and record get_last_lr()."
            )
        return rate

    def __repr__(self) -> str:
        return type(self.recipe).__name__


def _rate_after(trial: Recipe, calls: int) -> float:
    if not calls:
        trial._recipe_seek(0)
        return trial._recipe_rewritten()[0]
    trial._recipe_seek(calls - 1)
    trial.step()
    return trial._recipe_writer().rates()[0]
