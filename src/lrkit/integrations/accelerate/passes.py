"""The passes of a loop over Accelerate's loaders, which are all that it shows of its epochs."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterator
from itertools import count
from typing import Any

from accelerate.data_loader import DataLoaderShard
from torch.utils.data import IterableDataset


class PassCounter:
    """Says which pass over a prepared loader served the last batch, and how many it has served.

    The loader counts only the passes that were not left with `break`, and keeps its batch number
    to itself. So this takes the place of `__iter__` in the plain loader that it reads from.

    Attributes:
        begun: The passes so far.
        places: The number and batches of each pass that is under way. The last has served last.
    """

    def __init__(self, plain: Any) -> None:
        self._plain, self.begun = plain, 0
        self.places: dict[int, int | None] = {}

    def __call__(self) -> Iterator[Any]:
        self.begun += 1
        batches = self._counted(type(self._plain).__iter__(self._plain), self.begun)
        # The prepared loader holds it until its own pass has ended or is left.
        weakref.finalize(batches, self.places.pop, self.begun, None)
        return batches

    def _counted(self, batches: Iterator[Any], number: int) -> Iterator[Any]:
        # A thread that reads ahead does not show where the loop is.
        is_in_step = threading.current_thread() is threading.main_thread()
        for served in count():  # the prepared loader reads one batch ahead
            self.places.pop(number, None)
            self.places[number] = served if is_in_step else None
            try:
                yield next(batches)
            except StopIteration:
                return


def place_in(loader: Any) -> tuple[int, int | None] | None:
    """The number of a loader's current pass, and the batches that it has served if that is known.

    It is None if no pass is known to be under way. The counting starts with the first call.
    """
    if not issubclass(type(loader), DataLoaderShard):  # a dispatcher reads on one process only
        return (getattr(loader, "iteration", 0), None) if _is_listed(loader) else None
    attributes = vars(loader.base_dataloader)
    counter = attributes.get("__iter__")
    if not isinstance(counter, PassCounter):
        counter = attributes["__iter__"] = PassCounter(loader.base_dataloader)
    if not counter.begun:
        return (0, None) if _is_listed(loader) else None
    places = list(counter.places.items())  # in one go, since a thread may be changing them
    return places[-1] if places else None


def _is_listed(loader: Any) -> bool:
    """Accelerate lists each loader that has begun a pass. One that was left early stays listed."""
    listed = getattr(getattr(loader, "gradient_state", None), "dataloader_references", ())
    return any(each is loader for each in listed)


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
