"""The warnings about a run in progress: a wrong pace, another writer, a rate that stays at 0."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from torch import Tensor

from lrkit.errors import shown, suggestion
from lrkit.schedule.timeline import Timeline
from lrkit.training.course import last_boundary
from lrkit.training.pace import IDLE_UPDATES, Pace, PaceFault, PaceKind
from lrkit.training.track import Declared, Track, same
from lrkit.training.wrappers import Group

# On an axis of tokens or samples one step may stand for a whole rollout of updates.
IDLE_UPDATES_WITH_COUNTS = 1000
# Loops often overrun by a few updates, or finish their epoch. Past the end, we wait for as many
# updates as the run was long, within these limits.
LEAST_OVERRUN, MOST_OVERRUN = 20, 100
# How alike two names must be, from 0 to 1, for one to be taken as the other's misspelling.
_ALIKE = 0.8
# Lightning unfreezes layers at this share of the current rate, and many scripts do likewise.
_USUAL_SHARE = 0.1

_OFF = "If this is meant, pass guards=False."


class Fault(NamedTuple):
    """A fault that showed too late to stop the run: its code, its update and its message."""

    code: str
    update: int
    message: str


class Guard:
    """Watches the updates, and gives the text of a warning at most once.

    Args:
        takes_counts: Whether `step()` may be given tokens or samples.
    """

    def __init__(self, takes_counts: bool) -> None:
        self._pace = Pace(IDLE_UPDATES_WITH_COUNTS if takes_counts else IDLE_UPDATES)
        self.one_step_per_update = True  # False once the user passes counts, in any rhythm
        self._has_warned = False
        self.reset()

    def reset(self) -> None:
        """Forget what was seen, because the position was moved on purpose."""
        self._pace.reset()
        self._wasted = 0

    def check_pace(self, steps: int, may_skip: bool, in_parts: bool) -> str | None:
        """Note an update that was made after `steps` calls of `step()`."""
        if self._has_warned or not self.one_step_per_update:
            return None
        fault = self._pace.update(steps, may_skip=may_skip, in_parts=in_parts)
        if fault is None:
            return None
        self._has_warned = True
        return f"{_wrong_pace(fault)} {_OFF}"

    def check_waste(self, position: int, rates: Track) -> str | None:
        """Note an update that was made with the first group's rate at 0."""
        if self._has_warned or not _is_over(position, rates):
            return None
        self._wasted += 1
        end = min(last_boundary(rates.curve), rates.curve.steps or position)
        if self._wasted <= min(max(end, LEAST_OVERRUN), MOST_OVERRUN):
            return None
        self._has_warned = True
        length = Timeline(rates.curve.axis, None, {}).described(end)
        return (
            f"The schedule ended after {length}, and the last {self._wasted} updates were made at "
            "a learning rate of 0, so they learned nothing. Give the scheduler the run's real "
            f"length, or stop when scheduler.finished is true. {_OFF}"
        )


def _is_over(position: int, rates: Track) -> bool:
    """Whether every group's rate is 0, and will stay so."""
    curves = {id(share.curve): share.curve for share in rates.shares if share}
    for curve in curves.values():
        last = curve._node.segments()[-1]
        if curve(position) or last.motions or position < last.start or not last.start:
            return False
    return True


def _wrong_pace(fault: PaceFault) -> str:
    seen = f"scheduler.step() was called {fault.steps} times in {fault.updates} optimizer updates"
    if fault.kind is PaceKind.TOO_FAST:
        return (
            f"{seen}, so the schedule runs {fault.steps / fault.updates:.3g} times too fast. The "
            "usual causes are a step after every micro-batch, and accelerator.prepare(), which "
            "steps once per process. Call it once after each optimizer.step(), or use "
            "lrkit.integrations.accelerate.prepare."
        )
    if fault.kind is PaceKind.STUCK or fault.steps <= 0:
        effect = "does not move. It is probably stepped never, or once per epoch"
    else:
        slowness = fault.updates / fault.steps
        effect = f"moves {slowness:.3g} times too slowly. It is probably stepped once per epoch"
    return (
        f"{seen}, so the schedule {effect}. Call it after each optimizer.step(), and write "
        'lengths such as "3 epochs". Lightning steps once per epoch by default: set '
        'interval="step", or use lrkit.integrations.lightning.configure.'
    )


def overwritten(ours: float, theirs: float) -> str:
    """Something else has written the rate."""
    return (
        f"Something else overwrote the learning rate: the scheduler wrote {ours:g} and now finds "
        f"{theirs:g}. Look for an assignment to group['lr'], a second scheduler or a "
        "ChainedScheduler. Remove it, and combine schedules with lrkit.chain or a * b, or scale a "
        f"group by its 'lr_scale'. To take a rate finder's choice as the peak, build the scheduler "
        f"after it. {_OFF}"
    )


def uncapturable(groups: Sequence[Group]) -> Iterator[str]:
    """The warning that is due if a CUDA graph would keep a rate for good."""
    for group in groups:
        if group.get("capturable") and not isinstance(group["lr"], Tensor):
            yield (
                "The optimizer has capturable=True, but its learning rate is a float. A CUDA graph "
                "keeps the float that it was captured with, and would ignore the schedule. Build "
                f'the optimizer with lr=torch.tensor({group["initial_lr"]:g}, device="cuda"). '
                "If you capture no graph, pass guards=False."
            )
            return


def doubtful_groups(rates: Track, known: int, current: float) -> Iterator[str]:
    """The warnings that are due about the groups that were added after the first `known`.

    Each may have taken its rate from `current`, the first group's rate at the time.
    """
    peaks = rates.peaks()
    for index, peak in enumerate(peaks[known:], known):
        if rates.declared.own_schedule(index):
            continue
        base = rates.declared.bases[index] or 0.0
        if not peak and rates.curve.peak:
            yield (
                f"Parameter group {index} was added with a learning rate of 0, so it stays at 0. "
                "The rate that a group is added with is its peak. Give it one that does not depend "
                f"on the current rate, such as lr={rates.reference:g}. {_OFF}"
            )
        elif same(base, _USUAL_SHARE * current) and not same(current, peaks[0] or 0.0):
            meant = _USUAL_SHARE * (rates.declared.bases[0] or 0.0)
            yield (
                f"Parameter group {index} was added with lr={base:g}, a tenth of the current rate. "
                "The rate that a group is added with is its peak, so the schedule lowers it once "
                f"more. For a tenth of the first group's rate throughout, add it with "
                f"lr={meant:g}. {_OFF}"
            )


def unmatched(declared: Declared) -> list[str]:
    """The names in `groups=` that no group has."""
    return [key for key in declared.own if isinstance(key, str) and key not in declared.names]


def misspelt_groups(declared: Declared) -> Iterator[str]:
    """A name in `groups=` may be that of a group that comes later. Warn if it looks like a slip."""
    free = [name for name in declared.names if name is not None and name not in declared.own]
    for key in unmatched(declared):
        for name in free:
            if _is_slip(key, name):
                yield (
                    f"groups has {shown(key)}, which is no group's name. Did you mean "
                    f"{shown(name)}? If that group is added later, pass guards=False."
                )


def _is_slip(typed: str, name: str) -> bool:
    """Whether letters are missing, doubled or swapped. "layer3" is no slip for "layer4"."""
    typed, name = typed.lower(), name.lower()
    if sorted(typed) == sorted(name):
        return True
    has_digits = any(map(str.isdigit, typed + name))
    is_alike = SequenceMatcher(None, typed, name).ratio() >= _ALIKE
    return is_alike and abs(len(typed) - len(name)) == 1 and not has_digits


def never_added(declared: Declared) -> Iterator[str]:
    """The warnings that are due at the end of the run about the names in `groups=`."""
    names = [name for name in declared.names if name is not None]
    for key in unmatched(declared):
        hint = suggestion(key, names) if names else 'Give a parameter group that "name".'
        yield f"groups has {shown(key)}, which was no group's name in the whole run. {hint}"
