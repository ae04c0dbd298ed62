"""From a few short runs, forecast the loss of any schedule, or choose the peak of a long run."""

from lrkit.forecast.choosing import Forecast, cool_down, rank, search
from lrkit.forecast.fitting import fit
from lrkit.forecast.logged import read_run
from lrkit.forecast.model import Model
from lrkit.forecast.peak import PeakChoice, choose_peak
from lrkit.forecast.runs import Run

__all__ = [
    "Forecast",
    "Model",
    "PeakChoice",
    "Run",
    "choose_peak",
    "cool_down",
    "fit",
    "rank",
    "read_run",
    "search",
]
