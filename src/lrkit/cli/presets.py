"""`lrkit list`."""

from typing import Annotated

import typer

from lrkit.cli.options import AsJson
from lrkit.cli.output import print_json
from lrkit.errors import ScheduleError, shown, suggestion
from lrkit.report.presets import details, overview, presets
from lrkit.report.text import display


def list_presets(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="One preset, in full.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the presets and their arguments. A NAME adds its formula and its source."""
    known = presets()
    chosen = list(known.values())
    if name is not None:
        key = name.strip().lower().replace("-", "_")
        if key not in known:
            raise ScheduleError(f"{shown(name)} is not a preset. {suggestion(name, known)}")
        chosen = [known[key]]
    if as_json:
        print_json({"presets": chosen})
    elif name is None:
        display(overview(chosen))
    else:
        display(details(chosen[0]))
