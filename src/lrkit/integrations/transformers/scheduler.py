"""The scheduler that runs inside the Trainer's loop."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from lrkit.integrations.follower import Follower
from lrkit.schedule import units


class TrainerScheduler(Follower):
    """The scheduler that runs inside the Trainer, and reads its count of tokens."""

    _how_to_count = "The Trainer counts only tokens, in the model's main_input_name."
    _progress: Any = None  # the Trainer's state, once training has begun
    _tokens_before = 0  # its count when the last update ended

    def step(
        self, metric: Any = None, *, tokens: int | None = None, samples: int | None = None
    ) -> None:
        """Move on if an update was made.

        Args:
            metric: A validation metric for the plateau rule, which is observed first.
            tokens: The update's tokens, in place of the Trainer's count.
            samples: The update's samples, on all processes.
        """
        if self._counted_axis == units.TOKENS.name and tokens is None and self._progress:
            tokens = self._progress.num_input_tokens_seen - self._tokens_before or None
        super().step(metric, tokens=tokens, samples=samples)

    def _position_in(self, torch_state: Mapping[str, Any]) -> Any:
        counts_evaluations = "num_bad_epochs" in torch_state  # ReduceLROnPlateau
        return None if counts_evaluations else torch_state["last_epoch"]
