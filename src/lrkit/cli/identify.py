"""`lrkit identify`."""

from lrkit.cli.options import AsJson, Plot
from lrkit.cli.output import print_json, writable
from lrkit.cli.reading import LogPath, ReadOptions, takes_reading
from lrkit.report.logs import identified, identified_line, rates_picture
from lrkit.report.text import display, written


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
        display([rates_picture(log, line), *identified(found), *written(plot)])
