"""Put live objects back as they were, in place, so that every reference to them stays good."""

import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from operator import is_
from typing import Any

import numpy as np
import torch
from torch.optim.lr_scheduler import LRScheduler

from lrkit.errors import ScheduleError

Undo = Callable[[], object]


@contextmanager
def restoring(roots: Iterable[object]) -> Iterator[None]:
    """On leaving, however that happens, restore `roots` and the global random generators.

    A `state_dict` would miss gradients, modes and non-persistent buffers, and loading one replaces
    the optimizer's groups and tensors. So this follows attributes, through containers and through
    torch's own kinds of object. The copies of the tensors lie in CPU memory.
    """
    snapshot = _Snapshot(roots)
    try:
        yield
    finally:
        snapshot.restore()


class _Snapshot:
    def __init__(self, roots: Iterable[object]) -> None:
        self._seen: dict[int, object] = {}
        self._devices: set[torch.device] = set()
        self._undo: list[Undo] = []
        for root in roots:
            self._keep(root)
            self._keep(getattr(root, "__dict__", None))
        self._keep(torch.default_generator)
        self._undo.append(partial(random.setstate, random.getstate()))
        self._undo.append(partial(np.random.set_state, np.random.get_state()))  # noqa: NPY002
        for device in self._devices:
            backend: Any = getattr(torch, device.type, None)
            if hasattr(backend, "get_rng_state"):
                state = backend.get_rng_state(device)
                self._undo.append(partial(backend.set_rng_state, state, device))

    def restore(self) -> None:
        try:
            for undo in self._undo:
                undo()
        except KeyboardInterrupt:  # an impatient second Ctrl-C must not leave it half done
            self.restore()
            raise

    def _keep(self, thing: Any) -> None:
        if isinstance(thing, str | int | float | None) or id(thing) in self._seen:
            return
        self._seen[id(thing)] = thing
        if undo := _undo_for(thing):
            self._undo.append(undo)
        if isinstance(thing, torch.Tensor):
            self._devices.add(thing.device)
        for part in _parts(thing):
            self._keep(part)


def _parts(thing: Any) -> Iterable[object]:
    if isinstance(thing, torch.Tensor):
        return [thing.grad] if thing.is_leaf else []
    if isinstance(thing, dict):
        return thing.values()
    if isinstance(thing, list | tuple):
        return thing
    if isinstance(thing, torch.nn.Module | torch.optim.Optimizer | LRScheduler):
        return [vars(thing)]
    return []


def _undo_for(thing: Any) -> Undo | None:
    match thing:
        case torch.Tensor() if torch.nn.parameter.is_lazy(thing):
            raise ScheduleError("model has lazy layers with no weights yet. Call it once first.")
        case torch.Tensor() if thing.is_leaf and not thing.is_meta:
            return partial(_put_tensor, thing, thing.detach().to("cpu", copy=True), thing.grad)
        case dict():
            return partial(_put_dict, thing, dict(thing))
        case list():
            return partial(_put_list, thing, list(thing))
        case np.ndarray() if thing.flags.writeable:
            return partial(np.copyto, thing, thing.copy())
        case torch.Generator():
            return partial(thing.set_state, thing.get_state())
        case np.random.Generator():
            return partial(setattr, thing.bit_generator, "state", thing.bit_generator.state)
        case np.random.RandomState():
            return partial(thing.set_state, thing.get_state())
        case random.Random():
            return partial(thing.setstate, thing.getstate())
    return None


# Only what changed is written: an expanded tensor or a frozen dict would refuse.


def _put_tensor(tensor: torch.Tensor, saved: torch.Tensor, grad: torch.Tensor | None) -> None:
    with torch.no_grad():
        if tensor.shape != saved.shape:
            tensor.data = saved.to(tensor.device)
        elif tensor.layout != torch.strided or not torch.equal(tensor.cpu(), saved):
            tensor.copy_(saved)
    if tensor.grad is not grad:
        tensor.grad = grad


def _put_dict(live: dict[Any, Any], saved: dict[Any, Any]) -> None:
    if not _same([*live, *live.values()], [*saved, *saved.values()]):
        live.clear()
        for key, value in saved.items():
            live[key] = value


def _put_list(live: list[Any], saved: list[Any]) -> None:
    if not _same(live, saved):
        live[:] = saved


def _same(one: list[Any], other: list[Any]) -> bool:
    return len(one) == len(other) and all(map(is_, one, other))
