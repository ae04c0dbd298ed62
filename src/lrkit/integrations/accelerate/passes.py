"""The passes of a loop over Accelerate's loaders, which are all that it shows of its epochs."""

from __future__ import annotations

import threading
from typing import Any

from accelerate.data_loader import DataLoaderShard
from torch.utils.data import IterableDataset


class PassCounter:
    """Counts the passes over one prepared loader, and the batches of the current one.

    The loader counts only the passes that were not left with `break`, and keeps its batch number
    to itself. So this takes the place of two methods that it calls.

    Attributes:
        passes: How many have begun since it was first asked.
        batches: How many the current one has served, or None where that is not known.
    """

    def __init__(self, loader: Any) -> None:
        self._loader, self.passes = loader, 0
        self.batches: int | None = None
        vars(loader).update(_lrkit_counter=self, begin=self.begin)
        if issubclass(type(loader), DataLoaderShard):  # a dispatcher calls it at other times too
            vars(loader)["_update_state_dict"] = self.count_batch

    def begin(self) -> None:
        self.passes += 1
        # A thread that reads ahead does not show where the loop is.
        is_in_step = threading.current_thread() is threading.main_thread()
        self.batches = 0 if is_in_step and "_update_state_dict" in vars(self._loader) else None
        type(self._loader).begin(self._loader)

    def count_batch(self) -> None:
        if self.batches is not None and not self._loader.end_of_dataloader:
            self.batches += 1
        type(self._loader)._update_state_dict(self._loader)


def counter_of(loader: Any) -> PassCounter:
    """The loader's counter, which starts at the first call."""
    counter: PassCounter = vars(loader).get("_lrkit_counter") or PassCounter(loader)
    return counter


def length_of(loader: Any) -> int | None:
    try:
        return len(loader)
    except (TypeError, NotImplementedError):
        return None


def skipped_batches(loader: Any) -> int:
    """How many batches `skip_first_batches` has taken off a loader."""
    holders = (loader, getattr(loader, "batch_sampler", None), getattr(loader, "sampler", None))
    return max(int(getattr(each, "skip_batches", 0)) for each in holders)


def always_starts_anew(loader: Any) -> bool:
    """Whether nothing in a loader could make a pass go on where an earlier process stopped."""
    is_stateful = getattr(loader, "use_stateful_dataloader", False)
    if is_stateful or isinstance(loader.dataset, IterableDataset):
        return False
    samplers = [loader.sampler, loader.batch_sampler]
    for sampler in samplers:  # the list grows while it is walked
        inner = (getattr(sampler, name, None) for name in ("batch_sampler", "sampler"))
        samplers += [each for each in inner if each is not None]
    packages = {type(each).__module__.partition(".")[0] for each in samplers if each is not None}
    return packages <= {"torch", "accelerate"}
