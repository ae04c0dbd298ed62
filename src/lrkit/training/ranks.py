"""How the processes of one job agree.

Clocks and files differ between ranks, so rank 0 reads them and *broadcasts*. Metrics and counts
should not differ, so they are only *compared*, through the process group's store. That starts no
collective, so a rank that takes no part holds the others up once, and never for good.
"""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from enum import Enum
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from lrkit.training.hooks import hooks_of

WAIT = timedelta(seconds=20)  # for the other ranks' numbers

# How many numbers this process has posted on each topic. All ranks post them in the same order.
_POSTED: Counter[str] = Counter()


class Agreement(Enum):
    SAME = "same"  # or there is nobody to compare with, or no answer yet
    ONE_MODEL = "one model"  # the numbers differ, though the ranks train one model
    OWN_MODELS = "own models"  # the numbers differ, and so do the weights
    ABSENT = "absent"  # some rank has never given the number before this one


class Compared(NamedTuple):
    """How one number compares between the ranks, and each rank's if they all gave one."""

    agreement: Agreement
    numbers: Sequence[float] = ()


class Ranks:
    """The processes that one scheduler has to agree with.

    Args:
        optimizer: The scheduler's optimizer.
        independent: Whether this process trains a model of its own, and so agrees with nobody.
    """

    def __init__(self, optimizer: Any, independent: bool = False) -> None:
        self._optimizer, self._independent = optimizer, independent
        self._compares = True
        self._posted: dict[str, list[str]] = {}  # this rank's latest keys, by topic
        self._unanswered: list[str] = []

    def are_several(self) -> bool:
        """Whether this process is one of several in a process group."""
        return not self._independent and _has_group() and dist.get_world_size() > 1

    def is_first(self) -> bool:
        """Whether this process decides."""
        return not self.are_several() or dist.get_rank() == 0

    def are_out_of_reach(self) -> bool:
        """Whether there are other processes, but no process group to reach them by."""
        if self._independent or _has_group():
            return False
        xla = sys.modules.get("torch_xla.runtime")
        if xla and any(each.device.type == "xla" for each in self._weights()):
            return bool(xla.world_size() > 1)
        size = os.environ.get("WORLD_SIZE", "")
        return size.isdigit() and int(size) > 1

    def from_first(self, numbers: Sequence[int], content: bytes) -> tuple[list[int], bytes]:
        """Rank 0's `numbers` and `content`. Every rank must call this, with as many numbers.

        It is one broadcast, and a second one if there is any content.
        """
        device = self._device()
        header = torch.tensor([*numbers, len(content)], dtype=torch.int64, device=device)
        dist.broadcast(header, src=0)
        *numbers, size = header.tolist()
        if not size:
            return numbers, b""
        if not self.is_first():
            content = bytes(size)
        body = torch.frombuffer(bytearray(content), dtype=torch.uint8).to(device)
        dist.broadcast(body, src=0)
        return numbers, bytes(body.tolist())

    def compare(self, topic: str, number: float) -> Compared:
        """Compare a number with the other ranks'. Ranks with models of their own stop comparing."""
        if not (self._compares and self.are_several()):
            return Compared(Agreement.SAME)
        if self._unanswered and not _store().check(self._unanswered):
            self._compares = False
            return Compared(Agreement.ABSENT)
        texts = self._gather(topic, repr(float(number)))
        if len(set(texts)) <= 1:
            return Compared(Agreement.SAME)
        self._compares = len(set(self._gather("weights", self._fingerprint()))) <= 1
        agreement = Agreement.ONE_MODEL if self._compares else Agreement.OWN_MODELS
        return Compared(agreement, [float(text) for text in texts])

    def _gather(self, topic: str, text: str) -> list[str]:
        """Every rank's text, or none if some rank does not give one in time."""
        _POSTED[topic] += 1
        # The launcher's store outlives a restart of the workers.
        prefix = f"lrkit/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/{topic}/{_POSTED[topic]}"
        keys, store = [f"{prefix}/{rank}" for rank in range(dist.get_world_size())], _store()
        store.set(keys[dist.get_rank()], text)
        posted = self._posted.setdefault(topic, [])
        posted.append(keys[dist.get_rank()])
        try:
            store.wait(keys, WAIT)
        except RuntimeError:
            self._unanswered = keys
            return []
        self._unanswered = []
        while len(posted) > 1:  # all ranks have come this far, so they have read the older ones
            with suppress(RuntimeError):  # not every store can delete
                store.delete_key(posted.pop(0))
        return [store.get(key).decode() for key in keys]

    def _fingerprint(self) -> str:
        """A text that is the same on all ranks if they train one model, whole or in shards."""
        weights = [each for each in self._weights() if each.requires_grad] or self._weights()
        marks = ("device_mesh", "_is_flat_param", "_fsdp_flattened")  # FSDP2's and FSDP's
        is_sharded = any(hasattr(each, mark) for each in weights for mark in marks)
        if is_sharded or hooks_of(self._optimizer).in_parts:
            return "shards"
        return repr([each.detach().float().sum().item() for each in (*weights[:1], *weights[-1:])])

    def _weights(self) -> list[torch.Tensor]:
        return [each for group in self._optimizer.param_groups for each in group["params"]]

    def _device(self) -> torch.device:
        """The CPU if the backend can send from there, or else this rank's accelerator."""
        kinds = [pair.partition(":")[0] for pair in dist.get_backend_config().split(",")]
        if "cpu" in kinds:
            return torch.device("cpu")
        devices = (each.device for each in self._weights() if each.device.type in kinds)
        return next(devices, torch.device(kinds[0]))


def _has_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def _store() -> Any:
    return dist.distributed_c10d._get_default_store()
