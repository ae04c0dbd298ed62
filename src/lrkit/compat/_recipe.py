"""What all recipes share: their state, their native schedule, and care for users' subclasses.

A subclass may use any attribute that the original left free, so ours start with `_recipe_`.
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

from lrkit.compat import _state
from lrkit.compat._writer import Writer
from lrkit.errors import ScheduleError
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.primitives import custom
from lrkit.training.rates import check_optimizer

T = TypeVar("T")


class derived(Generic[T]):
    """A property that gives way to an attribute of the same name, which a subclass may set."""

    def __init__(self, function: Callable[[Any], T]) -> None:
        self.function, self.__doc__ = function, function.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        return self if instance is None else self.function(instance)  # type: ignore[return-value]


class Recipe(LRScheduler):
    """A scheduler whose attributes are its arguments and its state, as in the originals."""

    __slots__ = ("_recipe_link",)  # out of `__dict__`, which users' own `state_dict` may save
    _recipe_link: Writer
    _recipe_methods: tuple[str, ...]  # overriding one of these changes the rates
    _recipe_nested = False  # in a SequentialLR, where it is not always our turn
    _step_count = 0  # Accelerate adds to this

    def __init__(self, optimizer: Optimizer, settings: Iterable[str]) -> None:
        # torch's constructor is not called: its arguments, and what it does to a tensor rate,
        # change from one version to the next.
        check_optimizer(optimizer)
        for group in optimizer.param_groups:
            units.not_negative("The optimizer's lr", group.get("lr"))
        self._recipe_settings = _state.settings(vars(self), settings)
        self.optimizer = optimizer

    @property
    def _recipe_writer(self) -> Writer:
        # Trainers and users sometimes put another optimizer in the attribute.
        if not hasattr(self, "_recipe_link") or self._recipe_link.optimizer is not self.optimizer:
            self._recipe_link = Writer(self.optimizer)
        return self._recipe_link

    def _recipe_schedule(self) -> Schedule | None:
        """The native schedule of the first group, if the class has one."""
        return None

    def _recipe_seek(self, calls: int) -> None:
        raise NotImplementedError

    def _recipe_write(self) -> None:
        """Write the rates of the present position, through the methods that users override."""
        raise NotImplementedError

    def _recipe_read(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """A state of ours or of the original, checked and in our terms."""
        raise NotImplementedError

    @derived
    def schedule(self) -> Schedule:
        """The native schedule whose value at `n` is the first group's rate after `n` calls."""
        native = None if self._recipe_overridden() else self._recipe_schedule()
        return native or custom(_Sampled(self._recipe_twin()))

    @derived
    def _last_lr(self) -> list[float]:  # type: ignore[override]
        return self._recipe_writer.rates()

    def get_last_lr(self) -> list[float]:  # type: ignore[override]
        """Each group's rate for the next update, as floats."""
        return self._recipe_writer.rates()

    def get_lr(self) -> list[float]:  # type: ignore[override]
        return self.get_last_lr()

    def state_dict(self) -> dict[str, Any]:
        """Every attribute that is data, a subclass's own too."""
        return _state.saved(vars(self)) | {
            "_last_lr": self._recipe_writer.rates(),
            _state.SETTINGS: copy.deepcopy(self._recipe_settings),
            _state.VERSION: _state.FORMAT_VERSION,
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from our state or the original's, and write the rate. All or nothing."""
        _state.check(state_dict)
        state = self._recipe_read(state_dict)
        attributes, edited = _state.restored(state, self._recipe_settings, type(self))
        before = dict(vars(self))
        vars(self).update(attributes)
        try:
            if not self._recipe_nested:
                self._recipe_resume(state, edited)
        except BaseException:
            self.__dict__ = before
            raise

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_recipe_link": self._recipe_writer}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_recipe_link" in state:
            self._recipe_link = vars(self).pop("_recipe_link")

    def _recipe_resume(self, state: Mapping[str, Any], edited: bool) -> None:
        writer, rates = self._recipe_writer, None
        if self._recipe_overridden() and not edited:
            # A user's method may keep state, so that a second call gives another rate.
            rates = state.get("_last_lr") or writer.found
            if rates is None:  # the best that can be had, until the optimizer's state arrives
                writer.write(self._recipe_probe())
                return
        if rates is None or len(rates) != len(self.optimizer.param_groups):
            rates = self._recipe_probe()
        rates = [float(units.number("_last_lr", rate)) for rate in rates]
        writer.write(rates)
        writer.resumed = rates

    def _recipe_overridden(self) -> bool:
        homes = (getattr(getattr(self, name), "__module__", "") for name in self._recipe_methods)
        return not all(str(home).startswith("lrkit.compat.") for home in homes)

    def _recipe_start(self, rate: float) -> None:
        """Write the first rate, for a recipe whose original wrote none at construction."""
        rates = [rate] * len(self.optimizer.param_groups)
        if self._recipe_overridden():
            # The original never called a user's methods this early, so they may not be ready.
            with suppress(Exception):
                rates = self._recipe_probe()
        self._recipe_writer.write(rates)

    def _recipe_probe(self) -> list[float]:
        """The rates of the present position, worked out with nothing changed."""
        twin = self._recipe_twin()
        twin._recipe_write()
        return twin._recipe_writer.rates()

    def _recipe_twin(self) -> Self:
        """A copy to try things on. It shares models, and writes to groups of its own."""
        twin = object.__new__(type(self))
        pairs = zip(self.optimizer.param_groups, self._recipe_writer.rates(), strict=True)
        optimizer = SimpleNamespace(
            param_groups=[{**group, "lr": rate} for group, rate in pairs],
            defaults=getattr(self.optimizer, "defaults", {}),
            state=getattr(self.optimizer, "state", {}),
        )
        memo: dict[int, Any] = {id(self): twin, id(self.optimizer): optimizer}
        memo |= {id(value): value for value in vars(self).values() if isinstance(value, Module)}
        for name, value in vars(self).items():
            try:
                vars(twin)[name] = copy.deepcopy(value, memo)
            except (TypeError, RuntimeError):  # an open file or a lock, say
                vars(twin)[name] = value
        return twin


@dataclass(frozen=True, eq=False)
class _Sampled:
    """The curve of a user's subclass, as a function of the number of calls."""

    recipe: Recipe

    def __call__(self, calls: int) -> float:
        twin = self.recipe._recipe_twin()
        rate = _rate_after(twin, calls)
        if _rate_after(twin, calls) != rate:
            raise ScheduleError(
                f"The rate of {self!r} depends on more than the position, so it has no schedule. "
                "Step it, and record get_last_lr()."
            )
        return rate

    def __repr__(self) -> str:
        return type(self.recipe).__name__


def _rate_after(twin: Recipe, calls: int) -> float:
    twin._recipe_seek(max(calls - 1, 0))
    if calls:
        twin.step()
    else:
        twin._recipe_write()
    return twin._recipe_writer.rates()[0]
