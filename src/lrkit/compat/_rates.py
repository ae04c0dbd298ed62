"""How a recipe's rates reach the optimizer, and stay there when the optimizer is loaded."""

import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from lrkit.training.cell import Cell
from lrkit.training.wrappers import unwrapped


class RateWriter:
    """Writes a rate to each group. A tensor rate is filled in place, and is the group's own.

    Args:
        optimizer: The optimizer to write to. It may still be half unpickled.
        tensors: The tensors that groups already own, by the group's index.
        from_scheduler: The rates of a scheduler state that was loaded since the last step. They
            overrule an optimizer state that is loaded next, so the order of the loads is free.
        from_optimizer: The rates of an optimizer state that was loaded since the last step.
    """

    def __init__(
        self,
        optimizer: Any,
        tensors: Mapping[int, Tensor] | None = None,
        from_scheduler: list[float] | None = None,
        from_optimizer: list[float] | None = None,
    ) -> None:
        self.optimizer = optimizer
        self.from_scheduler = from_scheduler
        self.from_optimizer = from_optimizer
        self._cells = {
            index: Cell(tensor=tensor, version=-1) for index, tensor in (tensors or {}).items()
        }
        self._subscribe()

    def write(self, rates: Sequence[Any]) -> None:
        """Give each group its rate. This is most of the time that `step()` takes."""
        self.from_scheduler = self.from_optimizer = None
        groups = self.optimizer.param_groups
        for group, rate in zip(groups, rates):  # noqa: B905  # strict= alone costs a tenth of a step
            if self._cells or type(group["lr"]) is not float:
                self._write_tensors(rates)
                return
            group["lr"] = float(rate)

    def write_to_all(self, rate: Any) -> None:
        """Give every group the same rate."""
        self.write([rate] * len(self.optimizer.param_groups))

    def _write_tensors(self, rates: Sequence[Any]) -> None:
        for index, (group, rate) in enumerate(
            zip(self.optimizer.param_groups, rates, strict=False)
        ):
            if index not in self._cells and isinstance(group["lr"], Tensor):
                self._cells[index] = Cell()
            if index in self._cells:
                group["lr"] = self._cells[index].fill(group["lr"], float(rate))
            else:
                group["lr"] = float(rate)

    def forget_loads(self) -> None:
        """The run has moved on from what was loaded."""
        self.from_scheduler = self.from_optimizer = None

    def rates(self) -> list[float]:
        """The rate that each group holds."""
        held = [group["lr"] for group in self.optimizer.param_groups]
        return [self._read(index, rate) for index, rate in enumerate(held)]

    def _read(self, index: int, held: Any) -> float:
        if index in self._cells:
            return self._cells[index].read(held)
        return float(held)

    def to_dict(self) -> dict[str, Any]:
        """The keywords that build this writer again. Pickles hold them."""
        return {
            "tensors": {index: cell.tensor for index, cell in self._cells.items()},
            "from_scheduler": self.from_scheduler,
            "from_optimizer": self.from_optimizer,
        }

    def _subscribe(self) -> None:
        optimizer, writer = unwrapped(self.optimizer), weakref.ref(self)

        def loaded(_: Any) -> None:
            if alive := writer():
                alive._optimizer_loaded()

        if hasattr(optimizer, "_optimizer_load_state_dict_post_hooks"):  # built on torch's base
            optimizer.register_load_state_dict_post_hook(loaded)

    def _optimizer_loaded(self) -> None:
        from_scheduler, from_optimizer = self.from_scheduler, self.rates()
        self.write(from_scheduler or from_optimizer)
        self.from_scheduler, self.from_optimizer = from_scheduler, from_optimizer
