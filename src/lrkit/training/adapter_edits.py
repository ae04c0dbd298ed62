"""What a trainer's facts change in the inputs of `resolve`: the run's length, and the bases."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from lrkit.schedule.units import UPDATES
from lrkit.stored.state import RATE, EpochBoundary, SavedState, Spread
from lrkit.training.arguments import Arguments, Resolved
from lrkit.training.history import with_boundary
from lrkit.training.pending import PendingResume
from lrkit.training.resume import Inputs, after_spread
from lrkit.training.spreading import size_of, with_spread


def with_length(
    inputs: Inputs,
    arguments: Arguments,
    now: SavedState,
    epochs_done: Fraction | None,
    spread: bool,
    is_correction: bool,
) -> Inputs:
    """The inputs with the sizes in `arguments`, for a run whose state is `now`."""
    _, history, pending = inputs
    size, position = size_of(arguments.run), max(now.position, 0)
    if epochs_done is not None:
        boundary = EpochBoundary(position, Fraction(epochs_done))
        history = with_boundary(history, boundary, arguments.run)
    if arguments.run == inputs.arguments.run and history == inputs.history:
        return inputs
    if spread and now.size and now.axis == UPDATES.name:
        history = with_spread(history, Spread(position, now.size, size))
        if pending and pending.state:
            pending = replace(pending, state=after_spread(pending.state, size))
    elif position and not (spread or is_correction or pending):
        # The run so far stands in for a checkpoint, so that a jump is noticed in the same way.
        pending = PendingResume(state=now.but(size=size))
    return Inputs(arguments, history, pending)


def with_bases(inputs: Inputs, resolved: Resolved, bases: Sequence[float]) -> Inputs:
    """The inputs with these bases for the rate. They overrule whatever was loaded."""
    arguments, history, pending = inputs
    spec, new = resolved.rates.spec, tuple(map(float, bases))
    first = spec.first_groups
    reference = spec.reference_base if new[:first] == spec.bases[:first] else None
    in_code = (*spec.in_code[:first], *[None] * len(spec.in_code[first:]))
    spec = replace(spec.rebased(new, reference), in_code=in_code)
    if pending and (state := pending.state):
        others = {name: each for name, each in state.values.items() if name != RATE}
        pending = replace(pending, state=state.but(values=others))
    pending = pending and replace(pending, optimizer=None)
    return Inputs(replace(arguments, specs=(spec, *arguments.specs[1:])), history, pending)
