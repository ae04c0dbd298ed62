"""`align`: of the ways in which a log's positions may count, the one that its rows follow."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from lrkit.config import OWN_TOOL, Config
from lrkit.errors import ScheduleError, option
from lrkit.logs.align import fractions
from lrkit.logs.align.alignment import Alignment, StatedRun
from lrkit.logs.align.batches import accumulations
from lrkit.logs.align.by_epoch import seen_by_epoch
from lrkit.logs.align.epochs import stated_steps_per_epoch
from lrkit.logs.diagnose import grade_of
from lrkit.logs.fitting.rows import Grade
from lrkit.logs.log import Log
from lrkit.logs.observation import Observation
from lrkit.logs.reading.conventions import TRAINERS
from lrkit.schedule import units
from lrkit.schedule.base import uses_unit
from lrkit.schedule.timeline import Timeline

NO_FIT = math.inf  # sorts after every `Grade`


def align(log: Log, config: Config | None, stated: StatedRun) -> Alignment:
    """The alignment with which the rows follow the config best, or else the likeliest."""
    if config and not log.habits.trainer:  # then its config tells how the rate is logged
        known = (each.conventions for each in TRAINERS if each.conventions.trainer == config.tool)
        log = replace(log, habits=next(known, log.habits))
    ways = list(_alignments(log, config, stated))
    likeliest = ways[0]
    if config is None or len(ways) == 1:
        return likeliest
    best, best_grade = best_of(ways)
    if best_grade == NO_FIT and likeliest.accumulation.batches > 1:
        # The peak may be wrong, and the way of counting should not become a second finding.
        return next((way for way in ways if grade(way, any_peak=True) == Grade.EXACT), likeliest)
    # A curve on another clock can come near by chance, which must not outweigh what the log shows.
    if best_grade == Grade.NEAR and log.fractional_epochs and fractions.interval_from_warmup(log):
        return likeliest
    return best


def best_of(ways: list[Alignment]) -> tuple[Alignment, float]:
    """The first of the alignments that fit best, and its grade."""
    best, best_grade = ways[0], NO_FIT
    for way in ways:
        if (its_grade := grade(way)) < best_grade:
            best, best_grade = way, its_grade
        if best_grade == Grade.EXACT:
            break
    return best, best_grade


def grade(way: Alignment, any_peak: bool = False) -> float:
    """The `Grade` with which the log's main column fits the schedule, or `NO_FIT`."""
    try:
        main = Observation.of(replace(way.log, other_rates=()), way.rows, intended=way.intended)
        found = grade_of(main, any_peak)
    except ScheduleError:  # the schedule does not fit into a run of this size
        return NO_FIT
    return NO_FIT if found is None else found


def _alignments(log: Log, config: Config | None, stated: StatedRun) -> Iterator[Alignment]:
    """The ways in which the log's positions may count, the likeliest first."""
    if log.fractional_epochs:
        return _of_fractions(log, config, stated._replace(batches_per_update=1))
    if log.unit == "epoch":
        return _of_epochs(log, config, stated)
    return _of_steps(log, config, stated)


def _of_steps(log: Log, config: Config | None, stated: StatedRun) -> Iterator[Alignment]:
    batches = stated.batches_per_update
    if config and batches == 1:
        batches = config.batches_per_update
    if batches > 1:
        way = Alignment.of(log, config, stated._replace(batches_per_update=batches))
        yield from (replace(way, accumulation=each) for each in accumulations(log, batches))
    # A tool that counts batches in its console may count updates in its tables and event files.
    if batches == 1 or (stated.batches_per_update == 1 and config and config.tool != OWN_TOOL):
        yield Alignment.of(log, config, stated)


def _of_fractions(log: Log, config: Config | None, stated: StatedRun) -> Iterator[Alignment]:
    # A length in epochs alone is no run yet: the conversion supplies the updates in one.
    run = Timeline.of(**({} if stated.sizes.keys() == {"epochs"} else stated.sizes))
    size = run.updates_per.get(units.EPOCHS.name)
    steps = run.updates or log.total_steps or (config.steps if config else None)
    epochs = stated.sizes.get("epochs") or log.total_epochs or (config and config.epochs)
    for converted in fractions.conversions(
        log, float(size) if size else None, steps, float(epochs) if epochs else None
    ):
        yield Alignment.of(converted, config, stated)


def _of_epochs(log: Log, config: Config | None, stated: StatedRun) -> Iterator[Alignment]:
    if stated.batches_per_update > 1:
        raise ScheduleError(
            f"{option('batches_per_update')} is for a log whose steps count batches, but this one "
            f"has a row for each epoch. Leave it out, and pass {option('steps_per_epoch')}."
        )
    notes: list[str] = []
    if config and stated.sizes.keys() <= {"epochs"}:
        config, notes = seen_by_epoch(log, config)
    way = Alignment.of(log, config, stated)
    if way.counts_epochs and config and not notes and not uses_unit(config.schedule, units.EPOCHS):
        yield way.noted(
            "The log has a row for each epoch, so the schedule's lengths are taken as epochs. "
            f"If they count updates, pass {option('steps_per_epoch')}."
        )
    else:
        yield way.noted(*notes)
    if way.counts_epochs and not notes and (size := stated_steps_per_epoch(log)):
        sizes = {**stated.sizes, "steps_per_epoch": size}
        way = Alignment.of(log, config, stated._replace(sizes=sizes))
        yield way.noted(f"An epoch is taken from the log: {size:.12g} updates.")
