"""One number that a scheduler writes, which may be a float or a tensor."""

import math
import weakref
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from lrkit.training.wrappers import Group, unwrapped

_BETAS = {"beta1": 0, "beta2": 1}

# For each optimizer, the tensor of each key and group. It outlives the schedulers that fill it.
_TENSORS: weakref.WeakKeyDictionary[Any, dict[tuple[str, int], Tensor]]
_TENSORS = weakref.WeakKeyDictionary()


@dataclass(slots=True, kw_only=True)
class Cell:
    """What was last written to one key of one group.

    Attributes:
        value: The number, or NaN before the first write.
        tensor: The tensor that the group holds it in, if it is not a float.
        version: torch's count of changes to that tensor, as of the last write.
    """

    value: float = math.nan
    tensor: Tensor | None = None
    version: int = 0

    def fill(self, held: Any, value: float) -> float | Tensor:
        """Take on `value`, and return what the group must hold in place of `held`."""
        self.value = value
        if self.tensor is None:
            if not isinstance(held, Tensor):
                return value
            self.tensor = held.detach().clone()
        self.version = self.tensor.fill_(value)._version
        return self.tensor

    def is_held_as(self, held: Any) -> bool:
        """Whether `held` is the very object that was written, and not only an equal number."""
        return held is self.value or held is self.tensor

    def read(self, held: Any) -> float:
        """`held` as a float. Reading a tensor waits for its device, so ours is not read."""
        if self.tensor is not None and held is self.tensor and held._version == self.version:
            return self.value
        return float(held)


def is_beta(group: Group, key: str) -> bool:
    """Whether `key` is one half of the group's pair of "betas"."""
    return key in _BETAS and "betas" in group


def get_key(group: Group, key: str) -> Any:
    """What the group holds under `key`, or None."""
    if is_beta(group, key):
        return group["betas"][_BETAS[key]]
    return group.get(key)


def put_key(group: Group, key: str, value: Any) -> None:
    """Let the group hold `value` under `key`."""
    if is_beta(group, key):
        betas = list(group["betas"])
        betas[_BETAS[key]] = value
        group["betas"] = tuple(betas)
    else:
        group[key] = value


def tensor_for(
    optimizer: Any, index: int, key: str = "lr", *, in_place: bool = False
) -> Tensor | None:
    """The tensor that one group keeps a value in for good, or None if the value is a float.

    A compiled step or a CUDA graph reads the tensor that the group held when it was captured. So
    the group keeps one tensor through every load and every scheduler. At first that is a copy,
    because torch shares the default tensor among the groups, and users share it among optimizers.

    Args:
        optimizer: The optimizer.
        index: The group's index.
        key: The key of the value.
        in_place: Whether to keep the tensor that the group holds now, and make no copy.
    """
    group = optimizer.param_groups[index]
    held = get_key(group, key)
    optimizer = unwrapped(optimizer)
    tensors = _TENSORS.setdefault(optimizer, {})
    kept = tensors.get((key, index))
    if not isinstance(held, Tensor):
        return kept
    # A checkpoint may bring the value back on the CPU. Any other change of device is meant.
    if kept is not None and (held.device == kept.device or held.is_cpu):
        return kept

    may_be_captured = group.get("capturable") and getattr(optimizer, "state", None)
    is_taken = any(held is other for other in tensors.values())
    if is_taken or held.requires_grad or not (in_place or may_be_captured):
        kept = held.detach().clone()
    else:
        kept = held
        if getattr(optimizer, "defaults", {}).get(key) is held:
            optimizer.defaults[key] = kept.clone()  # groups that are added later start from this
    tensors[key, index] = kept
    return kept


def set_number(owner: Any, attribute: str, value: float) -> None:
    """Set an attribute. A tensor is filled in place."""
    held = getattr(owner, attribute, None)
    if isinstance(held, Tensor):
        held.detach().fill_(value)
    else:
        setattr(owner, attribute, value)
