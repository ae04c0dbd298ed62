"""Lists the schedules that a run may have been meant to follow. It compares none with the log.

`sources` reads the settings in and around the log, `candidates` makes schedules of them and ranks
those, and `records` does so for lrkit's own run record. `blame` says when a config that the log
does not follow may not be the run's. `unknown` words the settings of other programs, and
`settings` gives a run's own as plain data.
"""

from lrkit.logs.meant.candidates import Statements, statements
from lrkit.logs.meant.result import Meant
from lrkit.logs.meant.settings import settings_of

__all__ = ["Meant", "Statements", "settings_of", "statements"]
