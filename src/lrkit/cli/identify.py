"""`lrkit identify`."""

from lrkit.cli.options import AsJson, Plot, Verbose
from lrkit.cli.presenter import Presenter
from lrkit.cli.reading import LogPath, ReadOptions, takes_reading


@takes_reading
def identify(
    path: LogPath,
    reading: ReadOptions,
    as_json: AsJson = False,
    plot: Plot = None,
    verbose: Verbose = False,
) -> None:
    """Find the schedule that a training log follows."""
    from lrkit import logs
    from lrkit.report.logs import identified_page

    presenter = Presenter([path], plot=plot, as_json=as_json, verbose=verbose)
    found = logs.identify(reading.read(path))
    presenter.present([identified_page(found)], found.to_dict())
