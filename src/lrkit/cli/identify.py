"""`lrkit identify`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from lrkit.cli.options import AsJson, Plot
from lrkit.cli.output import print_json, writable
from lrkit.cli.reading import LogPath, ReadOptions, _column, takes_reading
from lrkit.report.logs import identified, identified_line, rates_picture
from lrkit.report.text import Text, display, notes, written


@takes_reading
def identify(
    path: LogPath, reading: ReadOptions, as_json: AsJson = False, plot: Plot = None
) -> None:
    """Find the schedule that a training log follows."""
    from lrkit import logs

    log = reading.read(path)
    found = logs.identify(log)
    line = identified_line(log, found)
    if plot:
        rates_picture(log, line, with_loss=True).save(writable(plot))
    if as_json:
        print_json(found.to_dict())
    else:
        display([rates_picture(log, line), *identified(log, found), *written(plot)])


StepColumn = Annotated[str | None, _column("steps")]
LrColumn = Annotated[str | None, _column("learning rates")]
LossColumn = Annotated[str | None, _column("losses")]


def print_notes(sentences: Sequence[str], plot: Path | None) -> None:
    display([Text(), *notes(sentences), *written(plot)])
