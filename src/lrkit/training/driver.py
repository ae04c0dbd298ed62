"""The one mutable part of a scheduler: its position, and the writing of values.

Whatever happens to a run changes the setup, the course or the evidence. `_follow` then asks
`reconcile` what the run follows, and `_write` is the only place that writes it.
"""

from __future__ import annotations

import copy
import inspect
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from enum import Enum
from fractions import Fraction
from typing import Any

from torch.optim.lr_scheduler import LRScheduler

from lrkit.errors import ScheduleError, warn
from lrkit.schedule.base import Schedule
from lrkit.schedule.timeline import Timeline
from lrkit.training import guards
from lrkit.training.course import Course, mark_at, marked
from lrkit.training.hooks import Hooks, Subscription, hooks_of
from lrkit.training.outlets import (
    Advance,
    AttributeOutlet,
    Outlet,
    RateOutlet,
    advance_all,
    give_up,
)
from lrkit.training.plateau import History
from lrkit.training.resume import Evidence, Loaded, Outcome, Setup, reconcile
from lrkit.training.state import SavedTrack, State, schedule_as_json
from lrkit.training.track import RATE, Declared, Track, Values, first_difference, same
from lrkit.training.wrappers import Group, base_rate, has_torch_scheduler, unwrapped


class Turn(Enum):
    """Who decides when the scheduler writes."""

    OWN = "own"
    SEQUENCE = "sequence"  # a SequentialLR, where it is often another scheduler's turn
    WRAPPER = "wrapper"  # a wrapper such as ignite's, which sets the position and asks for rates


class Driver(LRScheduler):
    """The base of `Scheduler`. Adapters use the methods under "For adapters"."""

    _held: list[str] | None = None  # warnings that wait for `_release_warnings`

    def _start(
        self,
        outlets: Sequence[Outlet],
        setup: Setup,
        sizes: Mapping[str, Any],
        guarded: bool,
    ) -> None:
        """Set every attribute. The optimizer is not read, since it may be half unpickled."""
        assert isinstance(outlets[0], RateOutlet)
        self.optimizer, self._rate_outlet = outlets[0].optimizer, outlets[0]
        self._outlets, self._setup, self._sizes = list(outlets), setup, dict(sizes)
        self._course, self._history = Course(), History()
        self._evidence = Evidence()
        self._outcome = Outcome((), self._course)
        self._notes: dict[str, Any] = {}

        self._position = 0
        self._calls = 0  # of step(), on an axis other than updates
        self._counts_updates = setup.run.axis == "updates"
        self._advance: Advance = give_up
        self._turn = Turn.OWN
        self._is_settled = False  # whether training has gone on since the last load
        self._has_trained = False

        self._guarded = self._reports_writers = guarded
        self._guard = guards.Guard(not self._counts_updates and not setup.run.is_timed)
        self._warned: set[str] = set()
        self._hooks: Hooks | None = None
        self._subscription = Subscription()

    @property
    def _rates(self) -> Track:
        return self._outcome.tracks[0]

    @property
    def _schedule(self) -> Schedule:
        return self._setup.values[0].schedule

    @property
    def _updates(self) -> int:
        return self._position if self._counts_updates else self._calls

    @property
    def _factor(self) -> float:
        inferred = self._outcome.factor
        return self._history.factor if inferred is None else inferred

    # Deciding and writing.

    def _follow(
        self,
        setup: Setup | None = None,
        course: Course | None = None,
        evidence: Evidence | None = None,
    ) -> None:
        """Change some inputs of `reconcile`. If that raises, nothing has changed."""
        setup, evidence = setup or self._setup, evidence or self._evidence
        self._outcome = self._reconciled(setup, course or self._course, evidence)
        self._setup, self._course, self._evidence = setup, self._outcome.course, evidence

    def _reconciled(self, setup: Setup, course: Course, evidence: Evidence) -> Outcome:
        """`reconcile`, with its warnings given. A warning that is made an error raises here."""
        outcome = reconcile(setup, course, evidence)
        if self._held is None:
            self._warn(*outcome.warnings)
        return outcome

    def _write(self) -> None:
        """Write the position's values to every outlet."""
        if self._hooks is None:
            self._subscribe()
        self._take_on_groups()
        position = max(self._position, 0)
        for outlet, track in zip(self._outlets, self._outcome.tracks, strict=True):
            outlet.write(track, position, self._factor if track is self._rates else 1.0)
        self._advance = advance_all(self._outlets)

    def _write_if_our_turn(self) -> None:
        if self._turn is Turn.SEQUENCE:
            self._stand_back()
        else:
            self._write()

    def _stand_back(self) -> None:
        """Another scheduler may write the rate before we do again."""
        self._rate_outlet.forget()
        self._advance = give_up

    def _write_after_surprise(self) -> None:
        """`step()` found a new group, or a rate that it did not write."""
        if self._reports_writers and (rates := self._rate_outlet.foreign()):
            self._reports_writers = False
            self._warn(guards.overwritten(*rates))
        self._write()

    def _settle(self) -> None:
        """Training goes on: give the last warnings, and make what was loaded the run's own."""
        if self._is_settled:
            return
        outcome, saved = self._outcome, self._evidence.saved
        self._history = replace(self._history, factor=self._factor)
        self._setup = replace(self._setup, values=tuple(track.declared for track in outcome.tracks))
        self._outcome = Outcome(outcome.tracks, outcome.course)
        if saved is not None:  # keep what a later drive() will ask for
            known = {track.name for track in outcome.tracks}
            rest = {name: each for name, each in saved.tracks.items() if name not in known}
            saved = replace(saved, tracks=rest)
        self._evidence = Evidence(saved=saved)
        self._is_settled = True
        self._warn(*outcome.warnings)
        if self._turn is not Turn.SEQUENCE:
            self._warn(*outcome.late_warnings)

    def _warn(self, *messages: str | None) -> None:
        """Give each of these warnings, unless it was given before."""
        for message in messages:
            if message is None or message in self._warned:
                continue
            if self._held is None:
                warn(message)
                self._warned.add(message)
            else:
                self._held.append(message)

    def _curve_changed(self) -> None:
        """Called after a load, a new length, new bases or a change of course. Adapters override."""

    # Groups that are added during the run.

    def _has_other_groups(self) -> bool:
        return len(self.optimizer.param_groups) != len(self._setup.values[0].names)

    def _regrouped(self) -> Setup:
        """The setup with the groups that the optimizer has now."""
        values = []
        for outlet, declared in zip(self._outlets, self._setup.values, strict=True):
            added = outlet.groups[len(declared.bases) :]
            bases = (*declared.bases, *map(outlet.added_base, added))
            values.append(declared.regrouped(bases, outlet.names()))
        return replace(self._setup, values=tuple(values))

    def _tracks_now(self) -> tuple[Track, ...]:
        """The tracks with any group that was just added. Nothing is changed."""
        if not self._has_other_groups():
            return self._outcome.tracks
        return reconcile(self._regrouped(), self._course, self._evidence).tracks

    def _take_on_groups(self) -> None:
        if self._has_other_groups():
            known = len(self._setup.values[0].names)
            current = self._rate_outlet.written()[0] or 0.0
            added = self.optimizer.param_groups[known:]
            has_bases = all("initial_lr" in group for group in added)
            was_saved = len(self._rates.declared.bases) > known
            self._follow(self._regrouped())
            if self._guarded and not has_bases and not was_saved:
                self._warn(*guards.doubtful_groups(self._rates, known, current))

    # The optimizer's hooks.

    def _subscribe(self) -> None:
        """Listen to the optimizer, in place of any earlier scheduler of it."""
        hooks = self._hooks = hooks_of(self.optimizer)
        if (earlier := hooks.scheduler()) is not None:
            earlier._subscription.cancel()
        hooks.scheduler = weakref.ref(self)
        self._subscription = hooks.subscribe(
            before_step=self._before_update,
            after_update=self._after_update,
            before_load=self._take_on_groups,
            after_load=self._optimizer_loaded,
        )

    def _before_update(self) -> None:
        added = len(self.optimizer.param_groups) - len(self._setup.values[0].names)
        if added <= 0 and self._is_settled and self._has_trained:
            return
        # The rate is not ours under a rate finder, under weight averaging, or for a checkpointer
        # that takes a step at a rate of 0.
        if self._turn is not Turn.OWN or self._rate_outlet.is_taken_over():
            return
        has_changed = self._go_on()
        # DeepSpeed shows the optimizer one group at a time. The next step() sees them all again.
        if added < 0 and has_changed:
            self._advance = give_up
        elif added > 0 or has_changed:
            self._write()

    def _go_on(self) -> bool:
        """An update is about to be made. Return whether that has changed the values to write."""
        tracks, factor, evidence = self._outcome.tracks, self._factor, self._evidence
        if evidence.loaded and evidence.position not in (None, self._position):
            # The loop has caught up with the optimizer by calling step().
            self._follow(evidence=replace(evidence, position=max(self._position, 0)))
        self._settle()
        self._has_trained = True
        return self._outcome.tracks is not tracks or self._factor != factor

    def _after_update(self) -> None:
        hooks, guard, outlet = self._hooks, self._guard, self._rate_outlet
        if not self._guarded or hooks is None or self._turn is Turn.SEQUENCE:
            return
        if outlet.is_taken_over():
            return  # the next step() reports that, if there is one
        rates, position = self._outcome.tracks[0], self._position
        if message := guard.check_pace(self._updates, hooks.may_skip, hooks.in_parts):
            self._warn(message)
        if outlet.is_at_zero():
            self._warn(guard.check_waste(max(position, 0), rates))
        if position + 1 == rates.curve.steps and not any(guards.misspelt_groups(rates.declared)):
            self._warn(*guards.never_added(rates.declared))

    def _optimizer_loaded(self, groups: list[Group]) -> None:
        loaded = self._loaded(groups, self._evidence.loaded)
        if loaded is not None and not self._is_ours(groups):
            # A run in progress that loads its optimizer is going back to better weights, and not
            # to an earlier position, unless it then says so.
            position = None if self._has_trained else max(self._position, 0)
            self._follow(evidence=replace(self._evidence, loaded=loaded, position=position))
            self._is_settled = False
        self._guard.reset()
        self._write_if_our_turn()

    def _is_ours(self, groups: Sequence[Group]) -> bool:
        """Whether a load brought back just what we wrote, as when Accelerate moves the state."""
        loaded = self._loaded(groups)
        if loaded is None or first_difference(loaded.bases, self._rates.declared.bases):
            return False
        position = max(self._position, 0)
        for track in self._outcome.tracks:
            ours = track.values(position, self._factor if track is self._rates else 1.0)
            if first_difference(loaded.values.get(track.name, ()), ours):
                return False
        return True

    def _loaded(self, groups: Sequence[Group], earlier: Loaded | None = None) -> Loaded | None:
        """What these groups hold, if a scheduler has had them. The other groups keep `earlier`."""
        scheduled = {id(group) for group in groups if "initial_lr" in group}
        if not scheduled and self._were_cut(groups):
            scheduled = set(map(id, groups))
        if not scheduled:
            return None
        earlier = earlier or Loaded(bases=(), values={})

        def merged(read: Any, before: Values) -> Values:
            values = [*before, *[None] * (len(self.optimizer.param_groups) - len(before))]
            for index, group in enumerate(self.optimizer.param_groups):
                if id(group) in scheduled:
                    values[index] = read(group)
            return tuple(values)

        values = {
            outlet.name: merged(outlet.held, earlier.values.get(outlet.name, ()))
            for outlet in self._outlets
            if not isinstance(outlet, AttributeOutlet)
        }
        return replace(earlier, bases=merged(_loaded_base, earlier.bases), values=values)

    def _were_cut(self, groups: Sequence[Group]) -> bool:
        """Whether torch's `ReduceLROnPlateau`, which leaves no `initial_lr`, may have cut them."""
        if self._setup.plateau is None or not self._outcome.tracks:
            return False
        loaded = set(map(id, groups))
        pairs = zip(self.optimizer.param_groups, self._rates.peaks(), strict=False)
        rates = ((base_rate(group), peak or 0.0) for group, peak in pairs if id(group) in loaded)
        return any(rate < peak and not same(rate, peak) for rate, peak in rates)

    def _first_evidence(self) -> Evidence:
        """What the optimizer shows of a run that it was in before this scheduler was built."""
        loaded = self._loaded(self.optimizer.param_groups)
        if loaded is None or self._rate_outlet.is_reused():
            return Evidence()
        if has_torch_scheduler(self.optimizer):
            # That one has only just been built, or has finished, or its base is of no interest.
            untouched = not getattr(self.optimizer, "_opt_called", True)
            if untouched or not any(loaded.values[RATE]) or self._schedule._plan.peak:
                return Evidence()
        typed = _typed_rate(self.optimizer, self._setup.values[0].default)
        return Evidence(loaded=replace(loaded, came_first=True, typed_rate=typed), position=0)

    # Moving, saving and loading.

    def _move_to(self, position: int) -> None:
        """Go to a position on purpose, and write its values."""
        if self._evidence.position and not self._outcome.late_warnings and self._held is None:
            self._settle()  # the optimizer was loaded at the position that it belongs to
        if self._evidence.loaded is not None:
            # To seek 0 is to start anew, whatever the optimizer holds.
            self._follow(evidence=replace(self._evidence, position=position or None))
        if (saved := self._evidence.saved) is not None and saved.is_torchs_plateau:
            # It had counted observations, so only now is it known where its rates belong.
            self._follow(evidence=replace(self._evidence, saved=replace(saved, position=position)))
        self._position = position
        self._guard.reset()
        self._write()
        if position and self._held is None and self._evidence.saved is None:
            self._settle()

    def _state(self) -> State:
        tracks, position = self._tracks_now(), max(self._position, 0)
        return State(
            position=self._position,
            updates=self._updates,
            axis=self._setup.run.axis,
            tracks={
                track.name: SavedTrack(
                    track.reference, track.declared.bases, track.values(position)
                )
                for track in tracks
            },
            history=replace(self._history, factor=self._factor),
            first_groups=tracks[0].declared.first_groups,
            steps=tracks[0].curve.steps,
            schedule=schedule_as_json(self._schedule),
            default_lr=tracks[0].declared.default,
            course=self._course,
            notes=self._notes,
        )

    def _restore(self, state: State, setup: Setup) -> None:
        """Take on a state, without reading or writing the optimizer."""
        self._follow(setup, state.course, replace(self._evidence, saved=state))
        self._position, self._calls, self._history = state.position, state.updates, state.history
        self._notes = copy.deepcopy(dict(state.notes))
        self._is_settled = False
        self._guard.reset()

    # For adapters.

    def _hold_warnings(self) -> None:
        """Give no warning until `_release_warnings`. It may be called before the constructor."""
        if self._held is None:
            self._held = []

    def _release_warnings(self) -> None:
        """Give the warnings that were held back, as far as they are still true."""
        held, self._held = self._held or [], None
        self._warn(*held, *self._outcome.warnings)

    def _resize(
        self, *, epochs_done: float | Fraction | None = None, quiet: bool = False, **sizes: Any
    ) -> None:
        """Give the run another length.

        Args:
            epochs_done: How many epochs are finished at this position. Lengths in epochs then
                keep their meaning, though the earlier epochs had another number of updates.
            quiet: Whether to leave out the warning about a jump.
            **sizes: All the keywords of `Scheduler` that give the run's length and units.
        """
        run, course, evidence = Timeline.of(**sizes), self._course, self._evidence
        if epochs_done is not None:
            course = marked(course, mark_at(self._position, epochs_done), run)
        is_same = run == self._setup.run and course == self._course
        if quiet and evidence.saved is not None:
            evidence = replace(evidence, saved=_without_values(evidence.saved))
        elif is_same:
            return
        elif self._is_settled and self._position > 0 and not quiet:
            # The run so far stands in for a checkpoint, so that a jump is noticed in the same way.
            evidence = Evidence(saved=self._state())
            self._is_settled = False
        self._follow(replace(self._setup, run=run), course, evidence)
        self._sizes = {name: size for name, size in sizes.items() if size is not None}
        self._write_if_our_turn()
        self._curve_changed()

    def _set_bases(self, rates: Iterable[float]) -> None:
        """Make these the groups' bases, as when a finder has chosen them. They overrule a load."""
        self._take_on_groups()
        declared, evidence = self._rates.declared, self._evidence
        bases = tuple(map(float, rates))
        if bases != declared.bases[: len(bases)]:
            first = declared.first_groups
            keeps_reference = bases[:first] == declared.bases[:first]
            declared = declared.rebased(bases, declared.reference if keeps_reference else None)
            saved = evidence.saved
            if saved is not None:
                others = {name: each for name, each in saved.tracks.items() if name != RATE}
                saved = replace(saved, tracks=others)
            values = (declared, *self._setup.values[1:])
            self._history = replace(self._history, factor=self._factor)
            self._follow(replace(self._setup, values=values), evidence=Evidence(saved=saved))
        self._write()
        self._curve_changed()

    def _adopt_groups(self) -> None:
        """Schedule any added group now, and not only at the next update."""
        if self._has_other_groups():
            self._write()

    def _overwritten(self) -> list[float] | None:
        """The groups' rates, if someone else has written any of them since we did."""
        if self._rate_outlet.foreign() is None:
            return None
        return [float(group["lr"]) for group in self.optimizer.param_groups]

    @property
    def _observed_at(self) -> int | None:
        """How many updates were finished at the last `observe`."""
        return self._history.observed_at

    def _rates_at(self, track: Track, position: int) -> list[float]:
        values = zip(
            track.values(position, self._factor), self.optimizer.param_groups, strict=False
        )
        return [(value or 0.0) * float(group.get("lr_scale", 1)) for value, group in values]

    def _coming_rates(self) -> Iterator[list[float]]:
        """Each group's rate for the next update, the one after, and so on. Nothing is changed."""
        run, track = self._setup.run, self._tracks_now()[0]
        if run.axis not in run.updates_per:
            raise ScheduleError(
                f"The scheduler counts {run.axis}, so its coming rates depend on how many "
                f"{run.axis} each update takes. Read scheduler.curve instead."
            )
        position, distance = max(self._position, 0), round(1 / run.updates_per[run.axis])
        while True:
            yield self._rates_at(track, position)
            position += distance


def declare(outlet: Outlet, schedule: Schedule, own: Mapping[int | str, Schedule]) -> Declared:
    """What the code says of the value in `outlet`, as that stands now."""
    bases = outlet.first_bases()
    return Declared(
        name=outlet.name,
        schedule=schedule,
        own=own,
        bases=bases,
        names=outlet.names(),
        first_groups=len(bases),
        default=outlet.default(),
    )


def _loaded_base(group: Group) -> float | None:
    # Where OneCycleLR left its `max_lr`, `initial_lr` is its start and no base.
    if "max_lr" in group or "initial_lr" not in group:
        return None
    return base_rate(group)


def _without_values(state: State) -> State:
    return replace(
        state, tracks={name: each._replace(values=()) for name, each in state.tracks.items()}
    )


def _typed_rate(optimizer: Any, default: float | None) -> float | None:
    """The optimizer's default rate, unless that is only the default of its class."""
    parameter = inspect.signature(type(unwrapped(optimizer))).parameters.get("lr")
    if parameter is None or parameter.default == default:
        return None
    return default
