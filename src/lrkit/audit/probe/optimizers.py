"""What happens to one of the script's optimizers, from when it is built."""

from __future__ import annotations

import numbers
from itertools import islice
from typing import Any

from .evidence import OptimizerEvidence
from .loops import call_site
from .objects import calling_frames, class_names, module_of
from .places import Site
from .recorder import Recorder, is_capturing

_NEAR_FRAMES = 16  # between a step's hooks and whoever called it, at most
_WEIGHTS_READ = 1024  # to tell whether they are NaN


class WatchedOptimizer:
    """The facts about one optimizer. It does not keep the optimizer alive.

    Attributes:
        evidence: The facts so far, but for those that the recorder has.
        built_at: Where it was built.
        groups: All its groups. ZeRO hides all but one of them during each step. They are let go
            with the optimizer, since they hold the weights.
        recorder: None until the first update.
        steps: The updates so far. Unlike the recorder's count, this never lags behind a GPU.
        scaler_steps: How often a GradScaler was asked to step it.
        rates_set: What a scheduler last left in the groups.
    """

    def __init__(self, optimizer: Any) -> None:
        self.evidence = OptimizerEvidence(type(optimizer).__name__)
        self.built_at: Site = call_site()
        self.groups: list[dict[str, Any]] = optimizer.param_groups
        self.shapes: frozenset[tuple[int, ...]] = frozenset()
        self.recorder: Recorder | None = None
        self.steps = self.scaler_steps = 0
        self.next_checkpoint = 1
        self.rates_set: list[Any] | None = None
        self.is_stepped_in_parts = False
        self._first_part: int | None = None

    def group_added(self, optimizer: Any) -> None:
        self.groups = optimizer.param_groups
        self.evidence.built_rates += _numbers([self.groups[-1].get("lr")])
        self.rates_set = None

    def loaded(self, optimizer: Any) -> None:
        before = _bases(self.groups)
        self.groups, self.rates_set = optimizer.param_groups, None
        # Accelerate loads an optimizer's own state to move it.
        if self.recorder is None and _bases(self.groups) != before:
            self.evidence.rates_before_load = self.evidence.rates_before_load or before
            self.evidence.rates_after_load = _bases(self.groups)

    def begin(self, optimizer: Any) -> None:
        """Call this at the first update."""
        shown = optimizer.param_groups
        hides_groups = len(shown) < len(self.groups) and any(shown[0] is e for e in self.groups)
        if not hides_groups:
            self.groups = shown
        # ZeRO 3 shows all groups, and one part of the weights at a time.
        self.is_stepped_in_parts = hides_groups or any(
            module_of(frame).startswith("deepspeed.runtime.zero") for frame in calling_frames()
        )
        weights = [weight for group in self.groups for weight in group["params"]]
        self.shapes = frozenset(tuple(weight.shape) for weight in weights)
        self.evidence.parameters = sum(weight.numel() for weight in weights)
        self.evidence.base_rates = _numbers([group.get("initial_lr") for group in self.groups])

    def begins_an_update(self, optimizer: Any) -> bool:
        """ZeRO makes one update by a step for each part of the weights, always in one order."""
        weights = (weight for group in optimizer.param_groups for weight in group["params"])
        part = id(next(weights, None))
        if self._first_part is None:
            self._first_part = part
        return part == self._first_part

    def rates(self) -> list[Any]:
        """The groups' rates, or none if reading them could wait for a device."""
        rates = [group.get("lr") for group in self.groups]
        return rates if rates and isinstance(rates[0], float) else []

    def note_writers(self) -> None:
        """Call this at an update, if a scheduler has set the rates."""
        rates = self.rates()
        if rates and rates != self.rates_set:
            update = self.evidence.start + self.steps
            first, _, count = self.evidence.overwrites or (update, update, 0)
            self.evidence.overwrites = first, update, count + 1

    def note_nan(self) -> None:
        """A loss that is NaN makes the weights so. Reading a few of them waits for the device."""
        if self.evidence.nan_at is not None or is_capturing():
            return
        weights = (each for group in reversed(self.groups) for each in reversed(group["params"]))
        weight = next((each for each in weights if each.grad is not None and each.numel()), None)
        weight = getattr(weight, "_local_tensor", weight)  # a shard, which needs no other rank
        if weight is None or class_names(weight)[0] not in ("Parameter", "Tensor"):
            return
        is_readable = weight.device.type in ("cpu", "cuda", "mps") and not weight.is_sparse
        if is_readable and weight.is_contiguous():
            some = weight.detach().view(-1)[:_WEIGHTS_READ]
            if (some != some).any():
                self.evidence.nan_at = self.evidence.start + self.steps - 1


def is_filling_state() -> bool:
    """torch.distributed.checkpoint steps a new optimizer at a rate of 0, only to make its state."""
    frames = islice(calling_frames(), _NEAR_FRAMES)
    return any(frame.f_code.co_name == "_init_optim_state" for frame in frames)


def _bases(groups: list[dict[str, Any]]) -> list[float]:
    return _numbers([group.get("initial_lr", group.get("lr")) for group in groups])


def _numbers(rates: list[Any]) -> list[float]:
    """The rates as floats, or none if one is missing."""
    is_known = all(isinstance(e, numbers.Real) or "Tensor" in class_names(e) for e in rates)
    return [float(rate) for rate in rates] if is_known else []
