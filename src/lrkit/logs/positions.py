"""The old names of what is now in `align`."""

from lrkit.logs.align.epochs import epoch_length, planned_length
from lrkit.logs.align.fractions import with_best_guess

__all__ = ["epoch_length", "planned_length", "with_best_guess"]
