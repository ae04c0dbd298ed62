"""`RateColumn`: one column of rates, as a rule sees it that needs no schedule."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from lrkit.logs.fitting import patterns
from lrkit.logs.fitting.rows import Rows, without_negative
from lrkit.logs.observation import Observation
from lrkit.logs.presets.fit import RunLength
from lrkit.logs.presets.search import Found, preset_of


@dataclass(frozen=True)
class RateColumn:
    """The main column of an observation.

    Attributes:
        observation: All that is known of the run. Its `rows` are the column as it was logged.
        may_fit: Whether a preset may be looked for, which takes far longer than any rule.
    """

    observation: Observation
    may_fit: bool = True

    @cached_property
    def rows(self) -> Rows:
        """The rows that show the curve: without negative rates and lone odd rows."""
        rows = self._not_negative
        spikes = patterns.spikes(rows)
        spikes[0] = spikes[0] and rows.rates[0] > rows.rates[1]  # a low first row is a warmup
        return rows[~spikes] if spikes.any() else rows

    @cached_property
    def length(self) -> RunLength:
        return RunLength.of(self._not_negative, self.observation.length, self.observation.epoch)

    @cached_property
    def preset(self) -> Found | None:
        """The preset that the rows follow. None is looked for where a curve is intended."""
        if self.observation.intended or not self.may_fit:
            return None
        return preset_of(self._not_negative, self.length)

    @cached_property
    def _not_negative(self) -> Rows:
        return without_negative(self.observation.rows)
