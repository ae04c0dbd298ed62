"""`Adapter`, which states a trainer's facts, and `TrainerScheduler`, which follows them.

To add a trainer, subclass `Adapter` and write `progress`. Hand the trainer a
`TrainerScheduler(optimizer, schedule, options, adapter)`. Call its `sync` when an update is due,
and not for a batch that only accumulates; and call its `step` after the optimizer's.
"""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import Any

from lrkit.errors import MissingArgument, ScheduleError
from lrkit.integrations.length import TOLERANCE, LengthTracker, Progress
from lrkit.integrations.options import StatedLength
from lrkit.integrations.recorder import Destination, RecordWriter
from lrkit.integrations.state import AdapterState, read_state
from lrkit.integrations.trainer_guards import TrainerGuards
from lrkit.legacy import adapters as old_pickles
from lrkit.schedule import units
from lrkit.schedule.base import resolve
from lrkit.stored.record import LateFault, Record, continued, to_data
from lrkit.training.scheduler import Scheduler
from lrkit.training.updates import Seen, UpdateDetector

_STAND_IN = Progress(max_epochs=Fraction(1000), epoch_size=Fraction(1000))
_MOST_STAGES = 100  # a loader that grows makes one in every epoch
_EARLY, _LAYOUT_INTERVAL = 100, 8  # in updates


class Adapter:
    """The facts of one trainer's loop, for one optimizer. By itself it stands for no trainer.

    Attributes:
        name: The trainer's name, for the run record.
        how_to_count: How a user counts tokens or samples there, for a message.
    """

    name = ""
    how_to_count = "Call step({axis}=n), with n of all processes."
    _scheduler: Any = None

    @property
    def scheduler(self) -> TrainerScheduler:
        """The one that asks. It is held weakly, so that one which a trainer drops falls silent."""
        scheduler: TrainerScheduler = self._scheduler()
        return scheduler

    def progress(self) -> Progress:
        """Where the loop is, just before an update."""
        return Progress()

    def planned(self) -> Progress:
        """The same as the scheduler is built, if it is known by then. `sync` replaces it."""
        return _STAND_IN

    def is_training(self) -> bool:
        """Whether the updates are those of the run, and not of a finder's trial."""
        return bool(self.name)

    def judge(self, seen: Seen) -> Seen:
        """What a call of `step()` stands for, given what the optimizer was `seen` to do."""
        if seen is Seen.UPDATE or seen is Seen.SKIP:
            return seen
        scheduler = self.scheduler
        if seen is Seen.UNKNOWN and (scheduler.detector.may_be_captured() or not self.name):
            return Seen.UPDATE
        return Seen.SKIP if scheduler.is_update_due else Seen.NOTHING

    def position_in(self, torch_state: Mapping[str, Any]) -> int | None:
        """The updates behind a state of one of torch's schedulers, or None if it does not tell."""
        counts_evaluations = "num_bad_epochs" in torch_state  # ReduceLROnPlateau
        return None if counts_evaluations else torch_state["last_epoch"]

    def destinations(self) -> Sequence[Destination]:
        """Where the run record goes. It goes nowhere on all ranks but the first."""
        return []

    def log_layout(self) -> dict[str, Any]:
        """The fields of the run record that say how the log's rows relate to updates."""
        return {}

    def schedulers(self) -> list[TrainerScheduler]:
        """Those of all the trainer's optimizers, in its order."""
        return [self.scheduler]

    def counted_tokens(self) -> int | None:
        """The tokens of the update that was just made, if the trainer counts them."""
        return None

    def mean_of_ranks(self, metric: Any) -> Any:
        """What `observe` makes of this rank's metric."""
        return metric

    def is_length_certain(self) -> bool:
        """Whether the trainer is sure to make the updates that its limits promise."""
        return False

    def after_load(self) -> None:
        """Called when the scheduler has loaded a state. The next `sync` takes it up."""
        if not self.name:  # there will be none
            self.scheduler.start()

    def stop(self) -> None:
        """Called after an update with which the schedules have ended the run."""


class TrainerScheduler(Scheduler):
    """A `Scheduler` inside a trainer. It moves once per real update, and follows the run's length.

    Args:
        optimizer: The optimizer to schedule.
        schedule: As `Scheduler` takes it.
        given: The user's keywords for `Scheduler`.
        adapter: The trainer's facts.

    Attributes:
        stored: What is saved with the state.
        is_placed: Whether a state or `seek` has given it its position.
    """

    waits_for_trainer = True
    # With this mark Accelerate saves it like any scheduler, but leaves off the wrapper that
    # would step it once per process.
    _is_accelerate_prepared = True

    def __init__(
        self, optimizer: Any, schedule: Any, given: Mapping[str, Any], adapter: Adapter
    ) -> None:
        self._set_up(given, adapter, AdapterState())
        guess = LengthTracker.first(self._stated_length.overrule(adapter.planned()))
        super().__init__(optimizer, schedule, **{**given, **self._stated_length.sizes(guess)})
        self._detector: UpdateDetector | None = UpdateDetector(optimizer)

    def _set_up(self, given: Mapping[str, Any], adapter: Adapter, stored: AdapterState) -> None:
        self.given, self.adapter, self.stored = dict(given), adapter, stored
        adapter._scheduler = weakref.ref(self)
        self.is_placed = self.has_started = False
        self._stated_length = StatedLength(given)
        self._counts: dict[str, int] = {}  # of the coming update
        self._synced_at: int | None = None
        self._unplaced_updates = 0  # those that the trainer has made, where no position follows
        self._trainer_guards, self._recorder = TrainerGuards(weakref.proxy(self)), RecordWriter()
        self._record_revision = 0
        self._detector = None

    # Following the loop.

    def sync(self, is_before_update: bool = True) -> None:
        """Take the trainer's facts: correct the length, and record it.

        Args:
            is_before_update: False where no update may follow. The pace is then not measured.
        """
        stored, earlier = self.stored, self.stored.tracker
        self._synced_at = stored.attempts if is_before_update else None
        if not self.adapter.is_training():
            return
        if self._unplaced_updates and not self.is_placed:
            self._refuse_to_start_anew()
        facts = self.adapter.progress()
        progress = self._stated_length.overrule(facts)
        tracker = earlier or LengthTracker.first(progress, stored.attempts)
        if is_before_update or progress.settings != tracker.last.settings:
            tracker = tracker.after(progress, stored.attempts)
        stored.tracker = tracker
        if is_first := not self.has_started:
            self._start_with(tracker, earlier)
        elif earlier is not None:
            self._change_length(tracker, earlier)
        if self.ends_the_run:
            self._trainer_guards.check_room(tracker.length_under(facts))
        elif (is_first or self.finished) and self.adapter.is_length_certain():
            self._trainer_guards.check_overrun(tracker.length_under(facts))
        # A change of the curve is recorded as it happens. This is for a change of the log's layout.
        if is_first or stored.attempts < _EARLY or not stored.attempts % _LAYOUT_INTERVAL:
            self.write_record()

    def _start_with(self, tracker: LengthTracker, saved: LengthTracker | None) -> None:
        """Replace the length that was guessed, before any checkpoint had been loaded."""
        if saved is None:
            self._take_length(tracker, spread=False)
        else:
            with suppress(MissingArgument):  # an edited schedule may need what that run lacked
                self.set_length(self._sizes_of(saved))
            self._change_length(tracker, saved)
        self.start()
        self.has_started = True
        self.curve_changed()

    def _change_length(self, tracker: LengthTracker, earlier: LengthTracker) -> None:
        old, new = earlier.length, tracker.length
        if (old, earlier.epoch_size) == (new, tracker.epoch_size):
            return
        spread, is_correction = tracker.keeps_curve_of(earlier), tracker.corrects(earlier)
        self._take_length(tracker, spread, is_correction)
        if not ((spread or is_correction) and self.has_started and old and new):
            return
        was_off = abs(self.updates / old - self.updates / new) > TOLERANCE
        if was_off and self.needs_length:
            self.warn_once("length", self._length_was_wrong(tracker, spread))

    def _length_was_wrong(self, tracker: LengthTracker, spread: bool) -> str:
        schedulers = self.adapter.schedulers()
        subject = f"Optimizer {schedulers.index(self)}" if len(schedulers) > 1 else "The run"
        size, promised = tracker.epoch_size, tracker.last.epoch_size
        found, fix = f"is now set to make {tracker.length} updates", f"steps={tracker.length}"
        if size and promised and size != promised and tracker.last.max_epochs:
            found = f"makes {float(size):.6g} updates in an epoch, and so {tracker.length} in all"
            fix = f"steps_per_epoch={float(size):.6g}"
        outcome = f"From update {self.updates} it follows the curve of that length."
        if spread:
            outcome = "The rest of the curve is spread over the updates that are left."
        return (
            f"{subject} {found}. {outcome} To follow the curve as it is written from the start, "
            f"pass {fix}."
        )

    def _take_length(
        self, tracker: LengthTracker, spread: bool, is_correction: bool = False
    ) -> None:
        epochs_done = None
        if self.updates and tracker.epoch_size:
            epochs_done = tracker.epochs_done(self.updates)  # a skipped update takes no value
        self.set_length(
            self._sizes_of(tracker),
            epochs_done=epochs_done,
            spread=spread,
            is_correction=is_correction,
        )

    def _sizes_of(self, tracker: LengthTracker) -> dict[str, Any]:
        sizes = self._stated_length.sizes(tracker)
        if (
            self.has_started
            and self.timeline.total
            and not sizes.keys() & set(units.LENGTH_KEYWORDS)
        ):
            sizes["steps"] = int(self.timeline.total)  # a curve cannot lose its length
        return sizes

    @property
    def is_update_due(self) -> bool:
        """Whether `sync` has announced an update that is not counted yet."""
        return self._synced_at == self.stored.attempts

    @property
    def needs_length(self) -> bool:
        """Whether the rate's curve depends on the run's length."""
        try:
            resolve(self.schedule, replace(self.timeline, total=None), 1.0, "lr")
        except ScheduleError as error:
            return isinstance(error, MissingArgument)
        return False

    @property
    def detector(self) -> UpdateDetector:
        """It sees what the optimizer has done since the last `step`."""
        if self._detector is None:  # an unpickled optimizer may be complete only later
            self._detector = UpdateDetector(self.optimizer)
        return self._detector

    def step(
        self, metric: Any = None, *, tokens: int | None = None, samples: int | None = None
    ) -> None:
        """Move on if an update was made.

        Args:
            metric: A validation metric for the plateau rule, which is observed first.
            tokens: The tokens since the last call, on all processes. They add up until the update.
            samples: The samples since the last call, likewise.
        """
        if metric is not None:
            self.observe(metric)
        if tokens is None and "tokens" in self.given:
            tokens = self.adapter.counted_tokens()
        if tokens is not None:
            self._add_count("tokens", tokens)
        if samples is not None:
            self._add_count("samples", samples)
        seen = self.adapter.judge(self.detector.take())
        if seen is Seen.UPDATE:
            if not self._counts:
                self._check_counts()
            super().step(**self._count_attempt(is_skipped=False))
            if self.ends_the_run and have_finished(self.adapter.schedulers()):
                self.adapter.stop()
        elif seen is Seen.SKIP:
            self.skip()

    def _add_count(self, unit: str, amount: int) -> None:
        self._counts[unit] = self._counts.get(unit, 0) + units.whole(unit, amount, least=0)

    def skip(self) -> None:
        """Count an update that a `GradScaler` has skipped. It takes no value of the curve."""
        self._count_attempt(is_skipped=True)

    def _count_attempt(self, is_skipped: bool) -> dict[str, int]:
        """Returns its tokens and samples."""
        if not self.is_update_due:  # no hook has announced it
            self.sync()
        self.stored.attempts += 1
        self._trainer_guards.after_attempt(is_skipped)
        counts, self._counts = self._counts, {}
        return counts

    def _check_counts(self) -> None:
        for axis in ("tokens", "samples"):
            if axis in self.given and f"{axis}_per_step" not in self.given:
                raise ScheduleError(
                    f"The run counts {axis}, but none were counted for this update. "
                    f"{self.adapter.how_to_count.format(axis=axis)} "
                    f"If every update has as many, pass {axis}_per_step= instead."
                )

    def observe(self, metric: Any) -> None:
        """Give the plateau rule a metric. Call it on all processes.

        Args:
            metric: This process's value. The rule sees the mean over the processes.
        """
        super().observe(self.adapter.mean_of_ranks(metric))

    @property
    def ends_the_run(self) -> bool:
        """Whether the trainer is to stop where the schedule does, and not only at its own limit."""
        return "duration" in self.given or "control" in self.given or self.has_changed_course

    def request_arrived(self, request: Any) -> None:
        """Have all schedulers of one control file change course now, and end together."""
        alike = [
            each for each in self.adapter.schedulers() if each.control_path == self.control_path
        ]
        for each, share in zip(alike, _shares(alike), strict=True):
            if each is self or (share < 1 and each.detector.peek() is not Seen.UPDATE):
                each.carry_out(request, share)
            else:
                each.poll_soon()  # its turn comes at once

    # The run record.

    def curve_changed(self) -> None:
        """Keep the new stage, and record it."""
        if self.has_started:
            self.stored.stages = continued(self.stored.stages, self.stage())[-_MOST_STAGES:]
            self._record_revision += 1
            self.write_record()

    def write_record(self, again: bool = False) -> None:
        """Write the record of all optimizers, if it has changed or is wanted `again`."""
        schedulers = self.adapter.schedulers() or [self]
        layout, recorder = self.adapter.log_layout(), schedulers[0]._recorder
        revision = [layout, *(each._record_revision for each in schedulers)]
        if again or revision != recorder.revision:
            faults = [fault for each in schedulers for fault in each.faults]
            record = Record(
                trainer=self.adapter.name,
                optimizers=[each.stored.stages or [each.stage()] for each in schedulers],
                faults=[LateFault(each.update, each.message, each.code) for each in faults],
                **layout,
            )
            recorder.write(record, revision, self.adapter.destinations())

    # Placing, saving and loading.

    def join(self, updates: int, tokens: int = 0) -> None:
        """Go to where the trainer is, if it goes on with a run that left no position for us.

        Args:
            updates: The trainer's count of them, with the skipped ones.
            tokens: Its count of tokens, if it has one.
        """
        self.detector.reset()  # loading has written the weights
        if self.is_placed:
            return
        run = self.timeline
        if not updates or run.axis in run.updates_per:
            self.seek(round(updates / run.updates_per.get(run.axis, 1)))
        elif tokens and run.axis == units.TOKENS.name:
            self.seek(tokens)
        else:
            self._unplaced_updates = updates  # a callback may still seek
        self.stored.attempts = updates

    def _refuse_to_start_anew(self) -> None:
        axis = self.timeline.axis
        raise ScheduleError(
            f"The run goes on after {self._unplaced_updates} updates, but no state says how "
            f"many {axis} they took. Call the scheduler's seek({axis}) as training begins."
        )

    def seek(self, position: Any) -> None:
        """Go to any position, and write its values.

        Args:
            position: The updates that are done; on another axis, the tokens, samples or seconds.
        """
        super().seek(position)
        self.is_placed = True
        if self.stored.tracker is None:
            self.stored.attempts = max(self.stored.attempts, self.updates)

    def state_dict(self) -> dict[str, Any]:
        """The position, the bases and the run's history, as a flat dict of builtin values."""
        self._store()
        return super().state_dict()

    def _store(self) -> None:
        self.stored.is_behind = self.is_update_due and self.detector.peek() is Seen.UPDATE
        self.adapter_state.clear()
        self.adapter_state.update(to_data(self.stored))

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from a state of lrkit, or of the scheduler that the run had before lrkit.

        Args:
            state_dict: What that scheduler's `state_dict()` returned.
        """
        position: int | None = 0
        if isinstance(state_dict, Mapping) and "last_epoch" in state_dict:
            position = self.adapter.position_in(state_dict)
            state_dict = {**state_dict, "last_epoch": position or 0}
        had_started, self.has_started = self.has_started, False
        try:
            super().load_state_dict(state_dict)
        except ScheduleError:
            self.has_started = had_started
            raise
        schedulers = self.adapter.schedulers()
        index = schedulers.index(self) if self in schedulers else 0
        self.stored = read_state(self.adapter_state, self.updates, index)
        self.is_placed, self._synced_at = position is not None, None
        self._counts.clear()
        self.detector.reset()
        run = self.timeline
        if self.stored.is_behind and not run.is_timed and run.axis in run.updates_per:
            self.seek(self.position + round(1 / run.updates_per[run.axis]))
            self.stored.attempts += 1
        self.adapter.after_load()

    def __getstate__(self) -> dict[str, Any]:
        # The trainer stays behind, and with it all that was known of its loop.
        self._store()
        pickled = super().__getstate__()
        left_behind = vars(_BLANK).keys() - {"given"}
        return {name: value for name, value in pickled.items() if name not in left_behind}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        pickled = old_pickles.converted(pickled)
        self._set_up(pickled["given"], Adapter(), AdapterState())
        super().__setstate__(pickled)
        self.stored = read_state(self.adapter_state, self.updates, 0)


_BLANK = TrainerScheduler.__new__(TrainerScheduler)
_BLANK._set_up({}, Adapter(), AdapterState())


def have_finished(schedulers: Sequence[TrainerScheduler]) -> bool:
    """Whether the schedules end the run here. One whose optimizer has yet to start has no say."""
    deciding = [each for each in schedulers if each.ends_the_run and each.updates]
    return bool(deciding) and all(each.finished for each in deciding)


def _shares(schedulers: Sequence[TrainerScheduler]) -> list[Fraction]:
    """Each one's updates for every update of the one that makes the most."""
    trackers = [each.stored.tracker for each in schedulers]
    speeds = [each.epoch_size for each in trackers if each and each.epoch_size]
    if len(speeds) < len(schedulers):
        most = max(each.updates for each in schedulers)
        # The one whose turn comes later in the batch is one update behind.
        counts = [most if most - each.updates <= 1 else each.updates for each in schedulers]
        speeds = [Fraction(max(count, 1)) for count in counts]
    return [speed / max(speeds) for speed in speeds]
