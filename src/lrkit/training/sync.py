"""What keeps the ranks on one rate, and brings in what lies outside the code: time and requests.

The ranks *sync* at updates that they have agreed on. Rank 0 reads its clock and the control file,
says when the next sync is, and sends all that to the others. Everything else is worked out from
those numbers, in the same way on every rank.
"""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from typing import Any

from lrkit.errors import ScheduleError
from lrkit.stored.control import POLL_UPDATES, Request, parse
from lrkit.training.arguments import Arguments
from lrkit.training.clock import Clock
from lrkit.training.control_file import ControlFile
from lrkit.training.guards import Alarm
from lrkit.training.ranks import Agreement, Ranks
from lrkit.training.wall_clock import Reading, WallClock
from lrkit.training.warnings import Warnings

# The ranks compare their counts of tokens after 1, 2, 4, ... steps, and then this often.
_COMPARE_COUNTS_EVERY = 512
_SYNCS_PER_DOUBLING = 50
_OWN_MODEL = "If each rank trains a model of its own, pass independent=True."


class Sync:
    """A scheduler's dealings with the other ranks and with its control file.

    Attributes:
        control: The control file, if there is one.
        due: The update after which `run` is next to be called.
    """

    def __init__(
        self, optimizer: Any, arguments: Arguments, clock: Clock, warnings: Warnings
    ) -> None:
        self._ranks = Ranks(optimizer, arguments.independent)
        self._clock, self._warnings, self._is_guarded = clock, warnings, arguments.guards
        self.control = ControlFile(arguments.control, self._ranks) if arguments.control else None
        self._has_run = False
        self._counted_steps = 0
        self.due = math.inf
        self.soon()

    def soon(self) -> None:
        """Sync after the next update."""
        clock = self._clock
        if isinstance(clock, WallClock):
            self.due = clock.next_sync = clock.updates + 1
        elif self.control:
            self.due = clock.updates + 1

    def resumed(self) -> None:
        """The run goes on from a checkpoint."""
        if self.control:
            self.control.resumed()

    def run(self, handled: Container[str]) -> Request | None:
        """Set the clock, and return a request whose identifier is not among `handled`, if any."""
        clock, ranks = self._clock, self._ranks
        if not self._has_run and self._is_guarded and ranks.are_out_of_reach():
            raise ScheduleError(
                "duration= and control= need the ranks to agree, but this job has several "
                "processes and no torch.distributed process group, as under XLA. Give the run its "
                f"length as steps=, and call cool_down() on every rank. {_OWN_MODEL}"
            )
        self._has_run, self.due = True, clock.updates + POLL_UPDATES
        is_alone, reading, content = not ranks.are_several(), None, b""
        if is_alone or ranks.is_first():
            if isinstance(clock, WallClock):
                # With nothing else to hear of, it is enough to keep up with the mean speed.
                most = clock.updates // _SYNCS_PER_DOUBLING if is_alone and not self.control else 0
                reading = clock.reading(is_alone, max(most, POLL_UPDATES))
            if self.control:
                content = self.control.take(handled)
        if not is_alone:
            numbers, content = ranks.from_first(reading or Reading(0, 0, 0, 0), content)
            reading = Reading(*numbers)
        if reading and isinstance(clock, WallClock):
            clock.agree(reading, is_alone)
            self.due = clock.next_sync
            if counted := clock.lacks_time_for():
                self._warnings.once(
                    f"The schedule's first {counted} updates are counted, and at this speed they "
                    "will not be over by the deadline. Shorten them, or write them as a share of "
                    'the duration, such as "5%", or as a time, such as "10 min".'
                )
        return parse(content) if content else None

    def agreed_metric(self, metric: float) -> tuple[float, Alarm | None]:
        """The metric that the plateau rule is to see: for one model, the mean over the ranks."""
        agreement, metrics = self._ranks.compare("metric", metric)
        fix = "Call observe() on every rank, with the mean over the ranks."
        if agreement is Agreement.ONE_MODEL:
            return sum(metrics) / len(metrics), None
        if agreement is Agreement.ABSENT:
            return metric, _differing("metrics", (), fix)
        if agreement is Agreement.OWN_MODELS and self._is_guarded:
            self._warnings.once("ranks", _differing("metrics", metrics, fix).message)
        return metric, None

    def compare_counts(self) -> Alarm | None:
        """After a step with a count: now and then, bring the ranks of one model to one position."""
        steps = self._counted_steps = self._counted_steps + 1
        is_due = not steps & (steps - 1) or not steps % _COMPARE_COUNTS_EVERY
        if not (is_due and self._is_guarded):
            return None
        clock = self._clock
        agreement, positions = self._ranks.compare("count", clock.position)
        if agreement is not Agreement.ONE_MODEL:
            return None
        clock.position = int(max(positions))
        fix = f"Call step({clock.axis}=n) with the sum over all ranks."
        return _differing(f"counts of {clock.axis}", positions, fix)


def _differing(what: str, numbers: Sequence[float], fix: str) -> Alarm:
    seen = f"from {min(numbers):g} to {max(numbers):g}" if numbers else "and some have none"
    message = f"The ranks have different {what}, {seen}, so their rates would drift apart."
    return Alarm("ranks-differ", f"{message} {fix} {_OWN_MODEL}")
