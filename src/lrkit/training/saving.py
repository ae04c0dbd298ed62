"""What is saved of a scheduler: its state and, in a pickle, its arguments as plain data."""

from __future__ import annotations

from typing import Any

from lrkit.legacy import schedulers as old_pickles
from lrkit.schedule.timeline import Timeline
from lrkit.stored.control import as_path
from lrkit.stored.state import PlateauState, SavedState, SavedValue, schedule_as_json
from lrkit.training.arguments import Arguments, Resolved
from lrkit.training.clock import Clock
from lrkit.training.spreading import size_of
from lrkit.training.values import ValueSpec
from lrkit.training.writers import AttributeWriter, KeyWriter, RateKeyWriter, Writer

# The key of our own data. What stands beside it are a subclass's attributes.
KEY = "lrkit"


def state_of(resolved: Resolved, clock: Clock, cuts: PlateauState) -> SavedState:
    rates, position = resolved.rates, clock.reached
    values = {
        each.name: SavedValue(
            each.reference_base,
            each.spec.bases,
            each.at(position),
            each.spec.in_code,
            each.spec.default,
        )
        for each in resolved.values
    }
    return SavedState(
        position=clock.position,
        updates=clock.updates,
        axis=clock.axis,
        values=values,
        first_groups=rates.spec.first_groups,
        steps=rates.curve.steps,
        schedule=schedule_as_json(rates.spec.schedule),
        plateau=cuts,
        history=resolved.history,
        size=size_of(resolved.run),
        elapsed=clock.elapsed,
    )


def to_pickle(arguments: Arguments, writer: Writer) -> dict[str, Any]:
    values = []
    for each, spec in zip(writer.each, arguments.specs, strict=True):
        value: dict[str, Any] = {"name": spec.name, "schedule": spec.schedule}
        value.update(own=dict(spec.own), names=spec.names)
        if isinstance(each, AttributeWriter):
            value.update(owner=each.owner, attribute=each.attribute)
        values.append(value)
    return {
        "optimizer": writer.rate.optimizer,
        "values": values,
        "sizes": dict(arguments.sizes),
        "plateau": arguments.plateau,
        "guards": arguments.guards,
        "independent": arguments.independent,
        "timer": arguments.timer,
        "control": arguments.control and str(arguments.control),
    }


def split(pickled: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Our own data, and a subclass's attributes."""
    if KEY not in pickled:
        return old_pickles.converted(pickled)
    return pickled[KEY], {name: value for name, value in pickled.items() if name != KEY}


def from_pickle(
    ours: dict[str, Any], state: SavedState, in_trainer: bool
) -> tuple[Arguments, Writer]:
    """The arguments and a writer. The optimizer is not read, since it may be half unpickled."""
    optimizer = ours["optimizer"]
    specs: list[ValueSpec] = []
    others: list[KeyWriter] = []
    for value in ours["values"]:
        name, saved = value["name"], state.values[value["name"]]
        if "owner" in value:
            others.append(AttributeWriter(optimizer, name, value["owner"], value["attribute"]))
        elif specs:
            others.append(KeyWriter(optimizer, name, in_place=True))
        specs.append(
            ValueSpec(
                name=name,
                schedule=value["schedule"],
                own=value["own"],
                names=value["names"],
                bases=saved.bases,
                in_code=saved.in_code or saved.bases,
                first_groups=state.first_groups,
                default=saved.default,
                reference_base=saved.reference_base,
            )
        )
    arguments = Arguments(
        specs=tuple(specs),
        sizes=ours["sizes"],
        run=Timeline.of(**ours["sizes"]),
        plateau=ours["plateau"],
        guards=ours["guards"],
        independent=ours.get("independent", False),
        in_trainer=in_trainer,
        timer=ours["timer"],
        control=ours["control"] and as_path(ours["control"]),
    )
    return arguments, Writer(RateKeyWriter(optimizer, in_place=True), others)
