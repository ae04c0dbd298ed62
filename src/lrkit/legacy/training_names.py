"""Where the names in old pickles of schedulers lead now."""

MOVED: dict[str, dict[str, str]] = {}
