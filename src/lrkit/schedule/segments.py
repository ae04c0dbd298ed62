"""What a curve does from one boundary to the next. The names of phases are made from this."""

from enum import Enum
from typing import NamedTuple


class Trend(Enum):
    """How a formula moves the value. Each member's value is its word in a phase's name."""

    RISE = "rise"
    DECAY = "decay"
    STAIRCASE = "staircase"
    CYCLES = "cycles"
    CUSTOM = "custom"


class Motion(NamedTuple):
    """One formula's trend and, for a rise or a decay, the name of its shape."""

    trend: Trend
    shape: str = ""


class Segment(NamedTuple):
    """The positions from `start` up to the next segment's start.

    A hold has no motions. A product or a sum of two schedules can have several at once.
    """

    start: float
    motions: tuple[Motion, ...] = ()

    @property
    def trends(self) -> set[Trend]:
        return {motion.trend for motion in self.motions}

    @property
    def name(self) -> str:
        """Such as "hold", "cosine decay" or "power-law decay and linear rise"."""
        names = [f"{shape} {trend.value}".strip() for trend, shape in self.motions]
        return " and ".join(names) or "hold"


def distinct(segments: list[Segment]) -> list[Segment]:
    """Of segments that start at the same position, only the last one, which is the one in force."""
    return list({segment.start: segment for segment in segments}.values())
