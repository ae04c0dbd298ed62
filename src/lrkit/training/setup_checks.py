"""The guards that need no update: what is plainly wrong with a run as it is set up."""

import math
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

import numpy as np
from torch import Tensor

from lrkit.errors import ScheduleError, shown
from lrkit.training.arguments import Resolved
from lrkit.training.values import ValueSpec
from lrkit.training.wrappers import Group, base_rate

OFF = "If this is meant, pass guards=False."

# A rate below this share of its curve's highest moves no float32 weight.
_DEAD = 1e-6
_SAMPLED_POSITIONS = 201
# How alike two names must be, from 0 to 1, for one to be taken as the other's misspelling.
_ALIKE = 0.8


def check_setup(resolved: Resolved) -> None:
    """Refuse a misspelt group, and a curve that is dead for most of the run."""
    for message in (*_misspelt_groups(resolved.rates.spec), *_dead_curve(resolved)):
        raise ScheduleError(message)


def _dead_curve(resolved: Resolved) -> Iterator[str]:
    rates, end = resolved.rates, resolved.rates.curve.steps
    spec, is_cut_short = rates.spec, bool(rates.warnings)  # as in a smoke test
    if resolved.history.changes or is_cut_short or unmatched_names(spec):
        return
    curves = rates.curves()
    if any(curve((end or 0) // 2) > _DEAD * (curve.peak or math.inf) for curve in curves):
        return  # the usual case, at a fraction of the cost
    positions = np.linspace(0, end or 0, _SAMPLED_POSITIONS).round()
    levels = np.max([curve(positions) for curve in curves], axis=0)
    if not levels.any():
        if not any(len(curve._node.segments()) > 1 and curve.peak for curve in curves):
            yield f"lr is 0, and so is its whole curve. Give the schedule a peak=. {OFF}"
        return
    last_alive = positions[np.flatnonzero(levels > _DEAD * levels.max())[-1]]
    # In a timed run, how long a length in updates takes is not known yet.
    if end and last_alive + 1 < end / 2 and not resolved.run.is_timed:
        yield (
            f"After about {last_alive:.0f} of the run's {end} {rates.curve.axis}, lr is below a "
            "millionth of its peak, so most of the run would learn nothing. A bare number in a "
            f'schedule counts updates: for epochs, write "10 epochs". {OFF}'
        )


def unmatched_names(spec: ValueSpec) -> list[str]:
    """The names in `groups=` that no group has."""
    return [key for key in spec.own if isinstance(key, str) and key not in spec.names]


def _misspelt_groups(spec: ValueSpec) -> Iterator[str]:
    """A name in `groups=` may be that of a group that comes later, unless it looks like a slip."""
    free = [name for name in spec.names if name is not None and name not in spec.own]
    for key in unmatched_names(spec):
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


def uncapturable(groups: Sequence[Group]) -> Iterator[str]:
    """The warning that is due if a CUDA graph would keep a rate for good."""
    for group in groups:
        if group.get("capturable") and not isinstance(group["lr"], Tensor):
            yield (
                "The optimizer has capturable=True, but its learning rate is a float. A CUDA graph "
                "keeps the float that it was captured with, and would ignore the schedule. Build "
                f'the optimizer with lr=torch.tensor({base_rate(group):g}, device="cuda"). '
                "If you capture no graph, pass guards=False."
            )
            return
