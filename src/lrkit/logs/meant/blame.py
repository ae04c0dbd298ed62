"""Whether a log that does not follow a config may be faulted for that.

What the run saved or printed itself is trusted. A config that merely lies near the log is held
against it only if nothing suggests that it is another run's, since a false alarm costs more than
a run that is not checked.
"""

from __future__ import annotations

from typing import NamedTuple

from lrkit.errors import spelled
from lrkit.logs.meant.candidates import StatedSchedule, Statements
from lrkit.logs.meant.sources import Origin
from lrkit.schedule.presets.decays import linear

# What `TrainingArguments` say if the script passes an optimizer and a scheduler of its own.
_TRAINER_DEFAULT = linear(peak=5e-5)
NO_CONFIG = ("find_config=False", "--no-config")


class Difference(NamedTuple):
    """How a log differs from a config.

    Args:
        is_explained: Whether a known fault of this very schedule gives the log.
        is_only_the_peak: Whether the log has the schedule's shape.
        has_same_peak: Whether its highest rate is the schedule's.
    """

    is_explained: bool
    is_only_the_peak: bool
    has_same_peak: bool


def doubt(candidate: StatedSchedule, found: Statements, difference: Difference) -> str | None:
    """Why the config may not be what the run was meant to follow. None if it surely is."""
    source, config = candidate.source, candidate.config
    is_foreign = not difference.is_explained
    if config.schedule == _TRAINER_DEFAULT and (is_foreign or difference.is_only_the_peak):
        return (
            "Those are the Trainer's defaults, so the script may have passed an optimizer. Give "
            "the schedule that was meant."
        )
    # The tool's own dump is complete. A partial one may be from a script that mimics the tool.
    is_partial = any(config.defaults.values()) or (source.is_command_line and config.defaults)
    if source.path is None and is_partial and is_foreign:
        return "The script may have defaults of its own. Give the schedule that was meant."
    if candidate.is_own:
        return None
    signs_of_another_run = (
        len(found.candidates) > 1,
        source.path is None or source.origin is Origin.CHECKPOINT,
        source.path and found.surroundings.is_shared(source.path),
        len({config.steps, found.total_steps} - {None}) > 1,
        is_foreign and not difference.has_same_peak,
    )
    if not any(signs_of_another_run):
        return None
    return (
        "That may be another run's config. If it is this run's, give it as the schedule; if not, "
        f"pass {spelled(*NO_CONFIG)}."
    )
