"""Where the names in old pickles of the recipes lead now."""

MOVED: dict[str, dict[str, str]] = {
    "lrkit.compat._writer": {"Writer": "lrkit.legacy.recipe_writer:OldWriter"},
}
