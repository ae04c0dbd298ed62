"""Where the names in old pickles of the recipes lead now."""

MOVED: dict[str, dict[str, str]] = {}
