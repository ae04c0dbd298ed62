"""How the processes of one job agree: rank 0 decides, and tells the others."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist


def are_several() -> bool:
    """Whether this process is one of several in a process group."""
    return dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1


def is_first() -> bool:
    """Whether this process decides."""
    return not are_several() or dist.get_rank() == 0


def from_first(numbers: Sequence[int], content: bytes, optimizer: Any) -> tuple[list[int], bytes]:
    """Rank 0's `numbers` and `content`. Every rank must call this, with as many numbers.

    It is one broadcast, and a second one if there is any content.
    """
    device = _device(optimizer)
    header = torch.tensor([*numbers, len(content)], dtype=torch.int64, device=device)
    dist.broadcast(header, src=0)
    *numbers, size = header.tolist()
    if not size:
        return numbers, b""
    if not is_first():
        content = bytes(size)
    body = torch.frombuffer(bytearray(content), dtype=torch.uint8).to(device)
    dist.broadcast(body, src=0)
    return numbers, bytes(body.tolist())


def _device(optimizer: Any) -> torch.device:
    """The CPU if the backend can send from there, or else this rank's accelerator."""
    kinds = [pair.partition(":")[0] for pair in dist.get_backend_config().split(",")]
    if "cpu" in kinds:
        return torch.device("cpu")
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if parameter.device.type in kinds:
                return parameter.device  # type: ignore[no-any-return]
    return torch.device(kinds[0])
