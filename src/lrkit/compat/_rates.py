"""How a recipe's rates reach the optimizer, and stay there when the optimizer is loaded."""

from collections.abc import Hashable, Sequence
from typing import Any

from torch import Tensor

from lrkit.training.cell import Cell, tensor_for
from lrkit.training.hooks import hooks_of
from lrkit.training.wrappers import Group


class RateWriter:
    """Writes a rate to each group. A tensor rate is filled in place, and is the group's own.

    Args:
        optimizer: The optimizer to write to.
        owns_tensors: Whether the groups' tensors are theirs already, as after unpickling.
        from_scheduler: The rates of a scheduler state that was loaded since the last step. They
            overrule an optimizer state that is loaded next, so the order of the loads is free.
        from_optimizer: The rates of an optimizer state that was loaded since the last step.
    """

    def __init__(
        self,
        optimizer: Any,
        owns_tensors: bool = False,
        from_scheduler: list[float] | None = None,
        from_optimizer: list[float] | None = None,
    ) -> None:
        self.optimizer = optimizer
        self.from_scheduler = from_scheduler
        self.from_optimizer = from_optimizer
        self._cells: dict[int, Cell] = {}  # by the group's index, for tensor rates only
        # A trial copy writes to a plain namespace, which has no hash and needs no hooks.
        self._is_real = isinstance(optimizer, Hashable)
        if self._is_real:
            hooks_of(optimizer).subscribe(after_load=self._optimizer_loaded)
            for index in range(len(optimizer.param_groups)):
                if (tensor := tensor_for(optimizer, index, in_place=owns_tensors)) is not None:
                    self._cells[index] = _unwritten(tensor)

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
        pairs = zip(self.optimizer.param_groups, rates, strict=False)
        for index, (group, rate) in enumerate(pairs):
            cell = self._cells.get(index)
            if cell is None and self._is_real and isinstance(group["lr"], Tensor):
                cell = self._cells[index] = Cell(tensor=tensor_for(self.optimizer, index))
            if cell is None:
                group["lr"] = float(rate)
            else:
                group["lr"] = cell.fill(group["lr"], float(rate))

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
            "owns_tensors": True,
            "from_scheduler": self.from_scheduler,
            "from_optimizer": self.from_optimizer,
        }

    def _optimizer_loaded(self, groups: list[Group]) -> None:
        from_scheduler, from_optimizer = self.from_scheduler, self.rates()
        self.write(from_scheduler or from_optimizer)
        self.from_scheduler, self.from_optimizer = from_scheduler, from_optimizer


def _unwritten(tensor: Tensor) -> Cell:
    """A cell that knows no value yet: no tensor has a version below 0."""
    return Cell(tensor=tensor, version=-1)
