"""Where the names in old pickles lead now: `{old module: {old name: "module:name"}}`.

A name leads to the same class in its new home, or to a stand-in in this package that only holds
the old fields. A module that still exists answers with `__getattr__ = legacy.moved_from(__name__)`.
"""

from lrkit.legacy import adapters, log_names, recipe_names, training_names

MOVED: dict[str, dict[str, str]] = {
    "lrkit.schedule.frame": {"Run": "lrkit.schedule.timeline:Timeline"},
    **training_names.MOVED,
    **adapters.MOVED,
    **recipe_names.MOVED,
    **log_names.MOVED,
}
