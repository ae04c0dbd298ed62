"""Pictures from plain arrays and labels. matplotlib loads when a file is drawn."""

from lrkit.plot.content import Line, Mark, Panel
from lrkit.plot.labels import printable
from lrkit.plot.picture import FORMATS, PICTURE, Picture
from lrkit.plot.thinning import thin

__all__ = ["FORMATS", "PICTURE", "Line", "Mark", "Panel", "Picture", "printable", "thin"]
